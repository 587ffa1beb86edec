/* Answers selections, inside the caller's transaction. Each gives NULL after a failure. */
#pragma once

#include "storage/bucket.h"

Profile *select_profile(Db *db, const Selection *selection);
/* What summary_store() takes. It has no spans if nothing was sampled then. */
Profile *select_for_summary(Db *db, int64_t start, int64_t length);

/* Fails for a selection that needs what only recordings keep. */
bool select_check_fields(Db *db, const Selection *selection);
/* The SegmentRows that may hold the selection's window or chunks. */
GArray *select_segments(Db *db, const Selection *selection);
/* The BucketRows of one of those whose middles are in the window, or whose numbers are in range. */
GArray *select_buckets(Db *db, const Selection *selection, int64_t segment);
