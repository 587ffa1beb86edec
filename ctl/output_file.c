#include "ctl/output_file.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"

static int give_to_invoking_user(int fd) {
    guint64 uid, gid;
    if (geteuid() != 0 ||
        !g_ascii_string_to_unsigned(g_getenv("SUDO_UID") ?: "", 10, 0, UINT_MAX - 1, &uid, NULL) ||
        !g_ascii_string_to_unsigned(g_getenv("SUDO_GID") ?: "", 10, 0, UINT_MAX - 1, &gid, NULL))
        return 0;
    return fchown(fd, uid, gid);
}

int output_file_open(const char *path, mode_t mode, OutputFile **ret, GError **error) {
    g_autoptr(OutputFile) file = g_new0(OutputFile, 1);
    struct stat old;
    bool to_stdout = !path || g_str_equal(path, "-");
    bool exists = !to_stdout && lstat(path, &old) == 0;
    file->path = to_stdout ? NULL : g_strdup(path);
    if (to_stdout) {
        fflush(stdout);
        file->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    } else if (exists && !S_ISREG(old.st_mode)) {
        /* /dev/stdout, a pipe or a link: the kernel decides where it leads, and whether it may. */
        file->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    } else if (exists && access(path, W_OK) < 0) {
        file->fd = -1;
    } else {
        g_autofree char *directory = g_path_get_dirname(path);
        g_autofree char *temporary = g_build_filename(directory, ".profctl-XXXXXX", NULL);
        file->fd =
            g_mkstemp_full(temporary, O_RDWR | O_CLOEXEC, exists ? old.st_mode & 0777 : mode);
        file->temporary = file->fd >= 0 ? g_steal_pointer(&temporary) : NULL;
    }
    if (file->fd < 0)
        return fail_errno(error, "cannot write %s", file->path ?: "the output");
    /* Some file systems have no owners; the file is as good without. */
    if (file->temporary &&
        (exists ? fchown(file->fd, old.st_uid, old.st_gid) : give_to_invoking_user(file->fd)) < 0)
        errno = 0;
    *ret = g_steal_pointer(&file);
    return 0;
}

bool is_same_file(const char *first, const char *second) {
    struct stat a, b;
    return first && second && stat(first, &a) == 0 && stat(second, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

int output_file_check(const char *path, GError **error) {
    struct stat status;
    /* Opening would empty a link's file, and closing would end a pipe's reader. */
    if (path && lstat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return 0;
    g_autoptr(OutputFile) file = NULL;
    return output_file_open(path, 0600, &file, error);
}

int output_file_write(OutputFile *file, const void *data, size_t size, GError **error) {
    for (size_t done = 0; done < size;) {
        ssize_t n = TEMP_FAILURE_RETRY(write(file->fd, (const char *)data + done, size - done));
        if (n < 0)
            return fail_errno(error, "cannot write %s", file->path ?: "the output");
        done += n;
    }
    return 0;
}

int output_file_commit(OutputFile *file, GError **error) {
    if (close(g_steal_fd(&file->fd)) < 0 ||
        (file->temporary && rename(file->temporary, file->path) < 0))
        return fail_errno(error, "cannot write %s", file->path ?: "the output");
    g_clear_pointer(&file->temporary, g_free);
    return 0;
}

void output_file_free(OutputFile *file) {
    if (!file)
        return;
    fd_clear(&file->fd);
    if (file->temporary)
        unlink(file->temporary);
    g_free(file->temporary);
    g_free(file->path);
    g_free(file);
}
