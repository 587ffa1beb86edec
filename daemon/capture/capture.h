/* Taking samples, and the records that describe processes, from the kernel. A capture's CPUs
 * are fixed: to change them, it is closed and another is opened. */
#pragma once

#include "common/event.h"
#include "daemon/capture/sample.h"
#include "daemon/process/tracker.h"

typedef struct {
    const char *mode; /* auto, bpf or perf */
    int64_t frequency;
    size_t stack_size;
    uint64_t most_ring_bytes; /* 0: as many as the rate calls for. */
    const GPtrArray *events;
    bool is_recording;

    /* These intersect; with none, everything is sampled. */
    const char *cpus;
    int cgroup_fd;
    uint32_t pid;
    uint32_t tree_root; /* What this process starts from now on, but not itself. */
} CaptureSettings;

/* The time between samples, and so the weight of one. At a whole number of hertz, work that runs
 * once a second would be sampled every time or never, for days. So a history's rate is a third of a
 * percent higher: at 19 Hz, that moves the samples by the golden ratio of a period in each bucket.
 */
static inline int64_t capture_period(const CaptureSettings *settings) {
    const double drift = settings->is_recording ? 1 : 1 + 0.618034 / (19 * CHUNK_BUCKET_SECONDS);
    return (int64_t)((double)SECOND / ((double)settings->frequency * drift));
}

typedef struct {
    sd_event *loop;
    Tracker *tracker;
    Attributions *attributions;
    void (*on_sample)(const Sample *sample, void *userdata);
    void (*on_kernel_symbol)(int64_t time, uint64_t address, uint32_t size, bool removed,
                             const char *name, void *userdata);
    void (*on_wake)(void *userdata); /* A ring is filling, or holds something urgent. */
    void *userdata;
} CaptureSink;

typedef struct {
    uint64_t weight[MAX_EVENTS];
    uint32_t records;
    uint32_t throttlings;
} CaptureLosses;

#define FRAME_POINTERS_ONLY                                                                        \
    "this kernel cannot copy stacks, so only code with frame pointers shows its callers"

typedef struct {
    bool is_bpf;
    char *why_not_bpf;
    bool is_unprivileged; /* The events follow the target's own tasks, in user mode only. */
    bool follows_frame_pointers;
    unsigned n_cpus;
    size_t ring_bytes;
} CaptureFacts;

typedef struct Capture Capture;

int capture_open(const CaptureSettings *settings, const CaptureSink *sink, Capture **ret,
                 GError **error);
void capture_close(Capture *capture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Capture, capture_close)
const CaptureFacts *capture_facts(const Capture *capture);

/* The rings keep their sizes, and are drained more often if they fill faster. */
void capture_set_frequency(Capture *capture, int64_t frequency);
/* When samples wake the sampler, beside the first from each program. */
typedef enum {
    WAKE_WHEN_FILLING,
    WAKE_ON_CHANGE, /* At one of a young process, or after as many as two seconds have brought of
                       late. */
    WAKE_AT_NEXT,   /* Of any task but the idle one. */
} CaptureWakeups;
#define CAPTURE_YOUTH (30 * SECOND)
/* False if it cannot. */
bool capture_set_wakeups(Capture *capture, CaptureWakeups wakeups);
/* Samples of the idle task at this address would only be dropped later, and need not be taken. */
void capture_ignore_idle_at(Capture *capture, uint64_t address);
/* What taking stacks has cost in BPF so far. */
int64_t capture_cpu_time(const Capture *capture);

/* Delivers, in order of time, everything up to `horizon`. */
void capture_drain(Capture *capture, int64_t horizon);

/* Delivers the waits of threads that are still blocked. False if no event is about those. */
bool capture_report_blocked(Capture *capture);
/* Delivers the occurrences that no stack stands for yet: of threads that have ended, or of all. */
void capture_report_counts(Capture *capture, bool all);

/* Takes no more samples; those in the rings can still be drained. */
void capture_stop(Capture *capture);

/* Since the last call. */
CaptureLosses capture_take_losses(Capture *capture);

/* How much to copy of the process's stacks whose tops are not known. */
void capture_limit_stack(Capture *capture, uint32_t pid, uint32_t size);

/* For the BPF program: see daemon/runtime/notes_abi.h. The capture may be NULL. */
struct bpf_runtime;
struct bpf_perf_map;
void capture_describe_runtime(Capture *capture, uint64_t key, const struct bpf_runtime *runtime,
                              bool replace);
void capture_describe_perf_map(Capture *capture, const struct bpf_perf_map *map);
void capture_set_python_epoch(Capture *capture, uint32_t epoch);
