#include "daemon/capture/old_perf.h"

#include <inttypes.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/event.h"
#include "common/fd.h"
#include "daemon/capture/perf_records.h"

/* An exec maps its program at once; a later mapping follows a mere change of name. */
#define EXEC_DURATION (200 * MILLISECOND)
#define NO_SUCH_INODE UINT64_MAX

/* Naming this thread anew makes a record, at a moment that both clocks can tell. */
int old_perf_clock_offset(int64_t *ret) {
    static const Event counter = {.name = "cpu-clock", .type = PERF_TYPE_SOFTWARE};
    struct perf_event_attr attr = {
        .sample_type = PERF_SAMPLE_TIME, .sample_id_all = 1, .comm = 1, .exclude_kernel = 1};
    auto_fd fd = event_open(&counter, 0, &attr, 0, -1, 0, NULL);
    PerfRing ring = {0};
    int r = fd < 0 ? fd : perf_ring_map(&ring, fd, getpagesize(), getpagesize());
    if (r < 0)
        return r;
    char name[COMM_SIZE] = "";
    prctl(PR_GET_NAME, name);
    int64_t before = clock_now(CLOCK_MONOTONIC);
    prctl(PR_SET_NAME, name);
    int64_t after = clock_now(CLOCK_MONOTONIC);
    perf_ring_refresh(&ring);
    r = perf_ring_peek(&ring) ? 0 : -ENODATA;
    if (r == 0)
        *ret = before + (after - before) / 2 - perf_tracking_time(perf_ring_peek(&ring));
    perf_ring_unmap(&ring);
    return r;
}

/* A process that has ended is taken to have shared its root with its nearest living ancestor. */
static bool stat_in_root(const Tracker *tracker, uint32_t pid, const char *path, struct stat *ret) {
    for (unsigned i = 0; i <= MAX_ANCESTORS && pid != 0; i++) {
        g_autofree char *root = g_strdup_printf("/proc/%" PRIu32 "/root/", pid);
        g_autofree char *inside = g_strconcat(root, path, NULL);
        if (stat(root, ret) == 0)
            return stat(inside, ret) == 0;
        const Process *process = tracker_peek(tracker, pid);
        pid = process ? process->parent_pid : 0;
    }
    return stat(path, ret) == 0;
}

void old_perf_identify(Tracker *tracker, uint32_t pid, int64_t time, MappingRecord *mapping) {
    Process *process = tracker_peek(tracker, pid);
    if (process && time - process->began > EXEC_DURATION)
        process->awaits_exe = false;
    FileId *file = &mapping->file;
    if (file->path[0] != '/' || g_str_has_prefix(file->path, "//"))
        return;
    /* A file that changed since then may be another; the mapping itself, if it lasts, is not. */
    int64_t mapped = time + clock_now(CLOCK_REALTIME) - clock_now(CLOCK_MONOTONIC);
    int64_t now = clock_now(CLOCK_REALTIME);
    g_autofree char *link = g_strdup_printf("/proc/%" PRIu32 "/map_files/%" PRIx64 "-%" PRIx64, pid,
                                            mapping->start, mapping->end);
    struct stat status;
    bool is_known = stat_in_root(tracker, pid, file->path, &status);
    int64_t changed = is_known ? status.st_ctim.tv_sec * SECOND + status.st_ctim.tv_nsec : 0;
    if (!is_known || (changed > mapped && changed <= now))
        is_known = stat(link, &status) == 0;
    file->device = is_known ? status.st_dev : 0;
    file->inode = is_known ? status.st_ino : NO_SUCH_INODE;
}
