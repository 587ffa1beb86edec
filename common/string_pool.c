#include "common/string_pool.h"

#include <xxhash.h>

struct StringPool {
    GStringChunk *bytes;
    GPtrArray *by_id;
    GHashTable *ids;
};

/* C++ names run to kilobytes, which g_str_hash takes a byte at a time. */
static guint hash_text(gconstpointer text) {
    return (guint)XXH3_64bits(text, strlen(text));
}

StringPool *string_pool_new(void) {
    StringPool *pool = g_new(StringPool, 1);
    pool->bytes = g_string_chunk_new(4096);
    pool->by_id = g_ptr_array_new();
    pool->ids = g_hash_table_new(hash_text, g_str_equal);
    g_ptr_array_add(pool->by_id, "");
    return pool;
}

void string_pool_free(StringPool *pool) {
    if (!pool)
        return;
    g_hash_table_unref(pool->ids);
    g_ptr_array_unref(pool->by_id);
    g_string_chunk_free(pool->bytes);
    g_free(pool);
}

StringId string_pool_add(StringPool *pool, const char *text) {
    if (!text || !*text)
        return 0;
    StringId id = GPOINTER_TO_UINT(g_hash_table_lookup(pool->ids, text));
    if (id == 0) {
        char *copy = g_string_chunk_insert(pool->bytes, text);
        id = pool->by_id->len;
        g_ptr_array_add(pool->by_id, copy);
        g_hash_table_insert(pool->ids, copy, GUINT_TO_POINTER(id));
    }
    return id;
}

const char *string_pool_get(const StringPool *pool, StringId id) {
    return g_ptr_array_index(pool->by_id, id);
}

uint32_t string_pool_length(const StringPool *pool) {
    return pool->by_id->len;
}
