/* The writer's transactions, and what becomes of those that fail. */
#include "storage/writer.h"

#include "common/log.h"
#include "storage/backlog.h"
#include "storage/upkeep.h"
#include "storage/writable_file.h"

#define USUAL_MAX_BYTES (INT64_C(1) << 30)

/* A recording or an import is in a hurry, and is read less often than a history. */
enum { HURRIED_FRESH_NAMES = 8 };

struct StoreWriter {
    WritableFile file;
    StoreLimits limits;
    Store *store;
    int64_t last_chunk;
    Backlog backlog;
    char *last_error, *upkeep_error, *set_aside;
    bool ruined; /* An import has failed part of the way. */
    bool finished;
};

/* Logs only changes, since a full disk fails in the same way at every try. */
static void note_error(StoreWriter *writer, const char *message) {
    if (message && g_strcmp0(message, writer->last_error) != 0)
        log_warning("%s", message);
    else if (!message && writer->last_error)
        log_info("%s is being written again", writer->file.path);
    g_free(writer->last_error);
    writer->last_error = g_strdup(message);
}

static int set_aside(StoreWriter *writer, const char *why, GError **error) {
    g_clear_pointer(&writer->store, store_free);
    char *path;
    int r = writable_file_set_aside(&writer->file, &path, error);
    if (r < 0)
        return r;
    log_warning("%s; it is now %s, and a new history begins", why, path);
    g_free(writer->set_aside);
    writer->set_aside = path;
    return 0;
}

/* Ends the transaction, unless it is an import's and all is well. */
static int end(StoreWriter *writer, GError **error) {
    Db *db = writer->file.db;
    if (writer->file.mode == STORE_IMPORT && !db->failure)
        return 0;
    int r = db_end(db, error);
    if (r >= 0) {
        writer->last_chunk = writer->store->state.last_chunk;
        return 0;
    }
    g_clear_pointer(&writer->store, store_free);
    writer->ruined = writer->file.mode == STORE_IMPORT;
    return r;
}

static int begin(StoreWriter *writer, GError **error) {
    if (writer->ruined)
        return fail(error, ECANCELED, "the import into %s has failed", writer->file.path);
    int r = writer->file.db ? 0 : writable_file_open(&writer->file, error);
    if (r < 0)
        return r;
    Db *db = writer->file.db;
    db_begin(db);
    if (!writer->store) {
        writer->store = store_new(db, &writer->limits);
        /* Scrapers go by these numbers, so they carry on in a history that was begun anew. */
        writer->store->state.last_chunk = MAX(writer->store->state.last_chunk, writer->last_chunk);
    }
    return db->failure ? end(writer, error) : 0;
}

/* Commits the chunk, if there is one. A damaged history is set aside for a new one. */
static int commit(StoreWriter *writer, const Chunk *chunk, GError **error) {
    for (bool first = true;; first = false) {
        g_autoptr(GError) cause = NULL;
        int r = begin(writer, &cause);
        if (r >= 0 && chunk) {
            store_add(writer->store, chunk, writer->file.mode);
            if (name_writer_wants_merge(writer->store->names, HURRIED_FRESH_NAMES))
                name_writer_merge(writer->store->names);
        }
        if (r >= 0)
            r = end(writer, &cause);
        if (r >= 0)
            return 0;
        if (r != -EBADMSG || writer->file.mode != STORE_HISTORY || !first)
            return fail(error, -r, "%s", cause->message);
        r = set_aside(writer, cause->message, error);
        if (r < 0)
            return r;
    }
}

int store_writer_open(const char *path, StoreMode mode, StoreWriter **ret, GError **error) {
    g_autoptr(StoreWriter) writer = g_new0(StoreWriter, 1);
    writer->file = (WritableFile){
        .path = g_strdup(path), .mode = mode, .lock_fd = -1, .wal_bytes = wal_bytes(0)};
    writer->limits.max_bytes = USUAL_MAX_BYTES;
    writer->limits.held_after = INT64_MAX;
    g_autoptr(GError) cause = NULL;
    int r = commit(writer, NULL, &cause);
    if (r == -ENOSPC && mode == STORE_HISTORY && writer->file.lock_fd >= 0)
        note_error(writer, cause->message);
    else if (r < 0)
        return fail(error, -r, "%s", cause->message);
    *ret = g_steal_pointer(&writer);
    return 0;
}

