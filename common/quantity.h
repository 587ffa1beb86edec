/* Durations, sizes and counts as people type them. Errors quote the value and show a good one. */
#pragma once

#include <glib.h>
#include <stdint.h>

/* "90s", "1.5h", "1h30m", "2 days", "250ms"; a bare number is seconds. At most 100 years. */
int parse_duration(const char *text, int64_t *ret, GError **error);

/* "256K", "1GiB", "1.5 GB"; units are powers of 1024, and a bare number is bytes. */
int parse_size(const char *text, int64_t *ret, GError **error);

/* "99", "99Hz", "10kHz"; a whole number from 1 up. */
int parse_frequency(const char *text, int64_t *ret, GError **error);

/* The largest two units: "1h30m", "10s", "250ms". */
char *format_duration(int64_t duration);
