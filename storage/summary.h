/* Summaries: the totals of each function in each program, for a whole hour, or a run of hours or
 * days. They are a cache of what the buckets say, so any of them may be missing, and a long window
 * is answered from a handful of them and the buckets at its two ends. */
#pragma once

#include "storage/scan.h"

enum { N_SUMMARY_LENGTHS = 7 };
/* Each divides the next. A summary starts at a multiple of its length. */
extern const int64_t summary_lengths[N_SUMMARY_LENGTHS];

bool summary_can_answer(const Selection *selection);
void summary_read(Scan *scan, int64_t id, int64_t start);

/* Stores a profile that a scan made with DETAIL_FUNCTIONS, PROGRAM_FIELDS and the spellings. */
void summary_store(Db *db, int64_t start, int64_t length, const Profile *profile);
/* Deletes the summaries that touch [start, end], and lists them to be made again. */
void summaries_invalidate(Db *db, int64_t start, int64_t end);
