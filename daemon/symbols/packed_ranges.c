#include "daemon/symbols/packed_ranges.h"

enum { BLOCK_BYTES = 512, MAX_PAYLOAD = 32 << 10, SHARED_BITS = 3, SHARED_MORE = 7 };
#define NO_BLOCK UINT32_MAX

/* A record is these numbers, and then the bytes of its payload that are not shared:
 *     the range's length, doubled, plus one if there is a gap before it;  the gap, if so
 *     how many bytes follow, then SHARED_BITS for how many are shared;    more, if SHARED_MORE
 * Each payload is written over those before it in its block, and shares what it leaves unchanged at
 * the beginning. So a short one does not keep two long ones apart. */
typedef struct {
    uint64_t start;
    uint32_t offset, size;
} Block;

struct PackedRanges {
    GArray *blocks;
    GByteArray *stored;
    uint8_t *payload;

    uint32_t run_start;
    uint64_t last_end;
    bool writing;   /* To the last block. */
    size_t written; /* The length of its longest payload. */

    uint32_t open; /* The block that is being read. */
    Cursor unread;
    PackedRange current;
};

#define block_at(ranges, i) (&g_array_index((ranges)->blocks, Block, i))

PackedRanges *packed_ranges_new(void) {
    PackedRanges *ranges = g_new(PackedRanges, 1);
    *ranges = (PackedRanges){.blocks = g_array_new(FALSE, FALSE, sizeof(Block)),
                             .stored = g_byte_array_new(),
                             .open = NO_BLOCK};
    return ranges;
}

void packed_ranges_free(PackedRanges *ranges) {
    if (!ranges)
        return;
    g_array_unref(ranges->blocks);
    g_byte_array_unref(ranges->stored);
    g_free(ranges->payload);
    g_free(ranges);
}

static uint8_t *payload_buffer(PackedRanges *ranges) {
    if (!ranges->payload)
        ranges->payload = g_malloc(MAX_PAYLOAD);
    return ranges->payload;
}

void packed_ranges_add(PackedRanges *ranges, uint64_t start, uint64_t end, const void *payload,
                       size_t size) {
    g_assert(size <= MAX_PAYLOAD);
    start = MAX(start, ranges->last_end);
    if (start >= end)
        return;
    end = start + MIN(end - start, UINT64_MAX >> 1);
    ranges->open = NO_BLOCK;
    if (!ranges->writing) {
        g_array_append_vals(ranges->blocks, &(Block){start, ranges->stored->len, 0}, 1);
        ranges->last_end = start;
        ranges->written = 0;
    }
    const uint8_t *bytes = payload;
    uint8_t *earlier = payload_buffer(ranges);
    size_t shared = 0;
    for (size_t most = MIN(size, ranges->written);
         shared < most && bytes[shared] == earlier[shared];)
        shared++;
    size_t fresh = size - shared;

    uint8_t record[4 * PACKED_NUMBER_MAX + MAX_PAYLOAD];
    uint8_t *at = packed_put(record, (end - start) << 1 | (start > ranges->last_end));
    if (start > ranges->last_end)
        at = packed_put(at, start - ranges->last_end);
    at = packed_put(at, fresh << SHARED_BITS | MIN(shared, (size_t)SHARED_MORE));
    if (shared >= SHARED_MORE)
        at = packed_put(at, shared - SHARED_MORE);
    if (fresh > 0) {
        memcpy(earlier + shared, bytes + shared, fresh);
        at = mempcpy(at, bytes + shared, fresh);
    }
    g_byte_array_append(ranges->stored, record, at - record);

    Block *block = block_at(ranges, ranges->blocks->len - 1);
    block->size += at - record;
    ranges->writing = block->size < BLOCK_BYTES;
    ranges->written = MAX(ranges->written, size);
    ranges->last_end = end;
}

PackedRun packed_ranges_end_run(PackedRanges *ranges) {
    PackedRun run = {ranges->run_start, ranges->blocks->len - ranges->run_start};
    ranges->run_start = ranges->blocks->len;
    ranges->last_end = 0;
    ranges->writing = false;
    return run;
}

static void read_record(Cursor *unread, uint8_t *payload, PackedRange *range) {
    uint64_t length = packed_take(unread);
    range->start = range->end + (length & 1 ? packed_take(unread) : 0);
    range->end = range->start + (length >> 1);
    size_t sizes = packed_take(unread), shared = sizes & SHARED_MORE, fresh = sizes >> SHARED_BITS;
    if (shared == SHARED_MORE)
        shared += packed_take(unread);
    memcpy(payload + shared, unread->at, fresh);
    cursor_take(unread, fresh);
    range->payload = (Cursor){payload, shared + fresh};
}

bool packed_ranges_find(PackedRanges *ranges, PackedRun run, uint64_t address, PackedRange *ret) {
    uint32_t low = run.first_block, high = low + run.n_blocks;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (block_at(ranges, middle)->start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == run.first_block)
        return false;
    if (ranges->open != low - 1 || address < ranges->current.start) {
        const Block *block = block_at(ranges, ranges->open = low - 1);
        ranges->unread = (Cursor){ranges->stored->data + block->offset, block->size};
        ranges->current = (PackedRange){.start = block->start, .end = block->start};
    }
    uint8_t *payload = payload_buffer(ranges);
    PackedRange range = ranges->current;
    Cursor unread = ranges->unread;
    while (range.end <= address && unread.left > 0)
        read_record(&unread, payload, &range);
    ranges->current = *ret = range;
    ranges->unread = unread;
    return range.start <= address && address < range.end;
}

size_t packed_ranges_rest(PackedRanges *ranges) {
    g_clear_pointer(&ranges->payload, g_free);
    ranges->open = NO_BLOCK;
    return ranges->stored->len + ranges->blocks->len * sizeof(Block);
}
