/* Events are opened on each CPU, not on tasks: a task's event starts its period anew in each child,
 * and so never fires in short ones. The BPF program, or else this file, passes over the tasks that
 * are not wanted. Only a caller who may not watch whole CPUs gets events on tasks. */
#include "daemon/capture/capture.h"

#include <inttypes.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/cpu_list.h"
#include "common/error.h"
#include "common/fd.h"
#include "daemon/capture/bpf_capture.h"
#include "daemon/capture/kernel_version.h"
#include "daemon/capture/old_perf.h"
#include "daemon/capture/perf_records.h"

enum {
    TYPICAL_SAMPLE = 24 << 10, /* Bytes of the BPF ring. */
    TRACKING = -1,             /* In place of an event's number. */
    LONGEST_TRACKING_RECORD = 4352,
    WORTH_LOOKING_AHEAD = 4096, /* Bytes of records. */
};
#define INITIAL_PID_NAMESPACE 0xEFFFFFFCU

typedef struct {
    const Capture *capture;
    PerfRing ring;
    int fd, cpu, event;
    bool overflowed;
    int64_t next_time;
    uint64_t last_weight;
    sd_event_source *watch;
} Source;

struct Capture {
    CaptureSettings settings;
    CaptureSink sink;
    CaptureFacts facts;
    CaptureLosses losses;
    PerfFeatures features;
    int64_t clock_offset, clock_checked; /* Only where the clock cannot be chosen. */
    bool in_pid_namespace;
    BpfCapture *bpf;
    sd_event_source *bpf_watch;
    GArray *tasks;  /* Of pid_t: what the events are opened on; -1 for whole CPUs. */
    GArray *fds;    /* Of every perf event that has or shares a ring. */
    GArray *timers; /* Of the events that fire once a period; borrowed. */
    GPtrArray *sources;
    Source **heap; /* Those that have a record, the earliest first. */
    void *spare;
    Fleeting fleeting;
};

static size_t power_of_two_between(uint64_t wanted, size_t least, size_t most) {
    size_t size = least;
    while (size < wanted && size * 2 <= most)
        size *= 2;
    return size;
}

/* Half of what rings may take is for samples, and half for the records of processes. */
static size_t room_for_ring(const Capture *capture, size_t most, size_t n_rings) {
    uint64_t room = capture->settings.most_ring_bytes / 2 / n_rings;
    return room ? MIN(most, room) : most;
}

static int on_bpf_ring_ready(sd_event_source *watch, int fd, uint32_t events, void *userdata) {
    const Capture *capture = userdata;
    capture->sink.on_wake(capture->sink.userdata);
    return 0;
}

/* The kernel wakes its reader for every so many bytes, though they may have been read already. With
 * many CPUs, draining each time would make every batch tiny. */
static int on_perf_ring_ready(sd_event_source *watch, int fd, uint32_t events, void *userdata) {
    Source *source = userdata;
    const Capture *capture = source->capture;
    perf_ring_refresh(&source->ring);
    if (source->event != TRACKING || capture->facts.is_unprivileged ||
        source->ring.head - source->ring.tail >= source->ring.size / 4)
        capture->sink.on_wake(capture->sink.userdata);
    return 0;
}

static int watch(const Capture *capture, int fd, sd_event_io_handler_t handler, void *userdata,
                 sd_event_source **ret, GError **error) {
    int r = sd_event_add_io(capture->sink.loop, ret, fd, EPOLLIN | EPOLLET, handler, userdata);
    return r < 0 ? fail(error, -r, "cannot watch a ring: %s", g_strerror(-r)) : 0;
}

static void source_free(gpointer data) {
    Source *source = data;
    sd_event_source_disable_unref(source->watch);
    perf_ring_unmap(&source->ring);
    g_free(source);
}

static int add_source(Capture *capture, Source wanted, size_t size, Source **ret, GError **error) {
    Source *source = *ret = g_memdup2(&wanted, sizeof(wanted));
    source->capture = capture;
    g_ptr_array_add(capture->sources, source);
    int r = perf_ring_map(&source->ring, source->fd, size,
                          2 * (size_t)PERF_MAX_RECORD / (source->event == TRACKING ? 8 : 1));
    if (r < 0)
        return fail(error, -r,
                    "cannot map the ring of CPU %d (%s): raise the limit on locked memory (ulimit "
                    "-l), or grant CAP_IPC_LOCK",
                    source->cpu, g_strerror(-r));
    capture->facts.ring_bytes += source->ring.size;
    return watch(capture, source->fd, on_perf_ring_ready, source, &source->watch, error);
}

