/* A chunk as bytes: its span, its strings, then each table as a count and rows. */
#include <errno.h>

#include "common/cursor.h"
#include "profile/chunk.h"

static void put_rows(GByteArray *out, const void *rows, uint32_t count, size_t row_size) {
    g_byte_array_append(out, (const void *)&count, sizeof(count));
    g_byte_array_append(out, rows, count * row_size);
}

#define TABLES_OF(chunk)                                                                           \
    {                                                                                              \
        &(chunk)->images, &(chunk)->frames, &(chunk)->nodes, &(chunk)->processes,                  \
            &(chunk)->events, &(chunk)->samples                                                    \
    }

GBytes *chunk_encode(const Chunk *chunk) {
    GByteArray *out = g_byte_array_new();
    g_byte_array_append(out, (const void *)&chunk->span, sizeof(chunk->span));
    uint32_t n_strings = string_pool_length(chunk->strings);
    g_byte_array_append(out, (const void *)&n_strings, sizeof(n_strings));
    for (StringId id = 0; id < n_strings; id++) {
        const char *text = chunk_text(chunk, id);
        g_byte_array_append(out, (const void *)text, strlen(text) + 1);
    }
    const Table *tables[] = TABLES_OF(chunk);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        put_rows(out, tables[i]->rows, tables[i]->length, tables[i]->row_size);
    put_rows(out, chunk->sources->data, chunk->sources->len, sizeof(ChunkSource));
    return g_byte_array_free_to_bytes(out);
}

static const uint8_t *take_rows(Cursor *cursor, size_t row_size, uint32_t *ret_count) {
    if (!cursor_read(cursor, ret_count) || *ret_count > cursor->left / row_size)
        return NULL;
    return cursor_take(cursor, *ret_count * row_size);
}

static bool read_parts(Cursor *cursor, Chunk *chunk) {
    uint32_t count;
    if (!cursor_read(cursor, &chunk->span) || !cursor_read(cursor, &count))
        return false;
    for (StringId id = 0; id < count; id++) {
        const char *text = cursor_string(cursor);
        if (!text || chunk_add_text(chunk, text) != id)
            return false;
    }
    Table *tables[] = TABLES_OF(chunk);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        const uint8_t *rows = take_rows(cursor, tables[i]->row_size, &count);
        if (!rows)
            return false;
        /* The long tables are seldom searched, and a row that is there twice does no harm. */
        if (tables[i] == &chunk->frames || tables[i] == &chunk->nodes ||
            tables[i] == &chunk->samples) {
            table_append(tables[i], rows, count);
            continue;
        }
        for (uint32_t row = 0; row < count; row++)
            if (table_intern(tables[i], rows + (size_t)row * tables[i]->row_size) != row)
                return false;
    }
    const uint8_t *sources = take_rows(cursor, sizeof(ChunkSource), &count);
    if (sources)
        g_array_append_vals(chunk->sources, sources, count);
    return sources && cursor->left == 0;
}

static bool are_strings(const Chunk *chunk, const StringId *ids, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (ids[i] >= string_pool_length(chunk->strings))
            return false;
    return true;
}

#define ARE_STRINGS(chunk, ...)                                                                    \
    are_strings(chunk, (StringId[]){__VA_ARGS__}, G_N_ELEMENTS(((StringId[]){__VA_ARGS__})))

static bool references_hold(const Chunk *chunk) {
    bool good = true;
    for (uint32_t i = 0; i < chunk->images.length; i++) {
        const ChunkImage *image = chunk_image(chunk, i);
        good &= image->kind < N_IMAGE_KINDS && ARE_STRINGS(chunk, image->path, image->build_id);
    }
    for (uint32_t i = 0; i < chunk->sources->len; i++) {
        const ChunkSource *source = chunk_source(chunk, i);
        good &= ARE_STRINGS(chunk, source->name, source->full, source->linkage, source->file);
    }
    for (uint32_t i = 0; i < chunk->frames.length; i++) {
        const ChunkFrame *frame = chunk_frame(chunk, i);
        good &= frame->image < chunk->images.length && frame->naming < N_NAMINGS &&
                (uint64_t)frame->first_source + frame->n_sources <= chunk->sources->len;
    }
    for (uint32_t i = 0; i < chunk->nodes.length; i++) {
        const ChunkNode *node = chunk_node(chunk, i);
        good &= (node->parent < i || node->parent == CHUNK_NO_NODE) &&
                node->frame < chunk->frames.length;
    }
    for (uint32_t i = 0; i < chunk->processes.length; i++) {
        const ChunkProcess *p = chunk_process(chunk, i);
        good &= ARE_STRINGS(chunk, p->comm, p->exe, p->build_id, p->user, p->unit, p->container_id,
                            p->container_name, p->pod, p->pod_namespace);
    }
    for (uint32_t i = 0; i < chunk->events.length; i++) {
        const ChunkEvent *event = chunk_event(chunk, i);
        good &= event->unit < N_EVENT_UNITS && ARE_STRINGS(chunk, event->name);
    }
    for (uint32_t i = 0; i < chunk->samples.length; i++) {
        const ChunkSample *sample = chunk_sample(chunk, i);
        good &= sample->process < chunk->processes.length && sample->event < chunk->events.length &&
                (sample->node < chunk->nodes.length || sample->node == CHUNK_NO_NODE) &&
                sample->end < N_STACK_ENDS && ARE_STRINGS(chunk, sample->thread);
    }
    return good;
}

int chunk_decode(const void *data, size_t size, Chunk **ret) {
    g_autoptr(Chunk) chunk = chunk_new();
    if (!read_parts(&(Cursor){data, size}, chunk) || !references_hold(chunk))
        return -EBADMSG;
    *ret = g_steal_pointer(&chunk);
    return 0;
}
