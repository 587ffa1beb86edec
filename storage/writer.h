/* The one writer of a database: the keeper, an import or `symbolize`. For one thread at a time. */
#pragma once

#include <jansson.h>

#include "common/config.h"
#include "profile/chunk.h"

typedef struct StoreWriter StoreWriter;

typedef enum {
    /* Created if need be, with mode 0640. A damaged file is set aside and a new one begun. */
    STORE_HISTORY,
    /* The path must be absent or an empty file. Keeps TIDs and CPUs, is never rolled up, and ends
     * as a single file. */
    STORE_RECORDING,
    /* A history or recording, created if need be. Nothing is kept, not even a new file, unless
     * store_writer_finish() succeeds. Chunks may be of any length and come in any order. */
    STORE_IMPORT,
    /* An existing history or recording, for store_writer_rename(). */
    STORE_AMEND,
} StoreMode;

/* -EBUSY if the file has another writer, -EPROTONOSUPPORT if its format is newer, and -EBADMSG if
 * it is damaged or not profd's. Needs SANDBOX_PATHS and SANDBOX_WRITE_FILES, now and later. */
int store_writer_open(const char *path, StoreMode mode, StoreWriter **ret, GError **error);
/* Commits an import, completes a recording, or makes a last try at a history's backlog. Only
 * store_writer_free() may follow. */
int store_writer_finish(StoreWriter *writer, GError **error);
void store_writer_free(StoreWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StoreWriter, store_writer_free)

/* Takes the retention times and size cap. Until this is called, nothing is deleted. */
void store_writer_configure(StoreWriter *writer, const Config *config);
/* Chunks numbered above `after` are not rolled up for their age, but only when the size cap demands
 * it. INT64_MAX, the default, holds none. */
void store_writer_hold(StoreWriter *writer, int64_t after);

/* Makes the next `n_frames` calls of store_writer_naming() cheaper. */
void store_writer_expect(StoreWriter *writer, uint32_t n_frames);
/* How well the store has this frame named. If that is NAMING_PENDING, the next chunk that has the
 * frame must name it; otherwise the chunk may leave it pending. The answer holds until the next
 * store_writer_add() returns or store_writer_upkeep() is called. Names go some time after their
 * last sample, so be ready to name a frame again while its image is mapped. */
Naming store_writer_naming(StoreWriter *writer, uint64_t image_key, uint64_t offset);

/* Commits the chunk, unless one with its boot_key and uptime is there already. A frame's name
 * replaces the stored one if its Naming is better. Frames that no sample uses are passed over.
 *
 * A history that cannot be written (a full disk) keeps the chunk in a bounded backlog, returns 0,
 * says so in its status, and tries again at each later call and in upkeep. */
int store_writer_add(StoreWriter *writer, const Chunk *chunk, GError **error);
/* The number of the last committed chunk. They count from 1. */
int64_t store_writer_last_chunk(const StoreWriter *writer);

/* A chunk with only images: those with a frame named worse than `below`. */
int store_writer_list_images(StoreWriter *writer, Naming below, Chunk **ret, GError **error);
/* A chunk with only that image and its frames that are named worse than `below`: their offset,
 * naming and function_offset, without sources. Name them and pass it to store_writer_rename(). */
int store_writer_list_frames(StoreWriter *writer, uint64_t image_key, Naming below, Chunk **ret,
                             GError **error);
/* Replaces, throughout the history, each name for which the chunk has a Naming as good or better.
 * Reads only its images, frames and sources. Returns how many frames changed. */
int store_writer_rename(StoreWriter *writer, const Chunk *names, GError **error);

/* One small step of roll-ups, retention and shrinking: 1 if there is more to do now, else 0. Call
 * it after each chunk, and again while it gives 1 and nothing else is waiting. With nothing to do
 * it costs next to nothing. A failure is also shown in the status; go on as usual. */
int store_writer_upkeep(StoreWriter *writer, GError **error);

/* Frees what can be read back from the file. */
void store_writer_shed(StoreWriter *writer);

/* {"number": the last committed chunk's, "path", "bytes" (with the WAL), "max_bytes",
 *  "tiers": [{"name": "10s"|"1m"|"1h", "bytes", "start"?, "end"?, "retention"}],
 *  "backlog": chunks waiting, "dropped": chunks lost from the backlog,
 *  "error"?: the last failure, until a write succeeds, "set_aside"?: a damaged file's new path} */
json_t *store_writer_status(StoreWriter *writer);
