/* What record, snapshot and stat watch. */
#pragma once

#include "ctl/command.h"

extern const Parameter target_options[];

/* These intersect; with none, everything is watched. */
typedef struct {
    int64_t pid;
    const char *unit, *cgroup, *cpus;
    char **command;     /* To run meanwhile, or NULL. */
    bool only_command;  /* Watch it and its descendants. */
    unsigned n_repeats; /* How many times to run it. */
} Target;

/* From target_options and the arguments, which it goes on pointing to. */
int target_read(const Invocation *invocation, Target *target, GError **error);

/* A PID as it was typed. */
int parse_pid(const char *text, int64_t *ret, GError **error);

/* "make in build.scope on CPU 0" */
char *target_describe(const Target *target);
/* What follows "until" if there is no duration: "it exits". */
char *target_describe_end(const Target *target);
