/* Work that may block, such as opening a user's file, on a bounded number of threads. */
#pragma once

#include <stdbool.h>
#include <systemd/sd-event.h>

#include "common/clock.h"

/* After this long, samples stop waiting for a job. It may still finish. */
#define JOB_DEADLINE (2 * SECOND)

typedef struct Jobs Jobs;

/* `after_each_batch` is called once finished jobs have been handed back. */
int jobs_new(sd_event *loop, void (*after_each_batch)(void *userdata), void *userdata, Jobs **ret);

/* Waits briefly for running jobs and hands them back. Those that are stuck are abandoned. */
void jobs_free(Jobs *jobs);

/* `work` runs on a thread and may touch nothing but `data`; `done` then runs on the loop. */
void jobs_submit(Jobs *jobs, void (*work)(void *data), void (*done)(void *data), void *data);
