/* Generated code that its compiler lists in a perf map or a jitdump file. An address may be used
 * again, so a sample is named only from a reading of the file that began after it was taken. The
 * rules worker does that reading, once for all of a process's samples that wait. Samples that say
 * how long the map was lose nothing by waiting for the end of their bucket. */
#pragma once

#include "daemon/runtime/runtime.h"

extern const Runtime perf_map_runtime;

/* To be called once the waiting samples have been gone through. */
void perf_maps_send_questions(Runtimes *runtimes);
