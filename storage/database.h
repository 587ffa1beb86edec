/* A connection to a database of profd's format, with the limits of the work in progress.
 *
 * Failure is sticky: after the first, statements do nothing and give no rows until db_end() reports
 * it. Code in between checks `failure` only where it would otherwise use a result or loop on. */
#pragma once

#include <sqlite3.h>

#include "common/clock.h"
#include "common/error.h"
#include "storage/pack.h"

/* Stored times are in [0, DB_LAST_TIME], which is in 2116, so that sums of two cannot overflow. */
#define DB_LAST_TIME ((INT64_C(1) << 62) - 1)

typedef struct {
    sqlite3 *sqlite;
    char *path;
    GHashTable *statements;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;

    int64_t bytes_packed; /* The sum of all the blobs that were ever bound. */

    int failure; /* A negative errno. */
    char *message;

    int64_t deadline; /* By CLOCK_MONOTONIC, or 0. */
    size_t memory_limit, memory_used;
} Db;

/* `name` is what SQLite opens, and `path` what messages call it. Reads nothing yet. */
Db *db_open(const char *name, const char *path, int flags, const char *vfs);
void db_free(Db *db);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Db, db_free)

/* These give false, for the caller to return. */
bool db_fail(Db *db, int code, const char *format, ...) G_GNUC_PRINTF(3, 4);
bool db_damaged(Db *db, const char *what);
/* Forgets a failure that left nothing half written. */
void db_forgive(Db *db);
/* Whether SQLite's result is a success; if not, it becomes the failure. */
bool db_check(Db *db, int result);

/* Unless one is open. There is one writer, so a transaction that has read can go on to write. */
void db_begin(Db *db);
/* Commits, or after a failure rolls back; then reports and forgets the failure. */
int db_end(Db *db, GError **error);

/* A statement in use. Each is prepared once, so it must be released before it is used again. */
typedef sqlite3_stmt Rows;
void db_release(Rows *rows);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rows, db_release)

/* Each takes SQL, which must be a constant, and then integers for its first parameters. */
#define db_query(db, ...) db_prepare(db, DB_ARGUMENTS(__VA_ARGS__))
#define db_run(db, ...) db_finish(db, db_query(db, __VA_ARGS__))
/* The first column of the first row; 0 for NULL or no rows. */
#define db_number(db, ...) db_finish(db, db_query(db, __VA_ARGS__))
#define DB_ARGUMENTS(sql, ...)                                                                     \
    sql, (const int64_t[]){0, __VA_ARGS__} + 1, G_N_ELEMENTS(((int64_t[]){0, __VA_ARGS__})) - 1

Rows *db_prepare(Db *db, const char *sql, const int64_t *numbers, size_t n_numbers);
bool db_next(Db *db, Rows *rows);
/* Runs the statement to its end, releases it, and gives what db_number() does. */
int64_t db_finish(Db *db, Rows *rows);
void db_script(Db *db, const char *sql);

/* Parameters count from 1. Binding a pack gives the size of its blob. */
void db_bind_text(Db *db, Rows *rows, int parameter, const char *text);
size_t db_bind_pack(Db *db, Rows *rows, int parameter, const Pack *pack);
size_t db_bind_plain_pack(Db *db, Rows *rows, int parameter, const Pack *pack);

/* Columns count from 0. */
#define db_integer(rows, column) ((int64_t)sqlite3_column_int64(rows, column))
const char *db_text(Rows *rows, int column);
/* A time or a length; one out of range is damage. */
int64_t db_time(Db *db, Rows *rows, int column);
bool db_unpack(Db *db, Rows *rows, int column, Unpack *unpack);

/* Counts memory against the limit, before it is taken. The account remembers it for db_refund(). */
bool db_charge(Db *db, size_t *account, uint64_t bytes);
void db_refund(Db *db, size_t *account);
/* Whether all is well, with time left and room for `bytes` beside what is charged. */
bool db_within_limits(Db *db, uint64_t bytes);
/* Sets the limits, as store_reader_set_limits() takes them, for the work that begins now. */
void db_set_limits(Db *db, int64_t time, size_t memory);

/* Gives back the memory that a large piece of work left in caches. */
void db_trim(Db *db);
