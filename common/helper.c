#include "common/helper.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/securebits.h>
#include <signal.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"

char *helper_path(const char *name) {
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *directory = g_path_get_dirname(self ? self : "/");
    g_autofree char *beside = g_build_filename(directory, name, NULL);
    if (access(beside, X_OK) == 0)
        return g_steal_pointer(&beside);
    return g_build_filename(g_str_equal(name, "profd") ? SBINDIR : PKGLIBEXECDIR, name, NULL);
}

static int drop_privileges(const HelperSpec *spec) {
    /* These fail for a caller who has no capabilities, and so none to pass on. */
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;)
        capability++;
    prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED);
    if (spec->uid != 0 &&
        (setgroups(0, NULL) < 0 || setresgid(spec->gid, spec->gid, spec->gid) < 0 ||
         setresuid(spec->uid, spec->uid, spec->uid) < 0))
        return -1;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return capset(&header, none) < 0 ? -1 : prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

/* Runs between fork and exec, in the copy of a threaded process: system calls only. */
static G_GNUC_NORETURN void become_helper(const HelperSpec *spec, int program, int socket_fd) {
    int fds[HELPER_MAX_FDS + 2] = {socket_fd};
    int count = 1;
    for (unsigned i = 0; i < spec->n_fds; i++)
        fds[count++] = spec->fds[i];
    fds[count++] = program;
    for (int i = 0; i < count; i++)
        fds[i] = fds[i] < 0 ? -1 : fcntl(fds[i], F_DUPFD, HELPER_CHANNEL_FD + count);
    for (int i = 0; i < count; i++)
        if (fds[i] < 0 || dup2(fds[i], HELPER_CHANNEL_FD + i) < 0)
            close(HELPER_CHANNEL_FD + i);
    closefrom(HELPER_CHANNEL_FD + count);
    program = HELPER_CHANNEL_FD + count - 1;
    fcntl(program, F_SETFD, FD_CLOEXEC);

    setsid();
    signal(SIGTERM, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* By descriptor, since the helper's account may be unable to reach the path. */
    if (spec->keep_privileges || drop_privileges(spec) == 0)
        fexecve(program, (char **)spec->argv, environ);
    _exit(127);
}

int helper_spawn(const HelperSpec *spec, Helper *ret, GError **error) {
    g_assert(spec->n_fds <= HELPER_MAX_FDS);
    g_autofree char *path = helper_path(spec->argv[0]);
    auto_fd program = open(path, O_PATH | O_CLOEXEC);
    int pair[2];
    if (program < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, "cannot start %s", path);
    g_autoptr(Channel) channel = channel_new(pair[0], spec->max_message);
    auto_fd theirs = pair[1];
    pid_t pid = fork();
    if (pid < 0)
        return fail_errno(error, "cannot start %s", path);
    if (pid == 0)
        become_helper(spec, program, theirs);
    *ret = (Helper){pid, g_steal_pointer(&channel)};
    return 0;
}

static gpointer reap(gpointer pid) {
    waitpid(GPOINTER_TO_INT(pid), NULL, 0);
    return NULL;
}

int helper_stop(Helper *helper, int grace) {
    pid_t pid = helper->pid;
    channel_free(helper->channel);
    *helper = (Helper){0};
    if (pid <= 0)
        return 0;
    int64_t deadline = clock_now(CLOCK_MONOTONIC) + grace * MILLISECOND;
    int status = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        if (clock_now(CLOCK_MONOTONIC) >= deadline) {
            kill(pid, SIGKILL);
            g_thread_unref(g_thread_new("reap", reap, GINT_TO_POINTER(pid)));
            return -1;
        }
        g_usleep(1000);
    }
    return status;
}