/* All of an event's places and tasks share one ring on a CPU. */
static int open_source(Capture *capture, const Event *event, struct perf_event_attr attr,
                       Source wanted, size_t size, GError **error) {
    bool by_cgroup = capture->settings.cgroup_fd >= 0 && wanted.event != TRACKING;
    attr.watermark = 1;
    attr.wakeup_watermark =
        capture->facts.is_unprivileged ? 0 : size / 8 * (wanted.event == TRACKING ? 3 : 2);
    attr.inherit = attr.exclude_kernel = attr.exclude_hv = capture->facts.is_unprivileged;
    Source *source = NULL;
    for (unsigned i = 0; i < capture->tasks->len * event_n_places(event); i++) {
        pid_t task = by_cgroup ? capture->settings.cgroup_fd
                               : g_array_index(capture->tasks, pid_t, i % capture->tasks->len);
        wanted.fd = event_open(event, i / capture->tasks->len, &attr, task, wanted.cpu,
                               by_cgroup ? PERF_FLAG_PID_CGROUP : 0, error);
        if (wanted.fd == -ESRCH && source) {
            g_clear_error(error);
            continue;
        }
        if (wanted.fd < 0)
            return wanted.fd;
        g_array_append_val(capture->fds, wanted.fd);
        if (event_is_time(event))
            g_array_append_val(capture->timers, wanted.fd);
        int r = source ? 0 : add_source(capture, wanted, size, &source, error);
        if (r < 0)
            return r;
        if (source->fd != wanted.fd && ioctl(wanted.fd, PERF_EVENT_IOC_SET_OUTPUT, source->fd) < 0)
            return fail_errno(error, "cannot share the ring of CPU %d", wanted.cpu);
    }
    return 0;
}

static int open_tracking(Capture *capture, const GArray *cpus, GError **error) {
    Event nothing = {.name = "perf events",
                     .kind = EVENT_SOFTWARE,
                     .type = PERF_TYPE_SOFTWARE,
                     .config = PERF_COUNT_SW_DUMMY};
    size_t most = capture->settings.is_recording ? 4U << 20
                  : cpus->len <= 4               ? 1U << 20
                                                 : 512U << 10;
    size_t size =
        power_of_two_between(UINT64_MAX, 64 << 10,
                             room_for_ring(capture, MIN(most, (16U << 20) / cpus->len), cpus->len));
    if (capture->facts.is_unprivileged)
        size = MIN(size, 128 << 10);
    for (unsigned i = 0; i < cpus->len;) {
        struct perf_event_attr attr = {0};
        /* A kernel this old may lack the dummy event. One that only counts does as well. */
        if (!capture->features.file_ids)
            nothing.config = PERF_COUNT_SW_CPU_CLOCK;
        perf_ask_for_tracking(&attr, &capture->features);
        Source wanted = {.cpu = g_array_index(cpus, int, i), .event = TRACKING};
        int r = open_source(capture, &nothing, attr, wanted, size, error);
        if ((r == -EINVAL || r == -E2BIG) && i == 0 && perf_features_reduce(&capture->features))
            g_clear_error(error);
        else if (r < 0)
            return r;
        else
            i++;
    }
    return 0;
}

static void follow_own_tasks(Capture *capture) {
    const CaptureSettings *settings = &capture->settings;
    capture->facts.is_unprivileged = true;
    g_array_set_size(capture->tasks, 0);
    pid_t pid = (pid_t)(settings->pid ? settings->pid : settings->tree_root);
    g_array_append_val(capture->tasks, pid);
    g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
    g_autoptr(GDir) threads = g_dir_open(path, 0, NULL);
    for (const char *name; threads && (name = g_dir_read_name(threads));) {
        pid_t tid = (pid_t)g_ascii_strtoll(name, NULL, 10);
        if (tid != pid)
            g_array_append_val(capture->tasks, tid);
    }
}

/* Processes are followed on every CPU, even if only some are sampled. */
static int start_tracking(Capture *capture, GError **error) {
    g_autoptr(GArray) cpus = NULL;
    int r = cpu_list_online(NULL, &cpus, error);
    if (r >= 0)
        r = open_tracking(capture, cpus, error);
    const CaptureSettings *settings = &capture->settings;
    if (r != -EACCES || settings->cgroup_fd >= 0 || !(settings->pid || settings->tree_root))
        return r;
    g_clear_error(error);
    follow_own_tasks(capture);
    return open_tracking(capture, cpus, error);
}

