/* Queries that reach the present wait here until what was sampled before them is committed. */
#pragma once

#include "daemon/daemon.h"

typedef struct Flushes Flushes;

Flushes *flushes_new(void);
void flushes_free(Flushes *flushes);

void flushes_request(Daemon *daemon, Caller caller);
void flushes_on_committed(void *daemon);
/* Their callers are gone. */
void flushes_forget(Daemon *daemon);
