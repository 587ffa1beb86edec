#pragma once

#include "daemon/symbols/kernel_map.h"
#include "storage/writer.h"

/* Moves the chunk's kernel frames from addresses to their images' offsets, names those that the
 * store lacks, and drops the idle task's samples unless they are of interrupt or softirq work.
 * Gives the address at which idle CPUs were seen to wait, or 0. */
uint64_t kernel_frames_resolve(Chunk *chunk, KernelMap *map, StoreWriter *store);
