#include "daemon/accounts.h"

#include <grp.h>
#include <pwd.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/helper.h"
#include "common/log.h"

static const struct {
    cap_value_t capability;
    const char *if_missing;
} needed[] = {
    {CAP_SYS_ADMIN, "CAP_SYS_ADMIN (for BPF, and for deleted files)"},
    {CAP_SYS_PTRACE, "CAP_SYS_PTRACE (for the mappings of other users' processes)"},
    {CAP_DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH (for other users' binaries)"},
    {CAP_SYSLOG, "CAP_SYSLOG (for the kernel's function names)"},
    {CAP_BPF, NULL},
    {CAP_PERFMON, NULL},
    {CAP_IPC_LOCK, NULL},
    /* For starting and ending helpers under their own accounts. */
    {CAP_SETUID, NULL},
    {CAP_SETGID, NULL},
    {CAP_SETPCAP, NULL},
    {CAP_KILL, NULL},
};

static bool is_installed(void) {
    g_autofree char *keeper = helper_path("profd-keeper");
    return g_str_has_prefix(keeper, PKGLIBEXECDIR "/");
}

static bool anyone_can_reach(const char *path) {
    g_autofree char *parent = g_path_get_dirname(path);
    struct stat status;
    if (stat(parent, &status) == 0 && !(status.st_mode & S_IXOTH))
        return false;
    return g_str_equal(parent, path) || anyone_can_reach(parent);
}

static uid_t find_user(const char *name, gid_t *ret_group) {
    const struct passwd *user = getpwnam(name);
    if (user && ret_group)
        *ret_group = user->pw_gid;
    return user ? user->pw_uid : 0;
}

Accounts accounts_find(const char *state_dir) {
    const struct group *group = geteuid() == 0 && is_installed() ? getgrnam("profd") : NULL;
    if (!group)
        return (Accounts){0};
    Accounts accounts = {.group = group->gr_gid};
    accounts.worker = find_user("profd-worker", &accounts.worker_group);
    if (!state_dir)
        return accounts;
    accounts.keeper = find_user("profd-keeper", NULL);
    accounts.server = find_user("profd-server", NULL);
    if (!accounts.keeper || !accounts.server || !anyone_can_reach(state_dir)) {
        log_warning(
            "the keeper and the server run as root without capabilities: their accounts are "
            "missing or cannot reach %s",
            state_dir);
        accounts.keeper = accounts.server = 0;
    }
    return accounts;
}

static void raise_limit(int resource) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) == 0)
        setrlimit(resource, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static bool has(cap_t held, cap_value_t capability) {
    cap_flag_value_t value;
    return cap_get_flag(held, capability, CAP_EFFECTIVE, &value) == 0 && value == CAP_SET;
}

void limit_own_privileges(void) {
    prctl(PR_SET_DUMPABLE, 0);
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    raise_limit(RLIMIT_MEMLOCK);
    raise_limit(RLIMIT_NOFILE);
    /* They would count when a file is opened on another user's behalf. */
    if (setgroups(0, NULL) < 0)
        log_debug("keeping the caller's groups");
    cap_t held = cap_get_proc(), kept = cap_init();
    for (size_t i = 0; i < G_N_ELEMENTS(needed); i++) {
        if (!has(held, needed[i].capability))
            continue;
        cap_set_flag(kept, CAP_PERMITTED, 1, &needed[i].capability, CAP_SET);
        cap_set_flag(kept, CAP_EFFECTIVE, 1, &needed[i].capability, CAP_SET);
    }
    cap_set_proc(kept);
    cap_free(held);
    cap_free(kept);
}

char *missing_capabilities(void) {
    const char *missing[G_N_ELEMENTS(needed) + 1] = {NULL};
    size_t n_missing = 0;
    cap_t held = cap_get_proc();
    for (size_t i = 0; i < G_N_ELEMENTS(needed); i++)
        if (needed[i].if_missing && !has(held, needed[i].capability))
            missing[n_missing++] = needed[i].if_missing;
    cap_free(held);
    return n_missing ? g_strjoinv(", ", (char **)missing) : NULL;
}