static int open_bpf(Capture *capture, const GArray *cpus, GError **error) {
    const CaptureSettings *settings = &capture->settings;
    struct utsname system;
    uname(&system);
    if (capture->facts.is_unprivileged)
        return fail(error, EPERM, "BPF needs root");
    if (capture->in_pid_namespace)
        return fail(error, ENOTSUP,
                    "profd is in a PID namespace; share the host's (--pid=host, hostPID)");
    if (kernel_locks_up_on_user_reads(system.release, system.version))
        return fail(error, ENOTSUP, "Linux %s can lock up when BPF reads a stack; upgrade it",
                    system.release);
    uint64_t per_second = (uint64_t)capture->facts.n_cpus * settings->frequency *
                          settings->events->len * TYPICAL_SAMPLE;
    size_t size = power_of_two_between(
        settings->is_recording ? per_second / 2 : per_second * 2,
        power_of_two_between(8 * settings->stack_size, settings->is_recording ? 8 << 20 : 1 << 20,
                             SIZE_MAX / 2),
        room_for_ring(capture, settings->is_recording ? 128 << 20 : 32 << 20, 1));
    int r = bpf_capture_open(settings, cpus, size, &capture->bpf, error);
    if (r < 0)
        return r;
    capture->facts.is_bpf = true;
    capture->facts.ring_bytes += size;
    return watch(capture, bpf_capture_fd(capture->bpf), on_bpf_ring_ready, capture,
                 &capture->bpf_watch, error);
}

static int choose_method(Capture *capture, const GArray *cpus, GError **error) {
    if (g_str_equal(capture->settings.mode, "perf")) {
        capture->facts.why_not_bpf = g_strdup("capture is set to perf");
        return 0;
    }
    g_autoptr(GError) cause = NULL;
    int r = open_bpf(capture, cpus, &cause);
    if (r < 0 && (capture->bpf || g_str_equal(capture->settings.mode, "bpf")))
        return fail(error, -r, "BPF capture is not available: %s", cause->message);
    if (r < 0)
        capture->facts.why_not_bpf = g_strdup(cause->message);
    return 0;
}

static void probe_user_stacks(Capture *capture) {
    static const Event timer = {.name = "cpu-clock", .type = PERF_TYPE_SOFTWARE};
    struct perf_event_attr attr = {.disabled = 1, .exclude_kernel = 1, .sample_period = SECOND};
    perf_ask_for_stacks(&attr, &capture->features, capture->settings.stack_size);
    auto_fd fd = event_open(&timer, 0, &attr, 0, -1, 0, NULL);
    if (fd != -EINVAL && fd != -ENOSYS && fd != -E2BIG && fd != -EOPNOTSUPP)
        return;
    capture->features.user_stacks = false;
    capture->facts.follows_frame_pointers = true;
    g_autofree char *reason = capture->facts.why_not_bpf;
    capture->facts.why_not_bpf = g_strconcat(reason, "; " FRAME_POINTERS_ONLY, NULL);
}

static struct perf_event_attr sampling_attr(const Capture *capture, const Event *event) {
    struct perf_event_attr attr = {.disabled = 1};
    if (event_is_time(event)) {
        attr.sample_period = capture_period(&capture->settings);
    } else if (event->kind >= EVENT_SOFTWARE && capture->bpf) {
        attr.sample_period = 1;
    } else {
        attr.freq = 1;
        attr.sample_freq = capture->settings.frequency;
    }
    return attr;
}

static int open_with_bpf(Capture *capture, unsigned number, const GArray *cpus, GError **error) {
    const Event *event = g_ptr_array_index(capture->settings.events, number);
    /* A program on a probe or tracepoint runs on every CPU, wherever its event was opened. */
    unsigned n_cpus = event->kind >= EVENT_TRACEPOINT ? 1 : cpus->len;
    for (unsigned i = 0; i < n_cpus * event_n_places(event); i++) {
        struct perf_event_attr attr = sampling_attr(capture, event);
        /* Then other processes that map the file get no breakpoints. */
        bool in_one_process = event->kind == EVENT_UPROBE && capture->settings.pid;
        int fd =
            event_open(event, i / n_cpus, &attr, in_one_process ? (pid_t)capture->settings.pid : -1,
                       in_one_process ? -1 : g_array_index(cpus, int, i % n_cpus), 0, error);
        int r = fd < 0 ? fd : bpf_capture_attach(capture->bpf, number, event->kind, fd, error);
        if (r < 0)
            return r;
        if (event_is_time(event))
            g_array_append_val(capture->timers, fd);
    }
    return 0;
}

