/* Points in time as people type and read them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* "UTC", "Europe/Berlin", "+02:00" or a POSIX rule; never a path, since requests supply it. */
int moment_zone(const char *name, GTimeZone **ret, GError **error);
/* The name of the caller's zone, for moment_zone(). */
char *moment_local_zone_name(void);
/* The zone's offset from UTC at `time`, as "+02:00". */
char *moment_offset_text(GTimeZone *zone, int64_t time);

typedef struct {
    int64_t time;
    bool relative;   /* "now" or an age: it depends on whose clock is read. */
    bool clock_only; /* "14:00": the day was left out. */
} Moment;

int moment_parse(const char *text, int64_t now, GTimeZone *zone, Moment *ret, GError **error);

char *moment_rfc3339(int64_t time, GTimeZone *zone);
/* With a format of g_date_time_format(). */
char *moment_format(int64_t time, GTimeZone *zone, const char *format);
/* "2027-01-03 14:00:00 to 14:01:00 CET" */
char *moment_format_span(int64_t since, int64_t until, GTimeZone *zone);
