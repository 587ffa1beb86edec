/* Questions to a history or recording. The file is untrusted and never changed; read access to it
 * and its directory is enough. Each call sees the chunks committed when it began. A reader is for
 * one thread at a time, and cheap enough to open for each request. */
#pragma once

#include "profile/profile.h"

typedef struct StoreReader StoreReader;

/* -EPROTONOSUPPORT if the format is newer; -EBADMSG, here or later, if the file is damaged or not
 * profd's. Needs SANDBOX_PATHS. */
int store_reader_open(const char *path, StoreReader **ret, GError **error);
/* A finished recording or backup, which may be unlinked. The descriptor is duplicated. */
int store_reader_open_fd(int fd, StoreReader **ret, GError **error);
void store_reader_free(StoreReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StoreReader, store_reader_free)

/* For each later call: past the time it fails with -ETIMEDOUT, and past the memory with -E2BIG,
 * with a message that suggests asking for less. 0 leaves the default: no time limit, and 4 GiB (1
 * GiB in a 32-bit program). */
void store_reader_set_limits(StoreReader *reader, int64_t time, size_t memory);

typedef struct {
    uint64_t id;         /* Random, from when the file was made: a new history has another. */
    bool recording;      /* It has TIDs and CPUs. */
    bool live;           /* A daemon wrote it; false if all of it was recorded or imported. */
    ProfileSpan history; /* Both 0 if it is empty. */
    /* Those that can still be asked for by number; first_chunk > last_chunk if there are none. */
    int64_t first_chunk, last_chunk;
} StoreInfo;

int store_reader_info(StoreReader *reader, StoreInfo *ret, GError **error);

/* An empty answer is no failure: see Profile.emptiness. -EINVAL for an event that the window lacks
 * (the message lists those it has), and for CPUs or TIDs outside a recording.
 *
 * For scrapes that never overlap: flush and note the last chunk's number, wait, flush again, and
 * select by_chunk between the two. */
int store_reader_select(StoreReader *reader, const Selection *selection, Profile **ret,
                        GError **error);

/* Writes a consistent copy, as a single file, to an empty regular file (a memfd will do) that is
 * open for reading and writing. The daemon may be running. */
int store_reader_backup(StoreReader *reader, int fd, GError **error);

typedef struct {
    enum { SQL_NULL, SQL_INTEGER, SQL_REAL, SQL_TEXT } type; /* Blobs come as hexadecimal text. */
    int64_t integer;
    double real;
    const char *text; /* Set for numbers too, and "" for NULL. Not necessarily UTF-8. */
} SqlValue;

/* Called first with no values, then for each row. A negative errno ends the query with it. */
typedef int SqlRowHandler(unsigned n_columns, const char *const *names, const SqlValue *values,
                          void *data, GError **error);

/* Runs one read-only statement over the `samples` table of docs/storage.md. -EINVAL for bad SQL.
 * `within`, if not NULL, limits the table to its window, filters and event. */
int store_reader_sql(StoreReader *reader, const char *sql, const Selection *within,
                     SqlRowHandler *handler, void *data, GError **error);
