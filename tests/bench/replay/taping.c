/* Linked into profd, writes all that it reads from the rings to the file PROFD_TAPE. */
#include <stdio.h>

#include "daemon/capture/bpf_ring.h"
#include "daemon/capture/perf_records.h"
#include "tests/bench/replay/tape.h"

/* The linker's --wrap fixes these names. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(bpf_ring_read) __real_bpf_ring_read, __wrap_bpf_ring_read;
__typeof__(perf_ring_record) __real_perf_ring_record, __wrap_perf_ring_record;
__typeof__(perf_look_ahead) __wrap_perf_look_ahead;
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void put(const void *bytes, size_t size) {
    static FILE *tape;
    if (!(tape = tape ?: fopen(g_getenv("PROFD_TAPE"), "we")) || fwrite(bytes, size, 1, tape) != 1)
        g_error("cannot write the tape");
}

void __wrap_bpf_ring_read(BpfRing *ring, Sample *ret) {
    __real_bpf_ring_read(ring, ret);
    struct bpf_sample sample = *bpf_ring_peek(ring);
    /* Interpreters' frames are named from the memory of a process that will not be there. */
    sample.program = sample.n_notes = 0;
    size_t size = sizeof(sample) + sample.n_pages * sizeof(struct bpf_page);
    put(&(TapeEntry){(int64_t)sample.time, size, TAPE_SAMPLE}, sizeof(TapeEntry));
    put(&sample, sizeof(sample));
    for (uint32_t index = 0, n_put = 0; n_put < sample.n_pages; index++)
        if (ring->pages[index]) {
            size_t unused = index == 0 ? sample.stack_start % BPF_PAGE_SIZE : 0;
            put(ring->pages[index] + unused - offsetof(struct bpf_page, bytes),
                sizeof(struct bpf_page));
            n_put++;
        }
}

const struct perf_event_header *__wrap_perf_ring_record(const PerfRing *ring, void *spare) {
    static GPtrArray *rings;
    unsigned number;
    rings = rings ?: g_ptr_array_new();
    while (!g_ptr_array_find(rings, ring, &number))
        g_ptr_array_add(rings, (gpointer)ring);
    const struct perf_event_header *record = __real_perf_ring_record(ring, spare);
    int64_t time = perf_record_order(ring);
    if (time != 0) {
        put(&(TapeEntry){time, record->size, (int32_t)number}, sizeof(TapeEntry));
        put(record, record->size);
    }
    return record;
}

/* So that no record is passed over. */
void __wrap_perf_look_ahead(const PerfRing *ring, Fleeting *fleeting) {
}
