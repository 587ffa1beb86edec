#include "daemon/runtime/named_frame.h"

#include <xxhash.h>

enum { KEY_BITS = 61 }; /* The store has its own uses for an offset's highest bits. */

struct NamedFrame {
    const char *image;
    uint64_t image_key, key, function_key;
    uint32_t kind, n_calls;
    NamedCall calls[]; /* Their text follows. */
};

static uint64_t hash_text(const char *text, uint64_t seed) {
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static const char *keep_text(char **room, const char *text) {
    char *copy = *room;
    *room = stpcpy(copy, text ? text : "") + 1;
    return copy;
}

NamedFrame *named_frame_new(ImageKind kind, const char *image, const NamedCall *calls,
                            unsigned n_calls) {
    size_t size = sizeof(NamedFrame) + n_calls * sizeof(NamedCall);
    for (unsigned i = 0; i < n_calls; i++)
        size += strlen(calls[i].name) + (calls[i].file ? strlen(calls[i].file) : 0) + 2;
    NamedFrame *frame = g_atomic_rc_box_alloc(size);
    *frame = (NamedFrame){image, hash_text(image, kind), 0, 0, kind, n_calls};
    char *room = (char *)(frame->calls + n_calls);
    for (unsigned i = 0; i < n_calls; i++) {
        NamedCall *call = &frame->calls[i];
        *call = calls[i];
        call->name = keep_text(&room, call->name);
        call->file = keep_text(&room, call->file);
        uint64_t function =
            hash_text(call->name, hash_text(call->file, frame->key + call->start_line));
        frame->key = XXH3_64bits_withSeed(&call->line, sizeof(call->line), function);
        frame->key >>= 64 - KEY_BITS;
        if (i == 0)
            frame->function_key = function >> (64 - KEY_BITS);
    }
    return frame;
}

NamedFrame *named_frame_ref(NamedFrame *frame) {
    return g_atomic_rc_box_acquire(frame);
}

void named_frame_unref(NamedFrame *frame) {
    if (frame)
        g_atomic_rc_box_release(frame);
}

size_t named_frame_bytes(const NamedFrame *frame) {
    return g_atomic_rc_box_get_size((gpointer)frame);
}

uint32_t named_frame_add_to(const NamedFrame *frame, Chunk *chunk) {
    ChunkImage row = {.key = frame->image_key, .kind = frame->kind};
    uint32_t image = table_find(&chunk->images, &row);
    if (image == TABLE_NONE) {
        row.path = chunk_add_text(chunk, frame->image);
        image = table_intern(&chunk->images, &row);
    }
    uint32_t number = chunk_add_frame(chunk, image, frame->key);
    if (chunk_frame(chunk, number)->naming != NAMING_PENDING)
        return number;
    g_autofree ChunkSource *sources = g_new(ChunkSource, frame->n_calls);
    for (unsigned i = 0; i < frame->n_calls; i++)
        sources[i] = (ChunkSource){.name = chunk_add_text(chunk, frame->calls[i].name),
                                   .file = chunk_add_text(chunk, frame->calls[i].file),
                                   .line = frame->calls[i].line,
                                   .start_line = frame->calls[i].start_line};
    chunk_name_frame(chunk, number, frame->n_calls ? NAMING_DEBUG_INFO : NAMING_STRIPPED,
                     frame->function_key, sources, frame->n_calls);
    return number;
}
