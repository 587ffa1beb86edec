#include "daemon/symbols/address_sort.h"

#include <stdint.h>
#include <string.h>

enum { DIGIT_BITS = 9, N_DIGITS = 1 << DIGIT_BITS };

static uint64_t key_of(const char *element) {
    uint64_t key;
    memcpy(&key, element, sizeof(key));
    return key;
}

static inline __attribute__((always_inline)) void sort(GArray *array, size_t size) {
    size_t total = size * array->len;
    uint64_t varying = 0, descents = 0;
    for (size_t at = size; at < total; at += size) {
        uint64_t before = key_of(array->data + at - size), key = key_of(array->data + at);
        varying |= before ^ key;
        descents += key < before;
    }
    if (descents == 0)
        return;

    g_autofree char *spare = g_malloc(total);
    char *from = array->data, *to = spare;
    for (unsigned shift = 0; shift < 64 && varying >> shift; shift += DIGIT_BITS) {
        size_t next[N_DIGITS + 1] = {0};
        for (size_t at = 0; at < total; at += size)
            next[(key_of(from + at) >> shift) % N_DIGITS + 1] += size;
        for (unsigned digit = 1; digit < N_DIGITS; digit++)
            next[digit] += next[digit - 1];
        for (size_t at = 0; at < total; at += size) {
            size_t *place = &next[(key_of(from + at) >> shift) % N_DIGITS];
            memcpy(to + *place, from + at, size);
            *place += size;
        }
        char *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != array->data)
        memcpy(array->data, from, total);
}

/* Elements of a known size are moved without a call. */
void address_sort(GArray *array) {
    size_t size = g_array_get_element_size(array);
    if (size == 16)
        sort(array, 16);
    else if (size == 24)
        sort(array, 24);
    else
        sort(array, size);
}
