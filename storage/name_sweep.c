#include "storage/name_sweep.h"

#include <xxhash.h>

#include "storage/segment.h"

/* Frames are marked by their hashes, so a few unused ones are kept by chance. */
enum { MARK_BITS = 1 << 23 };

struct NameSweep {
    Db *db;
    NameWriter *names;
    GArray *segments, *images; /* Those that are still to do. */
    uint8_t marks[MARK_BITS / 8];
};

static uint32_t bit_of(FrameKey key) {
    return (uint32_t)XXH3_64bits(&key, sizeof(key)) % MARK_BITS;
}

static void mark(NameSweep *sweep, FrameKey key) {
    uint32_t bit = bit_of(key);
    sweep->marks[bit / 8] |= 1u << bit % 8;
}

static bool is_marked(const NameSweep *sweep, FrameKey key) {
    uint32_t bit = bit_of(key);
    return sweep->marks[bit / 8] >> bit % 8 & 1;
}

void name_sweep_keep(NameSweep *sweep, FrameKey key, uint64_t function_offset) {
    mark(sweep, key);
    mark(sweep, (FrameKey){SYMBOLS_OF(key.image), function_offset});
}

static GArray *list_numbers(Db *db, Rows *query) {
    g_autoptr(Rows) rows = query;
    GArray *numbers = g_array_new(FALSE, FALSE, sizeof(int64_t));
    while (db_next(db, rows))
        g_array_append_vals(numbers, &(int64_t){db_integer(rows, 0)}, 1);
    return numbers;
}

NameSweep *name_sweep_new(Db *db, NameWriter *names) {
    name_writer_merge(names);
    NameSweep *sweep = g_new0(NameSweep, 1);
    sweep->db = db;
    sweep->names = names;
    sweep->segments = segments_in_window(db, 0, INT64_MAX);
    sweep->images = list_numbers(db, db_query(db, "SELECT key FROM images"));
    return sweep;
}

void name_sweep_free(NameSweep *sweep) {
    if (!sweep)
        return;
    g_array_unref(sweep->segments);
    g_array_unref(sweep->images);
    g_free(sweep);
}

static void mark_segment(NameSweep *sweep, int64_t id) {
    g_autoptr(Segment) segment = segment_new(sweep->db, id);
    if (!segment_load_stacks(segment, LAST_BUCKET(id)))
        return;
    for (guint i = 0; i < segment->frames->len; i++) {
        const SegmentFrame *frame = segment_frame(segment, i);
        mark(sweep, (FrameKey){segment_image_key(segment, frame->image), frame->offset});
    }
}

static void sweep_page(NameSweep *sweep, uint64_t image, int64_t first) {
    Db *db = sweep->db;
    g_autoptr(NameBatch) page = NULL;
    {
        g_autoptr(Rows) rows =
            db_query(db, "SELECT list, data FROM names WHERE image = ? AND first = ?",
                     (int64_t)image, first);
        if (!db_next(db, rows) || !(page = name_batch_read(db, rows, 0, true)))
            return;
    }
    uint32_t n_kept = 0;
    for (uint32_t i = 0; i < page->n_frames; i++) {
        const NamedFrame *frame = &page->frames[i];
        if (!is_marked(sweep, frame->key))
            continue;
        if (frame->naming == NAMING_SYMBOL && frame->n_sources == 0)
            name_sweep_keep(sweep, frame->key, frame->function_offset);
        page->frames[n_kept++] = *frame;
    }
    if (n_kept < page->n_frames)
        name_writer_replace_page(sweep->names, (FrameKey){image, (uint64_t)first}, page->frames,
                                 n_kept);
}

static void sweep_image(NameSweep *sweep, uint64_t image) {
    g_autoptr(GArray) pages = list_numbers(
        sweep->db, db_query(sweep->db, "SELECT first FROM names WHERE image = ?", (int64_t)image));
    for (guint i = 0; i < pages->len; i++)
        sweep_page(sweep, image, g_array_index(pages, int64_t, i));
}

bool name_sweep_step(NameSweep *sweep) {
    if (sweep->segments->len > 0) {
        mark_segment(sweep, segment_row(sweep->segments, sweep->segments->len - 1)->id);
        g_array_set_size(sweep->segments, sweep->segments->len - 1);
    } else if (sweep->images->len > 0) {
        uint64_t image = g_array_index(sweep->images, uint64_t, --sweep->images->len);
        sweep_image(sweep, image);
        sweep_image(sweep, SYMBOLS_OF(image));
    }
    return sweep->images->len > 0;
}
