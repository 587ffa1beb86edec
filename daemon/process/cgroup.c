#include "daemon/process/cgroup.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdbool.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"
#include "daemon/process/proc.h"

enum { FILEID_KERNFS = 0xfe };

static char *find_mount(void) {
    char *path = NULL;
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    for (const struct mntent *mount; mounts && !path && (mount = getmntent(mounts));)
        path = g_str_equal(mount->mnt_type, "cgroup2") ? g_strdup(mount->mnt_dir) : NULL;
    if (mounts)
        endmntent(mounts);
    return path;
}

static const char *mount_point(void) {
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
                    mount_point() ? "under " : "not mounted here",
                    mount_point() ? mount_point() : "");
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
    char *path = mount_point() ? search_directory(mount_point(), name) : NULL;
    if (!path)
        return fail(error, ESRCH, "no unit named %s is running", name);
    *ret_path = path;
    return 0;
}

char *cgroup_path_of_id(uint64_t id) {
    g_autofree struct file_handle *handle = g_malloc(sizeof(*handle) + sizeof(id));
    *handle = (struct file_handle){sizeof(id), FILEID_KERNFS};
    memcpy(handle->f_handle, &id, sizeof(id));
    auto_fd mount = mount_point() ? open(mount_point(), O_RDONLY | O_CLOEXEC) : -1;
    auto_fd fd = mount >= 0 ? open_by_handle_at(mount, handle, O_PATH | O_CLOEXEC) : -1;
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *path = fd >= 0 ? g_file_read_link(link, NULL) : NULL;
    if (!path || !g_str_has_prefix(path, mount_point()))
        return NULL;
    const char *below = path + strlen(mount_point());
    return g_strdup(*below ? below : "/");
}

uint64_t cgroup_cpu_time(int cgroup_fd) {
    static const char label[] = "usage_usec ";
    char text[64] = "";
    auto_fd fd = openat(cgroup_fd, "cpu.stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0 || !g_str_has_prefix(text, label))
        return 0;
    return g_ascii_strtoull(text + strlen(label), NULL, 10) * MICROSECOND;
}

char *cgroup_of_process(uint32_t pid) {
    g_autofree char *text = proc_read(pid, "cgroup");
    char *line = text ? g_strrstr(text, "0::/") : NULL;
    return line && mount_point()
               ? g_strconcat(mount_point(), g_strchomp(line + strlen("0::")), NULL)
               : NULL;
}
