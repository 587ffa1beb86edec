/* Deletes the names that no segment uses, in images that are still in use: one that an importer or
 * a long-running JIT keeps adding to would otherwise grow for ever. It reads every dictionary, so
 * it is for after much has been deleted. No bucket may move between its first step and its last. */
#pragma once

#include "storage/name_writer.h"

typedef struct NameSweep NameSweep;

NameSweep *name_sweep_new(Db *db, NameWriter *names);
void name_sweep_free(NameSweep *sweep);

/* For each frame that is stored while the sweep is going on. */
void name_sweep_keep(NameSweep *sweep, FrameKey key, uint64_t function_offset);
/* Reads one segment or sweeps one image. Gives whether there is more to do. */
bool name_sweep_step(NameSweep *sweep);
