#include "daemon/process/walk_path.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <limits.h>
#include <unistd.h>

#include "common/fd.h"

enum { MAX_LINKS = 40, MAX_DEPTH = 256 };

static void close_entry(gpointer fd) {
    fd_clear(fd);
}

/* `opened` holds each directory on the way, so that ".." is never asked of the kernel. */
static int walk(int root_fd, GString *left, unsigned links_left, GArray *opened) {
    while (left->len > 0) {
        size_t length = strcspn(left->str, "/");
        g_autofree char *name = g_strndup(left->str, length);
        g_string_erase(left, 0, (gssize)MAX(length, 1));
        if (g_str_equal(name, "..") && opened->len > 0)
            g_array_set_size(opened, opened->len - 1);
        if (length == 0 || g_str_equal(name, ".") || g_str_equal(name, ".."))
            continue;
        int parent = opened->len > 0 ? g_array_index(opened, int, opened->len - 1) : root_fd;
        char target[PATH_MAX];
        ssize_t size = readlinkat(parent, name, target, sizeof(target));
        if (opened->len == MAX_DEPTH || (size > 0 && links_left-- == 0))
            return ELOOP;
        if (size > 0) {
            g_string_prepend_len(left, target, size);
            g_array_set_size(opened, *target == '/' ? 0 : opened->len);
            continue;
        }
        int fd = openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0)
            return errno;
        g_array_append_val(opened, fd);
    }
    return opened->len > 0 ? 0 : EISDIR;
}

int walk_path(int root_fd, const char *path, bool follow_links) {
    GString *left = g_string_new(path);
    GArray *opened = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_set_clear_func(opened, close_entry);
    int error = walk(root_fd, left, follow_links ? MAX_LINKS : 0, opened);
    int fd = error ? -1 : g_steal_fd(&g_array_index(opened, int, opened->len - 1));
    g_array_unref(opened);
    g_string_free(left, TRUE);
    errno = error;
    return fd;
}
