#include "storage/name_batch.h"

#include <xxhash.h>

/* The list is not compressed, since the writer looks frames up in it one at a time. */
enum { LIST_SHAPE, LIST_FRAME };
enum { DATA_SHAPE, DATA_FUNCTION, DATA_N_SOURCES, DATA_SYMBOL, DATA_LINE, DATA_FILE, DATA_TEXT };
/* A frame in the list is one number: its distance from the one before, then these bits of Naming.
 * A Naming of FAR_FRAME says that the distance and the Naming follow as numbers of their own. */
enum { NAMING_BITS = 3, FAR_FRAME = (1 << NAMING_BITS) - 1 };
G_STATIC_ASSERT((int)N_NAMINGS <= (int)FAR_FRAME);

int frame_key_compare(const void *left, const void *right) {
    const FrameKey *a = left, *b = right;
    if (a->image != b->image)
        return (int64_t)a->image < (int64_t)b->image ? -1 : 1;
    return ((int64_t)a->offset > (int64_t)b->offset) - ((int64_t)a->offset < (int64_t)b->offset);
}

void name_batch_free(NameBatch *batch) {
    if (!batch)
        return;
    db_refund(batch->db, &batch->memory);
    unpack_clear(&batch->data);
    g_free(batch->frames);
    g_free(batch->sources);
    g_free(batch);
}

typedef struct {
    Unpack in;
    FrameKey key;
    uint64_t left_in_image;
} ListReader;

static inline Naming next_listed(ListReader *list) {
    if (list->left_in_image == 0) {
        list->key = (FrameKey){.image = unpack_number(&list->in, LIST_SHAPE)};
        list->left_in_image = unpack_number(&list->in, LIST_SHAPE);
    }
    list->left_in_image--;
    uint64_t code = unpack_number(&list->in, LIST_FRAME);
    bool far = (code & FAR_FRAME) == FAR_FRAME;
    list->key.offset += far ? unpack_number(&list->in, LIST_FRAME) : code >> NAMING_BITS;
    return far ? unpack_below(&list->in, LIST_FRAME, N_NAMINGS) : code & FAR_FRAME;
}

static bool read_list(NameBatch *batch, Rows *rows, int column) {
    ListReader list = {0};
    if (db_unpack(batch->db, rows, column, &list.in)) {
        uint32_t n = unpack_count(&list.in, LIST_SHAPE, LIST_FRAME);
        if (db_charge(batch->db, &batch->memory, (uint64_t)n * sizeof(NamedFrame))) {
            batch->frames = g_new(NamedFrame, n);
            batch->n_frames = n;
        }
    }
    for (uint32_t i = 0; i < batch->n_frames; i++) {
        Naming naming = next_listed(&list);
        batch->frames[i] = (NamedFrame){list.key, list.key.offset, naming, 0, NULL};
        list.in.bad |= i > 0 && frame_key_compare(&batch->frames[i - 1], &list.key) >= 0;
    }
    if (list.in.bad)
        db_damaged(batch->db, "a list of frames makes no sense");
    unpack_clear(&list.in);
    return !batch->db->failure;
}

int name_batch_peek(Db *db, Rows *rows, int column, FrameKey key) {
    ListReader list = {0};
    int found = -1;
    if (db_unpack(db, rows, column, &list.in)) {
        for (uint32_t n = unpack_count(&list.in, LIST_SHAPE, LIST_FRAME); n > 0; n--) {
            Naming naming = next_listed(&list);
            int order = frame_key_compare(&list.key, &key);
            if (order == 0)
                found = (int)naming;
            if (order >= 0)
                break;
        }
    }
    unpack_clear(&list.in);
    return found;
}

/* A symbol or a file is 0 where it is spelt out, and later the distance back to there. */
static void read_source(NameBatch *batch, uint32_t number) {
    Unpack *in = &batch->data;
    NameSource *source = &batch->sources[number];
    uint32_t back = unpack_below(in, DATA_SYMBOL, (uint64_t)number + 1);
    if (back > 0) {
        *source = *(source - back);
    } else {
        source->name = unpack_text(in, DATA_TEXT);
        source->full = unpack_text(in, DATA_TEXT);
        source->linkage = unpack_text(in, DATA_TEXT);
        back = unpack_below(in, DATA_FILE, (uint64_t)number + 1);
        source->file = back > 0 ? (source - back)->file : unpack_text(in, DATA_TEXT);
        source->start_line = (uint32_t)unpack_optional(in, DATA_LINE);
    }
    source->line = (uint32_t)pack_undo_near(unpack_optional(in, DATA_LINE), source->start_line);
}

static bool read_data(NameBatch *batch, Rows *rows, int column) {
    Unpack *in = &batch->data;
    if (!db_unpack(batch->db, rows, column, in))
        return false;
    uint32_t n_sources = unpack_count(in, DATA_SHAPE, DATA_SYMBOL), used = 0;
    if (!db_charge(batch->db, &batch->memory, (uint64_t)n_sources * sizeof(NameSource) + in->size))
        return false;
    batch->sources = g_new(NameSource, n_sources + 1);
    for (uint32_t i = 0; i < n_sources; i++)
        read_source(batch, i);

    uint64_t function_offset = 0;
    for (uint32_t i = 0; i < batch->n_frames; i++) {
        NamedFrame *frame = &batch->frames[i];
        uint64_t code = unpack_number(in, DATA_FUNCTION);
        if (code == 1)
            function_offset = unpack_number(in, DATA_FUNCTION);
        else if (code > 1)
            function_offset = frame->key.offset - (code - 2);
        frame->function_offset = function_offset;
        frame->n_sources =
            unpack_below(in, DATA_N_SOURCES, MIN(n_sources - used, (uint32_t)NAME_MAX_SOURCES) + 1);
        frame->sources = batch->sources + used;
        used += frame->n_sources;
    }
    return !in->bad || db_damaged(batch->db, "some names make no sense");
}

