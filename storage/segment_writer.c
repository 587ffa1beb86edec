#include "storage/segment_writer.h"

/* A dictionary is read from its beginning, so this bounds what a short query has to read. */
static const int64_t longest_span[N_TIERS] = {4 * HOUR, 2 * DAY, 8 * DAY};

/* Frames and actors take more memory than nodes, and are fewer. */
enum { NODES_PER_FRAME = 4, NODES_PER_ACTOR = 8, ROW_OVERHEAD = 20 };

typedef struct {
    uint32_t texts, programs, actors, images, frames, nodes;
} Sizes;

struct SegmentWriter {
    Db *db;
    SegmentRow row;
    int64_t next_bucket;
    StringPool *strings;
    Table programs, actors, images, frames, nodes, samples;
    GByteArray *notes;
    Sizes stored;
};

#define frame_at(writer, i) table_at(&(writer)->frames, SegmentFrame, i)
#define node_at(writer, i) table_at(&(writer)->nodes, ChunkNode, i)

static Sizes sizes_of(const SegmentWriter *writer) {
    return (Sizes){string_pool_length(writer->strings),
                   writer->programs.length,
                   writer->actors.length,
                   writer->images.length,
                   writer->frames.length,
                   writer->nodes.length};
}

static SegmentWriter *writer_new(Db *db, const SegmentRow *row) {
    SegmentWriter *writer = g_new(SegmentWriter, 1);
    *writer = (SegmentWriter){
        .db = db,
        .row = *row,
        .next_bucket = FIRST_BUCKET(row->id),
        .strings = string_pool_new(),
        .programs = TABLE_SET_OF(Program),
        .actors = TABLE_SET_OF(Actor),
        .images = TABLE_SET_OF(uint64_t),
        .frames = TABLE_OF(SegmentFrame, likely),
        .nodes = TABLE_SET_OF(ChunkNode),
        .samples = TABLE_OF(BucketSample, count),
        .notes = g_byte_array_new(),
    };
    writer->row.event = g_strdup(row->event);
    writer->stored = sizes_of(writer);
    return writer;
}

void segment_writer_free(SegmentWriter *writer) {
    if (!writer)
        return;
    g_free((char *)writer->row.event);
    string_pool_free(writer->strings);
    table_clear(&writer->programs);
    table_clear(&writer->actors);
    table_clear(&writer->images);
    table_clear(&writer->frames);
    table_clear(&writer->nodes);
    table_clear(&writer->samples);
    g_byte_array_unref(writer->notes);
    g_free(writer);
}

int64_t segment_writer_id(const SegmentWriter *writer) {
    return writer->row.id;
}

static void index_rows(Db *db, Table *table, const GArray *rows) {
    for (guint i = 0; i < rows->len; i++)
        table_intern(table, rows->data + (size_t)i * table->row_size);
    if (table->length != rows->len)
        db_damaged(db, "a dictionary repeats itself");
}

static SegmentWriter *resume(Db *db, const SegmentRow *row) {
    g_autoptr(Segment) segment = segment_new(db, row->id);
    int64_t last = db_number(db, "SELECT max(id) FROM buckets WHERE id BETWEEN ? AND ?",
                             FIRST_BUCKET(row->id), LAST_BUCKET(row->id));
    if (!segment_load_actors(segment, last) || !segment_load_stacks(segment, last))
        return NULL;
    SegmentWriter *writer = writer_new(db, row);
    writer->next_bucket = MAX(last + 1, writer->next_bucket);
    string_pool_free(writer->strings);
    writer->strings = g_steal_pointer(&segment->strings);
    index_rows(db, &writer->programs, segment->programs);
    index_rows(db, &writer->actors, segment->actors);
    index_rows(db, &writer->images, segment->images);
    index_rows(db, &writer->frames, segment->frames);
    index_rows(db, &writer->nodes, segment->nodes);
    g_byte_array_unref(writer->notes);
    writer->notes = g_byte_array_new_take(g_malloc0(writer->frames.length), writer->frames.length);
    writer->stored = sizes_of(writer);
    return writer;
}

