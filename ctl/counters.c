#include "ctl/counters.h"

#include <inttypes.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/cgroup.h"
#include "common/cpu_list.h"
#include "common/error.h"
#include "common/fd.h"

static bool follows_tasks(const Target *target) {
    return target->pid || target->only_command;
}

bool counter_suits(const Event *event, const Target *target) {
    /* A probe's event cannot be inherited: each fork would look for its name in its own memory. */
    return event->kind != EVENT_OFF_CPU && event->kind != EVENT_WALL &&
           event->kind < EVENT_KPROBE &&
           !(follows_tasks(target) && (target->unit || target->cgroup));
}

static int list_threads(int64_t pid, GArray *tasks, GError **error) {
    g_autofree char *path = g_strdup_printf("/proc/%" PRId64 "/task", pid);
    g_autoptr(GDir) threads = g_dir_open(path, 0, NULL);
    for (const char *name; threads && (name = g_dir_read_name(threads));)
        g_array_append_vals(tasks, &(int){(int)g_ascii_strtoll(name, NULL, 10)}, 1);
    return tasks->len ? 0 : fail(error, ESRCH, "no process has the PID %" PRId64, pid);
}

static int open_cgroup(const Target *target, GError **error) {
    g_autofree char *path = g_strdup(target->cgroup);
    int r = target->unit ? cgroup_find_unit(target->unit, &path, error) : 0;
    return r < 0 ? r : cgroup_open(path, error);
}

/* Gives up, in turn, what an older kernel or a caller without root cannot have. */
static int open_one(Counter *counter, const Event *event, struct perf_event_attr *attr, int task,
                    int cpu, unsigned long flags, GError **error) {
    for (;; g_clear_error(error)) {
        attr->exclude_kernel = attr->exclude_hv = counter->user_only;
        int fd = event_open(event, 0, attr, task, cpu, flags, error);
        if (fd == -EINVAL && attr->inherit_thread)
            attr->inherit_thread = 0;
        else if (fd == -EACCES && !counter->user_only)
            counter->user_only = true;
        else
            return fd;
    }
}

int counter_open(const Event *event, const Target *target, Counter **ret, GError **error) {
    g_autoptr(Counter) counter = g_new(Counter, 1);
    bool by_task = follows_tasks(target), by_cgroup = target->unit || target->cgroup;
    *counter = (Counter){.event = event,
                         .fds = g_array_new(FALSE, FALSE, sizeof(int)),
                         .twin = -1,
                         .can_scale = event->kind == EVENT_HARDWARE && !(by_task && target->cpus)};
    g_autoptr(GArray) tasks = g_array_new(FALSE, FALSE, sizeof(int)), cpus = NULL;
    auto_fd cgroup = by_cgroup ? open_cgroup(target, error) : -1;
    int r = by_cgroup && cgroup < 0 ? cgroup : cpu_list_online(target->cpus, &cpus, error);
    if (r < 0 || (target->pid && (r = list_threads(target->pid, tasks, error)) < 0))
        return r;
    if (!target->pid)
        g_array_append_vals(tasks, &(int){target->only_command ? 0 : cgroup}, 1);
    if (by_task && !target->cpus)
        g_array_append_vals(g_array_set_size(cpus, 0), &(int){-1}, 1);

    Event counted = *event;
    if (event->kind == EVENT_TIMER && by_task)
        counted.config = PERF_COUNT_SW_TASK_CLOCK;
    struct perf_event_attr attr = {.disabled = 1,
                                   .inherit = by_task,
                                   .inherit_thread = target->pid != 0,
                                   .enable_on_exec = target->only_command,
                                   .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED |
                                                  PERF_FORMAT_TOTAL_TIME_RUNNING};
    for (unsigned i = 0; i < tasks->len * cpus->len; i++) {
        int fd = open_one(counter, &counted, &attr, g_array_index(tasks, int, i / cpus->len),
                          g_array_index(cpus, int, i % cpus->len),
                          by_cgroup ? PERF_FLAG_PID_CGROUP : 0, error);
        if (fd == -ESRCH)
            g_clear_error(error); /* The thread has just ended. */
        else if (fd < 0)
            return fd;
        else
            g_array_append_val(counter->fds, fd);
    }
    if (target->only_command && event->kind == EVENT_HARDWARE)
        counter->twin = event_keep_apart_from_children(event);
    *ret = g_steal_pointer(&counter);
    return 0;
}

void counter_start(const Counter *counter, const Target *target) {
    for (unsigned i = 0; !target->only_command && i < counter->fds->len; i++)
        ioctl(g_array_index(counter->fds, int, i), PERF_EVENT_IOC_ENABLE, 0);
}

void counter_stop(Counter *counter) {
    uint64_t enabled = 0, running = 0;
    for (unsigned i = 0; i < counter->fds->len; i++) {
        struct {
            uint64_t count, enabled, running;
        } value;
        if (read(g_array_index(counter->fds, int, i), &value, sizeof(value)) != sizeof(value))
            continue;
        enabled += value.enabled;
        running += value.running;
        counter->count +=
            counter->can_scale && value.running && value.running < value.enabled
                ? (uint64_t)((double)value.count * (double)value.enabled / (double)value.running)
                : value.count;
    }
    counter->share = counter->can_scale && enabled ? (double)running / (double)enabled : 1;
}

void counter_free(Counter *counter) {
    if (!counter)
        return;
    for (unsigned i = 0; i < counter->fds->len; i++)
        close(g_array_index(counter->fds, int, i));
    fd_clear(&counter->twin);
    g_array_unref(counter->fds);
    g_free(counter);
}
