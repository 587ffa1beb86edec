/* How far the history has been pushed. It is kept in one small file, which is rewritten in place.
 */
#pragma once

#include "storage/fleet/fleet.h"

typedef struct {
    int64_t done; /* The chunks up to this one are pushed, or lost. */
    /* Above `done` while a batch is on its way. It is saved before anything is sent, so that after
     * a crash the very same batch goes again and replaces whatever arrived of it. */
    int64_t sending;
} Progress;

typedef struct {
    int64_t source; /* Random; 0 if the file is new. */
    int64_t store_id;
    char *host, *labels;
    Progress tiers[N_FLEET_TIERS];
    int64_t pushed_until; /* The end of the last fine batch. */
    /* Of the fine batches that the coarse tier lacks: their start, or 0, and their samples. */
    int64_t unrolled_since, unrolled_samples;
    int64_t lost_chunks;
} Position;

/* An empty or damaged file gives a `source` of 0. */
void position_load(int fd, Position *ret);
int position_save(int fd, const Position *position, bool durably, GError **error);
void position_clear(Position *position);
