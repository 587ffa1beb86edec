/* A history with one value replaced: a bucket, a piece of a segment's dictionary, a summary, a page
 * of names, or any number or text beside those. An input is
 *
 *     the number of a request, that of a cell in two bytes, and the cell's new value
 *
 * A blob is given as its streams, and gets a true checksum, so that the change reaches its decoder.
 */
#include <sqlite3.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/fd.h"
#include "storage/pack.h"
#include "tests/fuzz/asking.h"
#include "tests/unit/store_fixture.h"

typedef struct {
    char *update; /* With the value as its parameter. */
    sqlite3_value *value;
} Cell;

static GBytes *history;
static GArray *cells;
static ZSTD_DCtx *decompressor;
static GError *error;

static sqlite3 *open_copy(void) {
    sqlite3 *db;
    Cursor bytes = fuzz_cursor(history);
    unsigned char *copy = memcpy(sqlite3_malloc64(bytes.left), bytes.at, bytes.left);
    sqlite3_open(":memory:", &db);
    sqlite3_deserialize(db, "main", copy, (int64_t)bytes.left, (int64_t)bytes.left,
                        SQLITE_DESERIALIZE_FREEONCLOSE | SQLITE_DESERIALIZE_RESIZEABLE);
    return db;
}

static int list_cells(void *db, int n_values, char **table, char **names) {
    g_autofree char *sql = g_strdup_printf("SELECT rowid, * FROM %s", *table);
    sqlite3_stmt *rows = NULL;
    sqlite3_prepare_v2(db, sql, -1, &rows, NULL);
    while (sqlite3_step(rows) == SQLITE_ROW)
        for (int i = 1; i < sqlite3_column_count(rows); i++) {
            Cell cell = {g_strdup_printf("UPDATE %s SET \"%s\" = ? WHERE rowid = %lld", *table,
                                         sqlite3_column_name(rows, i),
                                         sqlite3_column_int64(rows, 0)),
                         sqlite3_value_dup(sqlite3_column_value(rows, i))};
            g_array_append_val(cells, cell);
        }
    sqlite3_finalize(rows);
    return 0;
}

static void set_up(void) {
    history = fuzz_make_history();
    cells = g_array_new(FALSE, FALSE, sizeof(Cell));
    decompressor = ZSTD_createDCtx();
    sqlite3 *db = open_copy();
    sqlite3_exec(db, "SELECT name FROM sqlite_schema WHERE type = 'table'", list_cells, db, NULL);
    sqlite3_close(db);
}

static void bind_value(sqlite3_stmt *update, int type, Cursor input) {
    int64_t number = 0;
    if (type == SQLITE_INTEGER && cursor_read(&input, &number)) {
        sqlite3_bind_int64(update, 1, number);
    } else if (type == SQLITE_BLOB) {
        g_auto(Pack) pack = {0};
        for (unsigned i = 0; i < PACK_STREAMS; i++) {
            Cursor part = fuzz_part(&input);
            pack.streams[i] = g_string_new_len((const char *)part.at, (gssize)part.left);
        }
        g_autoptr(GBytes) blob = pack_finish(&pack, NULL);
        sqlite3_bind_blob(update, 1, g_bytes_get_data(blob, NULL), (int)g_bytes_get_size(blob),
                          SQLITE_TRANSIENT);
    } else if (input.left > 0) {
        sqlite3_bind_text(update, 1, (const char *)input.at, (int)input.left, SQLITE_TRANSIENT);
    }
}

static Cursor change_cell(Cursor input) {
    uint16_t number = 0;
    cursor_read(&input, &number);
    const Cell *cell = &g_array_index(cells, Cell, number % cells->len);
    sqlite3 *db = open_copy();
    sqlite3_stmt *update;
    g_assert(sqlite3_prepare_v2(db, cell->update, -1, &update, NULL) == SQLITE_OK);
    bind_value(update, sqlite3_value_type(cell->value), input);
    sqlite3_step(update);
    sqlite3_finalize(update);
    sqlite3_int64 size;
    const void *bytes = sqlite3_serialize(db, "main", &size, SQLITE_SERIALIZE_NOCOPY);
    Cursor changed = {fuzz_keep(g_memdup2(bytes, size)), size};
    sqlite3_close(db);
    return changed;
}

static bool run_reader(Cursor input) {
    unsigned request = fuzz_byte(&input);
    auto_fd fd = fuzz_file(change_cell(input));
    return fuzz_is_answered(fuzz_request(request), (QuerySource){.db_fd = fd});
}

