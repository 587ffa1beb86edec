/* A bucket: a stored chunk, or a roll-up of several. Its head has the totals of each series, so
 * that questions about processes alone never read its stacks. */
#pragma once

#include "storage/segment.h"

enum { BUCKET_MAX_EVENTS = UINT8_MAX + 1 };

typedef struct {
    int64_t id, start, end;
    int64_t number, uptime; /* The chunk's; 0 for a roll-up. */
} BucketRow;

/* The BucketRows of a segment that overlap or touch a window, in the order of their IDs. */
GArray *buckets_in_window(Db *db, int64_t segment, int64_t start, int64_t end);
#define bucket_row(list, i) (&g_array_index(list, BucketRow, i))

/* The time that decides which window, slot, roll-up and summary a bucket belongs to. */
static inline int64_t bucket_middle(const BucketRow *row) {
    return row->start + (row->end - row->start) / 2;
}

typedef struct {
    const char *name; /* Owned by the bucket. */
    uint32_t unit;
    uint64_t period, lost_weight, kernel_weight;
    uint64_t uncounted_weight; /* Of the samples taken while the kernel's count was unknown. */
    int64_t absent;            /* For how much of the bucket's duration it was not sampled. */
    uint64_t mean_period;
} BucketEvent;

/* The samples that differ only in their stacks. */
typedef struct {
    uint32_t actor;
    uint16_t cpu;
    uint8_t event, end;
} SeriesKey;

typedef struct {
    SeriesKey key;
    uint32_t first_stack, n_stacks;
    uint64_t count, weight;
} Series;

typedef struct {
    SeriesKey key;
    uint32_t node, unused;
    uint64_t count, weight;
} BucketSample;

typedef struct {
    uint32_t node;
    uint64_t count, weight;
} BucketStack;

typedef struct {
    BucketRow row;
    int64_t duration; /* How long sampling was on. */
    uint32_t n_cpus;
    uint64_t lost_records;
    int64_t burst, slowed; /* Parts of the duration. */
    uint64_t sheddings;
    GArray *spans, *events, *series; /* ProfileSpan, BucketEvent and Series. */
    GArray *stacks;                  /* BucketStack, once they are loaded. */
    uint32_t n_stacks;
} Bucket;

Bucket *bucket_new(void);
void bucket_free(Bucket *bucket);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bucket, bucket_free)

#define bucket_event(bucket, i) (&g_array_index((bucket)->events, BucketEvent, i))
#define bucket_series(bucket, i) (&g_array_index((bucket)->series, Series, i))
#define bucket_stack(bucket, i) (&g_array_index((bucket)->stacks, BucketStack, i))
#define bucket_span(bucket, i) (&g_array_index((bucket)->spans, ProfileSpan, i))

Sampling bucket_sampling(const Bucket *bucket, const BucketEvent *event);
/* Copies the event's name. */
void bucket_add_event(Bucket *bucket, const BucketEvent *event);

/* Replaces the contents. Each loads as much of the segment's dictionary as its numbers refer to. */
bool bucket_load_head(Bucket *bucket, Segment *segment, const BucketRow *row);
bool bucket_load_stacks(Bucket *bucket, Segment *segment);

/* Replaces the series and stacks with these samples, which are sorted in place. */
void bucket_set_samples(Bucket *bucket, BucketSample *samples, uint32_t n_samples);

/* Stores the bucket with `samples`, which are sorted in place, for its series. `n_nodes` is the
 * size of the dictionary. Gives the bytes that it takes. */
size_t bucket_store(const Bucket *bucket, Db *db, BucketSample *samples, uint32_t n_samples,
                    uint32_t n_nodes);
