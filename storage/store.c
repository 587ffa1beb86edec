#include "storage/store.h"

#include <xxhash.h>

#include "storage/summary.h"

enum {
    /* Just what a Table holds before it doubles, and so 2 MiB of nodes. */
    SEGMENT_NODES = 1 << 17,
    CPUS_PER_SEGMENT_NODES = 4,
    MAX_SEGMENT_SCALE = 8,
    SEGMENTS_PER_CAP = 32,
    MAX_STACK_DEPTH = 1 << 16,
};

/* Time without chunks ages the history by no more than this, since a wrong clock or a suspended
 * machine looks just the same as a long pause. */
#define LONGEST_COUNTED_GAP HOUR
#define SMALLEST_CLOCK_STEP (10 * SECOND)

static void catch_up_state(Db *db, StoreState *state) {
    g_autoptr(Rows) rows =
        db_query(db, "SELECT number, uptime, start + length FROM buckets ORDER BY id DESC LIMIT 1");
    if (!db_next(db, rows) || db_integer(rows, 0) <= state->last_chunk)
        return;
    state->last_chunk = db_time(db, rows, 0);
    state->uptime = db_time(db, rows, 1);
    state->clock = CLAMP(db_time(db, rows, 2) + state->skew, 0, DB_LAST_TIME);
}

Store *store_new(Db *db, const StoreLimits *limits) {
    Store *store = g_new(Store, 1);
    *store = (Store){
        .db = db,
        .limits = limits,
        .names = name_writer_new(db),
        .present = segments_extent(db).end,
        .unsummarized = -1,
        .lost_segments = true, /* The last writer may have stopped before it tidied up. */
    };
    g_autoptr(Rows) rows = db_query(
        db, "SELECT recording, live, last_chunk, boot_key, uptime, clock, skew FROM state");
    if (db_next(db, rows))
        store->state = (StoreState){
            .recording = db_integer(rows, 0) != 0,
            .live = db_integer(rows, 1) != 0,
            .last_chunk = db_time(db, rows, 2),
            .boot_key = (uint64_t)db_integer(rows, 3),
            .uptime = db_time(db, rows, 4),
            .clock = db_time(db, rows, 5),
            .skew = CLAMP(db_integer(rows, 6), -DB_LAST_TIME, DB_LAST_TIME),
        };
    else
        db_damaged(db, "its state is missing");
    catch_up_state(db, &store->state);
    return store;
}

void store_forget_segments(Store *store, Tier finest) {
    g_clear_pointer(&store->rollup, rollup_free);
    for (Tier tier = finest; tier < N_TIERS; tier++)
        g_clear_pointer(&store->segments[tier], segment_writer_free);
}

void store_free(Store *store) {
    if (!store)
        return;
    name_sweep_free(store->sweep);
    name_writer_free(store->names);
    store_forget_segments(store, TIER_10S);
    g_free(store);
}

Placement store_placement(const Store *store, Tier tier) {
    uint32_t scale = CLAMP(store->n_cpus / CPUS_PER_SEGMENT_NODES, 1, MAX_SEGMENT_SCALE);
    return (Placement){
        .tier = tier,
        .max_nodes = SEGMENT_NODES
                     << g_bit_nth_msf(store->state.recording ? MAX(scale, 4) : scale, -1),
        .max_bytes = store->limits->max_bytes / SEGMENTS_PER_CAP,
    };
}

static int64_t age_order(const SegmentRow *row) {
    return row->start + row->longest / 2 + row->skew;
}

const TierUsage *store_tiers(Store *store) {
    if (store->tiers_known)
        return store->tiers;
    for (Tier tier = 0; tier < N_TIERS; tier++)
        store->tiers[tier] = (TierUsage){.far_overdue = store->tiers[tier].far_overdue,
                                         .draining = store->tiers[tier].draining};
    g_autoptr(GArray) segments = segments_in_window(store->db, 0, INT64_MAX);
    for (guint i = 0; i < segments->len; i++) {
        const SegmentRow *row = segment_row(segments, i);
        TierUsage *usage = &store->tiers[row->tier];
        if (usage->bytes == 0)
            usage->span.start = row->start;
        if (usage->bytes == 0 || age_order(row) < age_order(&usage->oldest)) {
            usage->oldest = *row;
            usage->oldest.event = NULL;
        }
        usage->span.end = MAX(usage->span.end, row->end);
        usage->bytes = MIN(usage->bytes + MAX(row->bytes, 1), DB_LAST_TIME / N_TIERS);
    }
    store->tiers_known = !store->db->failure;
    return store->tiers;
}

