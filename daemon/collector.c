#include "daemon/collector.h"

#include "daemon/process/describe.h"
#include "daemon/runtime/runtime.h"

enum {
    HISTORY_POOL = 16 << 20,
    RECORDING_POOL = 256 << 20,
    MOST_PUT_OFF = 2 << 20,
    LEAST_STACK_LIMIT = 32 << 10,
    STACK_LIMIT_MARGIN = 4,
};
/* Longer than the worker's own deadline, so that one stalled file cuts only its own stacks. */
#define BUCKET_DEADLINE (5 * SECOND)
/* On a slow machine, samples wait on for as long as the worker is at work. */
#define LAST_BUCKET_DEADLINE (30 * SECOND)

typedef struct {
    Walk walk;
    Bucket *bucket;
    uint32_t identity;
    size_t size;
    uint64_t kernel_frames[];
} Parked;

struct Collector {
    CollectorSettings settings;
    GQueue buckets; /* The last is open. */
    GPtrArray *parked, *put_off;
    size_t parked_bytes, put_off_bytes; /* The first includes the second. */
    GArray *frames;
    uint32_t n_new_frames; /* Stored since the last batch began. */
    CollectorCounts counts;
};

static void frame_clear(gpointer frame) {
    named_frame_unref(((UserFrame *)frame)->named);
}

static GArray *frames_new(void) {
    GArray *frames = g_array_sized_new(FALSE, FALSE, sizeof(UserFrame), 64);
    g_array_set_clear_func(frames, frame_clear);
    return frames;
}

Collector *collector_new(const CollectorSettings *settings) {
    Collector *collector = g_new(Collector, 1);
    *collector = (Collector){.settings = *settings,
                             .parked = g_ptr_array_new(),
                             .put_off = g_ptr_array_new(),
                             .frames = frames_new()};
    g_queue_push_tail(&collector->buckets, bucket_new(1, settings->is_recording));
    return collector;
}

static void unpark(Collector *collector, Parked *parked) {
    collector->parked_bytes -= parked->size;
    parked->bucket->n_waiting--;
    runtimes_drop_notes(&parked->walk);
    space_unref(parked->walk.space);
    g_array_unref(parked->walk.frames);
    g_free(parked);
}

static void take_up_put_off(Collector *collector) {
    g_ptr_array_extend(collector->parked, collector->put_off, NULL, NULL);
    g_ptr_array_set_size(collector->put_off, 0);
    collector->put_off_bytes = 0;
    for (unsigned i = 0; i < collector->parked->len; i++)
        ((Parked *)g_ptr_array_index(collector->parked, i))->walk.may_be_put_off = false;
}

void collector_free(Collector *collector) {
    if (!collector)
        return;
    take_up_put_off(collector);
    g_ptr_array_unref(collector->put_off);
    for (unsigned i = 0; i < collector->parked->len; i++)
        unpark(collector, g_ptr_array_index(collector->parked, i));
    g_ptr_array_unref(collector->parked);
    g_queue_clear_full(&collector->buckets, (GDestroyNotify)bucket_free);
    g_array_unref(collector->frames);
    g_free(collector);
}

Bucket *collector_bucket(const Collector *collector) {
    return collector->buckets.tail->data;
}

bool collector_is_busy(const Collector *collector) {
    return collector->parked->len > 0;
}

CollectorCounts collector_counts(const Collector *collector) {
    return collector->counts;
}

/* A coroutine's stack lies in a mapping that may end gigabytes away. */
static void learn_stack_need(const Collector *collector, const Walk *walk, Word first_sp) {
    Process *process = walk->process;
    Word reached = MAX(walk->sample.registers.value[REG_SP], first_sp);
    uint64_t need = MIN(reached, walk->sample.stack.end) - first_sp;
    if (walk->end == STACK_CUT_SIZE_LIMIT)
        need = MAX(need, process->stack_limit);
    else if (walk->end != STACK_WHOLE && walk->frames->len < 2)
        return;
    uint32_t limit = MAX(process->stack_limit, LEAST_STACK_LIMIT);
    while (limit < need * STACK_LIMIT_MARGIN && limit < UINT32_MAX / 4)
        limit *= 2;
    if (limit != process->stack_limit)
        collector->settings.on_stack_limit(process->pid, process->stack_limit = limit,
                                           collector->settings.userdata);
}

static void finish(Collector *collector, Bucket *bucket, uint32_t identity, const Walk *walk) {
    bucket_add(bucket, identity, walk);
    collector->n_new_frames += walk->frames->len;
    collector->counts.samples++;
    collector->counts.cut += stack_end_reason(walk->end) && walk->end != STACK_CUT_NOT_SAMPLED;
    if (walk->sample.flags & SAMPLE_TOP_UNKNOWN)
        learn_stack_need(collector, walk, walk->sample.stack.start);
}

static void put_off(Collector *collector, Parked *parked) {
    g_ptr_array_add(collector->put_off, parked);
    collector->put_off_bytes += parked->size;
}

