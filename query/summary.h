/* What every answer says of itself: the window covered, totals, coverage, or why it is empty. */
#pragma once

#include "query/run.h"

/* Adds members to `object`, a line to the run's heading, and notes. `title` begins those lines. */
void summary_describe(QueryRun *run, const Profile *profile, const Selection *selection,
                      const char *title, json_t *object);
/* The "coverage" member of that, with its notes. */
json_t *summary_coverage(QueryRun *run, const Profile *profile, const char *title);

/* A part of the sampling's time, within `duration`: in a fleet, its mean over the hosts. */
int64_t summary_part(const Sampling *sampling, int64_t part, int64_t duration);
/* A weight in the unit that answers use: seconds, or a count. */
double summary_amount(const Profile *profile, double weight);
/* That for each second sampled: CPUs used, for CPU time. */
double summary_rate(const Profile *profile, double weight);
double summary_percent(const Profile *profile, double weight);

/* Headings of columns: "SECONDS" and "CPUs", or their like for other events. */
const char *summary_amount_heading(const Profile *profile);
const char *summary_rate_heading(const Profile *profile);
