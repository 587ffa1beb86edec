/* In place of bpf_capture.c, in a build without BPF. Nothing after the first is ever called. */
#include "common/error.h"
#include "daemon/capture/bpf_capture.h"

int bpf_capture_open(const CaptureSettings *settings, const GArray *cpus, size_t ring_size,
                     BpfCapture **ret, GError **error) {
    return fail(error, ENOTSUP, "this profd was built without BPF");
}

void bpf_capture_close(BpfCapture *bpf) {
}

int bpf_capture_fd(const BpfCapture *bpf) {
    return -ENOTSUP;
}

int bpf_capture_attach(BpfCapture *bpf, unsigned event, EventKind kind, int perf_fd,
                       GError **error) {
    return -ENOTSUP;
}

void bpf_capture_stop(BpfCapture *bpf) {
}

void bpf_capture_set_period(BpfCapture *bpf, int64_t period) {
}

void bpf_capture_set_wakeups(BpfCapture *bpf, CaptureWakeups wakeups) {
}

void bpf_capture_ignore_idle_at(BpfCapture *bpf, uint64_t address) {
}

int64_t bpf_capture_cpu_time(const BpfCapture *bpf) {
    return 0;
}

void bpf_capture_look_ahead(const BpfCapture *bpf, Fleeting *fleeting) {
}

bool bpf_capture_peek(BpfCapture *bpf, int64_t *ret_time) {
    return false;
}

void bpf_capture_deliver(BpfCapture *bpf, const CaptureSink *sink) {
}

bool bpf_capture_report_blocked(BpfCapture *bpf, const CaptureSink *sink) {
    return false;
}

void bpf_capture_report_counts(BpfCapture *bpf, bool all, const CaptureSink *sink) {
}

void bpf_capture_take_losses(BpfCapture *bpf, CaptureLosses *losses) {
}

void bpf_capture_limit_stack(BpfCapture *bpf, uint32_t pid, uint32_t size) {
}

void bpf_capture_describe_runtime(BpfCapture *bpf, uint64_t key, const struct bpf_runtime *runtime,
                                  bool replace) {
}

void bpf_capture_describe_perf_map(BpfCapture *bpf, const struct bpf_perf_map *map) {
}

void bpf_capture_set_python_epoch(BpfCapture *bpf, uint32_t epoch) {
}
