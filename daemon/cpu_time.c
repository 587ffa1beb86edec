#include "daemon/cpu_time.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "common/fd.h"
#include "daemon/process/cgroup.h"

static uint64_t machine_time(void) {
    char line[256] = "";
    uint64_t user, nice, system, interrupts, soft_interrupts;
    auto_fd fd = open("/proc/stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, line, sizeof(line) - 1) < 0 ||
        sscanf(line, "cpu %" SCNu64 " %" SCNu64 " %" SCNu64 " %*u %*u %" SCNu64 " %" SCNu64, &user,
               &nice, &system, &interrupts, &soft_interrupts) != 5)
        return 0;
    return (user + nice + system + interrupts + soft_interrupts) * (SECOND / sysconf(_SC_CLK_TCK));
}

static uint64_t read_total(const CpuTime *time) {
    uint64_t count;
    switch (time->scope) {
    case COUNT_MACHINE:
        return machine_time();
    case COUNT_CGROUP:
        return cgroup_cpu_time(time->fd);
    case COUNT_PROCESS:
        return proc_cpu_time(time->pid);
    case COUNT_TREE:
        return read(time->fd, &count, sizeof(count)) == sizeof(count) ? count : 0;
    default:
        return 0;
    }
}

/* It starts in each child at exec, as sampling does, and so never counts the root itself. */
static int open_tree_counter(uint32_t root) {
    static const Event task_clock = {.name = "task-clock",
                                     .kind = EVENT_TIMER,
                                     .type = PERF_TYPE_SOFTWARE,
                                     .config = PERF_COUNT_SW_TASK_CLOCK};
    struct perf_event_attr attr = {
        .inherit = 1, .disabled = 1, .enable_on_exec = 1, .exclude_kernel = 1, .exclude_hv = 1};
    return event_open(&task_clock, 0, &attr, (pid_t)root, -1, 0, NULL);
}

CpuTime cpu_time_open(const CaptureSettings *target) {
    CpuTime time = {.scope = COUNT_NOTHING, .fd = target->cgroup_fd, .pid = (pid_t)target->pid};
    if (target->cpus ||
        (target->cgroup_fd >= 0) + (target->pid != 0) + (target->tree_root != 0) > 1)
        return time;
    if (target->cgroup_fd >= 0)
        time.scope = COUNT_CGROUP;
    else if (target->pid)
        time.scope = COUNT_PROCESS;
    else if (target->tree_root)
        time.scope =
            (time.fd = open_tree_counter(target->tree_root)) >= 0 ? COUNT_TREE : COUNT_NOTHING;
    else
        time.scope = COUNT_MACHINE;
    time.last = read_total(&time);
    return time;
}

void cpu_time_close(CpuTime *time) {
    if (time->scope == COUNT_TREE)
        close(time->fd);
    time->scope = COUNT_NOTHING;
}

uint64_t cpu_time_take(CpuTime *time) {
    uint64_t total = read_total(time), before = time->last;
    time->last = MAX(total, before);
    return time->last - before;
}
