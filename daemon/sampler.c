#include "daemon/sampler.h"

#include <inttypes.h>
#include <malloc.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/error.h"
#include "common/log.h"
#include "common/messages.h"
#include "daemon/collector.h"
#include "daemon/cpu_time.h"
#include "daemon/runtime/hotspot.h"
#include "daemon/runtime/runtime.h"

#define BUCKET (CHUNK_BUCKET_SECONDS * SECOND)
/* A recording is stored as it goes, so that little is left to do when it ends. */
#define RECORDING_BUCKET SECOND
#define BPF_TICK SECOND
/* Each wake-up finds the CPU's caches cold. While only old processes run, the capture asks for one.
 */
#define CALM_TICK (2500 * MILLISECOND)
/* Plain capture cannot ask for a wake-up when it meets a new program. */
#define PLAIN_TICK (250 * MILLISECOND)
#define RECORDING_TICK (25 * MILLISECOND)
/* Samples of a process go on for a moment after its exit record. */
#define EXIT_GRACE (250 * MILLISECOND)
#define CLOCK_STEP (20 * MILLISECOND)
#define FINISH_TIMEOUT (60 * SECOND)
/* With no sample for so long, the ticks stop until the next one. */
#define QUIET_TIME (1500 * MILLISECOND)
/* Memory that is given back must be faulted in again by the next bucket. */
enum { BUCKETS_PER_TRIM = 30 };

struct Sampler {
    SamplerSettings settings;
    Jobs *jobs;
    Files *files;
    Rules *rules;
    Tracker *tracker;
    Runtimes *runtimes;
    Attributions *attributions;
    Collector *collector;
    KeeperLink *keeper;
    sd_event_source *tick, *resume;

    Capture *capture;
    CaptureSettings target;
    CpuTime cpu_time;
    uint64_t boot_key;
    int64_t epoch_offset;             /* From the monotonic clock to the real one. */
    int64_t bucket_start, bucket_end; /* Monotonic. */
    SamplerCounts counts;
    int64_t last_busy;  /* The time of the last sample that was not of the idle task. */
    int64_t last_birth; /* Of a sampled process. */
    CaptureWakeups wakeups;

    Budgets *budgets;
    RateKind rate_kind;
    uint32_t new_sheddings;
};

static void on_sample(const Sample *sample, void *userdata) {
    Sampler *sampler = userdata;
    sampler->last_busy = sample->pid != 0 ? sample->time : sampler->last_busy;
    sampler->last_birth = MAX(sampler->last_birth, sample->born_at);
    collector_add(sampler->collector, sample);
}

static void on_kernel_symbol(int64_t time, uint64_t address, uint32_t size, bool removed,
                             const char *name, void *userdata) {
    Sampler *sampler = userdata;
    KernelSymbolEvent event = {time + sampler->epoch_offset, address, size, removed};
    keeper_link_add_kernel_symbol(sampler->keeper, &event, name);
}

static void on_stack_limit(uint32_t pid, uint32_t size, void *userdata) {
    Sampler *sampler = userdata;
    if (sampler->capture)
        capture_limit_stack(sampler->capture, pid, size);
}

static void on_chunk(uint64_t number, const Chunk *chunk, void *userdata) {
    keeper_link_send_chunk(((Sampler *)userdata)->keeper, number, chunk);
}

static OwnParts own_parts(const Sampler *sampler) {
    return (OwnParts){{getpid(), rules_worker_pid(sampler->rules),
                       keeper_link_process(sampler->keeper)->helper.pid,
                       keeper_link_facts(sampler->keeper).worker_pid},
                      capture_cpu_time(sampler->capture),
                      (int64_t)(capture_facts(sampler->capture)->ring_bytes +
                                files_copied_bytes(sampler->files))};
}

static bool shed_if_near_budget(Sampler *sampler) {
    if (!sampler->budgets)
        return false;
    OwnParts own = own_parts(sampler);
    int64_t memory = budgets_check_memory(sampler->budgets, clock_now(CLOCK_MONOTONIC), &own);
    if (memory == 0)
        return false;
    log_info("emptying caches, since %" PRId64 " MiB is near the memory budget of %" PRId64 " MiB",
             memory >> 20, sampler->budgets->memory_budget >> 20);
    rules_empty_cache(sampler->rules);
    supervised_send(keeper_link_process(sampler->keeper), (Message){MESSAGE_SHED, 0, NULL, 0, -1});
    sampler->new_sheddings++;
    sampler->counts.sheddings++;
    return true;
}

