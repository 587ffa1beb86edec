/* The cgroup v2 hierarchy. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/cgroup.h"

/* Its path from the hierarchy's root, or NULL. */
char *cgroup_path_of_id(uint64_t id);

/* The CPU time that its processes have used, or 0. */
uint64_t cgroup_cpu_time(int cgroup_fd);

/* The directory of its cgroup, or NULL. */
char *cgroup_of_process(uint32_t pid);
