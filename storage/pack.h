/* The encoding of every blob in a database: a few streams of variable-length numbers and text, each
 * compressed by itself so that like is coded with like, and a checksum.
 *
 *     stream count, {size, stored size unless empty, bytes} for each, 4 bytes of XXH3 */
#pragma once

#include <glib.h>
#include <zstd.h>

#include "common/cursor.h"

enum { PACK_STREAMS = 8, PACK_MAX_SIZE = 256 << 20 };

typedef struct {
    GString *streams[PACK_STREAMS];
} Pack;

void pack_clear(Pack *pack);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pack, pack_clear)

void pack_number(Pack *pack, unsigned stream, uint64_t number);
void pack_text(Pack *pack, unsigned stream, const char *text);
/* For a stream that is mostly all zeros, and is read with unpack_optional(). */
void pack_trim_zeros(Pack *pack, unsigned stream);
size_t pack_size(const Pack *pack);
/* Without a compressor, the streams are stored as they are. */
GBytes *pack_finish(const Pack *pack, ZSTD_CCtx *compressor);

/* A number that is small if `value` is near `base`, on either side. */
static inline uint64_t pack_near_code(uint64_t value, uint64_t base) {
    uint64_t difference = value - base;
    return (difference << 1) ^ -(difference >> 63);
}

static inline void pack_near(Pack *pack, unsigned stream, uint64_t value, uint64_t base) {
    pack_number(pack, stream, pack_near_code(value, base));
}

/* Reading past a stream's end gives zeros and sets `bad`, so one check at the end is enough. */
typedef struct {
    Cursor streams[PACK_STREAMS];
    uint8_t *memory;
    size_t size;
    bool bad;
} Unpack;

bool pack_is_intact(const void *blob, size_t size);
/* -EBADMSG, or -E2BIG if the streams would take more than `limit` bytes. */
int unpack_open(Unpack *unpack, const void *blob, size_t size, ZSTD_DCtx *decompressor,
                size_t limit);
void unpack_clear(Unpack *unpack);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Unpack, unpack_clear)

/* Valid until unpack_clear(). */
const char *unpack_text(Unpack *unpack, unsigned stream);

/* False, with the cursor left alone, if no whole number is there. */
static inline bool pack_take(Cursor *cursor, uint64_t *ret) {
    enum { LONGEST_NUMBER = 10 };
    uint64_t number = 0;
    for (size_t i = 0; i < cursor->left && i < LONGEST_NUMBER; i++) {
        number |= (uint64_t)(cursor->at[i] & 0x7f) << (7 * i);
        if (G_LIKELY(cursor->at[i] < 0x80)) {
            *cursor = (Cursor){cursor->at + i + 1, cursor->left - i - 1};
            *ret = number;
            return true;
        }
    }
    return false;
}

static inline uint64_t unpack_number(Unpack *unpack, unsigned stream) {
    uint64_t number = 0;
    if (!pack_take(&unpack->streams[stream], &number))
        unpack->bad = true;
    return number;
}

static inline uint64_t unpack_optional(Unpack *unpack, unsigned stream) {
    return unpack->streams[stream].left ? unpack_number(unpack, stream) : 0;
}

static inline uint64_t pack_undo_near(uint64_t code, uint64_t base) {
    return base + ((code >> 1) ^ -(code & 1));
}

static inline uint64_t unpack_near(Unpack *unpack, unsigned stream, uint64_t base) {
    return pack_undo_near(unpack_number(unpack, stream), base);
}

/* A number that must be below `limit`; otherwise 0, and `bad` is set. */
static inline uint64_t unpack_below(Unpack *unpack, unsigned stream, uint64_t limit) {
    uint64_t number = unpack_number(unpack, stream);
    unpack->bad |= number >= limit;
    return number < limit ? number : 0;
}

/* How many items follow, where each takes at least a byte of the stream `items`. */
static inline uint32_t unpack_count(Unpack *unpack, unsigned stream, unsigned items) {
    return (uint32_t)unpack_below(unpack, stream, (uint64_t)unpack->streams[items].left + 1);
}
