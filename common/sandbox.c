#include "common/sandbox.h"

#include <fcntl.h>
#include <glib.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/error.h"

static const char base_calls[] =
    "read readv pread64 write writev pwrite64 lseek _llseek close dup fcntl fcntl64 fstat fstat64 "
    "sendmsg recvmsg poll ppoll ppoll_time64 epoll_create1 epoll_ctl epoll_wait epoll_pwait "
    "epoll_pwait2 eventfd2 pipe2 timerfd_create timerfd_settime timerfd_settime64 signalfd4 "
    "brk mmap mmap2 munmap mremap mprotect madvise memfd_create futex futex_time64 sched_yield "
    "sched_getaffinity sched_getattr sched_setattr set_robust_list rseq clock_gettime "
    "clock_gettime64 clock_nanosleep clock_nanosleep_time64 nanosleep gettimeofday getrandom "
    "getrusage sysinfo getpid gettid getuid getuid32 geteuid geteuid32 getgid getgid32 getegid "
    "getegid32 rt_sigaction rt_sigprocmask rt_sigreturn sigreturn sigaltstack restart_syscall "
    "exit exit_group";

static bool sandboxed;

#ifdef __SANITIZE_ADDRESS__
/* LeakSanitizer stops the process with ptrace and reads /proc, which the filter forbids. */
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) {
    return sandboxed;
}
#endif

static int allow_calls(scmp_filter_ctx filter, const char *list) {
    g_auto(GStrv) names = g_strsplit(list, " ", -1);
    for (char **name = names; *name; name++) {
        int number = **name ? seccomp_syscall_resolve_name(*name) : -1;
        int r = number >= 0 ? seccomp_rule_add(filter, SCMP_ACT_ALLOW, number, 0) : 0;
        if (r < 0)
            return r;
    }
    return 0;
}

static int build_and_load(scmp_filter_ctx filter, const char *extra) {
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    /* The C library's fstat() is fstatat() with an empty path. */
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(newfstatat), 1,
                     SCMP_A3(SCMP_CMP_EQ, AT_EMPTY_PATH));
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fstatat64), 1,
                     SCMP_A3(SCMP_CMP_MASKED_EQ, AT_EMPTY_PATH, AT_EMPTY_PATH));
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(statx), 1,
                     SCMP_A2(SCMP_CMP_MASKED_EQ, AT_EMPTY_PATH, AT_EMPTY_PATH));
    /* clone3's flags are out of the filter's sight; ENOSYS sends the C library to clone. */
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(clone), 1,
                     SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(tgkill), 1, SCMP_A0(SCMP_CMP_EQ, getpid()));
    seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(prctl), 1, SCMP_A0(SCMP_CMP_EQ, PR_SET_NAME));
    int r = allow_calls(filter, base_calls);
    if (r >= 0)
        r = allow_calls(filter, extra);
    return r < 0 ? r : seccomp_load(filter);
}

int sandbox_enter(const char *extra) {
    prctl(PR_SET_DUMPABLE, 0);
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    if (!filter)
        return -ENOSYS;
    int r = build_and_load(filter, extra);
    seccomp_release(filter);
    sandboxed = r >= 0;
    return r;
}
