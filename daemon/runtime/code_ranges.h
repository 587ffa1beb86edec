/* Ranges of addresses, of which the newest that covers an address wins. They are kept in sorted
 * layers that are merged as they grow, so that adding one is cheap however many there are. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t start;
    uint32_t size : 31;
    uint32_t is_successor : 1; /* It overlaps an older one. code_ranges_add() sets this. */
    uint32_t value;            /* Greater for later ones. */
} CodeRange;

/* Past this many, the oldest are forgotten. */
enum { CODE_RANGES_MAX = 1 << 20 };

/* An array of layers, to be unreferenced. */
GPtrArray *code_ranges_new(void);
/* Gives `is_successor`. */
bool code_ranges_add(GPtrArray *layers, CodeRange range);
/* NULL if none covers it. Valid until the next is added. */
const CodeRange *code_ranges_find(const GPtrArray *layers, uint64_t address);
