#include "common/fd.h"

#include <errno.h>
#include <unistd.h>

enum { MAX_CLOSING_THREADS = 64 };

void fd_clear(int *fd) {
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static void close_one(gpointer fd_plus_one, gpointer unused) {
    close(GPOINTER_TO_INT(fd_plus_one) - 1);
}

void fd_close_in_background(int fd) {
    static GThreadPool *closers;
    if (fd < 0)
        return;
    if (g_once_init_enter(&closers))
        g_once_init_leave(&closers,
                          g_thread_pool_new(close_one, NULL, MAX_CLOSING_THREADS, FALSE, NULL));
    g_thread_pool_push(closers, GINT_TO_POINTER(fd + 1), NULL);
}
