#include "storage/upkeep.h"

#include "storage/select.h"
#include "storage/summary.h"
#include "storage/writable_file.h"

/* Of what the size cap leaves after names and summaries. A tier may use another's share while that
 * one does not need it. */
static const int64_t tier_percent[N_TIERS] = {40, 30, 30};

enum {
    SUMMARY_PERCENT = 10,
    /* Left free below the cap, for the WAL and for what is added before upkeep has made room. */
    HEADROOM_SHARE = 16,
    /* Buckets are let run over by this share of their retention, and then taken out together. */
    SLACK_SHARE = 48,
    /* Free pages are used again before the file grows, so a few are not worth moving others for. */
    TOLERATED_FREE_SHARE = 16,
    TOLERATED_FREE_PAGES = 256,
    /* Caches and batches are sized from this, so a summary takes only a small part of it. */
    SUMMARY_MEMORY = 128 << 20,
};

#define LONGEST_REST MINUTE

static void make_summary(Store *store, int64_t start, int64_t length, bool capped) {
    Db *db = store->db;
    store_forget_segments(store, TIER_10S); /* Reading them back costs less than the memory. */
    db_set_limits(db, 0, capped ? (size_t)SUMMARY_MEMORY * CLAMP(store->n_cpus / 16, 1, 4) : 0);
    g_autoptr(Profile) profile = select_for_summary(db, start, length);
    db_set_limits(db, 0, 0);
    if (db->failure == -E2BIG) /* Queries can do without. */
        db_forgive(db);
    else if (profile && profile->spans->len > 0)
        summary_store(db, start, length, profile);
}

bool upkeep_summarize(Store *store) {
    Db *db = store->db;
    int64_t start, length;
    {
        /* A summary comes after the shorter ones that it is made from. */
        g_autoptr(Rows) rows = db_query(db,
                                        "SELECT start, length FROM unsummarized"
                                        " WHERE NOT (start <= ?1 AND ?1 < start + length)"
                                        " ORDER BY length, start LIMIT 1",
                                        store->present);
        if (!db_next(db, rows))
            return false;
        start = db_time(db, rows, 0);
        length = db_time(db, rows, 1);
    }
    db_run(db, "DELETE FROM unsummarized WHERE start = ? AND length = ?", start, length);
    if (sqlite3_changes(db->sqlite) == 0)
        return db_damaged(db, "a time is out of range");
    store->unsummarized = -1;
    make_summary(store, start, length, store->limits->enforced);
    return true;
}

static void delete_segment(Store *store, int64_t id) {
    Db *db = store->db;
    db_run(db, "DELETE FROM dictionary WHERE id BETWEEN ? AND ?", FIRST_BUCKET(id),
           LAST_BUCKET(id));
    store->bytes_unswept +=
        CLAMP(db_number(db, "SELECT bytes FROM segments WHERE id = ?", id), 0, INT32_MAX);
    db_run(db, "DELETE FROM image_uses WHERE segment = ?", id);
    db_run(db, "DELETE FROM segments WHERE id = ?", id);
    g_clear_pointer(&store->rollup, rollup_free);
    store->lost_segments = true;
}

static void delete_buckets(Store *store, int64_t segment, const GArray *rows, guint n_rows) {
    Db *db = store->db;
    int64_t bytes = 0;
    store_save_state(store);
    for (guint i = 0; i < n_rows; i++) {
        int64_t id = bucket_row(rows, i)->id;
        bytes +=
            db_number(db, "SELECT length(head) + length(stacks) FROM buckets WHERE id = ?", id);
        db_run(db, "DELETE FROM buckets WHERE id = ?", id);
    }
    if (!db_number(db, "SELECT 1 FROM buckets WHERE id BETWEEN ? AND ? LIMIT 1",
                   FIRST_BUCKET(segment), LAST_BUCKET(segment))) {
        delete_segment(store, segment);
        return;
    }
    db_run(
        db,
        "UPDATE segments SET sealed = 1, bytes = bytes - ?,"
        " (start, end, longest, first_chunk, last_chunk) ="
        " (SELECT min(start), max(start + length), max(length),"
        " coalesce(min(nullif(number, 0)), 0), max(number) FROM buckets WHERE id BETWEEN ? AND ?)"
        " WHERE id = ?",
        bytes, FIRST_BUCKET(segment), LAST_BUCKET(segment), segment);
}

static int compare_middles(const void *left, const void *right) {
    int64_t a = bucket_middle(left), b = bucket_middle(right);
    return (a > b) - (a < b);
}

static guint roll_up(Store *store, const SegmentRow *source, const GArray *rows, Tier into) {
    if (store->rollup && !rollup_is_for(store->rollup, source->id, into))
        g_clear_pointer(&store->rollup, rollup_free);
    if (!store->rollup) {
        g_autoptr(GArray) found = segments_by_id(store->db, source->id);
        if (found->len == 0)
            return 0;
        store->rollup = rollup_new(store->db, segment_row(found, 0), into);
    }
    Placement budget = store_placement(store, into);
    return rollup_step(store->rollup, rows, &store->segments[into], &budget);
}

