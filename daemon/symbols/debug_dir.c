#include "daemon/symbols/debug_dir.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/error.h"
#include "common/fd.h"

static int open_checked(const char *path, struct stat *ret_status) {
    /* Merely opening a device may act on it. */
    if (stat(path, ret_status) < 0)
        return negative_errno();
    if (!S_ISREG(ret_status->st_mode))
        return -ENOENT;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return negative_errno();
    if (fstat(fd, ret_status) < 0 || !S_ISREG(ret_status->st_mode))
        fd_clear(&fd);
    return fd < 0 ? -ENOENT : fd;
}

int open_regular_file(const char *path) {
    struct stat status;
    return open_checked(path, &status);
}

int open_trusted_file(const char *path) {
    struct stat status;
    int fd = open_checked(path, &status);
    if (fd < 0)
        return fd;
    bool own_group = status.st_gid == 0 || status.st_gid == getegid();
    if ((status.st_uid == 0 || status.st_uid == geteuid()) &&
        !(status.st_mode & (S_IWOTH | (own_group ? 0 : S_IWGRP))))
        return fd;
    close(fd);
    return -EPERM;
}

char *debug_dir_path_by_build_id(const char *debug_dir, const char *build_id) {
    return g_strdup_printf("%s/.build-id/%.2s/%s.debug", debug_dir, build_id, build_id + 2);
}

char *debug_dir_path(const char *debug_dir, const char *path) {
    g_autofree char *confined = g_canonicalize_filename(path, "/");
    return g_build_filename(debug_dir, confined, NULL);
}

uint64_t debug_dir_stamp(const char *debug_dir) {
    g_autofree char *path = g_build_filename(debug_dir, ".build-id", NULL);
    DIR *directory = opendir(path);
    if (!directory)
        return 0;
    uint64_t stamp = 0;
    struct stat status;
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (entry->d_name[0] != '.' && fstatat(dirfd(directory), entry->d_name, &status, 0) == 0)
            stamp += XXH3_64bits_withSeed(&status.st_ctim, sizeof(status.st_ctim), status.st_ino);
    closedir(directory);
    return stamp;
}
