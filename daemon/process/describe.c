#include "daemon/process/describe.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

enum { ROOT_CGROUP_ID = 1 };
/* Where samples do not show a change of user or cgroup, /proc is asked again this often. */
#define DESCRIPTION_LIFE (10 * SECOND)

static bool lives(uint32_t pid) {
    return pid != 0 && (kill((pid_t)pid, 0) == 0 || errno != ESRCH);
}

/* The process itself, or the nearest ancestor that can still be asked; 0 if there is none. */
static uint32_t living_relative(const Process *process, const Tracker *tracker) {
    uint32_t pid = process->pid;
    for (int i = 0; i <= MAX_ANCESTORS && pid != 0; i++) {
        if (lives(pid))
            return pid;
        pid = process ? process->parent_pid : 0;
        process = tracker_peek(tracker, pid);
    }
    return 0;
}

static void find_start(Process *process, const Sample *sample, uint32_t relative) {
    ProcStat stat;
    if (relative == process->pid && proc_stat(process->pid, &stat)) {
        process->start_ticks = stat.start_ticks;
        process->parent_pid = process->parent_pid ? process->parent_pid : stat.parent;
        /* /proc adds a kernel worker's present task to its name. */
        if (!*process->comm && !(sample->tid == sample->pid && *sample->thread))
            g_strlcpy(process->comm, stat.comm, COMM_SIZE);
    } else if (process->start_ticks == 0 && process->forked != 0) {
        int64_t asleep = clock_now(CLOCK_BOOTTIME) - clock_now(CLOCK_MONOTONIC);
        process->start_ticks = (process->forked + asleep) / (SECOND / sysconf(_SC_CLK_TCK));
    }
    if (!*process->comm)
        g_strlcpy(process->comm, process->pid == 0 ? "swapper" : sample->thread, COMM_SIZE);
    /* It has had no exec record, so it kept the name that it was forked with. */
    if (!*process->comm)
        g_strlcpy(process->comm, proc_stat(relative, &stat) ? stat.comm : "[exited]", COMM_SIZE);
}

static Attribution *find_attribution(const Process *process, uint32_t relative,
                                     Attributions *attributions) {
    bool in_v2_group = process->cgroup_id > ROOT_CGROUP_ID;
    Attribution *by_id =
        in_v2_group ? attributions_of_cgroup(attributions, process->cgroup_id) : NULL;
    /* Only /proc knows the v1 hierarchies, where a container may be although its unit is in v2. */
    if ((by_id && by_id->container_id) || relative == 0 || (by_id && relative != process->pid))
        return by_id;
    Attribution *by_proc = attributions_of_process(attributions, relative);
    bool has_moved = by_id && by_proc && g_strcmp0(by_id->unit, by_proc->unit) != 0 && by_id->unit;
    attribution_unref(by_proc && !has_moved ? by_id : by_proc);
    return by_proc && !has_moved ? by_proc : by_id;
}

void process_describe(Process *process, const Sample *sample, Tracker *tracker,
                      Attributions *attributions) {
    bool shows_user = sample->uid != CHUNK_NO_UID;
    bool shows_cgroup = sample->cgroup_id > ROOT_CGROUP_ID;
    /* Right even if the record of an exec or a new name was lost. */
    if (sample->tid == sample->pid && sample->pid != 0 && *sample->thread &&
        !(sample->flags & (SAMPLE_IN_EXEC | SAMPLE_NO_STACK)))
        g_strlcpy(process->comm, sample->thread, COMM_SIZE);
    if (shows_user)
        process->uid = sample->uid;
    if (process->described_at != 0 &&
        (sample->cgroup_id == 0 || sample->cgroup_id == process->cgroup_id) &&
        ((shows_user && shows_cgroup) || sample->time - process->described_at < DESCRIPTION_LIFE))
        return;

    uint32_t relative = living_relative(process, tracker);
    bool is_alive = relative != 0 && relative == process->pid;
    bool is_first = process->described_at == 0;
    process->described_at = sample->time;
    process->cgroup_id = sample->cgroup_id;
    if (is_first)
        find_start(process, sample, relative);
    if (!is_first && !is_alive && !shows_cgroup)
        return;
    if (!shows_user && (is_alive || is_first))
        process->uid = process->pid == 0 ? 0 : proc_effective_id(relative, "Uid", process->uid);
    attribution_unref(process->attribution);
    process->attribution = find_attribution(process, relative, attributions);
}
