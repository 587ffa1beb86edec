/* For diff: programs that started or stopped, and builds that changed. */
#pragma once

#include "query/run.h"

/* The labels that the profiles below must have. */
#define PROGRAM_FIELDS                                                                             \
    (FIELD_BIT(FIELD_PID) | FIELD_BIT(FIELD_COMM) | FIELD_BIT(FIELD_BUILD_ID) |                    \
     FIELD_BIT(FIELD_STARTED))

/* Whether nearly all of the profile is of processes that began within it, as in the recording of a
 * command. */
bool programs_ran_within(const Profile *processes);

/* Appends {"comm", "change", "text"} objects to `changes`. Profiles are indexed by Side. */
void programs_compare(Profile *const processes[N_SIDES], bool with_starts, GTimeZone *zone,
                      json_t *changes);
/* The same for the libraries and the kernel in profiles that have stacks. */
void programs_compare_images(Profile *const stacks[N_SIDES], json_t *changes);
