#include "storage/read_chunk.h"

#include <xxhash.h>

#include "storage/name_book.h"
#include "storage/select.h"

static uint32_t add_process(Chunk *chunk, const Segment *segment, const Actor *actor) {
    const Program *program = segment_program(segment, actor->program);
    StringId texts[N_PROGRAM_TEXTS];
    /* The sampler's key is not stored; this one is the same in every chunk too. */
    uint64_t key =
        XXH3_64bits_withSeed(&actor->started, sizeof(actor->started),
                             chunk->span.boot_key ^ (uint64_t)program->uid << 32 ^ actor->pid);
    for (ProgramText i = 0; i < N_PROGRAM_TEXTS; i++) {
        const char *text = string_pool_get(segment->strings, program->texts[i]);
        texts[i] = chunk_add_text(chunk, text);
        key = XXH3_64bits_withSeed(text, strlen(text), key);
    }
    ChunkProcess process = {
        .key = key,
        .started = actor->started * MILLISECOND,
        .pid = actor->pid,
        .uid = program->uid,
        .comm = texts[PROGRAM_COMM],
        .exe = texts[PROGRAM_EXE],
        .build_id = texts[PROGRAM_BUILD_ID],
        .user = texts[PROGRAM_USER],
        .unit = texts[PROGRAM_UNIT],
        .container_id = texts[PROGRAM_CONTAINER_ID],
        .container_name = texts[PROGRAM_CONTAINER_NAME],
        .pod = texts[PROGRAM_POD],
        .pod_namespace = texts[PROGRAM_NAMESPACE],
    };
    return table_intern(&chunk->processes, &process);
}

static uint32_t add_frame(Chunk *chunk, const Segment *segment, uint32_t number) {
    const SegmentFrame *frame = segment_frame(segment, number);
    uint32_t n_before = chunk->images.length;
    uint32_t image = table_intern(&chunk->images,
                                  &(ChunkImage){.key = segment_image_key(segment, frame->image)});
    if (image == n_before)
        image_read(segment->db, chunk_image(chunk, image), chunk->strings);
    return chunk_add_frame(chunk, image, frame->offset);
}

/* Gives the chunk's number for each of the segment's nodes that the bucket uses. */
static uint32_t *add_nodes(Chunk *chunk, const Segment *segment, const Bucket *bucket) {
    uint32_t *nodes = g_new0(uint32_t, segment->nodes->len + 1);
    for (guint i = 0; i < bucket->stacks->len; i++)
        for (uint32_t node = bucket_stack(bucket, i)->node; node != CHUNK_NO_NODE && !nodes[node];
             node = segment_node(segment, node)->parent)
            nodes[node] = true;
    for (uint32_t i = 0; i < segment->nodes->len; i++) {
        const ChunkNode *node = segment_node(segment, i);
        if (nodes[i])
            nodes[i] = chunk_add_node(
                chunk, node->parent == CHUNK_NO_NODE ? CHUNK_NO_NODE : nodes[node->parent],
                add_frame(chunk, segment, node->frame));
    }
    return nodes;
}

static void add_samples(Chunk *chunk, const Segment *segment, const Bucket *bucket) {
    for (guint i = 0; i < bucket->events->len; i++) {
        const BucketEvent *event = bucket_event(bucket, i);
        table_intern(&chunk->events,
                     &(ChunkEvent){chunk_add_text(chunk, event->name), event->unit, event->period,
                                   event->lost_weight, event->kernel_weight});
    }
    if (chunk->events.length != bucket->events->len)
        db_damaged(segment->db, "a bucket repeats an event");

    g_autofree uint32_t *nodes = add_nodes(chunk, segment, bucket);
    for (guint i = 0; i < bucket->series->len; i++) {
        const Series *series = bucket_series(bucket, i);
        const Actor *actor = segment_actor(segment, series->key.actor);
        ChunkSample sample = {
            .process = add_process(chunk, segment, actor),
            .thread = chunk_add_text(chunk, string_pool_get(segment->strings, actor->thread)),
            .tid = actor->tid,
            .cpu = series->key.cpu,
            .event = series->key.event,
            .end = series->key.end,
        };
        for (uint32_t j = 0; j < series->n_stacks; j++) {
            const BucketStack *stack = bucket_stack(bucket, series->first_stack + j);
            sample.node = stack->node == CHUNK_NO_NODE ? CHUNK_NO_NODE : nodes[stack->node];
            sample.count = (uint32_t)MIN(stack->count, UINT32_MAX);
            sample.weight = stack->weight;
            chunk_add_sample(chunk, &sample);
        }
    }
}

static void add_names(Chunk *chunk, Db *db) {
    g_autoptr(NameBook) book = name_book_new(db);
    g_autoptr(GArray) sources = g_array_new(FALSE, FALSE, sizeof(ChunkSource));
    for (uint32_t i = 0; i < chunk->frames.length; i++) {
        const ChunkFrame *frame = chunk_frame(chunk, i);
        NamedFrame named =
            name_book_find(book, (FrameKey){chunk_image(chunk, frame->image)->key, frame->offset});
        g_array_set_size(sources, named.n_sources);
        for (uint32_t j = 0; j < named.n_sources; j++) {
            const NameSource *source = &named.sources[j];
            g_array_index(sources, ChunkSource, j) =
                (ChunkSource){chunk_add_text(chunk, source->name),
                              chunk_add_text(chunk, source->full),
                              chunk_add_text(chunk, source->linkage),
                              chunk_add_text(chunk, source->file),
                              source->line,
                              source->start_line};
        }
        chunk_name_frame(chunk, i, named.naming, named.function_offset,
                         (const ChunkSource *)(void *)sources->data, named.n_sources);
    }
}

static Chunk *read_bucket(Db *db, const SegmentRow *segment_row, const BucketRow *row) {
    g_autoptr(Segment) segment = segment_new(db, segment_row->id);
    g_autoptr(Bucket) bucket = bucket_new();
    if (!bucket_load_head(bucket, segment, row) || !bucket_load_stacks(bucket, segment))
        return NULL;
    g_autoptr(Chunk) chunk = chunk_new();
    chunk->span = (ChunkSpan){row->start,
                              row->end,
                              segment_row->boot_key,
                              row->uptime,
                              bucket->n_cpus,
                              (uint32_t)bucket->lost_records,
                              bucket->burst    ? RATE_BURST
                              : bucket->slowed ? RATE_SLOWED
                                               : RATE_USUAL,
                              (uint32_t)bucket->sheddings};
    add_samples(chunk, segment, bucket);
    add_names(chunk, db);
    return db->failure ? NULL : g_steal_pointer(&chunk);
}

Chunk *read_chunk(Db *db, int64_t number) {
    Selection selection = {
        .by_chunk = true, .after_chunk = MAX(number, 1) - 1, .last_chunk = number};
    g_autoptr(GArray) segments = select_segments(db, &selection);
    for (guint i = 0; i < segments->len; i++) {
        g_autoptr(GArray) rows = select_buckets(db, &selection, segment_row(segments, i)->id);
        if (rows->len > 0)
            return read_bucket(db, segment_row(segments, i), bucket_row(rows, 0));
    }
    db_fail(db, ENOENT, "%s has no chunk %" G_GINT64_FORMAT, db->path, number);
    return NULL;
}
