#include "ctl/launch.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"

static struct rlimit given_file_limit;

void launch_raise_own_file_limit(void) {
    if (getrlimit(RLIMIT_NOFILE, &given_file_limit) == 0)
        setrlimit(RLIMIT_NOFILE,
                  &(struct rlimit){given_file_limit.rlim_max, given_file_limit.rlim_max});
}

static int become_invoking_user(void) {
    const char *uid_text = g_getenv("SUDO_UID"), *gid_text = g_getenv("SUDO_GID");
    if (geteuid() != 0 || !uid_text || !gid_text)
        return 0;
    uid_t uid = g_ascii_strtoull(uid_text, NULL, 10);
    gid_t gid = g_ascii_strtoull(gid_text, NULL, 10);
    const struct passwd *user = getpwuid(uid);
    if (user) {
        g_setenv("HOME", user->pw_dir, TRUE);
        g_setenv("USER", user->pw_name, TRUE);
        g_setenv("LOGNAME", user->pw_name, TRUE);
    }
    if ((user ? initgroups(user->pw_name, gid) : setgroups(0, NULL)) < 0 || setgid(gid) < 0)
        return -1;
    return setuid(uid);
}

int launch_command(char **argv, pid_t *ret, GError **error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot run %s", argv[0]);
    auto_fd reader = ends[0];
    auto_fd writer = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        return fail_errno(error, "cannot run %s", argv[0]);
    if (pid == 0) {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        signal(SIGPIPE, SIG_DFL);
        if (given_file_limit.rlim_max)
            setrlimit(RLIMIT_NOFILE, &given_file_limit);
        if (become_invoking_user() == 0)
            execvp(argv[0], argv);
        _exit(write(writer, &(int){errno}, sizeof(int)) < 0);
    }
    fd_clear(&writer);
    int code;
    if (read(reader, &code, sizeof(code)) != sizeof(code)) {
        *ret = pid;
        return 0;
    }
    waitpid(pid, NULL, 0);
    return fail(error, code, "cannot run %s: %s", argv[0], g_strerror(code));
}

int exit_status_of(int wait_status) {
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}
