#include "storage/name_writer.h"

#include "storage/name_book.h"

enum {
    /* A merge rewrites most pages of the images in use, so it is put off for as long as every query
     * can afford to load all the fresh names. */
    FRESH_MAX_FRAMES = 15000,
    FRESH_MAX_TEXT = 1 << 20,
    FRESH_MAX_ROWS = 1000,
    PAGE_MAX_FRAMES = 512,
    PAGE_MAX_TEXT = 32 << 10,
    BATCH_MAX_TEXT = 16 << 20,
    MAX_IMAGES_REMEMBERED = 1024,
};

typedef struct {
    FrameKey key;
    int64_t naming;
} Known;

typedef struct {
    uint64_t image;
    int64_t has_pages; /* It may have lost them since. */
} Paged;

struct NameWriter {
    Db *db;
    Table fresh;  /* Known: what `fresh_names` and `offered` have. */
    Table recent; /* Known: what was looked up in `names` since the last flush. */
    Table paged;
    size_t fresh_text, fresh_rows;
    GArray *offered; /* NamedFrames that own their `sources`. */
};

static void clear_offered(void *frame) {
    g_free((NameSource *)((NamedFrame *)frame)->sources);
}

static GArray *owned_frames_new(void) {
    GArray *frames = g_array_new(FALSE, FALSE, sizeof(NamedFrame));
    g_array_set_clear_func(frames, clear_offered);
    return frames;
}

static void note_fresh(NameWriter *writer, const NamedFrame *frame) {
    uint32_t number = table_intern(&writer->fresh, &(Known){.key = frame->key});
    table_at(&writer->fresh, Known, number)->naming = frame->naming;
}

NameWriter *name_writer_new(Db *db) {
    NameWriter *writer = g_new(NameWriter, 1);
    *writer = (NameWriter){
        .db = db,
        .fresh = TABLE_OF(Known, naming),
        .recent = TABLE_OF(Known, naming),
        .paged = TABLE_OF(Paged, has_pages),
        .offered = owned_frames_new(),
    };
    g_autoptr(GPtrArray) batches = fresh_names_read(db, false);
    for (guint i = 0; i < batches->len; i++) {
        const NameBatch *batch = batches->pdata[i];
        for (uint32_t j = 0; j < batch->n_frames; j++)
            note_fresh(writer, &batch->frames[j]);
    }
    writer->fresh_rows = batches->len;
    /* Names compress to about a quarter. */
    writer->fresh_text = (size_t)db_number(db, "SELECT 4 * sum(length(data)) FROM fresh_names");
    return writer;
}

void name_writer_free(NameWriter *writer) {
    if (!writer)
        return;
    table_clear(&writer->fresh);
    table_clear(&writer->recent);
    table_clear(&writer->paged);
    g_array_unref(writer->offered);
    g_free(writer);
}

void name_writer_expect(const NameWriter *writer, uint32_t n_frames) {
    table_warm(&writer->fresh, n_frames);
}

static bool has_pages(NameWriter *writer, uint64_t image) {
    uint32_t number = table_find(&writer->paged, &image);
    if (number == TABLE_NONE) {
        int64_t any =
            db_number(writer->db, "SELECT 1 FROM names WHERE image = ? LIMIT 1", (int64_t)image);
        if (writer->paged.length == MAX_IMAGES_REMEMBERED)
            table_clear(&writer->paged);
        number = table_intern(&writer->paged, &(Paged){image, any});
    }
    return table_at(&writer->paged, Paged, number)->has_pages;
}

int name_writer_naming(NameWriter *writer, FrameKey key) {
    uint32_t number = table_find(&writer->fresh, &key);
    if (number != TABLE_NONE)
        return (int)table_at(&writer->fresh, Known, number)->naming;
    if (!has_pages(writer, key.image))
        return -1;
    number = table_find(&writer->recent, &key);
    if (number != TABLE_NONE)
        return (int)table_at(&writer->recent, Known, number)->naming;

    g_autoptr(Rows) rows = db_query(
        writer->db, "SELECT list FROM names WHERE image = ? AND first <= ? ORDER BY first DESC",
        (int64_t)key.image, (int64_t)key.offset);
    int naming = db_next(writer->db, rows) ? name_batch_peek(writer->db, rows, 0, key) : -1;
    table_intern(&writer->recent, &(Known){key, naming});
    return naming;
}

