/* One pass over the database for one selection, which gathers buckets and summaries into a profile.
 * select.c decides what is read. */
#pragma once

#include "storage/bucket.h"
#include "storage/identity.h"
#include "storage/stack_namer.h"

/* A summary has to keep the second spellings, and does so in labels that it has no other use for.
 */
#define SPELLING_OF_USER FIELD_PID
#define SPELLING_OF_CONTAINER FIELD_TID

typedef struct {
    Db *db;
    const Selection *selection;
    Profile *profile;
    const char *event;
    bool keep_spellings;

    bool found_event, found_samples, found_merged;

    StackNamer *namer;
    Bucket *bucket;
    Segment *segment;
    GArray *actor_labels;
    Table stacks;         /* ProfileSamples whose nodes are the segment's. */
    GArray *latest_stack; /* By node, a row of `stacks` that is likely to be the next one's too. */
} Scan;

/* The profile is the caller's, and so is the event's name. */
void scan_init(Scan *scan, Db *db, const Selection *selection, Profile *profile, const char *event);
void scan_clear(Scan *scan);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scan, scan_clear)

/* A segment's buckets must come together, and scan_end_segment() after them. */
void scan_bucket(Scan *scan, int64_t segment, const BucketRow *row);
void scan_end_segment(Scan *scan);

/* What buckets and summaries have in common. */
uint32_t scan_slot(const Scan *scan, int64_t time);
void scan_list_event(Scan *scan, const char *name);
/* Notes that the selected event was sampled in that way. */
void scan_add_time(Scan *scan, uint32_t slot, EventUnit unit, Sampling sampling);
/* The profile's labels, or TABLE_NONE if a filter refuses. */
uint32_t scan_labels(Scan *scan, const Identity *identity);
