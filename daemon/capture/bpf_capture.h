/* The BPF program, and the ring that it fills. */
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/capture/fleeting.h"

typedef struct BpfCapture BpfCapture;

int bpf_capture_open(const CaptureSettings *settings, const GArray *cpus, size_t ring_size,
                     BpfCapture **ret, GError **error);
void bpf_capture_close(BpfCapture *bpf);
int bpf_capture_fd(const BpfCapture *bpf);

/* Runs the program whenever that perf event fires. Takes the descriptor. */
int bpf_capture_attach(BpfCapture *bpf, unsigned event, EventKind kind, int perf_fd,
                       GError **error);
void bpf_capture_stop(BpfCapture *bpf);

void bpf_capture_set_period(BpfCapture *bpf, int64_t period);
void bpf_capture_set_wakeups(BpfCapture *bpf, CaptureWakeups wakeups);
void bpf_capture_ignore_idle_at(BpfCapture *bpf, uint64_t address);
int64_t bpf_capture_cpu_time(const BpfCapture *bpf);

void bpf_capture_look_ahead(const BpfCapture *bpf, Fleeting *fleeting);
/* The time of the next sample, if one is complete. */
bool bpf_capture_peek(BpfCapture *bpf, int64_t *ret_time);
void bpf_capture_deliver(BpfCapture *bpf, const CaptureSink *sink);

/* Calls the sink's on_wake between batches, so that the ring does not fill. */
bool bpf_capture_report_blocked(BpfCapture *bpf, const CaptureSink *sink);
void bpf_capture_report_counts(BpfCapture *bpf, bool all, const CaptureSink *sink);
void bpf_capture_take_losses(BpfCapture *bpf, CaptureLosses *losses);
void bpf_capture_limit_stack(BpfCapture *bpf, uint32_t pid, uint32_t size);
void bpf_capture_describe_runtime(BpfCapture *bpf, uint64_t key, const struct bpf_runtime *runtime,
                                  bool replace);
void bpf_capture_describe_perf_map(BpfCapture *bpf, const struct bpf_perf_map *map);
void bpf_capture_set_python_epoch(BpfCapture *bpf, uint32_t epoch);