static bool row_fits(const SegmentRow *row, const Placement *placement) {
    return !row->sealed && row->skew == placement->skew && row->boot_key == placement->boot_key &&
           g_str_equal(row->event, placement->event) && row->bytes < placement->max_bytes &&
           MAX(row->end, placement->end) - MIN(row->start, placement->start) <=
               longest_span[row->tier];
}

static bool has_room(const SegmentWriter *writer, const Placement *placement) {
    /* Where one bucket is a large part of the budget, a dictionary would never be shared. */
    uint64_t budget = MAX(placement->max_nodes, (uint64_t)placement->n_nodes * 4);
    uint64_t used = MAX(writer->nodes.length, MAX(writer->frames.length * NODES_PER_FRAME,
                                                  writer->actors.length * NODES_PER_ACTOR));
    return used + placement->n_nodes <= budget &&
           writer->next_bucket <= LAST_BUCKET(writer->row.id);
}

void segment_writer_place(SegmentWriter **writer, Db *db, const Placement *placement) {
    if (*writer && row_fits(&(*writer)->row, placement) && has_room(*writer, placement))
        return;
    int64_t newest = db_number(db, "SELECT max(id) FROM segments WHERE id BETWEEN ? AND ?",
                               FIRST_SEGMENT(placement->tier), LAST_SEGMENT(placement->tier));
    newest = MAX(newest, FIRST_SEGMENT(placement->tier));
    if (!*writer) {
        g_autoptr(GArray) rows = segments_by_id(db, newest);
        if (rows->len > 0 && row_fits(segment_row(rows, 0), placement))
            *writer = resume(db, segment_row(rows, 0));
        if (*writer && has_room(*writer, placement))
            return;
    }
    if (newest == LAST_SEGMENT(placement->tier))
        db_damaged(db, "a segment is out of range");
    segment_writer_free(*writer);
    *writer = writer_new(db, &(SegmentRow){.id = newest + 1,
                                           .tier = placement->tier,
                                           .start = DB_LAST_TIME,
                                           .skew = placement->skew,
                                           .boot_key = placement->boot_key,
                                           .event = placement->event});
}

uint32_t segment_writer_actor(SegmentWriter *writer, const Actor *actor, const Program *program,
                              const StringPool *strings) {
    Program own_program = {.uid = program->uid};
    for (ProgramText i = 0; i < N_PROGRAM_TEXTS; i++)
        own_program.texts[i] =
            string_pool_add(writer->strings, string_pool_get(strings, program->texts[i]));
    Actor own = *actor;
    own.program = table_intern(&writer->programs, &own_program);
    own.thread = string_pool_add(writer->strings, string_pool_get(strings, actor->thread));
    return table_intern(&writer->actors, &own);
}

uint32_t segment_writer_frame(SegmentWriter *writer, uint64_t image_key, uint64_t offset) {
    SegmentFrame frame = {.offset = offset, .image = table_intern(&writer->images, &image_key)};
    uint32_t number = table_intern(&writer->frames, &frame);
    if (number == writer->notes->len)
        g_byte_array_append(writer->notes, &(uint8_t){0}, 1);
    return number;
}

uint8_t *segment_writer_note(SegmentWriter *writer, uint32_t frame) {
    return &writer->notes->data[frame];
}

uint8_t *segment_writer_find_note(SegmentWriter *writer, uint64_t image_key, uint64_t offset) {
    SegmentFrame frame = {.offset = offset, .image = table_find(&writer->images, &image_key)};
    uint32_t number = table_find(&writer->frames, &frame);
    return number == TABLE_NONE ? NULL : segment_writer_note(writer, number);
}

bool segment_writer_has_image(const SegmentWriter *writer, uint64_t image_key) {
    return table_find(&writer->images, &image_key) != TABLE_NONE;
}

void segment_writer_expect(const SegmentWriter *writer, uint32_t n_frames, uint32_t n_nodes) {
    table_warm(&writer->frames, n_frames);
    table_warm(&writer->nodes, n_nodes);
}