void store_writer_configure(StoreWriter *writer, const Config *config) {
    writer->limits = (StoreLimits){
        .enforced = writer->file.mode == STORE_HISTORY,
        .retention = {config->retention_10s, config->retention_1m, config->retention_1h},
        .max_bytes = config->max_size,
        .held_after = writer->limits.held_after,
    };
    if (writer->file.mode == STORE_HISTORY)
        writable_file_resize_wal(&writer->file, wal_bytes(config->max_size));
    if (writer->store)
        writer->store->rest_until.clock = 0;
}

void store_writer_hold(StoreWriter *writer, int64_t after) {
    writer->limits.held_after = after;
    if (writer->store)
        writer->store->rest_until.clock = 0;
}

void store_writer_expect(StoreWriter *writer, uint32_t n_frames) {
    if (writer->store)
        store_expect(writer->store, n_frames);
}

Naming store_writer_naming(StoreWriter *writer, uint64_t image_key, uint64_t offset) {
    if (!writer->store)
        return NAMING_PENDING;
    /* This leaves a transaction open for the next lookup, and for the chunk that follows. */
    Naming naming = store_naming(writer->store, (FrameKey){image_key, offset});
    return writer->file.db->failure && end(writer, NULL) < 0 ? NAMING_PENDING : naming;
}

/* Whether trying again is useless: the chunk itself is at fault. */
static bool is_refusal(int r) {
    return r == -EDOM || r == -E2BIG;
}

/* Commits up to `most` of the waiting chunks, and gives whether all of those went in. */
static bool drain_backlog(StoreWriter *writer, unsigned most) {
    for (; most > 0; most--) {
        g_autoptr(Chunk) chunk = backlog_peek(&writer->backlog);
        if (!chunk)
            break;
        g_autoptr(GError) cause = NULL;
        int r = commit(writer, chunk, &cause);
        note_error(writer, r < 0 ? cause->message : NULL);
        if (r < 0 && !is_refusal(r))
            return false;
        writer->backlog.dropped += r < 0;
        backlog_pop(&writer->backlog);
    }
    return true;
}

int store_writer_add(StoreWriter *writer, const Chunk *chunk, GError **error) {
    if (writer->file.mode != STORE_HISTORY)
        return commit(writer, chunk, error);
    if (drain_backlog(writer, UINT_MAX)) {
        g_autoptr(GError) cause = NULL;
        int r = commit(writer, chunk, &cause);
        note_error(writer, r < 0 ? cause->message : NULL);
        if (r >= 0)
            return 0;
        if (is_refusal(r))
            return fail(error, -r, "%s", cause->message);
    }
    backlog_push(&writer->backlog, chunk);
    return 0;
}

int64_t store_writer_last_chunk(const StoreWriter *writer) {
    return writer->store ? writer->store->state.last_chunk : writer->last_chunk;
}

static int end_with_chunk(StoreWriter *writer, Chunk *chunk, Chunk **ret, GError **error) {
    int r = end(writer, error);
    if (r < 0)
        chunk_free(chunk);
    else
        *ret = chunk;
    return r;
}

int store_writer_list_images(StoreWriter *writer, Naming below, Chunk **ret, GError **error) {
    int r = begin(writer, error);
    if (r < 0)
        return r;
    Chunk *chunk = chunk_new();
    name_writer_list_images(writer->store->names, below, chunk);
    return end_with_chunk(writer, chunk, ret, error);
}

int store_writer_list_frames(StoreWriter *writer, uint64_t image_key, Naming below, Chunk **ret,
                             GError **error) {
    int r = begin(writer, error);
    if (r < 0)
        return r;
    Chunk *chunk = chunk_new();
    name_writer_list_frames(writer->store->names, image_key, below, chunk);
    return end_with_chunk(writer, chunk, ret, error);
}

int store_writer_rename(StoreWriter *writer, const Chunk *names, GError **error) {
    int r = begin(writer, error);
    if (r < 0)
        return r;
    Table images = TABLE_SET_OF(uint64_t);
    uint32_t n_changed = name_writer_rename(writer->store->names, names, &images);
    store_renamed(writer->store, &images);
    table_clear(&images);
    r = end(writer, error);
    return r < 0 ? r : (int)n_changed;
}

int store_writer_upkeep(StoreWriter *writer, GError **error) {
    if (writer->file.mode != STORE_HISTORY)
        return 0;
    if (writer->backlog.entries.length > 0 && drain_backlog(writer, 1))
        return 1;
    if (writer->store && writer->backlog.entries.length == 0 && !upkeep_is_due(writer->store))
        return 0;
    g_autoptr(GError) cause = NULL;
    int r = begin(writer, &cause);
    bool worked = r >= 0 && upkeep_step(writer->store, writer->backlog.entries.length > 0);
    if (r >= 0)
        r = end(writer, &cause);
    if (r == -EBADMSG && writer->file.db && set_aside(writer, cause->message, NULL) >= 0)
        return commit(writer, NULL, error);
    if (r < 0 || !worked) {
        g_free(writer->upkeep_error);
        writer->upkeep_error = r < 0 ? g_strdup(cause->message) : NULL;
    }
    if (r < 0)
        return fail(error, -r, "%s", cause->message);
    if (!worked)
        upkeep_rest(writer->store);
    return worked;
}

