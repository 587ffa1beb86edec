#include "common/table.h"

#include <glib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { SMALLEST_CAPACITY = 16, CACHE_LINE = 64 };

/* There are twice as many slots as there is room for rows. */
static inline __attribute__((always_inline)) uint32_t *probe(const Table *table, const void *key,
                                                             size_t key_size) {
    uint32_t mask = table->capacity * 2 - 1;
    for (uint32_t i = (uint32_t)XXH3_64bits(key, key_size);; i++) {
        uint32_t *slot = &table->slots[i & mask];
        if (*slot == 0 ||
            memcmp(table->rows + (size_t)(*slot - 1) * table->row_size, key, key_size) == 0)
            return slot;
    }
}

/* With the size of a common key known, hashing and comparing it take a few instructions. */
static uint32_t *find_slot(const Table *table, const void *key) {
    switch (table->key_size) {
    case 8:
        return probe(table, key, 8);
    case 12:
        return probe(table, key, 12);
    case 16:
        return probe(table, key, 16);
    default:
        return probe(table, key, table->key_size);
    }
}

static void make_room(Table *table, uint32_t n_more) {
    uint32_t capacity = MAX(table->capacity, SMALLEST_CAPACITY);
    while (capacity - table->length < n_more)
        capacity *= 2;
    if (capacity != table->capacity)
        table->rows = g_realloc_n(table->rows, capacity, table->row_size);
    table->capacity = capacity;
    g_clear_pointer(&table->slots, g_free);
}

static void make_index(Table *table) {
    table->slots = g_new0(uint32_t, (size_t)table->capacity * 2);
    for (uint32_t i = table->length; i-- > 0;)
        *find_slot(table, table->rows + (size_t)i * table->row_size) = i + 1;
}

uint32_t table_intern(Table *table, const void *row) {
    if (table->length == table->capacity)
        make_room(table, 1);
    if (!table->slots)
        make_index(table);
    uint32_t *slot = find_slot(table, row);
    if (*slot == 0) {
        memcpy(table->rows + (size_t)table->length * table->row_size, row, table->row_size);
        *slot = ++table->length;
    }
    return *slot - 1;
}

uint32_t table_append(Table *table, const void *rows, uint32_t count) {
    uint32_t first = table->length;
    if (count == 0)
        return first;
    make_room(table, count);
    memcpy(table->rows + (size_t)first * table->row_size, rows, (size_t)count * table->row_size);
    table->length += count;
    return first;
}

void table_reserve(Table *table, uint32_t n_rows) {
    if (n_rows <= table->capacity)
        return;
    make_room(table, n_rows - table->length);
    make_index(table);
}

uint32_t table_find(const Table *table, const void *key) {
    if (table->slots)
        return *find_slot(table, key) - 1;
    for (uint32_t i = 0; i < table->length; i++)
        if (memcmp(table->rows + (size_t)i * table->row_size, key, table->key_size) == 0)
            return i;
    return TABLE_NONE;
}

static void read_through(const volatile uint8_t *bytes, size_t size) {
    for (size_t at = 0; at < size; at += CACHE_LINE)
        (void)bytes[at];
}

void table_warm(const Table *table, uint32_t n_lookups) {
    /* A lookup misses the cache twice, and each miss costs as much as streaming many lines. */
    enum { LINES_PER_LOOKUP = 16 };
    if (!table->slots || table_bytes(table) / CACHE_LINE / LINES_PER_LOOKUP > n_lookups)
        return;
    read_through(table->rows, (size_t)table->length * table->row_size);
    read_through((const uint8_t *)table->slots, (size_t)table->capacity * 2 * sizeof(uint32_t));
}

size_t table_bytes(const Table *table) {
    return (size_t)table->capacity * (table->row_size + 2 * sizeof(uint32_t));
}

void table_clear(Table *table) {
    g_free(table->rows);
    g_free(table->slots);
    *table = (Table){.row_size = table->row_size, .key_size = table->key_size};
}
