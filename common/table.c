#include "common/table.h"

#include <glib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

/* There are twice as many slots as there is room for rows. */
static uint32_t *find_slot(const Table *table, const void *key) {
    uint32_t mask = table->capacity * 2 - 1;
    for (uint32_t i = (uint32_t)XXH3_64bits(key, table->key_size);; i++) {
        uint32_t *slot = &table->slots[i & mask];
        if (*slot == 0 ||
            memcmp(table->rows + (size_t)(*slot - 1) * table->row_size, key, table->key_size) == 0)
            return slot;
    }
}

static void grow(Table *table) {
    table->capacity = table->capacity ? table->capacity * 2 : 16;
    table->rows = g_realloc_n(table->rows, table->capacity, table->row_size);
    g_free(table->slots);
    table->slots = g_new0(uint32_t, (size_t)table->capacity * 2);
    for (uint32_t i = 0; i < table->length; i++)
        *find_slot(table, table->rows + (size_t)i * table->row_size) = i + 1;
}

uint32_t table_intern(Table *table, const void *row) {
    if (table->length == table->capacity)
        grow(table);
    uint32_t *slot = find_slot(table, row);
    if (*slot == 0) {
        memcpy(table->rows + (size_t)table->length * table->row_size, row, table->row_size);
        *slot = ++table->length;
    }
    return *slot - 1;
}

uint32_t table_find(const Table *table, const void *key) {
    return table->length ? *find_slot(table, key) - 1 : TABLE_NONE;
}

size_t table_bytes(const Table *table) {
    return (size_t)table->capacity * (table->row_size + 2 * sizeof(uint32_t));
}

void table_clear(Table *table) {
    g_free(table->rows);
    g_free(table->slots);
    *table = (Table){.row_size = table->row_size, .key_size = table->key_size};
}