/* Moves some of the segment's buckets whose middles are before the cutoff. N_TIERS deletes them. */
static bool take_out(Store *store, const SegmentRow *segment, int64_t cutoff, Tier into) {
    SegmentWriter **writer = &store->segments[segment->tier];
    if (*writer && segment_writer_id(*writer) == segment->id)
        g_clear_pointer(writer, segment_writer_free);
    Selection before = {.start = SELECTION_EARLIEST, .end = cutoff};
    g_autoptr(GArray) rows = select_buckets(store->db, &before, segment->id);
    g_array_sort(rows, compare_middles);
    guint n_rows = rows->len;
    if (n_rows > 0 && into < N_TIERS)
        n_rows = roll_up(store, segment, rows, into);
    else if (n_rows > 0)
        summaries_invalidate(store->db, bucket_middle(bucket_row(rows, 0)),
                             bucket_middle(bucket_row(rows, n_rows - 1)));
    delete_buckets(store, segment->id, rows, n_rows);
    store->tiers_known = false;
    return true;
}

static int64_t first_held(Store *store, int64_t segment) {
    int64_t start = db_number(
        store->db, "SELECT min(start) FROM buckets WHERE id BETWEEN ? AND ? AND number > ?",
        FIRST_BUCKET(segment), LAST_BUCKET(segment), store->limits->held_after);
    return MAX(start, 0);
}

static bool expire(Store *store, Tier tier) {
    store_tiers(store);
    TierUsage *usage = &store->tiers[tier];
    SegmentRow oldest = usage->oldest;
    int64_t retention = store->limits->retention[tier], slack = retention / SLACK_SHARE;
    int64_t cutoff = CLAMP(store->state.clock - oldest.skew, 0, DB_LAST_TIME) - retention;
    if (tier == TIER_10S && oldest.start < cutoff &&
        oldest.last_chunk > store->limits->held_after) {
        int64_t held = first_held(store, oldest.id);
        cutoff = MIN(cutoff, held);
    }
    if (tier == TIER_1H)
        cutoff -= oldest.longest / 2; /* None is deleted while part of it is still wanted. */
    else if (retention >= 4 * tier_period(tier + 1))
        cutoff -= cutoff % tier_period(tier + 1); /* Whole periods, for one bucket each. */
    int64_t middle = oldest.start + oldest.longest / 2;
    usage->draining = usage->bytes > 0 && middle < cutoff - (usage->draining ? 0 : slack);
    if (usage->draining) {
        usage->far_overdue |= middle < cutoff - 2 * slack - HOUR;
        return take_out(store, &oldest, cutoff, tier + 1);
    }
    /* A dictionary usually goes soon after its first buckets. When retention has been shortened
     * the space is wanted now, so the rest are copied out. Chunks would lose their numbers. */
    bool compacting = usage->far_overdue && oldest.sealed && tier > TIER_10S;
    usage->far_overdue = false;
    if (compacting)
        store->compacting = oldest.id;
    return compacting;
}

static bool compact(Store *store) {
    if (store->compacting == 0)
        return false;
    g_autoptr(GArray) found = segments_by_id(store->db, store->compacting);
    if (found->len > 0)
        return take_out(store, segment_row(found, 0), SELECTION_LATEST,
                        segment_row(found, 0)->tier);
    store->compacting = 0;
    return false;
}

static int64_t usable_bytes(const Store *store) {
    return store->limits->max_bytes - store->limits->max_bytes / HEADROOM_SHARE -
           wal_bytes(store->limits->max_bytes);
}

/* The hourly ones go first: they save the least. */
static bool evict_summaries(Store *store) {
    Db *db = store->db;
    int64_t excess = db_number(db, "SELECT sum(length(head) + length(functions)) FROM summaries") -
                     store->limits->max_bytes / 100 * SUMMARY_PERCENT;
    enum { SUMMARIES_PER_STEP = 100 };
    unsigned n = 0;
    for (; excess > 0 && n < SUMMARIES_PER_STEP && !db->failure; n++) {
        int64_t id = db_number(db, "SELECT id FROM summaries ORDER BY length, start LIMIT 1");
        excess -= db_number(
            db, "SELECT length(head) + length(functions) FROM summaries WHERE id = ?", id);
        db_run(db, "DELETE FROM summaries WHERE id = ?", id);
    }
    return n > 0;
}

static bool make_room(Store *store, int64_t used) {
    if (used <= usable_bytes(store))
        return false;
    if (evict_summaries(store))
        return true;
    const TierUsage *tiers = store_tiers(store);
    int64_t shared = usable_bytes(store) - used;
    for (Tier tier = 0; tier < N_TIERS; tier++)
        shared += tiers[tier].bytes;
    /* The coarsest first, since the others roll into it. One must be over, if any has buckets. */
    for (Tier tier = N_TIERS; tier-- > 0;) {
        SegmentRow oldest = tiers[tier].oldest;
        if (tiers[tier].bytes > MAX(shared, 0) / 100 * tier_percent[tier])
            return take_out(store, &oldest, SELECTION_LATEST, tier + 1);
    }
    return false;
}

