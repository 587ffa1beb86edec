/* The copy of a thread's stack that came with a sample. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "daemon/unwind/arch.h"

enum { STACK_PAGE_SIZE = 4096 };

/* The bytes are in one piece, or else page by page where the ring holds them. */
typedef struct {
    Word start, end;
    const uint8_t *flat;
    const uint8_t *const *pages; /* From the page that holds `start`; NULL for one never touched. */
    bool capped;                 /* The stack may go on past `end`. */
} Stack;

/* An untouched page reads as zero. */
static inline bool stack_read(const Stack *stack, Word address, Word *ret) {
    if (address < stack->start || address >= stack->end || stack->end - address < sizeof(Word) ||
        address % sizeof(Word) != 0)
        return false;
    const uint8_t *bytes;
    if (stack->flat) {
        bytes = stack->flat + (address - stack->start);
    } else {
        bytes = stack->pages[address / STACK_PAGE_SIZE - stack->start / STACK_PAGE_SIZE];
        bytes = bytes ? bytes + address % STACK_PAGE_SIZE : NULL;
    }
    *ret = 0;
    if (bytes)
        memcpy(ret, bytes, sizeof(Word));
    return true;
}

/* Fills `into` with the bytes, and describes that copy. */
static inline Stack stack_copy(const Stack *stack, uint8_t *into) {
    Word from = stack->start;
    for (Word at = from, size; at < stack->end; at += size) {
        size = stack->end - at;
        if (stack->flat) {
            memcpy(into, stack->flat, size);
            continue;
        }
        Word within = at % STACK_PAGE_SIZE;
        const uint8_t *page = stack->pages[at / STACK_PAGE_SIZE - stack->start / STACK_PAGE_SIZE];
        size = size < STACK_PAGE_SIZE - within ? size : STACK_PAGE_SIZE - within;
        if (page)
            memcpy(into + (at - from), page + within, size);
        else
            memset(into + (at - from), 0, size);
    }
    return (Stack){from, stack->end, into, NULL, stack->capped};
}
