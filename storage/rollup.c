#include "storage/rollup.h"

enum { STACKS_PER_STEP = 100000, BUCKETS_PER_STEP = 400 };

/* A process keeps its PID in a tier if it lived, or used a CPU, for this long. */
static const struct {
    int64_t lifetime, cpu;
} worth_keeping[N_TIERS] = {[TIER_1M] = {MINUTE, SECOND}, [TIER_1H] = {10 * MINUTE, 10 * SECOND}};

typedef struct {
    int64_t started;
    uint32_t program, pid;
    int64_t first_seen, last_seen;
    uint64_t cpu;
} Life;

struct Rollup {
    Db *db;
    Tier into;
    int64_t skew;
    char *event;
    Segment *source;
    Bucket *bucket;
    Table lives;

    int64_t target; /* The segment that these two are for. */
    StackCopier copier;
    GArray *actors; /* The target's number for each of the source's, plus one. */
};

static Life *life_of(Rollup *rollup, const Actor *actor, int64_t now) {
    Life life = {actor->started, actor->program, actor->pid, now, now, 0};
    if (actor->started > 0)
        life.first_seen = actor->started * MILLISECOND;
    uint32_t number = table_intern(&rollup->lives, &life);
    return table_at(&rollup->lives, Life, number);
}

/* Over the whole segment, so that a long-lived process is known as such in its first minute too. */
static void measure_lives(Rollup *rollup) {
    Bucket *bucket = rollup->bucket;
    g_autoptr(GArray) rows = buckets_in_window(rollup->db, rollup->source->id, 0, INT64_MAX);
    for (guint i = 0;
         i < rows->len && bucket_load_head(bucket, rollup->source, bucket_row(rows, i)); i++) {
        for (guint j = 0; j < bucket->series->len; j++) {
            const Series *series = bucket_series(bucket, j);
            Life *life = life_of(rollup, segment_actor(rollup->source, series->key.actor),
                                 bucket->row.start);
            life->last_seen = MAX(life->last_seen, bucket->row.start);
            if (g_str_equal(bucket_event(bucket, series->key.event)->name, DEFAULT_EVENT))
                life->cpu += series->weight;
        }
    }
    segment_load_stacks(rollup->source, LAST_BUCKET(rollup->source->id));
}

static uint32_t copy_frame(SegmentWriter *target, uint32_t number, void *data) {
    const Segment *source = data;
    const SegmentFrame *frame = segment_frame(source, number);
    return segment_writer_frame(target, segment_image_key(source, frame->image), frame->offset);
}

Rollup *rollup_new(Db *db, const SegmentRow *source, Tier into) {
    Rollup *rollup = g_new(Rollup, 1);
    *rollup = (Rollup){
        .db = db,
        .into = into,
        .skew = source->skew,
        .event = g_strdup(source->event),
        .source = segment_new(db, source->id),
        .bucket = bucket_new(),
        .lives = TABLE_OF(Life, first_seen),
        .target = -1,
        .actors = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
    };
    rollup->copier = (StackCopier){.copy_frame = copy_frame, .data = rollup->source};
    measure_lives(rollup);
    return rollup;
}

void rollup_free(Rollup *rollup) {
    if (!rollup)
        return;
    g_free(rollup->event);
    segment_free(rollup->source);
    bucket_free(rollup->bucket);
    table_clear(&rollup->lives);
    stack_copier_clear(&rollup->copier);
    g_array_unref(rollup->actors);
    g_free(rollup);
}

bool rollup_is_for(const Rollup *rollup, int64_t source, Tier into) {
    return rollup->source->id == source && rollup->into == into;
}

static uint32_t copy_actor(Rollup *rollup, SegmentWriter *target, uint32_t number) {
    Tier tier = rollup->into;
    if (number >= rollup->actors->len)
        g_array_set_size(rollup->actors, rollup->source->actors->len);
    uint32_t *known = &g_array_index(rollup->actors, uint32_t, number);
    if (*known)
        return *known - 1;
    Actor actor = *segment_actor(rollup->source, number);
    const Life *life = life_of(rollup, &actor, 0);
    if (actor.pid != 0 && life->last_seen - life->first_seen < worth_keeping[tier].lifetime &&
        life->cpu < (uint64_t)worth_keeping[tier].cpu) {
        actor.pid = ACTOR_MERGED;
        actor.started = 0;
    }
    uint32_t copy = segment_writer_actor(
        target, &actor, segment_program(rollup->source, actor.program), rollup->source->strings);
    *known = copy + 1;
    return copy;
}

