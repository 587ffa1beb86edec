/* old-kernel VERSION COMMAND...: runs a command to which Linux seems to be that old, as far as perf
 * events and profd's system calls go. VERSION is 100 * major + minor. Under 310, user stacks cannot
 * be copied either, as on ARM's 3.10. A seccomp filter hands those calls to this process. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef SYS_fcntl64
#define FCNTL SYS_fcntl64
#else
#define FCNTL SYS_fcntl
#endif

static const struct {
    int number, since;
} calls[] = {
    {SYS_perf_event_open, 0}, {FCNTL, 0},
    {SYS_renameat2, 315},     {SYS_seccomp, 317},
    {SYS_memfd_create, 317},  {SYS_getrandom, 317},
    {SYS_bpf, 318},           {SYS_execveat, 319},
    {SYS_statx, 411},         {SYS_fsopen, 502},
    {SYS_pidfd_open, 503},    {SYS_clone3, 503},
    {SYS_openat2, 506},       {SYS_faccessat2, 508},
    {SYS_close_range, 509},   {SYS_epoll_pwait2, 511},
};
enum { N_CALLS = sizeof(calls) / sizeof(*calls) };
static int version, listener;

static int judge_event(const struct seccomp_notif *call) {
    struct perf_event_attr attr = {0};
    process_vm_readv((pid_t)call->pid, &(struct iovec){&attr, sizeof(attr)}, 1,
                     &(struct iovec){(void *)(uintptr_t)call->data.args[0], sizeof(attr)}, 1, 0);
    if ((version < 512 && attr.build_id) ||
        (version < 507 && (attr.cgroup || (attr.sample_type & PERF_SAMPLE_CGROUP))) ||
        (version < 501 && attr.ksymbol) || (version < 401 && attr.use_clockid) ||
        (version < 316 && (attr.mmap2 || attr.comm_exec)) ||
        (version < 314 && (call->data.args[4] & PERF_FLAG_FD_CLOEXEC)) ||
        (version < 310 && (attr.sample_type & PERF_SAMPLE_REGS_USER)))
        return EINVAL;
    bool is_dummy = attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_DUMMY;
    return version < 312 && is_dummy ? ENOENT : 0;
}

static int judge(const struct seccomp_notif *call) {
    int command = (int)call->data.args[1];
    if (call->data.nr == FCNTL)
        return (version < 315 && command >= F_OFD_GETLK && command <= F_OFD_SETLKW) ? EINVAL : 0;
    return call->data.nr == SYS_perf_event_open ? judge_event(call) : ENOSYS;
}

static void *answer(void *unused) {
    for (;;) {
        struct seccomp_notif call = {0};
        if (ioctl(__atomic_load_n(&listener, __ATOMIC_ACQUIRE), SECCOMP_IOCTL_NOTIF_RECV, &call) <
            0) {
            usleep(1000);
            continue;
        }
        int error = judge(&call);
        struct seccomp_notif_resp reply = {
            .id = call.id, .error = -error, .flags = error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
}

int main(int argc, char **argv) {
    if (argc < 3)
        errx(2, "see the head of old_kernel.c");
    version = atoi(argv[1]);
    listener = -1;
    pthread_t thread; /* Started first, so that the filter does not bind it. */
    pthread_create(&thread, NULL, answer, NULL);
    struct sock_filter code[2 * N_CALLS + 2] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    unsigned short length = 1;
    for (int i = 0; i < N_CALLS; i++) {
        if (calls[i].since != 0 && calls[i].since <= version)
            continue;
        code[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i].number, 0, 1);
        code[length++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF);
    }
    code[length++] = (struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    int fd = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
                          &(struct sock_fprog){length, code});
    if (fd < 0)
        err(1, "seccomp");
    __atomic_store_n(&listener, fd, __ATOMIC_RELEASE);
    if (fork() == 0) {
        execvp(argv[2], argv + 2);
        err(127, "%s", argv[2]);
    }
    int status;
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