static void on_committed(uint64_t bucket, void *userdata) {
    Sampler *sampler = userdata;
    sampler->counts.committed_bucket = bucket;
    if (sampler->settings.on_committed)
        sampler->settings.on_committed(sampler->settings.userdata);
    /* A recording keeps its files for a while, since the next second may well need them again. */
    if (sampler->settings.is_recording && bucket % CHUNK_BUCKET_SECONDS != 0)
        return;
    g_autoptr(GArray) released = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    bool has_shed = shed_if_near_budget(sampler);
    files_sweep(sampler->files, bucket, has_shed, released);
    if (released->len > 0)
        supervised_send(
            keeper_link_process(sampler->keeper),
            (Message){MESSAGE_RELEASE, 0, released->data, released->len * sizeof(uint64_t), -1});
    if (sampler->capture)
        capture_ignore_idle_at(sampler->capture, keeper_link_facts(sampler->keeper).idle_address);
    if (!sampler->settings.is_recording && (has_shed || bucket % BUCKETS_PER_TRIM == 0))
        malloc_trim(0);
}

static void schedule_tick(Sampler *sampler, int64_t now);

static int on_resume(sd_event_source *source, void *userdata) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    collector_resume(((Sampler *)userdata)->collector);
    if (hotspot_is_changing(now))
        schedule_tick(userdata, now);
    return 0;
}

/* After whatever else is ready, so that the waiting samples are gone through once for all of it. */
static void resume_soon(void *userdata) {
    sd_event_source_set_enabled(((Sampler *)userdata)->resume, SD_EVENT_ONESHOT);
}

static void drain(Sampler *sampler, int64_t horizon) {
    collector_expect(sampler->collector);
    capture_drain(sampler->capture, horizon);
    tracker_forget_exited(sampler->tracker, horizon - EXIT_GRACE);
}

static void catch_up(void *userdata) {
    Sampler *sampler = userdata;
    if (!sampler->capture)
        return;
    int64_t now = clock_now(CLOCK_MONOTONIC);
    drain(sampler, MIN(now, sampler->bucket_end));
    collector_resume(sampler->collector);
    if (sampler->wakeups != WAKE_WHEN_FILLING && now - sampler->last_busy <= QUIET_TIME) {
        /* So that a quiet time does not water down what follows. */
        budgets_observe(sampler->budgets, now, collector_counts(sampler->collector).cpu_time);
        schedule_tick(sampler, now);
    }
}

/* The offset stands until the clock is stepped, so that one bucket starts just where another ends.
 */
static void open_bucket(Sampler *sampler, int64_t start) {
    int64_t offset = clock_now(CLOCK_REALTIME) - clock_now(CLOCK_MONOTONIC);
    if (llabs(offset - sampler->epoch_offset) > CLOCK_STEP)
        sampler->epoch_offset = offset;
    int64_t length = sampler->settings.is_recording ? RECORDING_BUCKET : BUCKET;
    sampler->bucket_start = start;
    sampler->bucket_end = start + length - (start + sampler->epoch_offset) % length;
}

static void describe_events(Sampler *sampler, Chunk *chunk, const CaptureLosses *losses) {
    uint64_t cpu_time = cpu_time_take(&sampler->cpu_time);
    sampler->counts.kernel_cpu_time += cpu_time;
    for (unsigned i = 0; i < sampler->target.events->len; i++) {
        const Event *event = g_ptr_array_index(sampler->target.events, i);
        ChunkEvent row = {.name = chunk_add_text(chunk, event->name),
                          .unit = event_is_time(event) ? UNIT_NANOSECONDS : UNIT_COUNT,
                          .period = event_is_time(event) ? capture_period(&sampler->target) : 1,
                          .lost_weight = losses->weight[i],
                          .kernel_weight = event->kind == EVENT_TIMER ? cpu_time : 0};
        table_intern(&chunk->events, &row);
        sampler->counts.lost += event->kind == EVENT_HARDWARE ? 0 : row.lost_weight / row.period;
    }
}

