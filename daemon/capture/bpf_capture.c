#include "daemon/capture/bpf_capture.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <malloc.h>
#include <signal.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "daemon/capture/bpf_ring.h"
#include "daemon/capture/capture.skel.h"

enum { BLOCKED_BATCH = 8 };
G_STATIC_ASSERT((int)BPF_MAX_EVENTS == (int)MAX_EVENTS);

struct BpfCapture {
    struct capture_bpf *program;
    BpfRing ring;
    int64_t measured_at;
    unsigned long measured_bytes;
    double bytes_a_second;
    GPtrArray *links;
    struct bpf_link *each_task;
    uint64_t reported_lost[MAX_EVENTS];
};

/* From the best way to see a thread switch in to the least that a kernel may have. */
typedef struct {
    enum { BY_TRACEPOINT, BY_TRAMPOLINE, BY_PROBE } hook;
    bool has_iterator;
} OffCpuMethod;

static int log_libbpf(enum libbpf_print_level level, const char *format, va_list arguments) {
    return level == LIBBPF_WARN && g_getenv("PROFD_DEBUG") ? vfprintf(stderr, format, arguments)
                                                           : 0;
}

static unsigned events_of_kind(const CaptureSettings *settings, EventKind first, EventKind last) {
    unsigned mask = 0;
    for (unsigned i = 0; i < settings->events->len; i++) {
        const Event *event = g_ptr_array_index(settings->events, i);
        mask |= event->kind >= first && event->kind <= last ? 1U << i : 0;
    }
    return mask;
}

static void configure(struct capture_bpf *program, const CaptureSettings *settings,
                      size_t ring_size, OffCpuMethod method) {
    struct stat cgroup = {0};
    if (settings->cgroup_fd >= 0)
        fstat(settings->cgroup_fd, &cgroup);
    bool off_cpu = events_of_kind(settings, EVENT_OFF_CPU, EVENT_WALL);
    *program->rodata = (struct capture_bpf__rodata){
        .stack_limit = MIN(settings->stack_size, (BPF_MAX_PAGES - 2) * (size_t)BPF_PAGE_SIZE),
        .reads_runtimes =
            libbpf_probe_bpf_helper(BPF_PROG_TYPE_PERF_EVENT, BPF_FUNC_loop, NULL) > 0,
        .opened_at = clock_now(CLOCK_MONOTONIC),
        .target_pid = settings->pid,
        .tree_root = settings->tree_root,
        .filters_cpus = settings->cpus != NULL,
        .target_cgroup = cgroup.st_ino,
        .timer_events = events_of_kind(settings, EVENT_TIMER, EVENT_WALL),
        .counted_events = events_of_kind(settings, EVENT_SOFTWARE, EVENT_UPROBE),
        .uprobe_events = events_of_kind(settings, EVENT_UPROBE, EVENT_UPROBE),
        .tallies_by_cpu = !settings->is_recording,
        .off_cpu_events = events_of_kind(settings, EVENT_OFF_CPU, EVENT_WALL),
    };
    program->bss->period = capture_period(settings);
    program->bss->wake_bytes = ring_size / 4;
    program->bss->wake_if_born_since = UINT64_MAX;
    bpf_map__set_max_entries(program->maps.ring, ring_size);
    if (!settings->tree_root)
        bpf_map__set_max_entries(program->maps.tree, 1);
    if (!program->rodata->counted_events)
        bpf_map__set_max_entries(program->maps.tallies, 1);
    else if (!settings->is_recording)
        bpf_map__set_max_entries(program->maps.tallies,
                                 MAX(libbpf_num_possible_cpus(), 1) * settings->events->len);
    bpf_program__set_autoload(program->progs.on_thread_exit,
                              program->rodata->counted_events && settings->is_recording);
    bpf_program__set_autoload(program->progs.on_fork, settings->tree_root != 0);
    bpf_program__set_autoload(program->progs.on_tracepoint,
                              events_of_kind(settings, EVENT_TRACEPOINT, EVENT_TRACEPOINT));
    bpf_program__set_autoload(program->progs.on_probe,
                              events_of_kind(settings, EVENT_KPROBE, EVENT_UPROBE));
    bpf_program__set_autoload(program->progs.on_switch_out, off_cpu);
    bpf_program__set_autoload(program->progs.on_switch_in, off_cpu && method.hook == BY_TRAMPOLINE);
    bpf_program__set_autoload(program->progs.on_switch_in_by_tracepoint,
                              off_cpu && method.hook == BY_TRACEPOINT);
    bpf_program__set_autoload(program->progs.on_switch_in_by_probe,
                              off_cpu && method.hook == BY_PROBE);
    bpf_program__set_autoload(program->progs.on_each_task, off_cpu && method.has_iterator);
}