static uint8_t merge_event(Bucket *sum, const BucketEvent *event, int64_t duration) {
    guint i = 0;
    while (i < sum->events->len && !g_str_equal(bucket_event(sum, i)->name, event->name))
        i++;
    if (i == sum->events->len)
        bucket_add_event(
            sum, &(BucketEvent){event->name, event->unit, event->period, .absent = sum->duration});
    BucketEvent *total = bucket_event(sum, i);
    Sampling both = bucket_sampling(sum, total);
    sampling_add(&both, &(Sampling){MAX(duration - event->absent, 0), .period = event->period,
                                    .mean_period = event->mean_period});
    total->period = MIN(total->period, event->period);
    total->mean_period = both.mean_period;
    total->lost_weight += event->lost_weight;
    total->kernel_weight += event->kernel_weight;
    total->uncounted_weight += event->uncounted_weight;
    total->absent = MAX(total->absent - (duration - event->absent), 0);
    return (uint8_t)i;
}

static void merge_bucket(Rollup *rollup, SegmentWriter *target, Bucket *sum) {
    const Bucket *bucket = rollup->bucket;
    sum->row.start = MIN(sum->row.start, bucket->row.start);
    sum->row.end = MAX(sum->row.end, bucket->row.end);
    sum->n_cpus = MAX(sum->n_cpus, bucket->n_cpus);
    sum->lost_records += bucket->lost_records;
    for (guint i = 0; i < bucket->spans->len; i++)
        spans_add(sum->spans, bucket_span(bucket, i)->start, bucket_span(bucket, i)->end);

    /* Every event counts as absent for the new time, until it is found. */
    int64_t duration = MIN(bucket->duration, DB_LAST_TIME - sum->duration);
    sum->duration += duration;
    sum->burst += MIN(bucket->burst, duration);
    sum->slowed += MIN(bucket->slowed, duration);
    sum->sheddings += bucket->sheddings;
    for (guint i = 0; i < sum->events->len; i++)
        bucket_event(sum, i)->absent += duration;
    uint8_t events[BUCKET_MAX_EVENTS];
    for (guint i = 0; i < bucket->events->len; i++)
        events[i] = merge_event(sum, bucket_event(bucket, i), duration);

    for (guint i = 0; i < bucket->series->len; i++) {
        const Series *series = bucket_series(bucket, i);
        BucketSample sample = {.key = {copy_actor(rollup, target, series->key.actor), CHUNK_NO_CPU,
                                       events[series->key.event], series->key.end}};
        for (uint32_t j = 0; j < series->n_stacks; j++) {
            const BucketStack *stack = bucket_stack(bucket, series->first_stack + j);
            sample.node = segment_writer_stack(
                target, &rollup->copier, (const ChunkNode *)(void *)rollup->source->nodes->data,
                stack->node);
            sample.count = stack->count;
            sample.weight = stack->weight;
            segment_writer_sample(target, &sample);
        }
    }
}

static void place(Rollup *rollup, SegmentWriter **target, Placement placement, int64_t period) {
    placement.start = period * tier_period(placement.tier);
    placement.end = MIN(placement.start + tier_period(placement.tier), DB_LAST_TIME);
    placement.skew = rollup->skew;
    placement.event = rollup->event;
    /* A larger dictionary than the source's is shared by more samples. */
    placement.max_nodes = MAX(placement.max_nodes, rollup->source->nodes->len) / 2 * 3;
    segment_writer_place(target, rollup->db, &placement);
    if (rollup->target != segment_writer_id(*target)) {
        rollup->target = segment_writer_id(*target);
        stack_copier_clear(&rollup->copier);
        g_array_set_size(rollup->actors, 0);
    }
}

guint rollup_step(Rollup *rollup, const GArray *rows, SegmentWriter **target,
                  const Placement *budget) {
    int64_t length = tier_period(budget->tier);
    guint i = 0;
    for (uint64_t n_stacks = 0; i < MIN(rows->len, BUCKETS_PER_STEP) &&
                                n_stacks < STACKS_PER_STEP && !rollup->db->failure;) {
        int64_t period = bucket_middle(bucket_row(rows, i)) / length;
        place(rollup, target, *budget, period);
        g_autoptr(Bucket) sum = bucket_new();
        sum->row = (BucketRow){.start = DB_LAST_TIME};
        for (; i < rows->len && bucket_middle(bucket_row(rows, i)) / length == period; i++) {
            if (!bucket_load_head(rollup->bucket, rollup->source, bucket_row(rows, i)) ||
                !bucket_load_stacks(rollup->bucket, rollup->source))
                return i;
            if (sum->events->len + rollup->bucket->events->len > BUCKET_MAX_EVENTS)
                break;
            merge_bucket(rollup, *target, sum);
            n_stacks += rollup->bucket->n_stacks;
        }
        segment_writer_store(*target, sum);
    }
    return i;
}
