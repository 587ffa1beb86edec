#include "storage/database.h"

#include <malloc.h>

enum {
    BUSY_MILLISECONDS = 5000,
    STEPS_BETWEEN_CLOCK_CHECKS = 10000,
    /* Larger tables than these gain little on short streams, and stay allocated. */
    COMPRESSION_LEVEL = 3,
    COMPRESSION_TABLE_BITS = 14,
};

#define DEFAULT_MEMORY_LIMIT ((size_t)1 << (sizeof(size_t) > 4 ? 32 : 30))
#define ASK_FOR_LESS "ask for a shorter window, or add a filter"

static void finalize(void *statement) {
    sqlite3_finalize(statement);
}

static int is_overdue(void *data) {
    const Db *db = data;
    return db->deadline && clock_now(CLOCK_MONOTONIC) > db->deadline;
}

Db *db_open(const char *name, const char *path, int flags, const char *vfs) {
    Db *db = g_new0(Db, 1);
    db->path = g_strdup(path);
    db->statements = g_hash_table_new_full(NULL, NULL, NULL, finalize);
    db->memory_limit = DEFAULT_MEMORY_LIMIT;
    if (!db_check(db, sqlite3_open_v2(name, &db->sqlite, flags | SQLITE_OPEN_NOMUTEX, vfs)))
        return db;
    sqlite3_db_config(db->sqlite, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(db->sqlite, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(db->sqlite, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(db->sqlite, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(db->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    sqlite3_limit(db->sqlite, SQLITE_LIMIT_LENGTH, 2 * PACK_MAX_SIZE);
    sqlite3_limit(db->sqlite, SQLITE_LIMIT_SQL_LENGTH, 1 << 20);
    sqlite3_busy_timeout(db->sqlite, BUSY_MILLISECONDS);
    sqlite3_progress_handler(db->sqlite, STEPS_BETWEEN_CLOCK_CHECKS, is_overdue, db);
    return db;
}

void db_free(Db *db) {
    if (!db)
        return;
    g_hash_table_unref(db->statements);
    sqlite3_close(db->sqlite);
    ZSTD_freeCCtx(db->compressor);
    ZSTD_freeDCtx(db->decompressor);
    g_free(db->message);
    g_free(db->path);
    g_free(db);
}

bool db_fail(Db *db, int code, const char *format, ...) {
    if (db->failure)
        return false;
    va_list arguments;
    va_start(arguments, format);
    db->message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    db->failure = -code;
    return false;
}

bool db_damaged(Db *db, const char *what) {
    return db_fail(db, EBADMSG, "%s is damaged: %s", db->path, what);
}

void db_forgive(Db *db) {
    g_clear_pointer(&db->message, g_free);
    db->failure = 0;
}

static bool fail_too_slow(Db *db) {
    return db_fail(db, ETIMEDOUT, "the query ran out of time: " ASK_FOR_LESS);
}

static bool fail_too_large(Db *db) {
    return db_fail(db, E2BIG, "the query needs more than %zu MiB of memory: " ASK_FOR_LESS,
                   db->memory_limit >> 20);
}

bool db_check(Db *db, int result) {
    int cause = sqlite3_system_errno(db->sqlite);
    switch (result & 0xff) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        return true;
    case SQLITE_NOTADB:
        return db_fail(db, EBADMSG, "%s is not a profd database", db->path);
    case SQLITE_CORRUPT:
    case SQLITE_CONSTRAINT:
    case SQLITE_TOOBIG:
        return db_damaged(db, sqlite3_errstr(result));
    case SQLITE_INTERRUPT:
        return fail_too_slow(db);
    case SQLITE_NOMEM:
        return fail_too_large(db);
    case SQLITE_FULL:
        return db_fail(db, ENOSPC, "cannot write %s: the disk is full", db->path);
    case SQLITE_BUSY:
        return db_fail(db, EBUSY, "%s is locked by another program", db->path);
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
        return db_fail(db, cause ? cause : EIO, "cannot use %s: %s", db->path,
                       cause ? g_strerror(cause) : sqlite3_errstr(result));
    default:
        return db_fail(db, EIO, "cannot use %s: %s", db->path, sqlite3_errmsg(db->sqlite));
    }
}

void db_begin(Db *db) {
    if (!db->failure && sqlite3_get_autocommit(db->sqlite))
        db_run(db, "BEGIN");
}

int db_end(Db *db, GError **error) {
    db->deadline = 0;
    if (db->sqlite && !sqlite3_get_autocommit(db->sqlite))
        db_run(db, "COMMIT");
    if (!db->failure)
        return 0;
    if (db->sqlite && !sqlite3_get_autocommit(db->sqlite))
        sqlite3_exec(db->sqlite, "ROLLBACK", NULL, NULL, NULL);
    g_autofree char *message = g_steal_pointer(&db->message);
    int code = -db->failure;
    db->failure = 0;
    return fail(error, code, "%s", message);
}

void db_release(Rows *rows) {
    sqlite3_reset(rows);
    sqlite3_clear_bindings(rows);
}

Rows *db_prepare(Db *db, const char *sql, const int64_t *numbers, size_t n_numbers) {
    if (db->failure)
        return NULL;
    Rows *rows = g_hash_table_lookup(db->statements, sql);
    if (!rows) {
        if (!db_check(db, sqlite3_prepare_v2(db->sqlite, sql, -1, &rows, NULL)))
            return NULL;
        g_hash_table_insert(db->statements, (char *)sql, rows);
    }
    for (size_t i = 0; i < n_numbers; i++)
        sqlite3_bind_int64(rows, (int)i + 1, numbers[i]);
    return rows;
}

bool db_next(Db *db, Rows *rows) {
    if (db->failure)
        return false;
    int result = sqlite3_step(rows);
    return db_check(db, result) && result == SQLITE_ROW;
}

int64_t db_finish(Db *db, Rows *rows) {
    int64_t number = 0;
    for (bool first = true; db_next(db, rows); first = false)
        if (first)
            number = db_integer(rows, 0);
    if (rows)
        db_release(rows);
    return number;
}

void db_script(Db *db, const char *sql) {
    if (!db->failure)
        db_check(db, sqlite3_exec(db->sqlite, sql, NULL, NULL, NULL));
}

void db_bind_text(Db *db, Rows *rows, int parameter, const char *text) {
    if (!db->failure)
        db_check(db, sqlite3_bind_text(rows, parameter, text, -1, SQLITE_TRANSIENT));
}

static size_t bind_pack(Db *db, Rows *rows, int parameter, const Pack *pack,
                        ZSTD_CCtx *compressor) {
    if (pack_size(pack) > PACK_MAX_SIZE)
        db_fail(db, E2BIG, "the profile is too large to store as one piece: split it");
    if (db->failure)
        return 0;
    size_t size;
    void *blob = g_bytes_unref_to_data(pack_finish(pack, compressor), &size);
    db->bytes_packed += (int64_t)size;
    db_check(db, sqlite3_bind_blob64(rows, parameter, blob, size, g_free));
    return size;
}

size_t db_bind_pack(Db *db, Rows *rows, int parameter, const Pack *pack) {
    if (!db->compressor && (db->compressor = ZSTD_createCCtx())) {
        ZSTD_CCtx_setParameter(db->compressor, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
        ZSTD_CCtx_setParameter(db->compressor, ZSTD_c_hashLog, COMPRESSION_TABLE_BITS);
        ZSTD_CCtx_setParameter(db->compressor, ZSTD_c_chainLog, COMPRESSION_TABLE_BITS);
    }
    return bind_pack(db, rows, parameter, pack, db->compressor);
}

size_t db_bind_plain_pack(Db *db, Rows *rows, int parameter, const Pack *pack) {
    return bind_pack(db, rows, parameter, pack, NULL);
}

const char *db_text(Rows *rows, int column) {
    const char *text = (const char *)sqlite3_column_text(rows, column);
    return text ? text : "";
}

int64_t db_time(Db *db, Rows *rows, int column) {
    int64_t time = db_integer(rows, column);
    if (time >= 0 && time <= DB_LAST_TIME)
        return time;
    db_damaged(db, "a time is out of range");
    return 0;
}

static size_t memory_left(const Db *db) {
    return db->memory_limit - MIN(db->memory_used, db->memory_limit);
}

bool db_unpack(Db *db, Rows *rows, int column, Unpack *unpack) {
    if (!db->decompressor && !(db->decompressor = ZSTD_createDCtx()))
        fail_too_large(db);
    if (!db_within_limits(db, 0))
        return false;
    const void *blob = sqlite3_column_blob(rows, column);
    int r = unpack_open(unpack, blob, (size_t)sqlite3_column_bytes(rows, column), db->decompressor,
                        memory_left(db));
    if (r < 0)
        return r == -E2BIG ? fail_too_large(db) : db_damaged(db, "a checksum is wrong");
    return true;
}

bool db_charge(Db *db, size_t *account, uint64_t bytes) {
    if (bytes > memory_left(db))
        return fail_too_large(db);
    *account += bytes;
    db->memory_used += bytes;
    return !db->failure;
}

void db_refund(Db *db, size_t *account) {
    db->memory_used -= *account;
    *account = 0;
}

bool db_within_limits(Db *db, uint64_t bytes) {
    if (bytes > memory_left(db))
        return fail_too_large(db);
    return is_overdue(db) ? fail_too_slow(db) : !db->failure;
}

void db_set_limits(Db *db, int64_t time, size_t memory) {
    db->deadline = time > 0 ? clock_now(CLOCK_MONOTONIC) + time : 0;
    db->memory_limit = memory ? memory : DEFAULT_MEMORY_LIMIT;
}

void db_trim(Db *db) {
    ZSTD_freeCCtx(g_steal_pointer(&db->compressor));
    g_hash_table_remove_all(db->statements);
    sqlite3_db_release_memory(db->sqlite);
    malloc_trim(0);
}