static int open_plainly(Capture *capture, unsigned number, const GArray *cpus, GError **error) {
    const CaptureSettings *settings = &capture->settings;
    const Event *event = g_ptr_array_index(settings->events, number);
    if (event->kind == EVENT_OFF_CPU || event->kind == EVENT_WALL)
        return fail(error, ENOTSUP, "%s needs BPF capture, but %s", event->name,
                    capture->facts.why_not_bpf);
    struct perf_event_attr attr = sampling_attr(capture, event);
    perf_ask_for_stacks(&attr, &capture->features, settings->stack_size);
    size_t most = room_for_ring(
        capture, MIN(32U << 20, (settings->is_recording ? 512U << 20 : 128U << 20) / cpus->len),
        (size_t)cpus->len * settings->events->len);
    size_t size =
        power_of_two_between((uint64_t)settings->frequency * attr.sample_stack_user, 256 << 10,
                             capture->facts.is_unprivileged ? (6U << 20) / cpus->len : most);
    for (unsigned i = 0; i < cpus->len; i++) {
        Source wanted = {.cpu = g_array_index(cpus, int, i), .event = (int)number};
        int r = open_source(capture, event, attr, wanted, size, error);
        if (r < 0)
            return r;
    }
    return 0;
}

static void switch_events(const Capture *capture, unsigned long request) {
    for (unsigned i = 0; i < capture->fds->len; i++)
        ioctl(g_array_index(capture->fds, int, i), request, 0);
}

static int check_surroundings(Capture *capture, GError **error) {
    int64_t most = MIN(kernel_setting("perf_event_max_sample_rate", INT64_MAX), 100000);
    if (capture->settings.frequency > most)
        return fail(error, EINVAL,
                    "%" PRId64 " Hz is above the kernel's limit of %" PRId64
                    " (kernel.perf_event_max_sample_rate)",
                    capture->settings.frequency, most);
    g_autofree char *self = g_file_read_link("/proc/self", NULL);
    if (!self || g_ascii_strtoll(self, NULL, 10) != getpid())
        return fail(error, ENOTSUP,
                    "/proc is not that of profd's PID namespace: mount it anew, or "
                    "share the host's namespace (--pid=host, hostPID)");
    struct stat status;
    capture->in_pid_namespace =
        stat("/proc/self/ns/pid", &status) == 0 && status.st_ino != INITIAL_PID_NAMESPACE;
    return 0;
}

int capture_open(const CaptureSettings *settings, const CaptureSink *sink, Capture **ret,
                 GError **error) {
    g_autoptr(Capture) capture = g_new(Capture, 1);
    *capture = (Capture){.settings = *settings,
                         .sink = *sink,
                         .features = {true, true, true, true, true},
                         .tasks = g_array_new(FALSE, FALSE, sizeof(pid_t)),
                         .fds = g_array_new(FALSE, FALSE, sizeof(int)),
                         .timers = g_array_new(FALSE, FALSE, sizeof(int)),
                         .sources = g_ptr_array_new_with_free_func(source_free),
                         .spare = g_malloc(PERF_MAX_RECORD)};
    g_array_append_vals(capture->tasks, &(pid_t){-1}, 1);
    g_autoptr(GArray) cpus = NULL;
    int r;
    if ((r = check_surroundings(capture, error)) < 0 ||
        (r = cpu_list_online(settings->cpus, &cpus, error)) < 0)
        return r;
    capture->facts.n_cpus = cpus->len;
    if ((r = start_tracking(capture, error)) < 0 || (r = choose_method(capture, cpus, error)) < 0)
        return r;
    if (!capture->bpf)
        probe_user_stacks(capture);
    for (unsigned i = 0; i < settings->events->len; i++)
        if ((r = (capture->bpf ? open_with_bpf : open_plainly)(capture, i, cpus, error)) < 0)
            return r;
    if (!capture->bpf)
        tracker_follow_thread_names(sink->tracker);
    capture->heap = g_new(Source *, capture->sources->len);
    switch_events(capture, PERF_EVENT_IOC_ENABLE);
    *ret = g_steal_pointer(&capture);
    return 0;
}

