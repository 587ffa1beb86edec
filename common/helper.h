/* Starting profd's unprivileged programs. */
#pragma once

#include <sys/types.h>

#include "common/channel.h"

/* A helper finds its channel here, and the descriptors that it was given from the next number up.
 */
enum { HELPER_CHANNEL_FD = 3, HELPER_MAX_FDS = 8 };

typedef struct {
    const char *const *argv; /* argv[0] is the program's name, such as "profd-keeper". */
    const int *fds;          /* Borrowed. A -1 leaves that number closed. */
    unsigned n_fds;
    size_t max_message; /* The most that it may send at once. */
    uid_t uid;          /* With gid, the account to run as; 0 keeps the caller's. */
    gid_t gid;
    bool keep_privileges; /* Only for a one-shot profd. */
} HelperSpec;

typedef struct {
    pid_t pid;
    Channel *channel;
} Helper;

/* The path of one of profd's programs: beside this one in a build tree, else where installed. */
char *helper_path(const char *name);

/* The helper has no capabilities and cannot gain any. It is in a session of its own and ignores
 * SIGTERM, so it ends when its channel closes: in the order that its parent chooses. */
int helper_spawn(const HelperSpec *spec, Helper *ret, GError **error);

/* Closes the channel, waits `grace` milliseconds for the helper to exit, then kills it. Never waits
 * for one that is stuck in the kernel. Returns its wait status, or -1 if it had to be killed. */
int helper_stop(Helper *helper, int grace);
