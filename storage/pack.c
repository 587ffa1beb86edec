#include "storage/pack.h"

#include <errno.h>
#include <xxhash.h>

enum { SHORTEST_COMPRESSED = 64 };

void pack_clear(Pack *pack) {
    for (unsigned i = 0; i < PACK_STREAMS; i++)
        if (pack->streams[i])
            g_string_free(g_steal_pointer(&pack->streams[i]), TRUE);
}

static GString *stream_of(Pack *pack, unsigned stream) {
    if (!pack->streams[stream])
        pack->streams[stream] = g_string_sized_new(255);
    return pack->streams[stream];
}

static void append_number(GString *bytes, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        g_string_append_c(bytes, (char)(number | 0x80));
    g_string_append_c(bytes, (char)number);
}

void pack_number(Pack *pack, unsigned stream, uint64_t number) {
    append_number(stream_of(pack, stream), number);
}

void pack_text(Pack *pack, unsigned stream, const char *text) {
    g_string_append_len(stream_of(pack, stream), text, (gssize)strlen(text) + 1);
}

void pack_trim_zeros(Pack *pack, unsigned stream) {
    GString *bytes = pack->streams[stream];
    while (bytes && bytes->len > 0 && bytes->str[bytes->len - 1] == 0)
        bytes->len--;
}

size_t pack_size(const Pack *pack) {
    size_t size = 0;
    for (unsigned i = 0; i < PACK_STREAMS; i++)
        size += pack->streams[i] ? pack->streams[i]->len : 0;
    return size;
}

static uint32_t checksum(const void *bytes, size_t size) {
    return GUINT32_TO_LE((uint32_t)XXH3_64bits(bytes, size));
}

static void append_stream(GString *blob, const GString *stream, ZSTD_CCtx *compressor) {
    size_t size = stream ? stream->len : 0;
    append_number(blob, size);
    if (size == 0)
        return;
    g_autofree char *compressed = NULL;
    size_t stored = size;
    if (compressor && size >= SHORTEST_COMPRESSED) {
        compressed = g_malloc(size);
        size_t result = ZSTD_compress2(compressor, compressed, size - 1, stream->str, size);
        stored = ZSTD_isError(result) ? size : result;
    }
    append_number(blob, stored);
    g_string_append_len(blob, stored < size ? compressed : stream->str, (gssize)stored);
}

GBytes *pack_finish(const Pack *pack, ZSTD_CCtx *compressor) {
    unsigned n_streams = PACK_STREAMS;
    while (n_streams > 0 && !(pack->streams[n_streams - 1] && pack->streams[n_streams - 1]->len))
        n_streams--;
    GString *blob = g_string_new(NULL);
    append_number(blob, n_streams);
    for (unsigned i = 0; i < n_streams; i++)
        append_stream(blob, pack->streams[i], compressor);
    uint32_t sum = checksum(blob->str, blob->len);
    g_string_append_len(blob, (const char *)&sum, sizeof(sum));
    return g_string_free_to_bytes(blob);
}

bool pack_is_intact(const void *blob, size_t size) {
    if (size <= sizeof(uint32_t))
        return false;
    uint32_t sum = checksum(blob, size - sizeof(sum));
    return memcmp(&sum, (const char *)blob + size - sizeof(sum), sizeof(sum)) == 0;
}

int unpack_open(Unpack *unpack, const void *blob, size_t size, ZSTD_DCtx *decompressor,
                size_t limit) {
    unpack_clear(unpack);
    if (!pack_is_intact(blob, size))
        return -EBADMSG;
    Unpack outer = {.streams = {{blob, size - sizeof(uint32_t)}}};
    Cursor stored[PACK_STREAMS] = {0};
    size_t sizes[PACK_STREAMS] = {0}, total = 0;
    unsigned n_streams = unpack_below(&outer, 0, PACK_STREAMS + 1);
    for (unsigned i = 0; i < n_streams; i++) {
        sizes[i] = unpack_below(&outer, 0, PACK_MAX_SIZE - total + 1);
        total += sizes[i];
        stored[i].left = sizes[i] ? unpack_below(&outer, 0, sizes[i] + 1) : 0;
        stored[i].at = cursor_take(&outer.streams[0], stored[i].left);
        if (outer.bad || !stored[i].at)
            return -EBADMSG;
    }
    if (total > limit)
        return -E2BIG;

    uint8_t *at = unpack->memory = g_malloc(total + 1);
    unpack->size = total;
    for (unsigned i = 0; i < n_streams; at += sizes[i++]) {
        if (stored[i].left == sizes[i])
            memcpy(at, stored[i].at, sizes[i]);
        else if (ZSTD_decompressDCtx(decompressor, at, sizes[i], stored[i].at, stored[i].left) !=
                 sizes[i])
            return -EBADMSG;
        unpack->streams[i] = (Cursor){at, sizes[i]};
    }
    return 0;
}

void unpack_clear(Unpack *unpack) {
    g_free(unpack->memory);
    *unpack = (Unpack){0};
}

const char *unpack_text(Unpack *unpack, unsigned stream) {
    const char *text = cursor_string(&unpack->streams[stream]);
    unpack->bad |= !text;
    return text ? text : "";
}
