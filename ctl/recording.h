/* What record and snapshot share: the sampling options, what they show while they run, and where
 * the result goes. */
#pragma once

#include <jansson.h>

#include "common/event.h"
#include "ctl/command.h"

extern const Parameter sampling_options[];

typedef struct {
    const Invocation *invocation;
    int64_t frequency, duration; /* A duration of 0 has no end. */
    GPtrArray *events;           /* Of Event; none means CPU time. */

    char *directory, *db; /* Private, and removed afterwards. */

    int signals; /* A signalfd of SIGINT, SIGTERM, SIGHUP and SIGCHLD. */
    int64_t started;
    bool bar_is_drawn;
} Recording;

/* Reads the sampling options. */
int recording_new(const Invocation *invocation, int64_t default_duration, Recording **ret,
                  GError **error);
void recording_free(Recording *recording);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Recording, recording_free)

/* Before sampling, so that a mistake shows before any time is spent. */
int recording_check_output(const Recording *recording, GError **error);

/* Says what is being recorded, and starts the clock. */
void recording_announce(Recording *recording, const char *target, const char *until);
/* Only on a terminal. */
void recording_draw_progress(Recording *recording);
void recording_erase_progress(Recording *recording);

/* Of a finished recording: seconds, or occurrences. */
int recording_total(const Recording *recording, const Event *event, double *ret, GError **error);

/* `summary` is the one-shot profd's. */
void recording_summarize(Recording *recording, const json_t *summary);

/* Saves or shows the finished recording, as the options say. */
int recording_deliver(Recording *recording, GError **error);
