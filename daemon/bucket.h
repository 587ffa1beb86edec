/* A chunk in the making. */
#pragma once

#include "daemon/unwind/unwinder.h"

typedef struct {
    uint64_t number;
    Chunk *chunk;
    bool keeps_threads; /* TIDs and CPUs, for a recording. */
    Table identities, samples;
    unsigned n_waiting; /* Samples of its time that are still being unwound. */
    int64_t closed_at;  /* 0 while it is open. */
} Bucket;

/* A process as it was at a sample: it may change its name, user or cgroup afterwards. */
typedef struct {
    Process *process;
    Attribution *attribution;
    char comm[COMM_SIZE];
    uint64_t uid;
} Identity;

Bucket *bucket_new(uint64_t number, bool keeps_threads);
/* The next, with room for as much. */
Bucket *bucket_after(const Bucket *last);
void bucket_free(Bucket *bucket);

/* The number of the process's identity as it is now. */
uint32_t bucket_identify(Bucket *bucket, Process *process);

/* Adds a walk that has ended. */
void bucket_add(Bucket *bucket, uint32_t identity, const Walk *walk);

/* Completes the chunk, whose span must be set. */
void bucket_seal(Bucket *bucket, Attributions *attributions);
