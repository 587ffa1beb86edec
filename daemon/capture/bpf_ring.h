/* Reads samples from the BPF ring where they lie. libbpf's reader hands over one record at a time
 * and cannot look ahead, which would mean copying every stack. */
#pragma once

#include <glib.h>

#include "daemon/capture/bpf_abi.h"
#include "daemon/capture/fleeting.h"
#include "daemon/capture/sample.h"
#include "daemon/runtime/notes_abi.h"

typedef struct {
    unsigned long *consumed;
    const unsigned long *produced;
    const uint8_t *data; /* Mapped twice over, so no record wraps. */
    size_t size;
    const uint8_t *pages[BPF_MAX_PAGES];
    GPtrArray *notes;
} BpfRing;

int bpf_ring_map(BpfRing *ring, int fd, size_t size);
void bpf_ring_unmap(BpfRing *ring);

/* Notes whose samples are waiting. */
void bpf_ring_look_ahead(const BpfRing *ring, Fleeting *fleeting);

/* The next sample, if it is complete. */
const struct bpf_sample *bpf_ring_peek(BpfRing *ring);
/* Describes the sample that was peeked at; valid until it is consumed. */
void bpf_ring_read(BpfRing *ring, Sample *ret);
void bpf_ring_consume(BpfRing *ring);
