/* What the kernel gave a sampler, in order of time: entries, each followed by its bytes. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t time;
    uint32_t size;
    int32_t
        ring; /* Which CPU's perf record it is; or TAPE_SAMPLE, for a bpf_sample and its pages. */
} TapeEntry;

enum { TAPE_SAMPLE = -1 };
