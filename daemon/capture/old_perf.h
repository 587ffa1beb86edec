/* Making up for what perf events lacked before Linux 4.1. */
#pragma once

#include "daemon/process/tracker.h"

/* What to add to a time from perf's own clock to get CLOCK_MONOTONIC. The two drift apart. */
int old_perf_clock_offset(int64_t *ret);

/* Fills in the device and inode of a mapping whose record, of this time, has only a path. */
void old_perf_identify(Tracker *tracker, uint32_t pid, int64_t time, MappingRecord *mapping);