static NamedFrame copy_frame(FrameKey key, const Chunk *chunk, const ChunkFrame *frame) {
    uint32_t n_sources = MIN(frame->n_sources, (uint32_t)NAME_MAX_SOURCES);
    NameSource *sources = g_new(NameSource, n_sources);
    for (uint32_t i = 0; i < n_sources; i++)
        sources[i] = name_source_of(chunk, frame->first_source + i);
    Naming naming = n_sources > 0 ? frame->naming : MIN(frame->naming, (uint32_t)NAMING_STRIPPED);
    uint64_t function_offset = key.offset == frame->offset ? frame->function_offset : key.offset;
    return (NamedFrame){key, function_offset, naming, n_sources, sources};
}

static void take(NameWriter *writer, const NamedFrame *frame) {
    note_fresh(writer, frame);
    g_array_append_vals(writer->offered, frame, 1);
}

static bool has_only_symbol(const NamedFrame *frame, ImageKind kind) {
    return (kind == IMAGE_NATIVE || kind == IMAGE_KERNEL) && frame->naming == NAMING_SYMBOL &&
           frame->n_sources == 1 && frame->sources->line == 0 && frame->function_offset > 0 &&
           frame->function_offset <= frame->key.offset && frame->key.offset < HASHED_OFFSET_BIT;
}

Naming name_writer_offer(NameWriter *writer, FrameKey key, const Chunk *chunk, uint32_t number,
                         bool *replaced) {
    const ChunkFrame *offered = chunk_frame(chunk, number);
    int stored = name_writer_naming(writer, key);
    *replaced = stored >= 0 && (int)offered->naming > stored;
    if (stored >= 0 && !*replaced)
        return (Naming)stored;

    NamedFrame frame = copy_frame(key, chunk, offered);
    if (has_only_symbol(&frame, chunk_image(chunk, offered->image)->kind)) {
        NamedFrame symbol = frame;
        symbol.key = (FrameKey){SYMBOLS_OF(key.image), frame.function_offset};
        if (name_writer_naming(writer, symbol.key) < 0)
            take(writer, &symbol);
        else
            clear_offered(&symbol);
        frame.n_sources = 0;
        frame.sources = NULL;
    }
    take(writer, &frame);
    return frame.naming;
}

/* Sorts, and moves to the front the last that was added for each key. Gives how many those are. */
static uint32_t sort_latest(GArray *array) {
    g_array_sort(array, frame_key_compare); /* It is stable. */
    NamedFrame *frames = (NamedFrame *)(void *)array->data;
    uint32_t n = 0;
    for (guint i = 0; i < array->len; i++) {
        if (i + 1 < array->len && frame_key_compare(&frames[i], &frames[i + 1]) == 0)
            continue;
        NamedFrame displaced = frames[n];
        frames[n++] = frames[i];
        frames[i] = displaced;
    }
    return n;
}

void name_writer_flush(NameWriter *writer) {
    uint32_t n = sort_latest(writer->offered);
    for (uint32_t i = 0; i < n; writer->fresh_rows++) {
        Rows *insert = db_query(writer->db, "INSERT INTO fresh_names(list, data) VALUES(?, ?)");
        i += name_batch_bind(writer->db, insert, 1, &g_array_index(writer->offered, NamedFrame, i),
                             n - i, BATCH_MAX_TEXT, &writer->fresh_text);
        db_finish(writer->db, insert);
    }
    g_array_unref(writer->offered);
    writer->offered = owned_frames_new();
    table_clear(&writer->recent);
}

bool name_writer_wants_merge(const NameWriter *writer, unsigned times) {
    return writer->fresh.length > FRESH_MAX_FRAMES * times ||
           writer->fresh_text > (size_t)FRESH_MAX_TEXT * times ||
           writer->fresh_rows > (size_t)FRESH_MAX_ROWS * times;
}

static void store_pages(Db *db, const NamedFrame *frames, uint32_t n_frames, int64_t first) {
    /* Even parts, or each page that overflows would leave a tiny one behind. */
    size_t text = 0;
    for (uint32_t i = 0; i < n_frames; i++)
        if (frames[i].n_sources > 0 && frames[i].key.offset == frames[i].function_offset)
            text += strlen(frames[i].sources->name) + strlen(frames[i].sources->full) +
                    strlen(frames[i].sources->linkage);
    size_t n_pages = MAX((n_frames - 1) / PAGE_MAX_FRAMES, text / PAGE_MAX_TEXT) + 1;
    uint32_t per_page = (uint32_t)((n_frames + n_pages - 1) / n_pages);

    for (uint32_t i = 0; i < n_frames;) {
        Rows *insert = db_query(
            db, "INSERT INTO names(image, first, list, data, poorest) VALUES(?, ?, ?, ?, ?)",
            (int64_t)frames->key.image, i == 0 ? first : (int64_t)frames[i].key.offset);
        uint32_t end = i + name_batch_bind(db, insert, 3, frames + i, MIN(per_page, n_frames - i),
                                           4 * PAGE_MAX_TEXT, &text);
        Naming poorest = NAMING_DEBUG_INFO;
        for (; i < end; i++)
            poorest = MIN(poorest, frames[i].naming);
        if (!db->failure)
            sqlite3_bind_int(insert, 5, (int)poorest);
        db_finish(db, insert);
    }
}