/* The keeper goes on with it: a new chunk, new names, roll-ups and deletions. */
static bool run_writer(Cursor input) {
    enum { MAX_STEPS = 300 };
    unsigned choice = fuzz_byte(&input);
    Cursor file = change_cell(input);
    g_assert(g_file_set_contents_full(FUZZ_DB, (const char *)file.at, (gssize)file.left,
                                      G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    g_autoptr(Chunk) chunk = make_chunk(
        (Recipe){.start = EPOCH + 4 * HOUR + (choice & 1 ? 2 * BUCKET : HOUR), .n_samples = 8});
    g_autoptr(Chunk) frames = NULL;
    StoreWriter *writer = NULL;
    int r = store_writer_open(FUZZ_DB, STORE_HISTORY, &writer, &error);
    if (r >= 0) {
        configure(writer, choice & 2 ? "retention-10s = 1m\nretention-1m = 1m\nretention-1h = 1h"
                                     : "retention-10s = 1m\nretention-1m = 10m");
        store_writer_naming(writer, KEY_LIBRARY, 0x1104);
        r = store_writer_add(writer, chunk, &error);
    }
    if (r >= 0 && choice & 4 &&
        (r = store_writer_list_frames(writer, KEY_LIBRARY, N_NAMINGS, &frames, &error)) >= 0)
        r = store_writer_rename(writer, chunk, &error);
    for (unsigned n = 0; n < MAX_STEPS && r >= 0 && (r = store_writer_upkeep(writer, &error)) > 0;)
        n++;
    /* A bucket that is moved by years has a summary tried for each hour between. */
    g_assert(r <= 0 || raw_sql(FUZZ_DB, "SELECT count(*) FROM unsummarized") > 0);
    if (writer)
        json_decref(store_writer_status(writer));
    store_writer_free(writer);
    fuzz_remove_db();
    return fuzz_succeeded(r, &error);
}

static void append_value(GByteArray *seed, sqlite3_value *value) {
    int64_t number = sqlite3_value_int64(value);
    g_auto(Unpack) blob = {0};
    if (sqlite3_value_type(value) == SQLITE_INTEGER)
        g_byte_array_append(seed, (const void *)&number, sizeof(number));
    else if (sqlite3_value_type(value) != SQLITE_BLOB)
        g_byte_array_append(seed, sqlite3_value_text(value), sqlite3_value_bytes(value));
    else if (unpack_open(&blob, sqlite3_value_blob(value), sqlite3_value_bytes(value), decompressor,
                         SIZE_MAX) == 0)
        for (unsigned i = 0; i < PACK_STREAMS; i++) {
            g_byte_array_append(seed, blob.streams[i].at, blob.streams[i].left);
            g_byte_array_append(seed, (const void *)FUZZ_SEPARATOR, strlen(FUZZ_SEPARATOR));
        }
}

static void write_cells(void) {
    for (guint i = 0; i < cells->len; i++) {
        sqlite3_value *value = g_array_index(cells, Cell, i).value;
        g_autoptr(GByteArray) seed = g_byte_array_new();
        g_byte_array_append(seed, (uint8_t[]){i, i, i >> 8}, 3);
        append_value(seed, value);
        /* A change of the cell's number leads from one number to the rest. */
        if (sqlite3_value_type(value) != SQLITE_INTEGER || i % 8 == 0)
            fuzz_write_seed((Cursor){seed->data, seed->len});
    }
}

/* What holds the streams together. */
static bool run_pack(Cursor input) {
    uint8_t *blob = fuzz_keep(malloc(input.left + sizeof(uint32_t)));
    uint32_t sum = GUINT32_TO_LE((uint32_t)XXH3_64bits(input.at, input.left));
    memcpy(mempcpy(blob, input.at, input.left), &sum, sizeof(sum));
    g_auto(Unpack) unpack = {0};
    if (unpack_open(&unpack, blob, input.left + sizeof(sum), decompressor, 1 << 20) < 0)
        return false;
    for (unsigned i = 0; i < PACK_STREAMS; i++) {
        unpack_number(&unpack, i);
        unpack_text(&unpack, i);
    }
    return true;
}

static void write_blobs(void) {
    for (guint i = 0; i < cells->len; i++) {
        sqlite3_value *value = g_array_index(cells, Cell, i).value;
        if (sqlite3_value_type(value) == SQLITE_BLOB)
            fuzz_write_seed(
                (Cursor){sqlite3_value_blob(value), sqlite3_value_bytes(value) - sizeof(uint32_t)});
    }
}

const Target storage_targets[] = {
    {"pack", run_pack, set_up, write_blobs},
    {"history-reader", run_reader, set_up, write_cells},
    {"history-writer", run_writer, set_up, write_cells},
    {0},
};