void stack_copier_clear(StackCopier *copier) {
    g_clear_pointer(&copier->copies, g_array_unref);
    g_clear_pointer(&copier->path, g_array_unref);
}

uint32_t segment_writer_stack(SegmentWriter *writer, StackCopier *copier, const ChunkNode *nodes,
                              uint32_t leaf) {
    if (leaf == CHUNK_NO_NODE)
        return CHUNK_NO_NODE;
    if (!copier->copies) {
        copier->copies = g_array_new(FALSE, TRUE, sizeof(uint32_t));
        copier->path = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    }
    if (leaf >= copier->copies->len)
        g_array_set_size(copier->copies, leaf + 1);
    uint32_t *copies = &g_array_index(copier->copies, uint32_t, 0); /* Each plus one, or 0. */

    uint32_t node = leaf;
    g_array_set_size(copier->path, 0);
    for (; node != CHUNK_NO_NODE && !copies[node]; node = nodes[node].parent)
        g_array_append_val(copier->path, node);
    uint32_t copy = node == CHUNK_NO_NODE ? CHUNK_NO_NODE : copies[node] - 1;
    for (guint i = copier->path->len; i-- > 0;) {
        node = g_array_index(copier->path, uint32_t, i);
        uint32_t frame = copier->copy_frame(writer, nodes[node].frame, copier->data);
        copy = table_intern(&writer->nodes, &(ChunkNode){copy, frame});
        copies[node] = copy + 1;
    }
    return copy;
}

void segment_writer_sample(SegmentWriter *writer, const BucketSample *sample) {
    uint32_t n_before = writer->samples.length;
    uint32_t number = table_intern(&writer->samples, sample);
    if (number < n_before) {
        table_at(&writer->samples, BucketSample, number)->count += sample->count;
        table_at(&writer->samples, BucketSample, number)->weight += sample->weight;
    }
}

static void write_actors(const SegmentWriter *writer, Sizes from, Sizes to, Pack *out) {
    pack_number(out, ACTORS_SHAPE, to.texts - from.texts);
    for (StringId i = from.texts; i < to.texts; i++)
        pack_text(out, ACTORS_TEXT, string_pool_get(writer->strings, i));

    pack_number(out, ACTORS_SHAPE, to.programs - from.programs);
    for (uint32_t i = from.programs; i < to.programs; i++) {
        const Program *program = table_at(&writer->programs, Program, i);
        pack_number(out, ACTORS_SHAPE, program->uid);
        for (ProgramText text = 0; text < N_PROGRAM_TEXTS; text++)
            pack_number(out, ACTORS_SHAPE, program->texts[text]);
    }

    pack_number(out, ACTORS_SHAPE, to.actors - from.actors);
    for (uint32_t i = from.actors; i < to.actors; i++) {
        const Actor *actor = table_at(&writer->actors, Actor, i);
        const Actor *last = i > 0 ? actor - 1 : &(Actor){0};
        StringId comm = table_at(&writer->programs, Program, actor->program)->texts[PROGRAM_COMM];
        pack_number(out, ACTORS_PROGRAM, actor->program);
        pack_near(out, ACTORS_PID, actor->pid, last->pid);
        pack_near(out, ACTORS_STARTED, (uint64_t)actor->started, (uint64_t)last->started);
        pack_number(out, ACTORS_THREAD, actor->thread == comm ? 0 : (uint64_t)actor->thread + 1);
        pack_number(out, ACTORS_TID, actor->tid ? pack_near_code(actor->tid, actor->pid) + 1 : 0);
    }
    pack_trim_zeros(out, ACTORS_THREAD);
    pack_trim_zeros(out, ACTORS_TID);
}