void store_writer_shed(StoreWriter *writer) {
    if (writer->store)
        store_forget_segments(writer->store, TIER_10S);
    if (writer->file.db)
        db_trim(writer->file.db);
}

/* With no daemon to do it later, a file's summaries are made before it is closed. */
static int commit_with_summaries(StoreWriter *writer, GError **error) {
    int r = begin(writer, error);
    if (r < 0)
        return r;
    Store *store = writer->store;
    if (!store->state.recording && name_writer_wants_merge(store->names, 1))
        name_writer_merge(store->names);
    while (upkeep_summarize(store))
        continue;
    return db_end(writer->file.db, error);
}

int store_writer_finish(StoreWriter *writer, GError **error) {
    StoreMode mode = writer->file.mode;
    if (!drain_backlog(writer, UINT_MAX))
        return fail(error, EIO, "%u chunks are lost: %s", writer->backlog.entries.length,
                    writer->last_error);
    int r =
        mode == STORE_HISTORY ? commit(writer, NULL, error) : commit_with_summaries(writer, error);
    if (r < 0)
        return r;
    writer->finished = true;
    bool single = mode != STORE_HISTORY && (writer->file.was_single || !writer->store->state.live);
    /* All is committed by now, so only a recording, which promises a single file, can still fail.
     */
    r = writable_file_settle(&writer->file, single, mode == STORE_RECORDING ? error : NULL);
    return mode == STORE_RECORDING ? r : 0;
}

void store_writer_free(StoreWriter *writer) {
    if (!writer)
        return;
    WritableFile *file = &writer->file;
    store_free(writer->store);
    if (!writer->finished && file->mode == STORE_IMPORT && file->created) {
        writable_file_remove(file);
    } else if (!writer->finished && file->db && file->was_single &&
               (file->mode == STORE_IMPORT || file->mode == STORE_AMEND)) {
        db_fail(file->db, ECANCELED, "abandoned");
        db_end(file->db, NULL);
        writable_file_settle(file, true, NULL);
    }
    writable_file_close(file);
    backlog_clear(&writer->backlog);
    g_free(writer->last_error);
    g_free(writer->upkeep_error);
    g_free(writer->set_aside);
    g_free(file->path);
    g_free(writer);
}

static json_t *json_text(const char *text) {
    g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;
    return valid ? json_string(valid) : NULL;
}

static json_t *describe_tiers(StoreWriter *writer) {
    static const char *const names[N_TIERS] = {"10s", "1m", "1h"};
    TierUsage tiers[N_TIERS] = {0};
    if (writer->store && writer->store->tiers_known) {
        memcpy(tiers, writer->store->tiers, sizeof(tiers));
    } else if (writer->file.db && begin(writer, NULL) >= 0) {
        memcpy(tiers, store_tiers(writer->store), sizeof(tiers));
        end(writer, NULL);
    }
    json_t *list = json_array();
    for (Tier tier = 0; tier < N_TIERS; tier++) {
        bool any = tiers[tier].bytes > 0;
        json_array_append_new(list,
                              json_pack("{ss sI so* so* sI}", "name", names[tier], "bytes",
                                        (json_int_t)tiers[tier].bytes, "start",
                                        any ? json_integer(tiers[tier].span.start) : NULL, "end",
                                        any ? json_integer(tiers[tier].span.end) : NULL,
                                        "retention", (json_int_t)writer->limits.retention[tier]));
    }
    return list;
}

json_t *store_writer_status(StoreWriter *writer) {
    return json_pack(
        "{sI so sI sI so sI sI so* so*}", "number", (json_int_t)store_writer_last_chunk(writer),
        "path", json_text(writer->file.path), "bytes",
        (json_int_t)writable_file_bytes(&writer->file), "max_bytes",
        (json_int_t)writer->limits.max_bytes, "tiers", describe_tiers(writer), "backlog",
        (json_int_t)writer->backlog.entries.length, "dropped", (json_int_t)writer->backlog.dropped,
        "error", json_text(writer->last_error ? writer->last_error : writer->upkeep_error),
        "set_aside", json_text(writer->set_aside));
}
