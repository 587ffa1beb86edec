#include "storage/name_book.h"

/* The share of the memory limit that pages may take. */
enum { CACHE_SHARE = 128 };

typedef struct {
    FrameKey key;
    const NamedFrame *frame;
} Fresh;

typedef struct {
    int64_t first, id;
    NameBatch *batch;
} Page;

typedef struct {
    uint64_t image;
    GArray *pages;
} Directory;

struct NameBook {
    Db *db;
    GPtrArray *fresh_batches;
    Table fresh, directories;
    GPtrArray *loaded; /* The Pages that have their batch. */
    size_t loaded_bytes, memory;
};

GPtrArray *fresh_names_read(Db *db, bool with_data) {
    GPtrArray *batches = g_ptr_array_new_with_free_func((GDestroyNotify)name_batch_free);
    g_autoptr(Rows) rows = db_query(db, with_data ? "SELECT list, data FROM fresh_names ORDER BY id"
                                                  : "SELECT list FROM fresh_names ORDER BY id");
    for (NameBatch *batch; db_next(db, rows) && (batch = name_batch_read(db, rows, 0, with_data));)
        g_ptr_array_add(batches, batch);
    return batches;
}

static void unload(void *page) {
    g_clear_pointer(&((Page *)page)->batch, name_batch_free);
}

NameBook *name_book_new(Db *db) {
    NameBook *book = g_new(NameBook, 1);
    *book = (NameBook){
        .db = db,
        .fresh_batches = fresh_names_read(db, true),
        .fresh = TABLE_OF(Fresh, frame),
        .directories = TABLE_OF(Directory, pages),
        .loaded = g_ptr_array_new_with_free_func(unload),
    };
    for (guint i = book->fresh_batches->len; i-- > 0;) {
        const NameBatch *batch = book->fresh_batches->pdata[i];
        if (!db_charge(db, &book->memory, (uint64_t)batch->n_frames * 2 * sizeof(Fresh)))
            break;
        for (uint32_t j = 0; j < batch->n_frames; j++)
            table_intern(&book->fresh, &(Fresh){batch->frames[j].key, &batch->frames[j]});
    }
    return book;
}

void name_book_free(NameBook *book) {
    if (!book)
        return;
    db_refund(book->db, &book->memory);
    g_ptr_array_unref(book->loaded);
    for (uint32_t i = 0; i < book->directories.length; i++)
        g_array_unref(table_at(&book->directories, Directory, i)->pages);
    table_clear(&book->directories);
    table_clear(&book->fresh);
    g_ptr_array_unref(book->fresh_batches);
    g_free(book);
}

static GArray *pages_of(NameBook *book, uint64_t image) {
    uint32_t number = table_intern(&book->directories, &(Directory){.image = image});
    Directory *directory = table_at(&book->directories, Directory, number);
    if (!directory->pages) {
        directory->pages = g_array_new(FALSE, FALSE, sizeof(Page));
        g_autoptr(Rows) rows = db_query(
            book->db, "SELECT first, id FROM names WHERE image = ? ORDER BY first", (int64_t)image);
        while (db_next(book->db, rows) && db_charge(book->db, &book->memory, 2 * sizeof(Page)))
            g_array_append_vals(directory->pages,
                                &(Page){db_integer(rows, 0), db_integer(rows, 1), NULL}, 1);
    }
    return directory->pages;
}

static const NamedFrame *find_stored(NameBook *book, FrameKey key) {
    uint32_t fresh = table_find(&book->fresh, &key);
    if (fresh != TABLE_NONE)
        return table_at(&book->fresh, Fresh, fresh)->frame;

    GArray *pages = pages_of(book, key.image);
    guint low = 0;
    for (guint high = pages->len; low < high;) {
        guint middle = low + (high - low) / 2;
        if (g_array_index(pages, Page, middle).first <= (int64_t)key.offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == 0)
        return NULL;
    Page *page = &g_array_index(pages, Page, low - 1);
    if (!page->batch) {
        g_autoptr(Rows) rows =
            db_query(book->db, "SELECT list, data FROM names WHERE id = ?", page->id);
        if (!db_next(book->db, rows) || !(page->batch = name_batch_read(book->db, rows, 0, true)))
            return NULL;
        g_ptr_array_add(book->loaded, page);
        book->loaded_bytes += page->batch->memory;
    }
    return name_batch_find(page->batch, key);
}

NamedFrame name_book_find(NameBook *book, FrameKey key) {
    if (book->loaded_bytes > book->db->memory_limit / CACHE_SHARE) {
        g_ptr_array_set_size(book->loaded, 0);
        book->loaded_bytes = 0;
    }
    const NamedFrame *stored = find_stored(book, key);
    if (!stored)
        return (NamedFrame){.key = key, .function_offset = key.offset};
    NamedFrame frame = *stored;
    if (frame.naming == NAMING_SYMBOL && frame.n_sources == 0) {
        stored = find_stored(book, (FrameKey){SYMBOLS_OF(key.image), frame.function_offset});
        frame.n_sources = stored ? stored->n_sources : 0;
        frame.sources = stored ? stored->sources : NULL;
    }
    return frame;
}

void image_read(Db *db, ChunkImage *image, StringPool *strings) {
    g_autoptr(Rows) rows =
        db_query(db, "SELECT kind, path, build_id, code_stamp FROM images WHERE key = ?",
                 (int64_t)image->key);
    if (!db_next(db, rows) || db_integer(rows, 0) < 0 || db_integer(rows, 0) >= N_IMAGE_KINDS) {
        db_damaged(db, "an image is missing");
        return;
    }
    image->kind = (uint32_t)db_integer(rows, 0);
    image->path = string_pool_add(strings, db_text(rows, 1));
    image->build_id = string_pool_add(strings, db_text(rows, 2));
    image->code_stamp = (uint32_t)db_integer(rows, 3);
}
