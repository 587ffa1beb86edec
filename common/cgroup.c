#include "common/cgroup.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdbool.h>
#include <sys/vfs.h>

#include "common/error.h"
#include "common/fd.h"

static char *find_mount(void) {
    char *path = NULL;
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    for (const struct mntent *mount; mounts && !path && (mount = getmntent(mounts));)
        path = g_str_equal(mount->mnt_type, "cgroup2") ? g_strdup(mount->mnt_dir) : NULL;
    if (mounts)
        endmntent(mounts);
    return path;
}

const char *cgroup_mount_point(void) {
    static char *path;
    return path = path ? path : find_mount();
}

int cgroup_open(const char *path, GError **error) {
    auto_fd fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct statfs system;
    if (fd < 0 || fstatfs(fd, &system) < 0)
        return fail_errno(error, "cannot open the cgroup %s", path);
    if (system.f_type != CGROUP2_SUPER_MAGIC)
        return fail(error, EINVAL, "%s is not a cgroup v2 directory; those are %s%s", path,
                    cgroup_mount_point() ? "under " : "not mounted here",
                    cgroup_mount_point() ? cgroup_mount_point() : "");
    return g_steal_fd(&fd);
}

static char *search_directory(const char *directory, const char *wanted) {
    g_autoptr(GDir) entries = g_dir_open(directory, 0, NULL);
    char *found = NULL;
    for (const char *name; entries && !found && (name = g_dir_read_name(entries));) {
        g_autofree char *path = g_build_filename(directory, name, NULL);
        found = g_str_equal(name, wanted) ? g_steal_pointer(&path) : search_directory(path, wanted);
    }
    return found;
}

int cgroup_find_unit(const char *unit, char **ret_path, GError **error) {
    bool has_kind = g_str_has_suffix(unit, ".service") || g_str_has_suffix(unit, ".scope") ||
                    g_str_has_suffix(unit, ".slice");
    g_autofree char *name = g_strconcat(unit, has_kind ? "" : ".service", NULL);
    char *path = cgroup_mount_point() ? search_directory(cgroup_mount_point(), name) : NULL;
    if (!path)
        return fail(error, ESRCH, "no unit named %s is running", name);
    *ret_path = path;
    return 0;
}
