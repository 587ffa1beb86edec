/* The product's view of the machine. An input then always does the same, and touches nothing but
 * its own files. The linker sends calls of NAME to __wrap_NAME. */
#include <errno.h>
#include <libelf.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/fd.h"
#include "common/helper.h"
#include "daemon/jobs.h"
#include "tests/fuzz/fuzz.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

Surroundings surroundings;

FILE *__real_fopen(const char *path, const char *mode);
gboolean __real_g_file_get_contents(const char *path, char **text, gsize *size, GError **error);

/* By the preprocessor, not the linker, since libFuzzer's own clock must run. */
int fuzz_clock_gettime(clockid_t clock, struct timespec *ret) {
    surroundings.uptime += 100 * MICROSECOND;
    int64_t now = surroundings.uptime + (clock == CLOCK_REALTIME ? FUZZ_NOW : HOUR);
    *ret = (struct timespec){now / SECOND, now % SECOND};
    return 0;
}

static bool is_the_kernels(const char *path) {
    return g_str_has_prefix(path, "/proc/") || g_str_has_prefix(path, "/sys/");
}

FILE *__wrap_fopen(const char *path, const char *mode) {
    return is_the_kernels(path) ? fdopen(fuzz_file(surroundings.proc_file), mode)
                                : __real_fopen(path, mode);
}

gboolean __wrap_g_file_get_contents(const char *path, char **text, gsize *size, GError **error) {
    if (!is_the_kernels(path))
        return __real_g_file_get_contents(path, text, size, error);
    Cursor file = surroundings.proc_file;
    if (size)
        *size = file.left;
    *text = g_malloc0(file.left + 1);
    if (file.left > 0)
        memcpy(*text, file.at, file.left);
    return TRUE;
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long n_local,
                                const struct iovec *remote, unsigned long n_remote,
                                unsigned long flags) {
    const struct iovec *into = local;
    size_t done = 0, filled = 0;
    for (const struct iovec *piece = remote; piece < remote + n_remote; piece++) {
        Cursor rest = surroundings.memory;
        if (!cursor_take(&rest, (uintptr_t)piece->iov_base - FUZZ_MEMORY_START))
            break;
        size_t wanted = piece->iov_len;
        while (wanted > 0 && rest.left > 0 && into < local + n_local) {
            size_t size = MIN(MIN(wanted, rest.left), into->iov_len - filled);
            cursor_copy(&rest, (char *)into->iov_base + filled, size);
            wanted -= size, done += size, filled += size;
            if (filled == into->iov_len)
                into++, filled = 0;
        }
        if (wanted > 0)
            break;
    }
    errno = EFAULT;
    return done > 0 ? (ssize_t)done : -1;
}

/* Reading past the end of a mapped file would go unnoticed. */
Elf *__wrap_elf_begin(int fd, Elf_Cmd command, Elf *parent) {
    struct stat status;
    if (fstat(fd, &status) < 0)
        return NULL;
    char *copy = fuzz_keep(g_malloc(status.st_size));
    g_assert(pread(fd, copy, status.st_size, 0) == status.st_size);
    return elf_memory(copy, status.st_size);
}

void __wrap_fd_close_in_background(int fd) {
    fd_clear(&fd);
}

void __wrap_jobs_submit(Jobs *jobs, void (*work)(void *data), void (*done)(void *data),
                        void *data) {
    work(data);
    done(data);
}

/* The helper's end stays open for writing to, until the next one starts or this one is stopped. */
static int helpers_end = -1;

int __wrap_helper_spawn(const HelperSpec *spec, Helper *ret, GError **error) {
    int pair[2];
    g_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    send(pair[1], surroundings.helper_output->data, surroundings.helper_output->len, MSG_DONTWAIT);
    shutdown(pair[1], SHUT_WR);
    helpers_end = pair[1];
    *ret = (Helper){.channel = channel_new(pair[0], spec->max_message)};
    return 0;
}

int __wrap_helper_stop(Helper *helper, int grace) {
    channel_free(g_steal_pointer(&helper->channel));
    fd_clear(&helpers_end);
    return 0;
}
