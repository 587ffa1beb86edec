/* Ranges of addresses, of which the newest that covers an address wins. They are kept in sorted
 * layers that are merged as they grow, so that adding one is cheap however many there are. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct {
    uint64_t start;
    uint32_t size;
    uint32_t value; /* Not 0, and greater for later ones. */
} CodeRange;

/* Past this many, the oldest are forgotten. */
enum { CODE_RANGES_MAX = 1 << 20 };

/* An array of layers, to be unreferenced. */
GPtrArray *code_ranges_new(void);
void code_ranges_add(GPtrArray *layers, CodeRange range);
/* 0 if none covers it. */
uint32_t code_ranges_find(const GPtrArray *layers, uint64_t address);
