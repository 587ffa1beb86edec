/* Whose work a process does: its user, and the systemd unit, container and pod that its cgroup
 * stands for. */
#pragma once

#include <glib.h>

#include "daemon/jobs.h"

/* Shared by the processes of a cgroup. Text that does not apply is NULL. */
typedef struct {
    char *unit, *container_id, *pod_uid;
    char *container_name, *pod, *pod_namespace; /* Filled in soon after, from the logs' names. */
    int64_t searched_at;
    unsigned n_searches;
} Attribution;

Attribution *attribution_ref(Attribution *attribution);
void attribution_unref(Attribution *attribution);

/* From the text of /proc/PID/cgroup, v1 or v2. */
Attribution *attribution_parse(const char *cgroups);

typedef struct Attributions Attributions;

Attributions *attributions_new(Jobs *jobs, const char *pod_log_dir);
void attributions_free(Attributions *attributions);

/* Each gives a new reference, or NULL if the process or cgroup is gone. */
Attribution *attributions_of_process(Attributions *attributions, uint32_t pid);
Attribution *attributions_of_cgroup(Attributions *attributions, uint64_t cgroup_id);

/* The kernel announced a new cgroup, which may be gone before its samples are read. */
void attributions_add_cgroup(Attributions *attributions, uint64_t cgroup_id, const char *path);

/* Looks again for a pod's names, if they are missing: its logs appear a little after it starts. */
void attributions_complete(Attributions *attributions, Attribution *attribution);

/* The name in /etc/passwd, or the number. Valid until the next call. */
const char *attributions_user(Attributions *attributions, uint32_t uid);
