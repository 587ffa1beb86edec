#include "daemon/process/cgroup.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/fd.h"
#include "daemon/process/proc.h"

enum { FILEID_KERNFS = 0xfe };

char *cgroup_path_of_id(uint64_t id) {
    g_autofree struct file_handle *handle = g_malloc(sizeof(*handle) + sizeof(id));
    *handle = (struct file_handle){sizeof(id), FILEID_KERNFS};
    memcpy(handle->f_handle, &id, sizeof(id));
    auto_fd mount = cgroup_mount_point() ? open(cgroup_mount_point(), O_RDONLY | O_CLOEXEC) : -1;
    auto_fd fd = mount >= 0 ? open_by_handle_at(mount, handle, O_PATH | O_CLOEXEC) : -1;
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *path = fd >= 0 ? g_file_read_link(link, NULL) : NULL;
    if (!path || !g_str_has_prefix(path, cgroup_mount_point()))
        return NULL;
    const char *below = path + strlen(cgroup_mount_point());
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
    return line && cgroup_mount_point()
               ? g_strconcat(cgroup_mount_point(), g_strchomp(line + strlen("0::")), NULL)
               : NULL;
}