NameBatch *name_batch_read(Db *db, Rows *rows, int column, bool with_data) {
    g_autoptr(NameBatch) batch = g_new0(NameBatch, 1);
    batch->db = db;
    if (!read_list(batch, rows, column) || (with_data && !read_data(batch, rows, column + 1)))
        return NULL;
    return g_steal_pointer(&batch);
}

const NamedFrame *name_batch_find(const NameBatch *batch, FrameKey key) {
    if (batch->n_frames == 0)
        return NULL;
    return bsearch(&key, batch->frames, batch->n_frames, sizeof(NamedFrame), frame_key_compare);
}

static uint64_t hash_text(const char *text, uint64_t seed) {
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

uint64_t name_source_hash(const NameSource *source) {
    uint64_t hash = hash_text(source->name, source->start_line);
    return hash_text(source->file, hash_text(source->linkage, hash_text(source->full, hash)));
}

NameSource name_source_of(const Chunk *chunk, uint32_t number) {
    const ChunkSource *source = chunk_source(chunk, number);
    return (NameSource){chunk_text(chunk, source->name),
                        chunk_text(chunk, source->full),
                        chunk_text(chunk, source->linkage),
                        chunk_text(chunk, source->file),
                        source->line,
                        source->start_line};
}

typedef struct {
    uint64_t hash;
    uint64_t source; /* The latest that had it. */
} Seen;

static uint64_t distance_back(Table *seen, uint64_t hash, uint32_t source) {
    uint32_t number = table_intern(seen, &(Seen){hash, source});
    Seen *entry = table_at(seen, Seen, number);
    uint64_t distance = source - entry->source;
    entry->source = source;
    return distance;
}

static void write_source(Pack *out, Table *seen, const NameSource *source, uint32_t number) {
    uint64_t back = distance_back(seen, name_source_hash(source), number);
    pack_number(out, DATA_SYMBOL, back);
    if (back == 0) {
        pack_text(out, DATA_TEXT, source->name);
        pack_text(out, DATA_TEXT, source->full);
        pack_text(out, DATA_TEXT, source->linkage);
        back = distance_back(seen, hash_text(source->file, UINT64_MAX), number);
        pack_number(out, DATA_FILE, back);
        if (back == 0)
            pack_text(out, DATA_TEXT, source->file);
        pack_number(out, DATA_LINE, source->start_line);
    }
    pack_near(out, DATA_LINE, source->line, source->start_line);
}

/* 0 for the same function as before, 1 if the offset follows, else the distance to it plus 2. */
static void write_function(Pack *out, const NamedFrame *frame, uint64_t before) {
    uint64_t distance = frame->key.offset - frame->function_offset;
    if (frame->function_offset == before && distance > 0) {
        pack_number(out, DATA_FUNCTION, 0);
    } else if (distance <= UINT32_MAX) {
        pack_number(out, DATA_FUNCTION, distance + 2);
    } else {
        pack_number(out, DATA_FUNCTION, 1);
        pack_number(out, DATA_FUNCTION, frame->function_offset);
    }
}

static void write_list(Pack *out, const NamedFrame *frames, uint32_t n_frames) {
    pack_number(out, LIST_SHAPE, n_frames);
    for (uint32_t first = 0, i = 0; first < n_frames; first = i) {
        for (uint64_t before = 0; i < n_frames && frames[i].key.image == frames[first].key.image;
             before = frames[i++].key.offset) {
            uint64_t distance = frames[i].key.offset - before;
            if (distance <= UINT64_MAX >> NAMING_BITS) {
                pack_number(out, LIST_FRAME, distance << NAMING_BITS | frames[i].naming);
            } else {
                pack_number(out, LIST_FRAME, FAR_FRAME);
                pack_number(out, LIST_FRAME, distance);
                pack_number(out, LIST_FRAME, frames[i].naming);
            }
        }
        pack_number(out, LIST_SHAPE, frames[first].key.image);
        pack_number(out, LIST_SHAPE, i - first);
    }
}

uint32_t name_batch_bind(Db *db, Rows *rows, int parameter, const NamedFrame *frames,
                         uint32_t n_frames, size_t max_text, size_t *text) {
    g_auto(Pack) list = {0}, data = {0};
    Table seen = TABLE_OF(Seen, source);
    uint32_t n = 0, n_sources = 0;
    size_t size = 0;
    for (; n < n_frames && size <= max_text; n++) {
        write_function(&data, &frames[n], n > 0 ? frames[n - 1].function_offset : 0);
        pack_number(&data, DATA_N_SOURCES, frames[n].n_sources);
        for (uint32_t i = 0; i < frames[n].n_sources; i++)
            write_source(&data, &seen, &frames[n].sources[i], n_sources++);
        size = data.streams[DATA_TEXT] ? data.streams[DATA_TEXT]->len : 0;
    }
    table_clear(&seen);
    pack_number(&data, DATA_SHAPE, n_sources);
    pack_trim_zeros(&data, DATA_LINE);
    write_list(&list, frames, n);
    db_bind_plain_pack(db, rows, parameter, &list);
    db_bind_pack(db, rows, parameter + 1, &data);
    *text += size;
    return n;
}