static void close_bucket(Sampler *sampler, int64_t end, bool is_last) {
    /* What threads have waited so far belongs to this bucket, though it is reported after its end.
     */
    sampler->bucket_end = INT64_MAX;
    bool reported = sampler->target.cpus == NULL && capture_report_blocked(sampler->capture);
    if (is_last)
        capture_stop(sampler->capture);
    drain(sampler, reported || is_last ? clock_now(CLOCK_MONOTONIC) : end);
    capture_report_counts(sampler->capture, is_last);

    CaptureLosses losses = capture_take_losses(sampler->capture);
    Chunk *chunk = collector_bucket(sampler->collector)->chunk;
    chunk->span =
        (ChunkSpan){.start = sampler->bucket_start + sampler->epoch_offset,
                    .end = end + sampler->epoch_offset,
                    .boot_key = sampler->boot_key,
                    .uptime = end + clock_now(CLOCK_BOOTTIME) - clock_now(CLOCK_MONOTONIC),
                    .n_cpus = capture_facts(sampler->capture)->n_cpus,
                    .lost_records = losses.records,
                    .rate_kind = sampler->rate_kind,
                    .sheddings = sampler->new_sheddings};
    sampler->new_sheddings = 0;
    describe_events(sampler, chunk, &losses);
    sampler->counts.lost_records += losses.records;
    sampler->counts.throttlings += losses.throttlings;
    sampler->counts.closed_end = chunk->span.end;
    collector_close_bucket(sampler->collector);
    sampler->runtimes->is_between_ticks = false;
    tracker_verify(sampler->tracker);
    open_bucket(sampler, end);
    resume_soon(sampler);
}

static void close_due_buckets(Sampler *sampler, int64_t now) {
    while (now > sampler->bucket_end)
        close_bucket(sampler, sampler->bucket_end, false);
}

/* A chunk has one rate, so the open one ends here. */
static void change_rate(Sampler *sampler, int64_t now, RateKind kind, int64_t frequency) {
    if (sampler->bucket_start < now - MILLISECOND)
        close_bucket(sampler, now, false);
    capture_set_frequency(sampler->capture, frequency);
    sampler->target.frequency = frequency;
    if (kind == RATE_SLOWED || sampler->rate_kind == RATE_SLOWED)
        log_info("sampling at %" PRId64 " Hz%s", frequency,
                 kind == RATE_SLOWED ? ", to stay within the CPU budget" : " again");
    sampler->counts.bursts += kind == RATE_BURST;
    sampler->counts.slowdowns += kind == RATE_SLOWED && sampler->rate_kind != RATE_SLOWED;
    sampler->rate_kind = kind;
}

static void govern_rate(Sampler *sampler, int64_t now, bool has_closed_bucket) {
    const Governor *governor = &sampler->budgets->governor;
    if (has_closed_bucket || governor->kind == RATE_BURST) {
        OwnParts own = own_parts(sampler);
        budgets_charge(sampler->budgets, now, &own);
    }
    budgets_observe(sampler->budgets, now, collector_counts(sampler->collector).cpu_time);
    if (governor->frequency != sampler->target.frequency)
        change_rate(sampler, now, governor->kind, governor->frequency);
}

static CaptureWakeups choose_wakeups(const Sampler *sampler, int64_t now) {
    if (!sampler->budgets || sampler->rate_kind == RATE_BURST || hotspot_is_changing(now))
        return WAKE_WHEN_FILLING;
    if (now - sampler->last_busy > QUIET_TIME && !collector_is_busy(sampler->collector))
        return WAKE_AT_NEXT;
    return now - sampler->last_birth > CAPTURE_YOUTH ? WAKE_ON_CHANGE : WAKE_WHEN_FILLING;
}

static void schedule_tick(Sampler *sampler, int64_t now) {
    int64_t interval = sampler->settings.is_recording ? RECORDING_TICK
                       : hotspot_is_changing(now)     ? HOTSPOT_TICK
                       : sampler->capture && !capture_facts(sampler->capture)->is_bpf ? PLAIN_TICK
                                                                                      : BPF_TICK;
    int64_t next = now + interval - (now + sampler->epoch_offset) % interval;
    sampler->wakeups = choose_wakeups(sampler, now);
    if (!sampler->capture || !capture_set_wakeups(sampler->capture, sampler->wakeups))
        sampler->wakeups = WAKE_WHEN_FILLING;
    if (sampler->wakeups == WAKE_AT_NEXT)
        next = sampler->bucket_end;
    if (sampler->wakeups == WAKE_ON_CHANGE)
        next = MIN(now + CALM_TICK, sampler->bucket_end);
    if (sampler->budgets && sampler->budgets->governor.frequency != sampler->target.frequency)
        next = now;
    sd_event_source_set_time(sampler->tick, next / MICROSECOND + 1);
    sd_event_source_set_enabled(sampler->tick, SD_EVENT_ONESHOT);
}

