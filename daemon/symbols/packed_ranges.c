#include "daemon/symbols/packed_ranges.h"

#include <zstd.h>

/* Below level 1, zstd leaves out Huffman coding, whose tables take most of a small block's time. */
enum { BLOCK_BYTES = 3072, LEAST_TO_COMPRESS = 128, ZSTD_LEVEL = -1 };
#define NO_BLOCK UINT32_MAX

/* Its records are: the gap since the last range, the length, the payload's size, the payload. */
typedef struct {
    uint64_t start;
    uint32_t offset;
    uint16_t stored_size, plain_size; /* Equal if it is not compressed. */
} Block;

struct PackedRanges {
    bool compress;
    GArray *blocks;
    GByteArray *stored;

    uint32_t run_start;
    uint64_t block_start, last_end;

    /* The block being written, or else block `open`, as far as it has been read. */
    uint8_t *plain;
    size_t plain_size;
    uint32_t open;
    Cursor unread;
    PackedRange current;
};

/* Leaves room in a Block's sizes. */
enum { MAX_PAYLOAD = 32 << 10, PLAIN_CAPACITY = BLOCK_BYTES + 3 * PACKED_NUMBER_MAX + MAX_PAYLOAD };

PackedRanges *packed_ranges_new(bool compress) {
    PackedRanges *ranges = g_new(PackedRanges, 1);
    *ranges = (PackedRanges){.compress = compress,
                             .blocks = g_array_new(FALSE, FALSE, sizeof(Block)),
                             .stored = g_byte_array_new(),
                             .open = NO_BLOCK};
    return ranges;
}

void packed_ranges_free(PackedRanges *ranges) {
    if (!ranges)
        return;
    g_array_unref(ranges->blocks);
    g_byte_array_unref(ranges->stored);
    g_free(ranges->plain);
    g_free(ranges);
}

static uint8_t *plain_buffer(PackedRanges *ranges) {
    if (!ranges->plain)
        ranges->plain = g_malloc(PLAIN_CAPACITY);
    return ranges->plain;
}

static void store_block(PackedRanges *ranges) {
    static ZSTD_CCtx *compressor;
    size_t size = ranges->plain_size;
    Block block = {ranges->block_start, ranges->stored->len, size, size};
    g_byte_array_append(ranges->stored, ranges->plain, size);
    if (ranges->compress && size >= LEAST_TO_COMPRESS &&
        (compressor || (compressor = ZSTD_createCCtx()))) {
        uint8_t *into = ranges->stored->data + block.offset;
        size_t packed =
            ZSTD_compressCCtx(compressor, into, size - 1, ranges->plain, size, ZSTD_LEVEL);
        if (ZSTD_isError(packed))
            memcpy(into, ranges->plain, size);
        else
            block.stored_size = packed;
        g_byte_array_set_size(ranges->stored, block.offset + block.stored_size);
    }
    g_array_append_val(ranges->blocks, block);
    ranges->plain_size = 0;
}

void packed_ranges_add(PackedRanges *ranges, uint64_t start, uint64_t end, const void *payload,
                       size_t size) {
    g_assert(size <= MAX_PAYLOAD);
    start = MAX(start, ranges->last_end);
    if (start >= end)
        return;
    ranges->open = NO_BLOCK;
    if (ranges->plain_size == 0)
        ranges->block_start = ranges->last_end = start;
    uint8_t *at = plain_buffer(ranges) + ranges->plain_size;
    at = packed_put(packed_put(packed_put(at, start - ranges->last_end), end - start), size);
    if (size > 0)
        memcpy(at, payload, size);
    ranges->plain_size = at + size - ranges->plain;
    ranges->last_end = end;
    if (ranges->plain_size >= BLOCK_BYTES)
        store_block(ranges);
}

PackedRun packed_ranges_end_run(PackedRanges *ranges) {
    if (ranges->plain_size > 0)
        store_block(ranges);
    PackedRun run = {ranges->run_start, ranges->blocks->len - ranges->run_start};
    ranges->run_start = ranges->blocks->len;
    ranges->last_end = 0;
    return run;
}

static bool open_block(PackedRanges *ranges, uint32_t number) {
    static ZSTD_DCtx *decompressor;
    const Block *block = &g_array_index(ranges->blocks, Block, number);
    const uint8_t *bytes = ranges->stored->data + block->offset;
    if (block->stored_size != block->plain_size) {
        if (ranges->open != number &&
            (!(decompressor || (decompressor = ZSTD_createDCtx())) ||
             ZSTD_decompressDCtx(decompressor, plain_buffer(ranges), PLAIN_CAPACITY, bytes,
                                 block->stored_size) != block->plain_size))
            return false;
        bytes = ranges->plain;
    }
    ranges->open = number;
    ranges->unread = (Cursor){bytes, block->plain_size};
    ranges->current = (PackedRange){.start = block->start, .end = block->start};
    return true;
}

bool packed_ranges_find(PackedRanges *ranges, PackedRun run, uint64_t address, PackedRange *ret) {
    uint32_t low = run.first_block, high = low + run.n_blocks;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (g_array_index(ranges->blocks, Block, middle).start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == run.first_block)
        return false;
    if ((ranges->open != low - 1 || address < ranges->current.start) &&
        !open_block(ranges, low - 1))
        return false;

    PackedRange range = ranges->current;
    Cursor unread = ranges->unread;
    while (range.end <= address && unread.left > 0) {
        range.start = range.end + packed_take(&unread);
        range.end = range.start + packed_take(&unread);
        range.payload.left = packed_take(&unread);
        range.payload.at = cursor_take(&unread, range.payload.left);
    }
    ranges->current = *ret = range;
    ranges->unread = unread;
    return range.start <= address && address < range.end;
}

size_t packed_ranges_rest(PackedRanges *ranges) {
    g_clear_pointer(&ranges->plain, g_free);
    ranges->open = NO_BLOCK;
    return ranges->stored->len + ranges->blocks->len * sizeof(Block);
}
