#include "daemon/runtime/code_list_open.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"

/* A runtime opens its map as it starts, so that is among its first descriptors. */
enum { NOBODY = 65534, MAX_DESCRIPTORS = 256 };
/* File times come from a coarser clock. */
#define TIME_SLACK (20 * MILLISECOND)

/* The last number on that line is the PID in the process's own namespace. */
static uint32_t own_pid(const CodeListOwner *owner) {
    g_autofree char *status = proc_read(owner->tid, "status");
    char *line = status ? strstr(status, "\nNStgid:") : NULL;
    if (!line)
        return owner->pid;
    line[1 + strcspn(line + 1, "\n")] = '\0';
    const char *last = strrchr(line, '\t');
    return last ? g_ascii_strtoull(last, NULL, 10) : owner->pid;
}

static int open_own(const CodeListOwner *owner, const Viewpoint *viewpoint, const char *path,
                    uint64_t inode) {
    auto_fd fd = file_open_as(viewpoint, path, RESOLVE_NO_SYMLINKS);
    struct stat status;
    if (fd < 0)
        return fd;
    /* Root's may have been made before the process gave up its privileges. A further link may be
     * another user's, to one of those. */
    if (fstat(fd, &status) < 0 || (status.st_uid != owner->uid && status.st_uid != 0) ||
        status.st_nlink > 1 || (inode && status.st_ino != inode))
        return -EPERM;
    int64_t modified = status.st_mtim.tv_sec;
    if (modified > INT64_MAX / SECOND - 1 || modified < 0 ||
        status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec < owner->began - TIME_SLACK)
        return -ESTALE;
    return g_steal_fd(&fd);
}

int code_list_open(const CodeListOwner *owner, bool *ret_is_jitdump) {
    g_autofree char *root_path = g_strdup_printf("/proc/%" PRIu32 "/root", owner->tid);
    auto_fd root = open(root_path, O_PATH | O_CLOEXEC);
    if (root < 0 && !owner->has_own_root)
        return negative_errno();
    Viewpoint viewpoint = {root, owner->uid, proc_effective_id(owner->tid, "Gid", NOBODY)};
    /* Given both, the map is better: runtimes hold back their dumps in large buffers. */
    g_autofree char *path = g_strdup_printf("/tmp/perf-%" PRIu32 ".map", own_pid(owner));
    int fd = open_own(owner, &viewpoint, path, 0);
    *ret_is_jitdump = fd < 0 && owner->dump_path;
    return *ret_is_jitdump ? open_own(owner, &viewpoint, owner->dump_path, owner->dump_inode) : fd;
}

struct bpf_perf_map code_list_find_writer(const CodeListOwner *owner, int fd) {
    g_autofree char *path = g_strdup_printf("/proc/%" PRIu32 "/fd", owner->tid);
    g_autoptr(GDir) descriptors = g_dir_open(path, 0, NULL);
    struct stat ours;
    const char *name;
    for (unsigned n = 0;
         descriptors && n < MAX_DESCRIPTORS && (name = g_dir_read_name(descriptors)); n++) {
        g_autofree char *link = g_build_filename(path, name, NULL);
        g_autofree char *target = g_file_read_link(link, NULL);
        struct stat theirs;
        /* By its name first, since any other may be on a stalled mount. */
        if (target && g_str_has_suffix(target, ".map") && stat(link, &theirs) == 0 &&
            fstat(fd, &ours) == 0 && theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino)
            return (struct bpf_perf_map){owner->pid, g_ascii_strtoull(name, NULL, 10), ours.st_ino};
    }
    return (struct bpf_perf_map){0};
}
