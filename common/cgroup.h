/* Finding the cgroup that someone names. */
#pragma once

#include <glib.h>

/* Of the v2 hierarchy, or NULL. */
const char *cgroup_mount_point(void);

/* The descriptor of a cgroup v2 directory. */
int cgroup_open(const char *path, GError **error);

/* The directory of a running systemd unit; ".service" may be left off its name. */
int cgroup_find_unit(const char *unit, char **ret_path, GError **error);