void capture_stop(Capture *capture) {
    if (capture->bpf)
        bpf_capture_stop(capture->bpf);
    switch_events(capture, PERF_EVENT_IOC_DISABLE);
}

void capture_close(Capture *capture) {
    if (!capture)
        return;
    sd_event_source_disable_unref(capture->bpf_watch);
    bpf_capture_close(capture->bpf);
    g_ptr_array_unref(capture->sources);
    for (unsigned i = 0; i < capture->fds->len; i++)
        close(g_array_index(capture->fds, int, i));
    g_array_unref(capture->fds);
    g_array_unref(capture->timers);
    g_array_unref(capture->tasks);
    g_free(capture->facts.why_not_bpf);
    g_free(capture->heap);
    g_free(capture->spare);
    g_free(capture);
}

const CaptureFacts *capture_facts(const Capture *capture) {
    return &capture->facts;
}

void capture_set_frequency(Capture *capture, int64_t frequency) {
    capture->settings.frequency = frequency;
    uint64_t period = capture_period(&capture->settings);
    if (capture->bpf)
        bpf_capture_set_period(capture->bpf, (int64_t)period);
    for (unsigned i = 0; i < capture->timers->len; i++)
        ioctl(g_array_index(capture->timers, int, i), PERF_EVENT_IOC_PERIOD, &period);
}

bool capture_set_wakeups(Capture *capture, CaptureWakeups wakeups) {
    if (capture->bpf)
        bpf_capture_set_wakeups(capture->bpf, wakeups);
    return capture->bpf != NULL;
}

void capture_ignore_idle_at(Capture *capture, uint64_t address) {
    if (capture->bpf)
        bpf_capture_ignore_idle_at(capture->bpf, address);
}

int64_t capture_cpu_time(const Capture *capture) {
    return capture->bpf ? bpf_capture_cpu_time(capture->bpf) : 0;
}

static bool is_wanted(const Capture *capture, const Sample *sample) {
    const CaptureSettings *settings = &capture->settings;
    if (sample->pid == UINT32_MAX || (sample->pid == 0 && capture->in_pid_namespace) ||
        (settings->pid && sample->pid != settings->pid))
        return false;
    const Process *process =
        settings->tree_root ? tracker_peek(capture->sink.tracker, sample->pid) : NULL;
    return !settings->tree_root || (process && process->in_tree);
}

static void deliver_plain(Capture *capture, Source *source,
                          const struct perf_event_header *record) {
    Sample sample;
    if (record->type != PERF_RECORD_SAMPLE) {
        capture->losses.weight[source->event] += perf_lost_count(record) * source->last_weight;
        capture->losses.throttlings += record->type == PERF_RECORD_THROTTLE;
    } else if (perf_parse_sample(record, &capture->features, &sample)) {
        /* A timer's records go on showing the period that it was opened with. */
        if (event_is_time(g_ptr_array_index(capture->settings.events, source->event)))
            sample.weight = capture_period(&capture->settings);
        source->last_weight = sample.weight;
        sample.time += capture->clock_offset;
        sample.cpu = source->cpu;
        sample.events = 1U << source->event;
        if (is_wanted(capture, &sample))
            capture->sink.on_sample(&sample, capture->sink.userdata);
    }
}

static bool peek(const Capture *capture, Source *source) {
    perf_pass_over(&source->ring, &capture->fleeting);
    if (perf_ring_peek(&source->ring)) {
        source->next_time = perf_record_order(&source->ring) + capture->clock_offset;
        return true;
    }
    /* The kernel reports a loss only when there is room again, after the samples that it affects.
     */
    if (source->overflowed)
        tracker_lose(capture->sink.tracker, clock_now(CLOCK_MONOTONIC));
    return false;
}

static void deliver(Capture *capture, Source *source) {
    const struct perf_event_header *record = perf_ring_record(&source->ring, capture->spare);
    if (source->event != TRACKING) {
        deliver_plain(capture, source, record);
    } else if (record->type == PERF_RECORD_LOST) {
        capture->losses.records += perf_lost_count(record);
        tracker_lose(capture->sink.tracker, perf_tracking_time(record) + capture->clock_offset);
    } else {
        perf_deliver_tracking(record, capture->clock_offset, &capture->features, &capture->sink);
    }
    perf_ring_consume(&source->ring);
}

