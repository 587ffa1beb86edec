/* Bounded reading of bytes that someone else wrote. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    const uint8_t *at;
    size_t left;
} Cursor;

/* The next `size` bytes, unaligned, or NULL if there are fewer. */
static inline const void *cursor_take(Cursor *cursor, size_t size) {
    if (size > cursor->left)
        return NULL;
    const uint8_t *bytes = cursor->at;
    cursor->at += size;
    cursor->left -= size;
    return bytes;
}

static inline bool cursor_copy(Cursor *cursor, void *into, size_t size) {
    const void *bytes = cursor_take(cursor, size);
    if (bytes)
        memcpy(into, bytes, size);
    return bytes != NULL;
}

#define cursor_read(cursor, pointer) cursor_copy((cursor), (pointer), sizeof(*(pointer)))

/* The next NUL-terminated string, or NULL if it has no end. */
static inline const char *cursor_string(Cursor *cursor) {
    const uint8_t *end = cursor->left ? memchr(cursor->at, 0, cursor->left) : NULL;
    return end ? cursor_take(cursor, (size_t)(end - cursor->at) + 1) : NULL;
}
