#include "storage/segment.h"

#define SELECT_SEGMENTS                                                                            \
    "SELECT id, start, end, longest, skew, boot_key, first_chunk, last_chunk, bytes, sealed,"      \
    " event FROM segments "

static void clear_row(void *row) {
    g_free((char *)((SegmentRow *)row)->event);
}

static GArray *read_list(Db *db, Rows *query) {
    g_autoptr(Rows) rows = query;
    GArray *list = g_array_new(FALSE, FALSE, sizeof(SegmentRow));
    g_array_set_clear_func(list, clear_row);
    while (db_next(db, rows)) {
        SegmentRow row = {
            .id = db_integer(rows, 0),
            .start = db_time(db, rows, 1),
            .end = db_time(db, rows, 2),
            .longest = db_time(db, rows, 3),
            .skew = CLAMP(db_integer(rows, 4), -DB_LAST_TIME, DB_LAST_TIME),
            .boot_key = (uint64_t)db_integer(rows, 5),
            .first_chunk = db_integer(rows, 6),
            .last_chunk = db_integer(rows, 7),
            .bytes = CLAMP(db_integer(rows, 8), 0, DB_LAST_TIME),
            .sealed = db_integer(rows, 9) != 0,
        };
        if (row.id < 0 || row.id > LAST_SEGMENT(TIER_10S) || row.end < row.start) {
            db_damaged(db, "a segment is out of range");
            break;
        }
        row.tier = TIER_1H - (Tier)(row.id >> SEGMENT_SERIAL_BITS);
        row.event = g_strndup(db_text(rows, 10), PATH_MAX);
        g_array_append_val(list, row);
    }
    return list;
}

GArray *segments_in_window(Db *db, int64_t start, int64_t end) {
    return read_list(db,
                     db_query(db, SELECT_SEGMENTS "WHERE end >= ? AND start < ? ORDER BY start, id",
                              start, end));
}

GArray *segments_with_chunks(Db *db, int64_t first, int64_t last) {
    return read_list(db, db_query(db,
                                  SELECT_SEGMENTS "WHERE last_chunk >= max(?, 1)"
                                                  " AND first_chunk <= ? ORDER BY start, id",
                                  first, last));
}

GArray *segments_by_id(Db *db, int64_t id) {
    return read_list(db, db_query(db, SELECT_SEGMENTS "WHERE id = ?", id));
}

ProfileSpan segments_extent(Db *db) {
    g_autoptr(Rows) rows = db_query(db, "SELECT min(start), max(end) FROM segments");
    if (!db_next(db, rows))
        return (ProfileSpan){0};
    return (ProfileSpan){db_time(db, rows, 0), db_time(db, rows, 1)};
}

Segment *segment_new(Db *db, int64_t id) {
    Segment *segment = g_new(Segment, 1);
    *segment = (Segment){
        .db = db,
        .id = id,
        .strings = string_pool_new(),
        .programs = g_array_new(FALSE, FALSE, sizeof(Program)),
        .actors = g_array_new(FALSE, FALSE, sizeof(Actor)),
        .images = g_array_new(FALSE, FALSE, sizeof(uint64_t)),
        .frames = g_array_new(FALSE, FALSE, sizeof(SegmentFrame)),
        .nodes = g_array_new(FALSE, FALSE, sizeof(ChunkNode)),
        .actors_through = FIRST_BUCKET(id) - 1,
        .stacks_through = FIRST_BUCKET(id) - 1,
    };
    return segment;
}

void segment_free(Segment *segment) {
    if (!segment)
        return;
    db_refund(segment->db, &segment->memory);
    string_pool_free(segment->strings);
    g_array_unref(segment->programs);
    g_array_unref(segment->actors);
    g_array_unref(segment->images);
    g_array_unref(segment->frames);
    g_array_unref(segment->nodes);
    g_free(segment);
}

/* Makes room for `n` more. The charge allows for the array's doubling and for users' side tables.
 */
static bool extend(Segment *segment, GArray *array, uint32_t n) {
    if (!db_charge(segment->db, &segment->memory,
                   (uint64_t)n * 3 * g_array_get_element_size(array)))
        return false;
    g_array_set_size(array, array->len + n);
    return true;
}

static void read_texts(Segment *segment, Unpack *in) {
    enum { POOL_BYTES_PER_TEXT = 40 };
    uint32_t n_texts = unpack_count(in, ACTORS_SHAPE, ACTORS_TEXT);
    if (!db_charge(segment->db, &segment->memory,
                   (uint64_t)n_texts * POOL_BYTES_PER_TEXT + in->streams[ACTORS_TEXT].left))
        return;
    for (uint32_t i = 0; i < n_texts && !in->bad; i++) {
        StringId expected = string_pool_length(segment->strings);
        StringId id = string_pool_add(segment->strings, unpack_text(in, ACTORS_TEXT));
        in->bad |= id != expected;
    }
}

