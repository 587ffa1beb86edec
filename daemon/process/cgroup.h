/* The cgroup v2 hierarchy. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* The descriptor of a cgroup v2 directory. */
int cgroup_open(const char *path, GError **error);

/* The directory of a running systemd unit; ".service" may be left off its name. */
int cgroup_find_unit(const char *unit, char **ret_path, GError **error);

/* Its path from the hierarchy's root, or NULL. */
char *cgroup_path_of_id(uint64_t id);

/* The CPU time that its processes have used, or 0. */
uint64_t cgroup_cpu_time(int cgroup_fd);

/* The directory of its cgroup, or NULL. */
char *cgroup_of_process(uint32_t pid);