void name_writer_replace_page(NameWriter *writer, FrameKey page, const NamedFrame *frames,
                              uint32_t n_frames) {
    table_clear(&writer->recent);
    table_clear(&writer->paged);
    db_run(writer->db, "DELETE FROM names WHERE image = ? AND first = ?", (int64_t)page.image,
           (int64_t)page.offset);
    if (n_frames > 0)
        store_pages(writer->db, frames, n_frames, (int64_t)page.offset);
}

/* Puts the first of the sorted frames into their page, and gives how many belonged there. */
static uint32_t merge_into_page(NameWriter *writer, const NamedFrame *frames, uint32_t n_frames) {
    Db *db = writer->db;
    int64_t image = (int64_t)frames->key.image, offset = (int64_t)frames->key.offset;
    int64_t first = INT64_MIN;
    g_autoptr(NameBatch) page = NULL;
    {
        g_autoptr(Rows) rows = db_query(db,
                                        "SELECT first, list, data FROM names"
                                        " WHERE image = ? AND first <= ? ORDER BY first DESC",
                                        image, offset);
        if (db_next(db, rows)) {
            first = db_integer(rows, 0);
            page = name_batch_read(db, rows, 1, true);
        }
    }
    int64_t last = db_number(db,
                             "SELECT coalesce(min(first) - 1, ?3) FROM names"
                             " WHERE image = ?1 AND first > ?2",
                             image, offset, INT64_MAX);
    uint32_t n = 1;
    while (n < n_frames && frames[n].key.image == frames->key.image &&
           (int64_t)frames[n].key.offset <= last)
        n++;

    g_autoptr(GArray) merged = g_array_new(FALSE, FALSE, sizeof(NamedFrame));
    if (page)
        g_array_append_vals(merged, page->frames, page->n_frames);
    g_array_append_vals(merged, frames, n);
    uint32_t n_merged = sort_latest(merged);
    name_writer_replace_page(writer, (FrameKey){frames->key.image, (uint64_t)first},
                             &g_array_index(merged, NamedFrame, 0), n_merged);
    return n;
}

static void merge_into_pages(NameWriter *writer, GArray *frames) {
    uint32_t n = sort_latest(frames);
    for (uint32_t i = 0; i < n && !writer->db->failure;)
        i += merge_into_page(writer, &g_array_index(frames, NamedFrame, i), n - i);
}

void name_writer_merge(NameWriter *writer) {
    if (writer->fresh_rows == 0)
        return;
    table_clear(&writer->fresh);
    table_clear(&writer->recent);
    writer->fresh_text = writer->fresh_rows = 0;

    g_autoptr(GPtrArray) batches = fresh_names_read(writer->db, true);
    g_autoptr(GArray) frames = g_array_new(FALSE, FALSE, sizeof(NamedFrame));
    for (guint i = 0; i < batches->len; i++) {
        NameBatch *batch = batches->pdata[i];
        g_array_append_vals(frames, batch->frames, batch->n_frames);
        g_clear_pointer(&batch->frames, g_free);
    }
    db_run(writer->db, "DELETE FROM fresh_names");
    merge_into_pages(writer, frames);
}

static uint32_t add_image(Db *db, Chunk *chunk, uint64_t key) {
    ChunkImage image = {.key = key};
    image_read(db, &image, chunk->strings);
    return table_intern(&chunk->images, &image);
}

/* The keeper asks this now and then, so it must not cost a merge. A page may still list a frame
 * that a fresh name has replaced, and its image is then listed for nothing. */
void name_writer_list_images(NameWriter *writer, Naming below, Chunk *chunk) {
    Table poor = TABLE_SET_OF(uint64_t);
    for (uint32_t i = 0; i < writer->fresh.length; i++)
        if (table_at(&writer->fresh, Known, i)->naming < below)
            table_intern(&poor, &table_at(&writer->fresh, Known, i)->key.image);
    g_autoptr(Rows) rows = db_query(
        writer->db,
        "SELECT key, EXISTS(SELECT 1 FROM names WHERE image = key AND poorest < ?) FROM images",
        below);
    while (db_next(writer->db, rows)) {
        uint64_t key = (uint64_t)db_integer(rows, 0);
        if (db_integer(rows, 1) || table_find(&poor, &key) != TABLE_NONE)
            add_image(writer->db, chunk, key);
    }
    table_clear(&poor);
}

