/* An array of fixed-size rows, each found by its leading bytes (the key) and numbered in the order
 * it was added. Prefix trees and dictionaries take a lookup per frame of every sample; GHashTable
 * would need an allocation for each of their keys. Keys must have no padding bytes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TABLE_NONE UINT32_MAX

typedef struct {
    uint8_t *rows;
    uint32_t *slots; /* Open addressing: a row's number plus one, or 0. */
    uint32_t length, capacity;
    uint32_t row_size, key_size;
} Table;

/* A table of `Type` keyed by the members before `first_value`. */
#define TABLE_OF(Type, first_value)                                                                \
    ((Table){.row_size = sizeof(Type), .key_size = offsetof(Type, first_value)})
/* A table of `Type` keyed by the whole row. */
#define TABLE_SET_OF(Type) ((Table){.row_size = sizeof(Type), .key_size = sizeof(Type)})

/* Valid until the next row is added. */
#define table_at(table, Type, number) (&((Type *)(void *)(table)->rows)[number])

/* The number of the row with `row`'s key; `row` is copied in if there is none. */
uint32_t table_intern(Table *table, const void *row);
uint32_t table_find(const Table *table, const void *key);
/* Adds rows without looking for their keys, and gives the first one's number. Until the next
 * table_intern(), table_find() has to read every row. */
uint32_t table_append(Table *table, const void *rows, uint32_t count);
/* Makes room for so many rows at once, which spares indexing them again as it grows. */
void table_reserve(Table *table, uint32_t n_rows);
/* Brings a table that has lain unused into the cache, if that pays for so many lookups. */
void table_warm(const Table *table, uint32_t n_lookups);
size_t table_bytes(const Table *table);

/* Frees the rows; the table can be filled again. */
void table_clear(Table *table);
