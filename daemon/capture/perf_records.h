/* The records in perf rings: how events are asked for them, and what they mean. */
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/capture/fleeting.h"
#include "daemon/capture/perf_ring.h"

/* The most that plain capture can copy of a stack: a record's size has 16 bits. */
enum { PERF_MAX_STACK = 62 << 10, PERF_MAX_RECORD = 1 << 16 };

/* What the kernel turned out to offer. */
typedef struct {
    bool cgroup_records; /* Linux 5.7 */
    bool symbol_records; /* Linux 5.1 */
    bool clock_choice;   /* Linux 4.1 */
    bool file_ids;       /* Linux 3.16, which also marks an exec as one. */
    bool user_stacks;    /* Linux 3.7 on x86, later on ARM; samples are probed for it. */
} PerfFeatures;

/* Gives up the newest feature; false if none is left. */
bool perf_features_reduce(PerfFeatures *features);

void perf_ask_for_tracking(struct perf_event_attr *attr, const PerfFeatures *features);
void perf_ask_for_stacks(struct perf_event_attr *attr, const PerfFeatures *features,
                         size_t stack_size);

/* The time of the ring's next record; 0 for a kind that need not wait for its turn. */
int64_t perf_record_order(const PerfRing *ring);
int64_t perf_tracking_time(const struct perf_event_header *record);

/* Notes the forks, exits and samples among the ring's unread records. */
void perf_look_ahead(const PerfRing *ring, Fleeting *fleeting);
/* Consumes the ring's next records for as long as they are about fleeting processes. */
void perf_pass_over(PerfRing *ring, const Fleeting *fleeting);

/* Hands a record of the tracking event to the sink. */
void perf_deliver_tracking(const struct perf_event_header *record, int64_t clock_offset,
                           const PerfFeatures *features, const CaptureSink *sink);

/* Leaves the CPU and the event to the caller. The weight is the kernel's period. */
bool perf_parse_sample(const struct perf_event_header *record, const PerfFeatures *features,
                       Sample *ret);

uint64_t perf_lost_count(const struct perf_event_header *record);