static void list_batch(const NameBatch *batch, uint64_t image_key, GArray *frames) {
    for (uint32_t i = 0; i < batch->n_frames; i++)
        if (batch->frames[i].key.image == image_key)
            g_array_append_val(frames, batch->frames[i]);
}

void name_writer_list_frames(NameWriter *writer, uint64_t image_key, Naming below, Chunk *chunk) {
    Db *db = writer->db;
    if (!db_number(db, "SELECT 1 FROM images WHERE key = ?", (int64_t)image_key))
        return;
    uint32_t image = add_image(db, chunk, image_key);
    g_autoptr(GArray) frames = g_array_new(FALSE, FALSE, sizeof(NamedFrame));
    g_autoptr(Rows) rows =
        db_query(db, "SELECT list, data FROM names WHERE image = ? AND poorest < ?",
                 (int64_t)image_key, below);
    while (db_next(db, rows)) {
        g_autoptr(NameBatch) page = name_batch_read(db, rows, 0, true);
        if (page)
            list_batch(page, image_key, frames);
    }
    g_autoptr(GPtrArray) batches = fresh_names_read(db, true);
    for (guint i = 0; i < batches->len; i++)
        list_batch(batches->pdata[i], image_key, frames);

    for (uint32_t i = 0, n = sort_latest(frames); i < n; i++) {
        const NamedFrame *frame = &g_array_index(frames, NamedFrame, i);
        if (frame->naming < below)
            chunk_name_frame(chunk, chunk_add_frame(chunk, image, frame->key.offset), frame->naming,
                             frame->function_offset, NULL, 0);
    }
}

static bool differs(const NamedFrame *a, const NamedFrame *b) {
    if (a->naming != b->naming || a->function_offset != b->function_offset ||
        a->n_sources != b->n_sources)
        return true;
    for (uint32_t i = 0; i < a->n_sources; i++)
        if (a->sources[i].line != b->sources[i].line ||
            name_source_hash(&a->sources[i]) != name_source_hash(&b->sources[i]))
            return true;
    return false;
}

uint32_t name_writer_rename(NameWriter *writer, const Chunk *names, Table *changed) {
    g_autoptr(GArray) frames = owned_frames_new();
    g_autoptr(NameBook) book = name_book_new(writer->db);
    for (uint32_t i = 0; i < names->frames.length; i++) {
        const ChunkFrame *offered = chunk_frame(names, i);
        FrameKey key = {chunk_image(names, offered->image)->key, offered->offset};
        NamedFrame frame = copy_frame(key, names, offered), stored = name_book_find(book, key);
        bool exists = stored.naming > NAMING_PENDING || name_writer_naming(writer, key) >= 0;
        /* A frame from name_writer_list_frames() that was left alone has no sources. */
        if (exists && frame.naming >= stored.naming && differs(&frame, &stored)) {
            g_array_append_val(frames, frame);
            table_intern(changed, &key.image);
        } else {
            clear_offered(&frame);
        }
    }
    table_clear(&writer->recent);
    if (frames->len > 0) {
        name_writer_merge(writer);
        merge_into_pages(writer, frames);
    }
    return frames->len;
}

bool name_writer_collect(NameWriter *writer) {
#define UNUSED_IMAGES "FROM images WHERE key NOT IN (SELECT image FROM image_uses)"
    Db *db = writer->db;
    if (!db_number(db, "SELECT count(*) " UNUSED_IMAGES))
        return false;
    /* A host that keeps running new binaries gets here often: merge only if it is needed. */
    Table fresh_images = TABLE_SET_OF(uint64_t);
    for (uint32_t i = 0; i < writer->fresh.length; i++)
        table_intern(&fresh_images, &table_at(&writer->fresh, Known, i)->key.image);
    bool any_fresh = false;
    g_autoptr(Rows) rows = db_query(db, "SELECT key " UNUSED_IMAGES);
    while (db_next(db, rows))
        any_fresh |= table_find(&fresh_images, &(int64_t){db_integer(rows, 0)}) != TABLE_NONE;
    table_clear(&fresh_images);
    if (any_fresh)
        name_writer_merge(writer);

    table_clear(&writer->recent);
    db_run(db, "DELETE FROM names WHERE image IN (SELECT key " UNUSED_IMAGES ")");
    db_run(db, "DELETE FROM names WHERE image IN (SELECT ~key " UNUSED_IMAGES ")");
    db_run(db, "DELETE " UNUSED_IMAGES);
    return true;
}