/* A frame's note is its Naming plus one, once that has been looked up. */
Naming store_naming(Store *store, FrameKey key) {
    SegmentWriter *segment = store->segments[TIER_10S];
    uint8_t *note = segment ? segment_writer_find_note(segment, key.image, key.offset) : NULL;
    if (note && *note)
        return *note - 1;
    db_begin(store->db);
    int naming = name_writer_naming(store->names, key);
    if (note)
        *note = (uint8_t)(naming + 1);
    return MAX(naming, NAMING_PENDING);
}

void store_expect(const Store *store, uint32_t n_frames) {
    if (store->segments[TIER_10S])
        segment_writer_expect(store->segments[TIER_10S], n_frames, 0);
    name_writer_expect(store->names, n_frames);
}

static void invalidate_images(Store *store, const Table *images) {
    if (images->length > 0)
        store->rest_until.clock = 0;
    for (uint32_t i = 0; i < images->length && !store->state.recording; i++) {
        g_autoptr(Rows) rows =
            db_query(store->db,
                     "SELECT start, end FROM segments WHERE EXISTS("
                     "SELECT 1 FROM image_uses WHERE segment = id AND image = ?)",
                     *table_at(images, int64_t, i));
        while (db_next(store->db, rows))
            summaries_invalidate(store->db, db_time(store->db, rows, 0),
                                 db_time(store->db, rows, 1));
    }
}

void store_renamed(Store *store, const Table *images) {
    invalidate_images(store, images);
    if (images->length > 0) /* Their notes are out of date. */
        store_forget_segments(store, TIER_10S);
}

/* One chunk on its way into a segment. */
typedef struct {
    Store *store;
    const Chunk *chunk;
    bool imported;
    uint64_t *image_keys; /* As stored. */
    bool *image_added;
    uint32_t *frames; /* The segment's, plus one. */
    Table renamed;
} Intake;

/* An importer makes up keys and offsets, and the next import would make up the same ones. */
static bool is_known_by_names(const Intake *intake, const ChunkImage *image) {
    return intake->imported && (image->kind == IMAGE_IMPORTED || !image->build_id);
}

static uint64_t add_image(Intake *intake, const SegmentWriter *segment, uint32_t number) {
    const ChunkImage *image = chunk_image(intake->chunk, number);
    uint64_t *key = &intake->image_keys[number];
    if (intake->image_added[number])
        return *key;
    intake->image_added[number] = true;
    const char *path = chunk_text(intake->chunk, image->path);
    const char *build_id = chunk_text(intake->chunk, image->build_id);
    *key = image->key;
    if (intake->imported)
        *key = XXH3_64bits_withSeed(path, strlen(path),
                                    XXH3_64bits_withSeed(build_id, strlen(build_id), image->kind));
    if (segment_writer_has_image(segment, *key))
        return *key;
    Db *db = intake->store->db;
    Rows *insert = db_query(db, "INSERT OR IGNORE INTO images VALUES(?1, ?2, ?4, ?5, ?3)",
                            (int64_t)*key, image->kind, image->code_stamp);
    db_bind_text(db, insert, 4, path);
    db_bind_text(db, insert, 5, build_id);
    db_finish(db, insert);
    return *key;
}

static uint64_t hash_names(const Chunk *chunk, const ChunkFrame *frame) {
    uint64_t hash = 0;
    for (uint32_t i = 0; i < frame->n_sources; i++) {
        NameSource source = name_source_of(chunk, frame->first_source + i);
        uint64_t parts[] = {GUINT64_TO_LE(name_source_hash(&source)), GUINT64_TO_LE(source.line)};
        hash = XXH3_64bits_withSeed(parts, sizeof(parts), hash);
    }
    return HASHED_OFFSET_BIT | (hash & (HASHED_OFFSET_BIT - 1));
}

static uint32_t add_frame(SegmentWriter *segment, uint32_t number, void *data) {
    Intake *intake = data;
    if (intake->frames[number])
        return intake->frames[number] - 1;
    const ChunkFrame *frame = chunk_frame(intake->chunk, number);
    FrameKey key = {add_image(intake, segment, frame->image), frame->offset};
    if (frame->n_sources > 0 && is_known_by_names(intake, chunk_image(intake->chunk, frame->image)))
        key.offset = hash_names(intake->chunk, frame);

    if (intake->store->sweep)
        name_sweep_keep(intake->store->sweep, key, frame->function_offset);
    uint32_t copy = segment_writer_frame(segment, key.image, key.offset);
    uint8_t *note = segment_writer_note(segment, copy);
    if (frame->naming + 1 > *note) {
        bool replaced;
        *note = name_writer_offer(intake->store->names, key, intake->chunk, number, &replaced) + 1;
        if (replaced)
            table_intern(&intake->renamed, &key.image);
    }
    intake->frames[number] = copy + 1;
    return copy;
}