static int on_tick(sd_event_source *source, uint64_t time, void *userdata) {
    Sampler *sampler = userdata;
    int64_t now = clock_now(CLOCK_MONOTONIC);
    sampler->runtimes->is_between_ticks = !sampler->settings.is_recording &&
                                          hotspot_is_changing(now) &&
                                          (now + sampler->epoch_offset) % BPF_TICK >= HOTSPOT_TICK;
    if (sampler->capture) {
        bool is_due = now > sampler->bucket_end;
        close_due_buckets(sampler, now);
        drain(sampler, now);
        if (sampler->budgets)
            govern_rate(sampler, now, is_due);
    }
    rules_check_deadline(sampler->rules);
    collector_resume(sampler->collector);
    schedule_tick(sampler, now);
    return 0;
}

static uint64_t read_boot_key(void) {
    g_autofree char *id = NULL;
    size_t length;
    if (!g_file_get_contents("/proc/sys/kernel/random/boot_id", &id, &length, NULL))
        return (uint64_t)g_random_int() << 32 | g_random_int() | 1;
    return XXH3_64bits(id, length) | 1;
}

static int build(Sampler *sampler, GError **error) {
    const SamplerSettings *settings = &sampler->settings;
    const Config *config = *settings->config;
    int r;
    if ((r = jobs_new(settings->loop, resume_soon, sampler, &sampler->jobs)) < 0 ||
        (r = sd_event_add_defer(settings->loop, &sampler->resume, on_resume, sampler)) < 0 ||
        (r = sd_event_source_set_priority(sampler->resume, SD_EVENT_PRIORITY_IDLE)) < 0 ||
        (r = sd_event_add_time(settings->loop, &sampler->tick, CLOCK_MONOTONIC, 0, 1, on_tick,
                               sampler)) < 0)
        return fail(error, -r, "cannot set up the event loop: %s", g_strerror(-r));
    sampler->files = files_new(sampler->jobs, config->debug_dir);
    sampler->rules = rules_new(settings->loop, sampler->files, settings->accounts.worker,
                               settings->accounts.worker_group, resume_soon, sampler);
    sampler->tracker = tracker_new(sampler->files, sampler->jobs, catch_up, sampler);
    sampler->attributions = attributions_new(sampler->jobs, config->pod_log_dir);
    sampler->runtimes = runtimes_new(&sampler->capture);
    sampler->collector = collector_new(&(CollectorSettings){
        {sampler->files, sampler->tracker, sampler->rules, sampler->jobs, sampler->runtimes},
        sampler->attributions,
        settings->is_recording,
        on_chunk,
        on_stack_limit,
        sampler});
    sampler->keeper = keeper_link_new(
        &(KeeperSettings){settings->loop, settings->config, settings->db, settings->is_recording,
                          settings->accounts, sampler->files, on_committed, sampler});
    r = supervised_start(keeper_link_process(sampler->keeper), error);
    return r < 0 ? r : rules_start(sampler->rules, error);
}

static bool destroy(Sampler *sampler) {
    jobs_free(sampler->jobs);
    bool stored = keeper_link_free(sampler->keeper);
    /* A runtime's last reference may be in any of these, and tells the worker when it goes. */
    collector_free(sampler->collector);
    tracker_free(sampler->tracker);
    runtimes_free(sampler->runtimes);
    rules_free(sampler->rules);
    attributions_free(sampler->attributions);
    files_free(sampler->files);
    sd_event_source_disable_unref(sampler->tick);
    sd_event_source_disable_unref(sampler->resume);
    g_free(sampler);
    return stored;
}

int sampler_new(const SamplerSettings *settings, Sampler **ret, GError **error) {
    Sampler *sampler = g_new0(Sampler, 1);
    sampler->settings = *settings;
    sampler->boot_key = read_boot_key();
    int r = build(sampler, error);
    if (r < 0)
        destroy(sampler);
    else
        *ret = sampler;
    return r;
}

