#include "daemon/capture/bpf_ring.h"

#include <linux/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/error.h"

#define FLAG_BITS (BPF_RINGBUF_BUSY_BIT | BPF_RINGBUF_DISCARD_BIT)
G_STATIC_ASSERT((int)BPF_PAGE_SIZE == (int)STACK_PAGE_SIZE);
G_STATIC_ASSERT(sizeof(struct bpf_note) < sizeof(struct bpf_sample));

int bpf_ring_map(BpfRing *ring, int fd, size_t size) {
    size_t page = getpagesize();
    void *consumer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (consumer == MAP_FAILED)
        return negative_errno();
    ring->consumed = consumer;
    uint8_t *producer = mmap(NULL, page + 2 * size, PROT_READ, MAP_SHARED, fd, (off_t)page);
    if (producer == MAP_FAILED)
        return negative_errno();
    ring->produced = (const void *)producer;
    ring->data = producer + page;
    ring->size = size;
    ring->notes = g_ptr_array_new();
    return 0;
}

void bpf_ring_unmap(BpfRing *ring) {
    g_clear_pointer(&ring->notes, g_ptr_array_unref);
    if (ring->consumed)
        munmap(ring->consumed, getpagesize());
    if (ring->produced)
        munmap((void *)ring->produced, getpagesize() + 2 * ring->size);
}

static uint32_t header_at(const BpfRing *ring, unsigned long position) {
    return __atomic_load_n((const uint32_t *)(ring->data + (position & (ring->size - 1))),
                           __ATOMIC_ACQUIRE);
}

static const void *record_at(const BpfRing *ring, unsigned long position) {
    return ring->data + (position & (ring->size - 1)) + BPF_RINGBUF_HDR_SZ;
}

static unsigned long position_after(const BpfRing *ring, unsigned long position) {
    return position + BPF_RINGBUF_HDR_SZ + ((header_at(ring, position) & ~FLAG_BITS) + 7) / 8 * 8UL;
}

void bpf_ring_consume(BpfRing *ring) {
    __atomic_store_n(ring->consumed, position_after(ring, *ring->consumed), __ATOMIC_RELEASE);
}

void bpf_ring_look_ahead(const BpfRing *ring, Fleeting *fleeting) {
    unsigned long end = __atomic_load_n(ring->produced, __ATOMIC_ACQUIRE);
    for (unsigned long at = *ring->consumed; at != end; at = position_after(ring, at))
        if (header_at(ring, at) == sizeof(struct bpf_sample))
            fleeting_note_needed(fleeting, ((const struct bpf_sample *)record_at(ring, at))->pid);
}

const struct bpf_sample *bpf_ring_peek(BpfRing *ring) {
    while (*ring->consumed != __atomic_load_n(ring->produced, __ATOMIC_ACQUIRE)) {
        uint32_t header = header_at(ring, *ring->consumed);
        if (header & BPF_RINGBUF_BUSY_BIT)
            break;
        if (header == sizeof(struct bpf_sample))
            return record_at(ring, *ring->consumed);
        bpf_ring_consume(ring);
    }
    return NULL;
}

static Stack find_pages(BpfRing *ring, const struct bpf_sample *sample) {
    Word first = sample->stack_start / BPF_PAGE_SIZE, n_slots = 0;
    unsigned long position = *ring->consumed;
    unsigned long end = __atomic_load_n(ring->produced, __ATOMIC_ACQUIRE);
    for (uint32_t found = 0;
         found < sample->n_pages && (position = position_after(ring, position)) != end;) {
        const struct bpf_page *page = record_at(ring, position);
        if (header_at(ring, position) != sizeof(*page) || page->tag != sample->tag)
            continue;
        while (n_slots < page->index)
            ring->pages[n_slots++] = NULL;
        ring->pages[n_slots++] =
            page->bytes - (page->index == 0 ? sample->stack_start % BPF_PAGE_SIZE : 0);
        found++;
    }
    Word copied_end = MAX((first + n_slots) * BPF_PAGE_SIZE, sample->stack_start);
    return (Stack){sample->stack_start, MIN(sample->stack_end, copied_end), NULL, ring->pages,
                   sample->flags & BPF_SAMPLE_CAPPED};
}

static void find_notes(BpfRing *ring, const struct bpf_sample *sample, Sample *ret) {
    unsigned long position = *ring->consumed;
    unsigned long end = __atomic_load_n(ring->produced, __ATOMIC_ACQUIRE);
    g_ptr_array_set_size(ring->notes, 0);
    while (ring->notes->len < sample->n_notes &&
           (position = position_after(ring, position)) != end) {
        const struct bpf_note *note = record_at(ring, position);
        if (header_at(ring, position) == sizeof(*note) && note->tag == sample->tag)
            g_ptr_array_add(ring->notes, (gpointer)note);
    }
    ret->notes = (const struct bpf_note *const *)ring->notes->pdata;
    ret->n_notes = ring->notes->len;
    ret->program = sample->program;
    ret->program_run = sample->program_run;
    ret->thread_pointer = sample->thread_pointer;
    ret->flags |= sample->flags & BPF_SAMPLE_KNOWN_RUNTIME ? SAMPLE_KNOWN_RUNTIME : 0;
}

/* Each step of a walk waits for the last, so the CPU would fetch these lines one at a time. */
static void prefetch_innermost(const Stack *stack) {
    enum { REACH = 2048, CACHE_LINE = 64 };
    for (Word at = stack->start; at < stack->end && at - stack->start < REACH; at += CACHE_LINE) {
        const uint8_t *page = stack->pages[at / BPF_PAGE_SIZE - stack->start / BPF_PAGE_SIZE];
        if (page)
            __builtin_prefetch(page + at % BPF_PAGE_SIZE);
    }
}

void bpf_ring_read(BpfRing *ring, Sample *ret) {
    static const uint8_t order[] = {PT_REGS_ORDER};
    const struct bpf_sample *sample = record_at(ring, *ring->consumed);
    *ret = (Sample){
        .time = (int64_t)sample->time,
        .born_at = (int64_t)sample->born_at,
        .weight = sample->weight,
        .cgroup_id = sample->cgroup_id,
        .pid = sample->pid,
        .tid = sample->tid,
        .uid = sample->uid,
        .cpu = sample->cpu,
        .perf_map_size = sample->perf_map_size,
        .events = sample->events,
        .flags = (sample->flags & BPF_SAMPLE_NO_USER ? SAMPLE_NO_USER : 0) |
                 (sample->flags & BPF_SAMPLE_IN_EXEC ? SAMPLE_IN_EXEC : 0) |
                 (sample->flags & BPF_SAMPLE_TOP_UNKNOWN ? SAMPLE_TOP_UNKNOWN : 0) |
                 (sample->flags & BPF_SAMPLE_NO_STACK ? SAMPLE_NO_STACK : 0) |
                 (PT_REGS_IS_COMPAT(sample->registers) ? SAMPLE_FOREIGN_ABI : 0),
        .n_kernel_frames = sample->n_kernel_frames - sample->n_hidden_frames,
        .kernel_frames = (const uint64_t *)sample->kernel_frames + sample->n_hidden_frames,
        .stack = find_pages(ring, sample),
    };
    if (sample->program)
        find_notes(ring, sample, ret);
    prefetch_innermost(&ret->stack);
    memcpy(ret->thread, sample->thread, sizeof(ret->thread) - 1);
    for (size_t i = 0; i < G_N_ELEMENTS(order); i++)
        if (order[i] != REG_NONE)
            ret->registers.value[order[i]] = sample->registers[i];
}