static void read_actors(Segment *segment, Unpack *in) {
    read_texts(segment, in);
    uint32_t n_texts = string_pool_length(segment->strings);

    uint32_t first = segment->programs->len;
    if (!extend(segment, segment->programs, unpack_count(in, ACTORS_SHAPE, ACTORS_SHAPE)))
        return;
    for (uint32_t i = first; i < segment->programs->len; i++) {
        Program *program = segment_program(segment, i);
        program->uid = (uint32_t)unpack_number(in, ACTORS_SHAPE);
        for (ProgramText text = 0; text < N_PROGRAM_TEXTS; text++)
            program->texts[text] = unpack_below(in, ACTORS_SHAPE, n_texts);
    }

    first = segment->actors->len;
    if (!extend(segment, segment->actors, unpack_count(in, ACTORS_SHAPE, ACTORS_PROGRAM)))
        return;
    Actor last = first ? *segment_actor(segment, first - 1) : (Actor){0};
    for (uint32_t i = first; i < segment->actors->len; i++) {
        last.program = unpack_below(in, ACTORS_PROGRAM, segment->programs->len);
        last.pid = (uint32_t)unpack_near(in, ACTORS_PID, last.pid);
        last.started = (int64_t)unpack_near(in, ACTORS_STARTED, (uint64_t)last.started);
        if (in->bad)
            return;
        uint64_t thread = unpack_optional(in, ACTORS_THREAD), tid = unpack_optional(in, ACTORS_TID);
        last.thread = thread ? (StringId)(thread - 1)
                             : segment_program(segment, last.program)->texts[PROGRAM_COMM];
        last.tid = tid ? (uint32_t)pack_undo_near(tid - 1, last.pid) : 0;
        in->bad |=
            last.thread >= n_texts || last.started < 0 || last.started > DB_LAST_TIME / MILLISECOND;
        *segment_actor(segment, i) = last;
    }
}

static void read_nodes(Segment *segment, Unpack *in, uint32_t next_frame) {
    uint32_t first = segment->nodes->len;
    if (!extend(segment, segment->nodes, unpack_count(in, STACKS_SHAPE, STACKS_CODE)))
        return;
    for (uint32_t i = first; i < segment->nodes->len; i++) {
        unsigned code = unpack_below(in, STACKS_CODE, 2 * CODE_BRANCH);
        /* Wraps round to CHUNK_NO_NODE for a root. */
        uint32_t parent = i - 1, frame;
        if (code >= CODE_BRANCH) {
            parent = (uint32_t)unpack_below(in, STACKS_PARENT, (uint64_t)i + 1) - 1;
            code -= CODE_BRANCH;
        }
        SegmentFrame *caller = parent == CHUNK_NO_NODE
                                   ? NULL
                                   : segment_frame(segment, segment_node(segment, parent)->frame);
        if (code == CODE_NEW_FRAME)
            frame = next_frame++;
        else if (code == CODE_OLD_FRAME)
            frame = (uint32_t)unpack_number(in, STACKS_FRAME);
        else
            frame = caller ? caller->likely[code] - 1 : UINT32_MAX;
        if (in->bad || frame >= segment->frames->len) {
            in->bad = true;
            return;
        }
        if (caller)
            segment_note_callee(caller, frame);
        *segment_node(segment, i) = (ChunkNode){parent, frame};
    }
}

static void read_stacks(Segment *segment, Unpack *in) {
    uint32_t first = segment->images->len;
    if (!extend(segment, segment->images, unpack_count(in, STACKS_SHAPE, STACKS_SHAPE)))
        return;
    for (uint32_t i = first; i < segment->images->len; i++)
        segment_image_key(segment, i) = unpack_number(in, STACKS_SHAPE);

    first = segment->frames->len;
    if (!extend(segment, segment->frames, unpack_count(in, STACKS_SHAPE, STACKS_IMAGE)))
        return;
    SegmentFrame last = {0};
    for (uint32_t i = first; i < segment->frames->len; i++) {
        uint32_t image = unpack_below(in, STACKS_IMAGE, segment->images->len);
        last.offset = unpack_near(in, STACKS_OFFSET, image == last.image ? last.offset : 0);
        last.image = image;
        *segment_frame(segment, i) = last;
    }
    read_nodes(segment, in, first);
}

static bool load(Segment *segment, const char *sql, int64_t *through, int64_t bucket,
                 void (*read)(Segment *, Unpack *)) {
    Db *db = segment->db;
    if (bucket <= *through)
        return !db->failure;
    g_autoptr(Rows) rows = db_query(db, sql, *through, bucket);
    g_auto(Unpack) in = {0};
    while (db_next(db, rows) && db_unpack(db, rows, 0, &in)) {
        read(segment, &in);
        if (in.bad)
            db_damaged(db, "a dictionary makes no sense");
    }
    *through = bucket;
    return !db->failure;
}

bool segment_load_actors(Segment *segment, int64_t bucket) {
    return load(segment,
                "SELECT actors FROM dictionary WHERE id > ? AND id <= ?"
                " AND typeof(actors) != 'null' ORDER BY id",
                &segment->actors_through, bucket, read_actors);
}

bool segment_load_stacks(Segment *segment, int64_t bucket) {
    return load(segment,
                "SELECT stacks FROM dictionary WHERE id > ? AND id <= ?"
                " AND typeof(stacks) != 'null' ORDER BY id",
                &segment->stacks_through, bucket, read_stacks);
}
