/* Moves buckets into the next tier, or into a new segment of their own. A sample is in one tier
 * only, so whatever the clock has done, none is counted twice. */
#pragma once

#include "storage/segment_writer.h"

/* Keeps the two dictionaries from one step to the next. */
typedef struct Rollup Rollup;

Rollup *rollup_new(Db *db, const SegmentRow *source, Tier into);
void rollup_free(Rollup *rollup);
bool rollup_is_for(const Rollup *rollup, int64_t source, Tier into);

/* Stores a few periods' worth of `rows`, the source's BucketRows in order of their middles, through
 * *target. `budget` gives the budgets of the tier. Gives how many rows it took. */
guint rollup_step(Rollup *rollup, const GArray *rows, SegmentWriter **target,
                  const Placement *budget);