static void write_nodes(SegmentWriter *writer, Sizes from, Sizes to, Pack *out) {
    pack_number(out, STACKS_SHAPE, to.nodes - from.nodes);
    uint32_t next_frame = from.frames;
    for (uint32_t i = from.nodes; i < to.nodes; i++) {
        const ChunkNode *node = node_at(writer, i);
        unsigned code = CODE_OLD_FRAME;
        if (node->parent != CHUNK_NO_NODE) {
            SegmentFrame *caller = frame_at(writer, node_at(writer, node->parent)->frame);
            for (unsigned j = 0; j < N_LIKELY_CALLEES; j++)
                if (caller->likely[j] == node->frame + 1)
                    code = j;
            segment_note_callee(caller, node->frame);
        }
        if (node->frame == next_frame) {
            code = CODE_NEW_FRAME;
            next_frame++;
        }
        if (code == CODE_OLD_FRAME)
            pack_number(out, STACKS_FRAME, node->frame);
        if (node->parent != i - 1) {
            pack_number(out, STACKS_PARENT, (uint32_t)(node->parent + 1));
            code += CODE_BRANCH;
        }
        pack_number(out, STACKS_CODE, code);
    }
}

static void write_stacks(SegmentWriter *writer, Sizes from, Sizes to, Pack *out) {
    pack_number(out, STACKS_SHAPE, to.images - from.images);
    for (uint32_t i = from.images; i < to.images; i++) {
        uint64_t key = *table_at(&writer->images, uint64_t, i);
        pack_number(out, STACKS_SHAPE, key);
        db_run(writer->db, "INSERT INTO image_uses VALUES(?, ?)", writer->row.id, (int64_t)key);
    }

    pack_number(out, STACKS_SHAPE, to.frames - from.frames);
    SegmentFrame last = {0};
    for (uint32_t i = from.frames; i < to.frames; i++) {
        const SegmentFrame *frame = frame_at(writer, i);
        pack_number(out, STACKS_IMAGE, frame->image);
        pack_near(out, STACKS_OFFSET, frame->offset, frame->image == last.image ? last.offset : 0);
        last = *frame;
    }
    write_nodes(writer, from, to, out);
}

static size_t store_dictionary(SegmentWriter *writer, int64_t id) {
    Sizes from = writer->stored, to = sizes_of(writer);
    if (to.actors == from.actors && to.nodes == from.nodes)
        return 0;
    g_auto(Pack) actors = {0}, stacks = {0};
    size_t bytes = ROW_OVERHEAD;
    Rows *insert = db_query(writer->db, "INSERT INTO dictionary VALUES(?, ?, ?)", id);
    if (to.actors > from.actors) {
        write_actors(writer, from, to, &actors);
        bytes += db_bind_pack(writer->db, insert, 2, &actors);
    }
    if (to.nodes > from.nodes) {
        write_stacks(writer, from, to, &stacks);
        bytes += db_bind_pack(writer->db, insert, 3, &stacks);
    }
    db_finish(writer->db, insert);
    writer->stored = to;
    return bytes;
}

size_t segment_writer_store(SegmentWriter *writer, Bucket *bucket) {
    bucket->row.id = writer->next_bucket++;
    size_t bytes = store_dictionary(writer, bucket->row.id);
    bytes += bucket_store(bucket, writer->db, (BucketSample *)(void *)writer->samples.rows,
                          writer->samples.length, writer->nodes.length);
    table_clear(&writer->samples);

    SegmentRow *row = &writer->row;
    row->start = MIN(row->start, bucket->row.start);
    row->end = MAX(row->end, bucket->row.end);
    row->longest = MAX(row->longest, bucket->row.end - bucket->row.start);
    row->first_chunk = row->first_chunk ? row->first_chunk : bucket->row.number;
    row->last_chunk = MAX(row->last_chunk, bucket->row.number);
    row->bytes += (int64_t)bytes;
    Rows *replace =
        db_query(writer->db, "REPLACE INTO segments VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?)",
                 row->id, row->start, row->end, row->longest, row->skew, (int64_t)row->boot_key,
                 row->first_chunk, row->last_chunk, row->bytes);
    db_bind_text(writer->db, replace, 10, row->event);
    db_finish(writer->db, replace);
    return bytes;
}
