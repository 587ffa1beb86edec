/* Watches a target until it ends, with a private one-shot profd that has the caller's privileges.
 */
#pragma once

#include "ctl/recording.h"
#include "ctl/target.h"

/* Records, and delivers the result. Gives the command's exit status, or 0 if there is none. */
int recorder_run(Recording *recording, const Target *target, GError **error);

typedef struct {
    /* After profd has started, so that it inherits nothing. */
    int (*prepare)(void *userdata, GError **error);
    void (*start)(void *userdata), (*stop)(void *userdata);
    void *userdata;
} RecorderHooks;

typedef struct {
    int status;
    unsigned n_runs;
} RecorderResult;

/* For stat: says nothing, starts no profd if the recording has no events, and adds profd's notes to
 * the array `notes`. */
int recorder_count(Recording *recording, const Target *target, const RecorderHooks *hooks,
                   json_t *notes, RecorderResult *ret, GError **error);
