/* The buffer of one CPU's perf event. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    struct perf_event_mmap_page *control;
    const uint8_t *data;
    size_t size;
    uint64_t head, tail;
} PerfRing;

/* `size` is a power of two; it is halved, down to `least`, while the locked-memory limit refuses.
 */
int perf_ring_map(PerfRing *ring, int fd, size_t size, size_t least);
void perf_ring_unmap(PerfRing *ring);

/* Looks for new records. */
static inline void perf_ring_refresh(PerfRing *ring) {
    ring->head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

/* Records are made of aligned words, so no word wraps. */
static inline const void *perf_ring_word(const PerfRing *ring, size_t offset) {
    return ring->data + ((ring->tail + offset) & (ring->size - 1));
}

/* The header of the next record, or NULL. */
static inline const struct perf_event_header *perf_ring_peek(const PerfRing *ring) {
    return ring->tail == ring->head ? NULL : perf_ring_word(ring, 0);
}

/* The next record in one piece: in place, or if it wraps in `spare`, which has room for any. */
const struct perf_event_header *perf_ring_record(const PerfRing *ring, void *spare);

/* Lets the kernel write over what lies before the tail. */
static inline void perf_ring_release(PerfRing *ring) {
    __atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
}

static inline void perf_ring_consume(PerfRing *ring) {
    ring->tail += perf_ring_peek(ring)->size;
    perf_ring_release(ring);
}
