/* System calls that Linux 3.10 lacks. The linker sends every use of them here (--wrap), so callers
 * are written for a new kernel. */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/fd.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(memfd_create) __real_memfd_create, __wrap_memfd_create;
__typeof__(getrandom) __real_getrandom, __wrap_getrandom;
__typeof__(statx) __real_statx, __wrap_statx;

int __wrap_memfd_create(const char *name, unsigned flags) {
    int fd = __real_memfd_create(name, flags);
    if (fd >= 0 || errno != ENOSYS)
        return fd;
    const char *directory = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : g_get_tmp_dir();
    g_autofree char *path = g_build_filename(directory, "profd-XXXXXX", NULL);
    if ((fd = mkostemp(path, flags & MFD_CLOEXEC ? O_CLOEXEC : 0)) >= 0)
        unlink(path);
    return fd;
}

ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags) {
    ssize_t n_read = __real_getrandom(bytes, size, flags);
    if (n_read >= 0 || errno != ENOSYS)
        return n_read;
    auto_fd fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
    return fd < 0 ? -1 : read(fd, bytes, size);
}

/* The C library stands in for statx() itself, but then refuses AT_STATX_DONT_SYNC. */
int __wrap_statx(int fd, const char *path, int flags, unsigned mask, struct statx *ret) {
    int r = __real_statx(fd, path, flags, mask, ret);
    return r < 0 && errno == EINVAL ? __real_statx(fd, path, flags & ~AT_STATX_DONT_SYNC, mask, ret)
                                    : r;
}
/* NOLINTEND(bugprone-reserved-identifier) */