Capture *sampler_let_go(Sampler *sampler) {
    if (!sampler->capture)
        return NULL;
    int64_t now = clock_now(CLOCK_MONOTONIC);
    close_due_buckets(sampler, now);
    close_bucket(sampler, now, true);
    sampler->counts.survivors = tracker_count_tree(sampler->tracker);
    cpu_time_close(&sampler->cpu_time);
    g_clear_pointer(&sampler->budgets, budgets_free);
    sampler->rate_kind = RATE_USUAL;
    sampler->wakeups = WAKE_WHEN_FILLING;
    tracker_lose(sampler->tracker, clock_now(CLOCK_MONOTONIC));
    return g_steal_pointer(&sampler->capture);
}

void sampler_stop(Sampler *sampler) {
    capture_close(sampler_let_go(sampler));
}

int sampler_start(Sampler *sampler, const CaptureSettings *settings, GError **error) {
    CaptureSink sink = {sampler->settings.loop,
                        sampler->tracker,
                        sampler->attributions,
                        on_sample,
                        on_kernel_symbol,
                        catch_up,
                        sampler};
    Capture *capture;
    int r = capture_open(settings, &sink, &capture, error);
    if (r < 0)
        return r;
    int64_t start = clock_now(CLOCK_MONOTONIC);
    if (sampler->capture) {
        sampler_stop(sampler);
        start = sampler->bucket_start;
    }
    sampler->capture = capture;
    sampler->target = *settings;
    sampler->cpu_time = cpu_time_open(settings);
    tracker_set_tree_root(sampler->tracker, settings->tree_root);
    open_bucket(sampler, start);
    schedule_tick(sampler, start);
    return 0;
}

void sampler_set_budgets(Sampler *sampler, const BudgetSettings *settings) {
    OwnParts own = own_parts(sampler);
    sampler->budgets = budgets_new(settings, clock_now(CLOCK_MONOTONIC), &own,
                                   collector_counts(sampler->collector).cpu_time);
}

const Budgets *sampler_budgets(const Sampler *sampler) {
    return sampler->budgets;
}

const CaptureFacts *sampler_facts(const Sampler *sampler) {
    return sampler->capture ? capture_facts(sampler->capture) : NULL;
}

uint64_t sampler_flush(Sampler *sampler) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (sampler->capture) {
        close_due_buckets(sampler, now);
        close_bucket(sampler, now, false);
    }
    return collector_bucket(sampler->collector)->number - 1;
}

void sampler_prepare_process(Sampler *sampler, uint32_t pid) {
    Origin *origin = tracker_find(sampler->tracker, pid, INT64_MAX)->space->origin;
    if (origin && origin->state == ORIGIN_UNREAD)
        tracker_read_origin(sampler->tracker, origin, pid);
}

SamplerCounts sampler_counts(const Sampler *sampler) {
    SamplerCounts counts = sampler->counts;
    counts.samples = collector_counts(sampler->collector).samples;
    counts.cut = collector_counts(sampler->collector).cut;
    counts.lost += keeper_link_dropped_samples(sampler->keeper);
    return counts;
}

KeeperLink *sampler_keeper(const Sampler *sampler) {
    return sampler->keeper;
}

int sampler_finish(Sampler *sampler, SamplerCounts *ret_counts, GError **error) {
    sampler_stop(sampler);
    uint64_t last = sampler_flush(sampler);
    const Supervised *keeper = keeper_link_process(sampler->keeper);
    int64_t deadline = 0;
    for (uint64_t seen = UINT64_MAX; sampler->counts.committed_bucket < last && !keeper->failure;) {
        if (seen != sampler->counts.committed_bucket)
            deadline = clock_now(CLOCK_MONOTONIC) + FINISH_TIMEOUT;
        seen = sampler->counts.committed_bucket;
        if (clock_now(CLOCK_MONOTONIC) > deadline ||
            sd_event_run(sampler->settings.loop, SECOND / MICROSECOND) < 0)
            break;
    }
    bool committed = sampler->counts.committed_bucket == last;
    json_auto_t *storage = keeper_link_status(sampler->keeper);
    const char *cause = json_string_value(json_object_get(storage, "error"));
    if (ret_counts)
        *ret_counts = sampler_counts(sampler);
    if (destroy(sampler) && committed)
        return 0;
    return fail(error, EIO, "the last samples could not be stored%s%s", cause ? ": " : "",
                cause ? cause : "");
}
