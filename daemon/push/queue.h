/* The history as a queue: takes its chunks in order, and pushes them in batches. */
#pragma once

#include "daemon/push/position.h"
#include "daemon/push/pyroscope.h"

typedef struct {
    const char *db;
    const Config *config;
    Remote *server;
    int position_fd;

    Position position;
    FleetMemory *memory;
    Pyroscope pyroscope;
    char *refusal; /* Why the last batch is lost, or NULL. */
} Queue;

/* The first time, it starts at the history's present end. */
int queue_open(Queue *queue, GError **error);
void queue_clear(Queue *queue);

/* Pushes one batch: 1 if there may be more, else 0. At the `last`, an unfinished hour goes too. */
int queue_step(Queue *queue, bool last, GError **error);
