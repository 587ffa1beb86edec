/* Whether this machine, and this caller, can sample. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Appends {"name", "ok", "text", "remedy"?} to the array; a check is ok if it has no remedy. */
void doctor_add_check(json_t *checks, const char *name, const char *remedy, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Checks privileges, sysctls, the kernel's features and the PMU. If `daemon_samples`, the caller's
 * own privileges matter only to `record`. Returns whether the caller could sample anything. */
bool doctor_check_machine(json_t *checks, bool daemon_samples);
