/* Plays a tape into rings, as the kernel of a larger machine would fill them. */
#pragma once

#include "daemon/capture/bpf_ring.h"
#include "daemon/capture/perf_ring.h"

enum { N_REPLAYED_CPUS = 256 };

typedef struct {
    PerfRing ring;
    int wake_fd;
    uint64_t watermark, woken_at;
} FalseCpu;

typedef struct {
    FalseCpu cpus[N_REPLAYED_CPUS];
    BpfRing samples;
    int samples_wake_fd;
} FalseKernel;

/* The tape was made on a few CPUs at a high rate. Each of its copies has that many CPUs, a share of
 * the samples, PIDs of its own and its own moment to start. Prints what it did, as JSON. */
void play(FalseKernel *kernel, const char *tape_path);