static uint32_t add_actor(SegmentWriter *segment, const Chunk *chunk, const ChunkSample *sample,
                          bool recording) {
    const ChunkProcess *process = chunk_process(chunk, sample->process);
    Program program = {process->uid,
                       {process->comm, process->exe, process->build_id, process->user,
                        process->unit, process->container_id, process->container_name, process->pod,
                        process->pod_namespace}};
    Actor actor = {
        .started = CLAMP(process->started, 0, DB_LAST_TIME) / MILLISECOND,
        .pid = process->pid,
        .tid = recording ? sample->tid : 0,
        .thread = sample->thread,
    };
    return segment_writer_actor(segment, &actor, &program, chunk->strings);
}

static void add_samples(Intake *intake, SegmentWriter *segment, Bucket *bucket) {
    typedef struct {
        uint32_t process, thread, tid, actor;
    } KnownActor;
    const Chunk *chunk = intake->chunk;
    bool recording = intake->store->state.recording;
    Table actors = TABLE_OF(KnownActor, actor);
    g_auto(StackCopier) copier = {.copy_frame = add_frame, .data = intake};
    for (uint32_t i = 0; i < chunk->samples.length; i++) {
        const ChunkSample *sample = chunk_sample(chunk, i);
        uint32_t n_before = actors.length;
        uint32_t number =
            table_intern(&actors, &(KnownActor){sample->process, sample->thread, sample->tid, 0});
        KnownActor *known = table_at(&actors, KnownActor, number);
        if (number == n_before)
            known->actor = add_actor(segment, chunk, sample, recording);
        BucketSample copy = {
            .key = {known->actor, recording ? sample->cpu : CHUNK_NO_CPU, sample->event,
                    sample->end},
            .node = segment_writer_stack(
                segment, &copier, (const ChunkNode *)(void *)chunk->nodes.rows, sample->node),
            .count = sample->count,
            .weight = sample->weight,
        };
        segment_writer_sample(segment, &copy);
        BucketEvent *event = bucket_event(bucket, sample->event);
        event->uncounted_weight += event->kernel_weight ? 0 : sample->weight;
    }
    table_clear(&actors);
}

static Bucket *describe(const Chunk *chunk, int64_t number) {
    const ChunkSpan *span = &chunk->span;
    Bucket *bucket = bucket_new();
    bucket->row = (BucketRow){0, span->start, span->end, number, span->uptime};
    bucket->duration = span->end - span->start;
    bucket->n_cpus = span->n_cpus;
    bucket->lost_records = span->lost_records;
    bucket->burst = span->rate_kind == RATE_BURST ? bucket->duration : 0;
    bucket->slowed = span->rate_kind == RATE_SLOWED ? bucket->duration : 0;
    bucket->sheddings = span->sheddings;
    spans_add(bucket->spans, span->start, span->end);
    for (uint32_t i = 0; i < chunk->events.length; i++) {
        const ChunkEvent *event = chunk_event(chunk, i);
        bucket_add_event(bucket, &(BucketEvent){chunk_text(chunk, event->name), event->unit,
                                                event->period, event->lost_weight,
                                                event->kernel_weight, 0, 0, event->period});
    }
    if (bucket->events->len == 0)
        bucket_add_event(bucket, &(BucketEvent){.name = DEFAULT_EVENT, .period = SECOND});
    return bucket;
}

static bool check_chunk(Db *db, const Chunk *chunk) {
    const ChunkSpan *span = &chunk->span;
    if (span->start < 0 || span->end < span->start || span->end >= DB_LAST_TIME ||
        span->uptime < 0 || span->uptime > DB_LAST_TIME)
        return db_fail(db, EDOM, "only times from 1970 to 2115 can be stored");
    if (chunk->events.length > BUCKET_MAX_EVENTS)
        return db_fail(db, E2BIG, "no more than %d events can be stored", BUCKET_MAX_EVENTS);
    g_autofree uint32_t *depths = g_new(uint32_t, chunk->nodes.length);
    for (uint32_t i = 0; i < chunk->nodes.length; i++) {
        const ChunkNode *node = chunk_node(chunk, i);
        depths[i] = (node->parent == CHUNK_NO_NODE ? 0 : depths[node->parent]) +
                    MAX(chunk_frame(chunk, node->frame)->n_sources, 1);
        if (depths[i] > MAX_STACK_DEPTH)
            return db_fail(db, E2BIG, "a stack has more than %d frames", MAX_STACK_DEPTH);
    }
    return !db->failure;
}

