#include "storage/backlog.h"

#include <zstd.h>

typedef struct {
    ChunkSpan span;
    size_t size, stored_size;
    char stored[];
} Entry;

void backlog_pop(Backlog *backlog) {
    g_autofree Entry *entry = g_queue_pop_head(&backlog->entries);
    backlog->bytes -= sizeof(Entry) + entry->stored_size;
}

static void drop_oldest(Backlog *backlog) {
    backlog_pop(backlog);
    backlog->dropped++;
}

void backlog_push(Backlog *backlog, const Chunk *chunk) {
    for (const GList *link = backlog->entries.tail; link && chunk->span.boot_key;
         link = link->prev) {
        const Entry *entry = link->data;
        if (entry->span.boot_key == chunk->span.boot_key &&
            entry->span.uptime == chunk->span.uptime)
            return;
    }
    g_autoptr(GBytes) encoded = chunk_encode(chunk);
    size_t size = g_bytes_get_size(encoded), bound = ZSTD_compressBound(size);
    g_autofree Entry *entry = g_malloc(sizeof(Entry) + bound);
    size_t stored_size =
        ZSTD_compress(entry->stored, bound, g_bytes_get_data(encoded, NULL), size, 1);
    if (ZSTD_isError(stored_size)) {
        backlog->dropped++;
        return;
    }
    *entry = (Entry){chunk->span, size, stored_size};
    g_queue_push_tail(&backlog->entries, g_memdup2(entry, sizeof(Entry) + stored_size));
    backlog->bytes += sizeof(Entry) + stored_size;
    while (backlog->bytes > BACKLOG_MAX_BYTES)
        drop_oldest(backlog);
}

Chunk *backlog_peek(Backlog *backlog) {
    for (const Entry *entry; (entry = g_queue_peek_head(&backlog->entries)); drop_oldest(backlog)) {
        g_autofree void *encoded = g_malloc(entry->size);
        Chunk *chunk;
        if (ZSTD_decompress(encoded, entry->size, entry->stored, entry->stored_size) ==
                entry->size &&
            chunk_decode(encoded, entry->size, &chunk) >= 0)
            return chunk;
    }
    return NULL;
}

void backlog_clear(Backlog *backlog) {
    g_queue_clear_full(&backlog->entries, g_free);
    backlog->bytes = 0;
}