static void sift_down(Source **heap, size_t length, size_t at) {
    for (size_t child; (child = 2 * at + 1) < length; at = child) {
        child += child + 1 < length && heap[child + 1]->next_time < heap[child]->next_time;
        if (heap[at]->next_time <= heap[child]->next_time)
            return;
        Source *parent = heap[at];
        heap[at] = heap[child];
        heap[child] = parent;
    }
}

static void refresh(Capture *capture, int64_t horizon) {
    uint64_t unread = 0;
    bool overflowed = false;
    for (unsigned i = 0; i < capture->sources->len; i++) {
        Source *source = g_ptr_array_index(capture->sources, i);
        PerfRing *ring = &source->ring;
        perf_ring_refresh(ring);
        if (source->event != TRACKING)
            continue;
        unread += ring->head - ring->tail;
        source->overflowed = ring->head - ring->tail > ring->size - LONGEST_TRACKING_RECORD;
        overflowed |= source->overflowed;
    }
    fleeting_begin(&capture->fleeting, horizon - capture->clock_offset);
    /* A recording counts events of processes that have no sample in any ring. */
    if (unread < WORTH_LOOKING_AHEAD || overflowed || capture->settings.is_recording)
        return;
    for (unsigned i = 0; i < capture->sources->len; i++)
        perf_look_ahead(&((Source *)g_ptr_array_index(capture->sources, i))->ring,
                        &capture->fleeting);
    if (capture->bpf)
        bpf_capture_look_ahead(capture->bpf, &capture->fleeting);
}

void capture_drain(Capture *capture, int64_t horizon) {
    if (!capture->features.clock_choice &&
        clock_now(CLOCK_MONOTONIC) - capture->clock_checked > SECOND &&
        old_perf_clock_offset(&capture->clock_offset) == 0)
        capture->clock_checked = clock_now(CLOCK_MONOTONIC);
    refresh(capture, horizon);
    Source **heap = capture->heap;
    size_t length = 0;
    for (unsigned i = 0; i < capture->sources->len; i++) {
        Source *source = g_ptr_array_index(capture->sources, i);
        if (peek(capture, source))
            heap[length++] = source;
    }
    for (size_t i = length / 2; i-- > 0;)
        sift_down(heap, length, i);

    int64_t sample_time = INT64_MAX;
    for (bool must_peek = capture->bpf != NULL;;) {
        if (must_peek && !bpf_capture_peek(capture->bpf, &sample_time))
            sample_time = INT64_MAX;
        int64_t record_time = length > 0 ? heap[0]->next_time : INT64_MAX;
        if (MIN(sample_time, record_time) > horizon)
            return;
        if ((must_peek = sample_time < record_time)) {
            bpf_capture_deliver(capture->bpf, &capture->sink);
            continue;
        }
        deliver(capture, heap[0]);
        if (!peek(capture, heap[0]))
            heap[0] = heap[--length];
        sift_down(heap, length, 0);
    }
}

bool capture_report_blocked(Capture *capture) {
    return capture->bpf && bpf_capture_report_blocked(capture->bpf, &capture->sink);
}

void capture_report_counts(Capture *capture, bool all) {
    if (capture->bpf)
        bpf_capture_report_counts(capture->bpf, all, &capture->sink);
}

CaptureLosses capture_take_losses(Capture *capture) {
    CaptureLosses losses = capture->losses;
    capture->losses = (CaptureLosses){0};
    if (capture->bpf)
        bpf_capture_take_losses(capture->bpf, &losses);
    return losses;
}

void capture_limit_stack(Capture *capture, uint32_t pid, uint32_t size) {
    if (capture->bpf)
        bpf_capture_limit_stack(capture->bpf, pid, size);
}

void capture_describe_runtime(Capture *capture, uint64_t key, const struct bpf_runtime *runtime,
                              bool replace) {
    if (capture && capture->bpf)
        bpf_capture_describe_runtime(capture->bpf, key, runtime, replace);
}

void capture_describe_perf_map(Capture *capture, const struct bpf_perf_map *map) {
    if (capture && capture->bpf)
        bpf_capture_describe_perf_map(capture->bpf, map);
}

void capture_set_python_epoch(Capture *capture, uint32_t epoch) {
    if (capture && capture->bpf)
        bpf_capture_set_python_epoch(capture->bpf, epoch);
}