static bool has_chunk(Store *store, const ChunkSpan *span) {
    return span->boot_key != 0 && span->boot_key == store->state.boot_key &&
           span->uptime <= store->state.uptime &&
           db_number(store->db,
                     "SELECT 1 FROM buckets WHERE id >= ? AND uptime = ? ORDER BY id DESC LIMIT 1",
                     FIRST_BUCKET(FIRST_SEGMENT(TIER_10S)), span->uptime);
}

static void advance_clock(StoreState *state, const ChunkSpan *span) {
    bool same_boot = span->boot_key != 0 && span->boot_key == state->boot_key;
    if (state->clock > 0) {
        int64_t gap = same_boot ? span->uptime - (span->end - span->start) - state->uptime
                                : span->start + state->skew - state->clock;
        int64_t skew = state->clock + CLAMP(gap, 0, LONGEST_COUNTED_GAP) - span->start;
        if (ABS(skew / 2 - state->skew / 2) > SMALLEST_CLOCK_STEP / 2)
            state->skew = CLAMP(skew, -DB_LAST_TIME, DB_LAST_TIME);
    }
    state->clock = CLAMP(span->end + state->skew, 0, DB_LAST_TIME);
    state->uptime = same_boot ? MAX(state->uptime, span->uptime) : span->uptime;
    state->boot_key = span->boot_key;
}

void store_save_state(Store *store) {
    const StoreState *state = &store->state;
    db_run(
        store->db,
        "UPDATE state SET live = ?, last_chunk = ?, boot_key = ?, uptime = ?, clock = ?, skew = ?",
        state->live, state->last_chunk, (int64_t)state->boot_key, state->uptime, state->clock,
        state->skew);
}

static void advance_state(Store *store, const ChunkSpan *span, StoreMode mode) {
    StoreState *state = &store->state, before = *state;
    state->last_chunk++;
    state->live |= mode == STORE_HISTORY;
    if (mode != STORE_IMPORT)
        advance_clock(state, span);
    else if (state->clock == 0)
        state->clock = CLAMP(clock_now(CLOCK_REALTIME), 0, DB_LAST_TIME);
    /* Usually the chunk's bucket says all that changed, and that is one page less to write. */
    if (mode != STORE_HISTORY || !before.live || state->boot_key != before.boot_key ||
        state->skew != before.skew || state->uptime != span->uptime)
        store_save_state(store);
    store->n_cpus = span->n_cpus;
    store->present = span->end;
}

static Tier tier_for(const Store *store, const Bucket *bucket, StoreMode mode) {
    Tier tier = TIER_10S;
    while (mode == STORE_IMPORT && !store->state.recording && tier < TIER_1H &&
           bucket->duration > tier_period(tier))
        tier++;
    return tier;
}

static void account_for(Store *store, Tier tier, const BucketRow *row, size_t bytes) {
    TierUsage *usage = &store->tiers[tier];
    store->tiers_known &= usage->bytes > 0 && row->start >= usage->span.start;
    usage->bytes += (int64_t)bytes;
    usage->span.end = MAX(usage->span.end, row->end);

    int64_t middle = bucket_middle(row);
    if (!store->state.recording && store->unsummarized != middle / HOUR)
        summaries_invalidate(store->db, middle, middle);
    store->unsummarized = middle / HOUR;
}

void store_add(Store *store, const Chunk *chunk, StoreMode mode) {
    if (!check_chunk(store->db, chunk) || has_chunk(store, &chunk->span))
        return;
    advance_state(store, &chunk->span, mode);
    g_autoptr(Bucket) bucket = describe(chunk, store->state.last_chunk);
    Placement placement = store_placement(store, tier_for(store, bucket, mode));
    placement.start = chunk->span.start;
    placement.end = chunk->span.end;
    placement.skew = store->state.skew;
    placement.boot_key = chunk->span.boot_key;
    placement.event = bucket_event(bucket, 0)->name;
    placement.n_nodes = chunk->nodes.length;
    SegmentWriter **segment = &store->segments[placement.tier];
    segment_writer_place(segment, store->db, &placement);

    g_autofree uint64_t *image_keys = g_new(uint64_t, chunk->images.length);
    g_autofree bool *image_added = g_new0(bool, chunk->images.length);
    g_autofree uint32_t *frames = g_new0(uint32_t, chunk->frames.length);
    Intake intake = {store,
                     chunk,
                     mode == STORE_IMPORT && chunk->span.boot_key == 0,
                     image_keys,
                     image_added,
                     frames,
                     TABLE_SET_OF(uint64_t)};
    segment_writer_expect(*segment, chunk->frames.length, chunk->nodes.length);
    add_samples(&intake, *segment, bucket);
    name_writer_flush(store->names);
    account_for(store, placement.tier, &bucket->row, segment_writer_store(*segment, bucket));
    invalidate_images(store, &intake.renamed);
    table_clear(&intake.renamed);
}