static bool shrink(Store *store, int64_t pages, int64_t free_pages, int64_t page_size) {
    bool many = free_pages > pages / TOLERATED_FREE_SHARE &&
                (free_pages > TOLERATED_FREE_PAGES || store->may_shrink);
    store->may_shrink = false;
    store->shrinking = free_pages > 0 &&
                       (store->shrinking || many ||
                        (store->limits->enforced &&
                         pages * page_size > store->limits->max_bytes -
                                                 2 * (int64_t)wal_bytes(store->limits->max_bytes)));
    if (!store->shrinking)
        return false;
    db_run(store->db, "PRAGMA incremental_vacuum(1024)");
    /* A copy that was vacuumed by hand may be unable to. */
    return db_number(store->db, "PRAGMA freelist_count") < free_pages;
}

static bool collect_names(Store *store) {
    if (!store->lost_segments)
        return false;
    store->lost_segments = false;
    store->may_shrink = true;
    return name_writer_collect(store->names);
}

/* Begins when as much has been deleted as is left, which bounds its cost by that of writing. */
static bool begin_sweep(Store *store, int64_t used) {
    enum { SMALLEST_SHARE_SWEPT = 8 };
    int64_t left = 0;
    for (Tier tier = 0; tier < N_TIERS; tier++)
        left += store_tiers(store)[tier].bytes;
    if (store->bytes_unswept <= left)
        return false;
    store->bytes_unswept = 0;
    if (db_number(store->db, "SELECT total(length(list) + length(data)) FROM (SELECT list, data"
                             " FROM names UNION ALL SELECT list, data FROM fresh_names)") <
        used / SMALLEST_SHARE_SWEPT)
        return false;
    store->sweep = name_sweep_new(store->db, store->names);
    return true;
}

static bool continue_sweep(Store *store, bool keep_names) {
    if (!store->sweep)
        return false;
    if (keep_names || !name_sweep_step(store->sweep))
        g_clear_pointer(&store->sweep, name_sweep_free);
    store->may_shrink = true;
    return true;
}

static bool merge_names(Store *store) {
    if (!name_writer_wants_merge(store->names, 1))
        return false;
    name_writer_merge(store->names);
    return true;
}

static void plan_rest(Store *store, int64_t used) {
    /* Rows take more than their blobs. Near the cap, that leaves no rest at all. */
    enum { ROOM_PER_PACKED_BYTE = 16, ROOM_KEPT = 1 << 20 };
    int64_t length = LONGEST_REST;
    for (Tier tier = 0; tier < N_TIERS && store->limits->enforced; tier++)
        length = MIN(length, store->limits->retention[tier] / SLACK_SHARE / SLACK_SHARE);
    store->rest_until.clock = store->state.clock + length;
    store->rest_until.hour = store->present / HOUR;
    store->rest_until.bytes_packed =
        store->db->bytes_packed + (usable_bytes(store) - used - ROOM_KEPT) / ROOM_PER_PACKED_BYTE;
}

bool upkeep_is_due(const Store *store) {
    return store->state.clock >= store->rest_until.clock ||
           store->present / HOUR != store->rest_until.hour ||
           store->db->bytes_packed >= store->rest_until.bytes_packed ||
           name_writer_wants_merge(store->names, 1);
}

static bool do_one_step(Store *store, bool keep_names) {
    Db *db = store->db;
    int64_t pages = db_number(db, "PRAGMA page_count"),
            page_size = db_number(db, "PRAGMA page_size");
    int64_t free_pages = db_number(db, "PRAGMA freelist_count");
    int64_t used = (pages - free_pages) * page_size;
    if (continue_sweep(store, keep_names) ||
        (!keep_names && (collect_names(store) || begin_sweep(store, used))))
        return true;
    if (store->limits->enforced) {
        if (compact(store) || make_room(store, used))
            return true;
        for (Tier tier = 0; tier < N_TIERS; tier++)
            if (expire(store, tier))
                return true;
    }
    if (merge_names(store) || upkeep_summarize(store) ||
        shrink(store, pages, free_pages, page_size))
        return true;
    if (!keep_names)
        plan_rest(store, used);
    return false;
}

bool upkeep_step(Store *store, bool keep_names) {
    store->rest_until.clock = 0;
    bool worked = !store->db->failure && do_one_step(store, keep_names);
    store->worked |= worked;
    return worked;
}

void upkeep_rest(Store *store) {
    if (!store->worked)
        return;
    store->worked = false;
    store_forget_segments(store, TIER_1M);
    /* The file itself gets shorter only at a checkpoint, and the WAL at the commit after one. */
    sqlite3_wal_checkpoint(store->db->sqlite, NULL);
    db_trim(store->db);
}
