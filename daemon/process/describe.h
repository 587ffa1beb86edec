/* Who a sampled process is. */
#pragma once

#include "daemon/capture/sample.h"
#include "daemon/process/tracker.h"

/* Fills in the process's user, start and attribution, if they are missing or out of date. Most
 * sampled processes are gone by now, so what the sample carries is preferred to /proc. */
void process_describe(Process *process, const Sample *sample, Tracker *tracker,
                      Attributions *attributions);
