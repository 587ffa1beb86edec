/* Makes a recording with a private one-shot profd, which has the caller's privileges. */
#pragma once

#include "ctl/recording.h"

/* These intersect; with none, everything is sampled. */
typedef struct {
    int64_t pid;
    const char *unit, *cgroup, *cpus;
    char **command;     /* To run meanwhile, or NULL. */
    bool only_command;  /* Sample it and its descendants. */
    unsigned n_repeats; /* How many times to run it. */
} RecordTarget;

/* Gives the command's exit status, or 0 if there is none. */
int recorder_run(Recording *recording, const RecordTarget *target, GError **error);

/* A PID as it was typed. */
int parse_pid(const char *text, int64_t *ret, GError **error);