static void destroy_link(gpointer link) {
    bpf_link__destroy(link);
}

static int attach_hooks(BpfCapture *bpf) {
    struct capture_bpf *program = bpf->program;
    struct bpf_program *hooks[] = {program->progs.on_fork,
                                   program->progs.on_thread_exit,
                                   program->progs.on_switch_in_by_tracepoint,
                                   program->progs.on_switch_in,
                                   program->progs.on_switch_in_by_probe,
                                   program->progs.on_switch_out,
                                   program->progs.on_each_task};
    for (size_t i = 0; i < G_N_ELEMENTS(hooks); i++) {
        if (!bpf_program__autoload(hooks[i]))
            continue;
        struct bpf_link *link = bpf_program__attach(hooks[i]);
        if (!link)
            return negative_errno();
        if (hooks[i] == program->progs.on_each_task)
            bpf->each_task = link;
        else
            g_ptr_array_add(bpf->links, link);
    }
    return 0;
}

static void visit_tasks(BpfCapture *bpf, const CaptureSink *sink) {
    bpf->program->bss->stamp_only = !sink;
    auto_fd fd = bpf->each_task ? bpf_iter_create(bpf_link__fd(bpf->each_task)) : -1;
    char marks[BLOCKED_BATCH];
    while (fd >= 0 && read(fd, marks, sizeof(marks)) > 0 && sink)
        sink->on_wake(sink->userdata);
}

static int load(BpfCapture *bpf, const CaptureSettings *settings, const GArray *cpus,
                size_t ring_size, OffCpuMethod method) {
    if (!(bpf->program = capture_bpf__open()))
        return negative_errno();
    configure(bpf->program, settings, ring_size, method);
    for (unsigned i = 0; i < cpus->len; i++) {
        int cpu = g_array_index(cpus, int, i);
        bpf->program->bss->wanted_cpus[cpu / 64] |= UINT64_C(1) << cpu % 64;
    }
    int r = capture_bpf__load(bpf->program);
    if (r >= 0 && settings->cgroup_fd >= 0)
        r = bpf_map_update_elem(bpf_map__fd(bpf->program->maps.cgroup), &(uint32_t){0},
                                &settings->cgroup_fd, 0);
    if (r >= 0)
        r = bpf_ring_map(&bpf->ring, bpf_capture_fd(bpf), ring_size);
    return r < 0 ? r : attach_hooks(bpf);
}

