/* Chunks that could not be written yet, compressed, oldest first. */
#pragma once

#include "profile/chunk.h"

enum { BACKLOG_MAX_BYTES = 4 << 20 };

typedef struct {
    GQueue entries;
    size_t bytes;
    int64_t dropped;
} Backlog;

/* Drops the oldest if there is no room. A chunk that is waiting already is passed over. */
void backlog_push(Backlog *backlog, const Chunk *chunk);
/* A copy of the oldest, or NULL if there is none. */
Chunk *backlog_peek(Backlog *backlog);
void backlog_pop(Backlog *backlog);
void backlog_clear(Backlog *backlog);
