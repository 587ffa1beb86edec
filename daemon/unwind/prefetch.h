/* A walk finds what it lacks one frame at a time, and each would take a round trip to the worker.
 * So the words of the stack that point into code are asked about all at once. That only fills the
 * cache: no frame is ever taken from such a guess. */
#pragma once

#include "daemon/unwind/unwinder.h"

/* Looks onward from the walk's stack pointer, unless it has done so already. */
void prefetch_rules(const Unwinder *unwinder, Walk *walk);