int bpf_capture_open(const CaptureSettings *settings, const GArray *cpus, size_t ring_size,
                     BpfCapture **ret, GError **error) {
    static const OffCpuMethod methods[] = {{BY_TRACEPOINT, true},
                                           {BY_TRAMPOLINE, true},
                                           {BY_PROBE, true},
                                           {BY_TRAMPOLINE, false},
                                           {BY_PROBE, false}};
    if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
        return fail(error, ENOTSUP, "the kernel has no BTF (CONFIG_DEBUG_INFO_BTF)");
    libbpf_set_print(log_libbpf);
    size_t n_methods =
        events_of_kind(settings, EVENT_OFF_CPU, EVENT_WALL) ? G_N_ELEMENTS(methods) : 1;
    int r = -ENOTSUP;
    for (size_t i = 0; i < n_methods && r < 0; i++) {
        BpfCapture *bpf = g_new0(BpfCapture, 1);
        bpf->links = g_ptr_array_new_with_free_func(destroy_link);
        r = load(bpf, settings, cpus, ring_size, methods[i]);
        if (r < 0)
            bpf_capture_close(bpf);
        else
            visit_tasks(*ret = bpf, NULL);
    }
    malloc_trim(0); /* Loading reads all of the kernel's BTF. */
    if (r < 0 && r != -EPERM && n_methods > 1)
        return fail(error, ENOTSUP,
                    "the kernel shows no way to see a thread resume, which takes Linux 6.16, or "
                    "5.15 with BPF trampolines or kprobes");
    if (r == -EPERM)
        return fail(error, EPERM, "loading a BPF program needs root, or CAP_SYS_ADMIN");
    if (r < 0)
        return fail(error, ENOTSUP,
                    "the kernel refused the BPF program, which needs Linux 5.15 (%s; PROFD_DEBUG=1 "
                    "shows why)",
                    g_strerror(-r));
    return 0;
}

void bpf_capture_stop(BpfCapture *bpf) {
    __atomic_store_n(&bpf->program->bss->stopped, true, __ATOMIC_SEQ_CST);
}

void bpf_capture_close(BpfCapture *bpf) {
    if (!bpf)
        return;
    g_ptr_array_unref(bpf->links);
    bpf_link__destroy(bpf->each_task);
    bpf_ring_unmap(&bpf->ring);
    capture_bpf__destroy(bpf->program);
    g_free(bpf);
}

int bpf_capture_fd(const BpfCapture *bpf) {
    return bpf_map__fd(bpf->program->maps.ring);
}

int bpf_capture_attach(BpfCapture *bpf, unsigned event, EventKind kind, int perf_fd,
                       GError **error) {
    const struct bpf_program *program = kind >= EVENT_KPROBE ? bpf->program->progs.on_probe
                                        : kind == EVENT_TRACEPOINT
                                            ? bpf->program->progs.on_tracepoint
                                            : bpf->program->progs.on_overflow;
    LIBBPF_OPTS(bpf_perf_event_opts, options, .bpf_cookie = event);
    struct bpf_link *link = bpf_program__attach_perf_event_opts(program, perf_fd, &options);
    if (!link) {
        fd_clear(&perf_fd);
        return fail_errno(error, "cannot attach the BPF program");
    }
    g_ptr_array_add(bpf->links, link);
    return 0;
}

void bpf_capture_set_period(BpfCapture *bpf, int64_t period) {
    __atomic_store_n(&bpf->program->bss->period, period, __ATOMIC_SEQ_CST);
}

void bpf_capture_set_wakeups(BpfCapture *bpf, CaptureWakeups wakeups) {
    enum { LEAST_CALM_BYTES = 128 << 10, CALM_SECONDS = 2 };
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (now - bpf->measured_at > SECOND / 2) {
        bpf->bytes_a_second = (double)(*bpf->ring.consumed - bpf->measured_bytes) * SECOND /
                              (double)(now - bpf->measured_at);
        bpf->measured_bytes = *bpf->ring.consumed;
        bpf->measured_at = now;
    }
    struct capture_bpf__bss *shared = bpf->program->bss;
    uint64_t calm_bytes = MAX((uint64_t)bpf->bytes_a_second * CALM_SECONDS, LEAST_CALM_BYTES);
    shared->wake_bytes =
        wakeups == WAKE_ON_CHANGE ? MIN(calm_bytes, bpf->ring.size / 2) : bpf->ring.size / 4;
    __atomic_store_n(&shared->wake_if_born_since,
                     wakeups == WAKE_ON_CHANGE ? (uint64_t)MAX(now - CAPTURE_YOUTH, 0)
                     : wakeups == WAKE_AT_NEXT ? 0
                                               : UINT64_MAX,
                     __ATOMIC_SEQ_CST);
}

void bpf_capture_ignore_idle_at(BpfCapture *bpf, uint64_t address) {
    bpf->program->bss->idle_address = address;
}

