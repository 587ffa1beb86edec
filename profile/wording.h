/* Weights and rates in words, the same in every format. */
#pragma once

#include "profile/profile.h"

bool profile_is_cpu_time(const Profile *profile);

/* Three decimals for what is small, and none for what is large. */
char *wording_number(double value);
/* "12.5 CPU seconds", "340 page-faults" */
char *wording_weight(const Profile *profile, double weight);
/* "0.42 CPUs", "17 a second" */
char *wording_rate(const Profile *profile, double rate);

/* Valid UTF-8, as a JSON string with its quotes. */
void wording_append_json(GString *out, const char *text);
void wording_append_integer(GString *out, uint64_t value);
