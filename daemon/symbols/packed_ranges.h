/* Address ranges, each with a few bytes of payload, kept in small blocks in which neighbours share
 * their beginnings. Symbol tables and line tables are held for as long as the daemon runs but read
 * only when a frame is new, so a short scan for each lookup saves most of the memory. */
#pragma once

#include <glib.h>

#include "common/cursor.h"

typedef struct PackedRanges PackedRanges;

/* Ranges that were added together, and are searched together. */
typedef struct {
    uint32_t first_block, n_blocks;
} PackedRun;

typedef struct {
    uint64_t start, end;
    Cursor payload; /* Valid until the next call on the same object. */
} PackedRange;

PackedRanges *packed_ranges_new(void);
void packed_ranges_free(PackedRanges *ranges);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PackedRanges, packed_ranges_free)

/* In order of address: the part of a range that its run already has is left out. */
void packed_ranges_add(PackedRanges *ranges, uint64_t start, uint64_t end, const void *payload,
                       size_t size);
PackedRun packed_ranges_end_run(PackedRanges *ranges);

/* Between runs. Fastest when addresses come in order. */
bool packed_ranges_find(PackedRanges *ranges, PackedRun run, uint64_t address, PackedRange *ret);

/* Frees the working buffers, between runs. Returns the memory that is still held. */
size_t packed_ranges_rest(PackedRanges *ranges);

/* Numbers for payloads, seven bits to a byte. Returns where the next one goes. */
enum { PACKED_NUMBER_MAX = 10 };
static inline uint8_t *packed_put(uint8_t *into, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        *into++ = (uint8_t)number | 0x80;
    *into++ = (uint8_t)number;
    return into;
}

/* Only for what packed_put() wrote. */
static inline uint64_t packed_take(Cursor *cursor) {
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
        uint8_t byte = *cursor->at++;
        cursor->left--;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
}