int64_t bpf_capture_cpu_time(const BpfCapture *bpf) {
    return (int64_t)__atomic_load_n(&bpf->program->bss->time_spent, __ATOMIC_RELAXED);
}

void bpf_capture_look_ahead(const BpfCapture *bpf, Fleeting *fleeting) {
    bpf_ring_look_ahead(&bpf->ring, fleeting);
}

bool bpf_capture_peek(BpfCapture *bpf, int64_t *ret_time) {
    const struct bpf_sample *sample = bpf_ring_peek(&bpf->ring);
    if (sample)
        *ret_time = (int64_t)sample->time;
    return sample != NULL;
}

void bpf_capture_deliver(BpfCapture *bpf, const CaptureSink *sink) {
    Sample sample;
    bpf_ring_read(&bpf->ring, &sample);
    sink->on_sample(&sample, sink->userdata);
    bpf_ring_consume(&bpf->ring);
}

bool bpf_capture_report_blocked(BpfCapture *bpf, const CaptureSink *sink) {
    visit_tasks(bpf, sink);
    return bpf->each_task != NULL;
}

void bpf_capture_report_counts(BpfCapture *bpf, bool all, const CaptureSink *sink) {
    if (!bpf->program->rodata->counted_events || bpf->program->rodata->tallies_by_cpu)
        return;
    int map = bpf_map__fd(bpf->program->maps.tallies);
    struct bpf_tally_key key, next;
    struct bpf_tally tally;
    for (bool more = bpf_map_get_next_key(map, NULL, &next) == 0; more;) {
        key = next;
        more = bpf_map_get_next_key(map, &key, &next) == 0;
        if ((!all && (kill((pid_t)key.tid, 0) == 0 || errno != ESRCH)) ||
            bpf_map_lookup_elem(map, &key, &tally) < 0)
            continue;
        bpf_map_delete_elem(map, &key);
        Sample sample = {.time = (int64_t)tally.last_time ?: clock_now(CLOCK_MONOTONIC),
                         .weight = tally.unreported,
                         .pid = tally.pid,
                         .tid = key.tid,
                         .uid = tally.uid,
                         .cpu = CHUNK_NO_CPU,
                         .events = 1U << key.event,
                         .flags = SAMPLE_NO_STACK};
        sample.registers.value[REG_PC] = tally.last_pc;
        memcpy(sample.thread, tally.thread, sizeof(sample.thread) - 1);
        if (sample.weight > 0)
            sink->on_sample(&sample, sink->userdata);
    }
}

void bpf_capture_take_losses(BpfCapture *bpf, CaptureLosses *losses) {
    for (unsigned i = 0; i < MAX_EVENTS; i++) {
        uint64_t lost = __atomic_load_n(&bpf->program->bss->lost_weight[i], __ATOMIC_RELAXED);
        losses->weight[i] += lost - bpf->reported_lost[i];
        bpf->reported_lost[i] = lost;
    }
}

void bpf_capture_limit_stack(BpfCapture *bpf, uint32_t pid, uint32_t size) {
    bpf_map_update_elem(bpf_map__fd(bpf->program->maps.stack_limits), &pid, &size, BPF_ANY);
}

void bpf_capture_describe_runtime(BpfCapture *bpf, uint64_t key, const struct bpf_runtime *runtime,
                                  bool replace) {
    bpf_map_update_elem(bpf_map__fd(bpf->program->maps.runtimes), &key, runtime,
                        replace ? BPF_ANY : BPF_NOEXIST);
    bpf->program->bss->knows_runtimes = true;
}

void bpf_capture_describe_perf_map(BpfCapture *bpf, const struct bpf_perf_map *map) {
    bpf_map_update_elem(bpf_map__fd(bpf->program->maps.perf_maps),
                        &(uint32_t){map->pid % BPF_PERF_MAPS}, map, BPF_ANY);
    bpf->program->bss->knows_perf_maps = true;
}

void bpf_capture_set_python_epoch(BpfCapture *bpf, uint32_t epoch) {
    bpf->program->bss->python_epoch = epoch;
}
