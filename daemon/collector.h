/* Turns samples into chunks. Most are unwound at once, where they lie in the ring. One that needs a
 * file opened or a rule fetched is copied into a bounded pool, and its bucket waits for it.
 * Waking the worker costs far more than a rule, so in a history those that can wait do, and go on
 * together when their bucket closes. */
#pragma once

#include "daemon/bucket.h"

typedef struct {
    Unwinder unwinder;
    Attributions *attributions;
    bool is_recording;
    /* Buckets come in the order of their numbers, which start at 1. */
    void (*on_chunk)(uint64_t number, const Chunk *chunk, void *userdata);
    void (*on_stack_limit)(uint32_t pid, uint32_t size, void *userdata);
    void *userdata;
} CollectorSettings;

typedef struct {
    uint64_t samples, cut;
    int64_t cpu_time; /* What the first event saw of all but the idle task, at once. */
} CollectorCounts;

typedef struct Collector Collector;

Collector *collector_new(const CollectorSettings *settings);
void collector_free(Collector *collector);

/* Before a batch of samples. */
void collector_expect(Collector *collector);
void collector_add(Collector *collector, const Sample *sample);

/* Goes on with the samples that wait, and hands over the buckets that are complete. */
void collector_resume(Collector *collector);

/* Whether any sample waits for more than its bucket's end. */
bool collector_is_busy(const Collector *collector);

/* The bucket that new samples go to. */
Bucket *collector_bucket(const Collector *collector);
/* Its span and events must have been filled in. */
void collector_close_bucket(Collector *collector);

CollectorCounts collector_counts(const Collector *collector);
