/* The kernel's own count of the CPU time of whatever is sampled, against which coverage is told. */
#pragma once

#include "daemon/capture/capture.h"

typedef struct {
    enum { COUNT_NOTHING, COUNT_MACHINE, COUNT_CGROUP, COUNT_PROCESS, COUNT_TREE } scope;
    int fd; /* The cgroup's, borrowed; or a counter that the tree inherits. */
    pid_t pid;
    uint64_t last;
} CpuTime;

/* The kernel has no count for an intersection of targets. */
CpuTime cpu_time_open(const CaptureSettings *target);
void cpu_time_close(CpuTime *time);

/* Since the last call; 0 if that is not known. */
uint64_t cpu_time_take(CpuTime *time);
