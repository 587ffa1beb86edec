/* What the parts of the writer share: all that is remembered of the database between transactions.
 * After one fails, this is freed and read anew. */
#pragma once

#include "storage/name_sweep.h"
#include "storage/rollup.h"
#include "storage/writer.h"

typedef struct {
    bool enforced;
    int64_t retention[N_TIERS];
    int64_t max_bytes;
    int64_t held_after; /* See store_writer_hold(). */
} StoreLimits;

typedef struct {
    bool recording, live;
    int64_t last_chunk;
    uint64_t boot_key; /* With `uptime`, of the latest sampled chunk. */
    int64_t uptime;
    /* Retention goes by this clock, which advances as chunks come and is never stepped. It is the
     * wall clock plus `skew`. */
    int64_t clock, skew;
} StoreState;

typedef struct {
    int64_t bytes;
    ProfileSpan span;  /* Both 0 if it is empty. */
    SegmentRow oldest; /* By the retention clock; without its event. */
    bool far_overdue;  /* By more than they would be without a change of settings. */
    bool draining;     /* Its overdue buckets are being taken out. */
} TierUsage;

typedef struct {
    Db *db;
    const StoreLimits *limits;
    StoreState state;
    NameWriter *names;
    SegmentWriter *segments[N_TIERS];
    Rollup *rollup;
    int64_t compacting; /* A segment whose buckets are being copied out, or 0. */
    NameSweep *sweep;
    int64_t bytes_unswept; /* Of the segments that were deleted since the last sweep began. */

    uint32_t n_cpus;
    int64_t present;      /* Summaries of periods that hold this time would be premature. */
    int64_t unsummarized; /* An hour that is known to be listed as such, or -1. */
    TierUsage tiers[N_TIERS];
    bool tiers_known;
    bool lost_segments;         /* Some images may be unused. */
    bool may_shrink, shrinking; /* Space was freed for good; and is being given back. */
    bool worked;                /* Upkeep has done something since it last rested. */
    /* Having found nothing to do, upkeep need not look again until one of these is reached. */
    struct {
        int64_t clock, hour, bytes_packed;
    } rest_until;
} Store;

Store *store_new(Db *db, const StoreLimits *limits);
void store_free(Store *store);
/* Frees the dictionaries of that tier and the coarser ones. They are read back when needed. */
void store_forget_segments(Store *store, Tier finest);

/* The stored state may lag behind the newest bucket, so call this before any is deleted. */
void store_save_state(Store *store);

/* The budgets of a new segment. */
Placement store_placement(const Store *store, Tier tier);
const TierUsage *store_tiers(Store *store);

void store_expect(const Store *store, uint32_t n_frames);
Naming store_naming(Store *store, FrameKey key);
void store_add(Store *store, const Chunk *chunk, StoreMode mode);
/* Makes summaries follow the new names of these images, whose keys are the table's rows. */
void store_renamed(Store *store, const Table *images);
