#pragma once

#include <jansson.h>
#include <stdbool.h>

/* For each finding about a file that one of this machine's Debian packages installed, in that very
 * build, replaces the remedy and the command with those that install its debug package. The
 * daemon finds that by itself; a recording has to be told. */
void doctor_name_packages(json_t *findings, bool is_recording);
