/* Java on HotSpot, with no flag and no agent. */
#pragma once

#include "daemon/runtime/runtime.h"

/* Shorter than HOTSPOT_REUSE_TIME. */
#define HOTSPOT_TICK (125 * MILLISECOND)

extern const Runtime hotspot_runtime;

/* True while some VM is young, or leaves frames in doubt, so that samples should be taken
 * in every HOTSPOT_TICK. */
bool hotspot_is_changing(int64_t now);

/* To be called once the waiting samples have been gone through, so that one job serves them all. */
void hotspot_start_jobs(void);
