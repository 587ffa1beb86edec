#include "daemon/capture/perf_ring.h"

#include <sys/mman.h>
#include <unistd.h>

#include "common/error.h"

int perf_ring_map(PerfRing *ring, int fd, size_t size, size_t least) {
    size_t page = getpagesize();
    for (size = MAX(size, page);; size /= 2) {
        uint8_t *memory = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (memory != MAP_FAILED) {
            *ring = (PerfRing){.control = (void *)memory, .data = memory + page, .size = size};
            return 0;
        }
        if ((errno != EPERM && errno != ENOMEM) || size / 2 < MAX(least, page))
            return negative_errno();
    }
}

void perf_ring_unmap(PerfRing *ring) {
    if (ring->control)
        munmap(ring->control, getpagesize() + ring->size);
    ring->control = NULL;
}

const struct perf_event_header *perf_ring_record(const PerfRing *ring, void *spare) {
    const struct perf_event_header *header = perf_ring_word(ring, 0);
    size_t before_end = ring->size - (ring->tail & (ring->size - 1));
    if (header->size <= before_end)
        return header;
    memcpy(spare, header, before_end);
    memcpy((uint8_t *)spare + before_end, ring->data, header->size - before_end);
    return spare;
}
