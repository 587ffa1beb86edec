/* What a profile lacks, why, and how to mend it. */
#pragma once

#include "profile/profile.h"

typedef struct {
    const char *kind;   /* "cut", "unnamed" or "lost". */
    double share;       /* Of the samples; for "unnamed", those whose innermost frame it is. */
    double stack_share; /* For "unnamed": the samples that have such a frame anywhere. */
    char *subject;      /* A file's path, or a program's name. Printable. */
    const char *cause, *remedy;
    const char *command; /* For a shell, or NULL. */
    /* If the subject is a file whose debug file would help: its build ID, which may be empty. */
    char *build_id;
} Finding;

/* An array of Finding, the largest first. The profile needs DETAIL_STACKS, and labels by comm. */
GArray *advice_for(const Profile *profile);