static bool park(Collector *collector, Bucket *bucket, uint32_t identity, Walk *walk) {
    Sample *sample = &walk->sample;
    size_t kernel_size = sample->n_kernel_frames * sizeof(uint64_t);
    size_t size = sizeof(Parked) + kernel_size + walk->frames->len * sizeof(UserFrame) +
                  (walk->has_ended ? 0 : sample->stack.end - sample->stack.start);
    if (collector->parked_bytes + size >
        (collector->settings.is_recording ? RECORDING_POOL : HISTORY_POOL))
        return false;
    if (walk->has_ended)
        sample->stack = (Stack){.start = sample->stack.start, .end = sample->stack.end};
    else
        walk_keep_stack(walk);
    Parked *parked = g_malloc(sizeof(Parked) + kernel_size);
    *parked = (Parked){*walk, bucket, identity, size};
    if (kernel_size > 0)
        memcpy(parked->kernel_frames, sample->kernel_frames, kernel_size);
    parked->walk.sample.kernel_frames = parked->kernel_frames;
    space_ref(walk->space);
    collector->frames = frames_new();
    collector->parked_bytes += size;
    bucket->n_waiting++;
    if (walk->is_put_off)
        put_off(collector, parked);
    else
        g_ptr_array_add(collector->parked, parked);
    return true;
}

void collector_expect(Collector *collector) {
    const Chunk *chunk = collector_bucket(collector)->chunk;
    table_warm(&chunk->frames, collector->n_new_frames);
    table_warm(&chunk->nodes, collector->n_new_frames);
    collector->n_new_frames = 0;
}

void collector_add(Collector *collector, const Sample *sample) {
    const CollectorSettings *settings = &collector->settings;
    Tracker *tracker = settings->unwinder.tracker;
    Process *process = tracker_find(tracker, sample->pid, sample->time);
    if (process->in_tree && !process->has_execed)
        return; /* It is still a copy of whatever launches the command. */
    if (sample->pid != 0 && (sample->events & 1))
        collector->counts.cpu_time += (int64_t)sample->weight;
    process_describe(process, sample, tracker, settings->attributions);
    if (process->attribution)
        attributions_complete(settings->attributions, process->attribution);

    Bucket *bucket = collector_bucket(collector);
    uint32_t identity = bucket_identify(bucket, process);
    Walk walk = {.sample = *sample,
                 .process = process,
                 .space = process->space,
                 .interrupted = true,
                 .may_be_put_off = !settings->is_recording,
                 .frames = g_array_set_size(collector->frames, 0)};
    if (!*sample->thread)
        g_strlcpy(walk.sample.thread, tracker_thread_name(tracker, process, sample->tid),
                  COMM_SIZE);
    runtimes_take_notes(&settings->unwinder, &walk);
    if (unwind(&settings->unwinder, &walk, false) ||
        (!park(collector, bucket, identity, &walk) && unwind(&settings->unwinder, &walk, true))) {
        finish(collector, bucket, identity, &walk);
        runtimes_drop_notes(&walk);
    }
}

void collector_resume(Collector *collector) {
    const CollectorSettings *settings = &collector->settings;
    int64_t now = clock_now(CLOCK_MONOTONIC);
    int64_t worked_at = rules_worked_at(settings->unwinder.rules);
    unsigned n_left = 0;
    if (collector->put_off_bytes > MOST_PUT_OFF)
        take_up_put_off(collector);
    for (unsigned i = 0; i < collector->parked->len; i++) {
        Parked *parked = g_ptr_array_index(collector->parked, i);
        int64_t closed_at = parked->bucket->closed_at;
        bool give_up = closed_at && (now - MAX(closed_at, worked_at) > BUCKET_DEADLINE ||
                                     now - closed_at > LAST_BUCKET_DEADLINE);
        if (!unwind(&settings->unwinder, &parked->walk, give_up)) {
            if (parked->walk.is_put_off)
                put_off(collector, parked);
            else
                g_ptr_array_index(collector->parked, n_left++) = parked;
            continue;
        }
        finish(collector, parked->bucket, parked->identity, &parked->walk);
        unpark(collector, parked);
    }
    g_ptr_array_set_size(collector->parked, (gint)n_left);
    rules_send_questions(settings->unwinder.rules);
    runtimes_send_questions(settings->unwinder.runtimes);

    for (Bucket *bucket;
         (bucket = g_queue_peek_head(&collector->buckets))->closed_at && bucket->n_waiting == 0;) {
        g_queue_pop_head(&collector->buckets);
        bucket_seal(bucket, settings->attributions);
        settings->on_chunk(bucket->number, bucket->chunk, settings->userdata);
        bucket_free(bucket);
    }
}

void collector_close_bucket(Collector *collector) {
    Bucket *bucket = collector_bucket(collector);
    bucket->closed_at = clock_now(CLOCK_MONOTONIC);
    take_up_put_off(collector);
    g_queue_push_tail(&collector->buckets, bucket_after(bucket));
}
