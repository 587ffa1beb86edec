#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/clock.h"
#include "query/moment.h"
#include "query/request.h"

/* Central European time as a rule, which needs no tzdata. */
#define BERLIN "CET-1CEST,M3.5.0,M10.5.0/3"
#define WINTER "2027-01-04T15:30:00+01:00" /* A Monday. */

static int64_t instant(const char *iso) {
    g_autoptr(GDateTime) date = g_date_time_new_from_iso8601(iso, NULL);
    return g_date_time_to_unix(date) * SECOND;
}

/* The time in RFC 3339, or the error. */
static char *parsed(const char *now, const char *text) {
    g_autoptr(GTimeZone) zone = NULL;
    g_autoptr(GError) error = NULL;
    Moment moment;
    assert_int_equal(moment_zone(BERLIN, &zone, NULL), 0);
    if (moment_parse(text, instant(now), zone, &moment, &error) < 0)
        return g_strdup(error->message);
    return moment_rfc3339(moment.time, zone);
}

static void expect(const char *now, const char *text, const char *part) {
    g_autofree char *result = parsed(now, text);
    if (!strstr(result, part))
        fail_msg("'%s' gave \"%s\", not \"%s\"", text, result, part);
}

static void spellings_of_one_time_agree(void **state) {
    static const char *const today[] = {
        "14:00",
        "2pm",
        "2 PM",
        "2:00 p.m.",
        "14:00:00",
        " 14:00\r\n",
        "today 14:00",
        "14:00 Today",
        "2027-01-04 14:00",
        "2027-1-4 2pm",
        "2027/01/04 14:00:00",
        "2027-01-04T14:00",
        "2027-01-04 13:00 UTC",
        "2027-01-04T13:00:00Z",
        "2027-01-04t13:00:00.000z",
        "2027-01-04T08:00:00-05:00",
        "2027-01-04 18:30:00 +0530",
        "13:00 utc",
        "Jan 4 14:00:00",
        "Jan  4 14:00",
        "4 January 2027 14:00",
        "January 4, 2027, 2pm",
        "04/Jan/2027 14:00 +0100",
        "Mon Jan  4 14:00:00 CET 2027",
        "Mon 2027-01-04 14:00:00 CET",
        "Mon, 04 Jan 2027 13:00:00 GMT",
        "monday 14:00",
        "@1799067600",
        "@1799067600.0",
        "90m",
        "1.5h",
        "1h30m ago",
        "90 minutes ago",
        "-90m",
        "now-90m",
        "5400s",
    };
    for (unsigned i = 0; i < G_N_ELEMENTS(today); i++)
        expect(WINTER, today[i], "2027-01-04T14:00:00+01:00");
    expect(WINTER, "NOW", WINTER);
    expect(WINTER, "2027-01-04 14:00:00,250", "2027-01-04T14:00:00.250+01:00");
}

static void what_is_left_out_is_the_latest_past(void **state) {
    expect(WINTER, "16:00", "2027-01-03T16:00:00+01:00");
    expect(WINTER, "yesterday 14:00", "2027-01-03T14:00:00+01:00");
    expect(WINTER, "yesterday", "2027-01-03T00:00:00+01:00");
    expect(WINTER, "12am", "2027-01-04T00:00:00+01:00");
    expect(WINTER, "12pm", "2027-01-04T12:00:00+01:00");
    expect(WINTER, "friday noon", "2027-01-01T12:00:00+01:00");
    expect(WINTER, "Dec 31 23:59", "2026-12-31T23:59:00+01:00");
    expect(WINTER, "2026-07-01", "2026-07-01T00:00:00+02:00");
}

static void daylight_saving_is_never_guessed(void **state) {
    const char *spring = "2026-03-29T12:00:00+02:00", *autumn = "2026-10-25T12:00:00+01:00";
    expect(spring, "yesterday 14:00", "2026-03-28T14:00:00+01:00");
    expect(spring, "1d", "2026-03-28T11:00:00+01:00");
    expect(spring, "03:00", "2026-03-29T03:00:00+02:00");
    expect(spring, "2026-03-29 02:30", "never happened");
    expect(autumn, "2026-10-25 02:30", "add +02:00 for the first or +01:00");
    expect(autumn, "2026-10-25 02:30 +02:00", "2026-10-25T02:30:00+02:00");
    expect(autumn, "2026-10-25 02:30 CEST", "2026-10-25T02:30:00+02:00");
    expect(autumn, "02:30", "2026-10-25T02:30:00+01:00");
    expect("2026-10-25T02:10:00+01:00", "02:30", "2026-10-25T02:30:00+02:00");
}

static void bad_times_say_why(void **state) {
    static const char *const nonsense[] = {"",         "soon",        "25:00",     "14:61",
                                           "13pm",     "14:00 15:00", "14:00 foo", "5 parsecs",
                                           "\xff\xfe", "Feb 30"};
    for (unsigned i = 0; i < G_N_ELEMENTS(nonsense); i++)
        expect(WINTER, nonsense[i], "is not a time");
    expect(WINTER, "14", "an age, an hour or a Unix time");
    expect(WINTER, "01/02/2027 14:00", "the day or the month first");
    expect(WINTER, "2027-02-30", "not a day of the calendar");
    expect(WINTER, "2027-00-10", "not a day of the calendar");
    expect(WINTER, "9999-01-01", "not between");
    expect(WINTER, "@1799067600000", "not a count of seconds");
    expect(WINTER, "2027-01-04 14:00 PST", "not the local one");
}

static void a_zone_is_never_a_path(void **state) {
    GTimeZone *zone = NULL;
    assert_true(moment_zone("/usr/share/zoneinfo/UTC", &zone, NULL) < 0);
    assert_true(moment_zone("../zoneinfo/UTC", &zone, NULL) < 0);
    assert_true(moment_zone("Nowhere/Land", &zone, NULL) < 0);
}

/* The window as "HH:MM:SS HH:MM:SS", or the error. `options` is "NAME=VALUE,...". */
static void expect_window(const char *options, Side side, const char *expected) {
    g_autoptr(Query) query = NULL;
    g_autoptr(GError) error = NULL;
    g_auto(GStrv) words = g_strsplit_set(options, "=,", 0);
    assert_int_equal(query_new("diff", &query, NULL), 0);
    int r = query_set(query, "tz", BERLIN, NULL);
    for (char **word = words; r == 0 && *word; word += 2)
        r = query_set(query, word[0], word[1], &error);
    if (r < 0 || query_prepare(query, instant(WINTER), &error) < 0) {
        assert_string_equal(query_bad_parameter(query), expected);
        return;
    }
    g_autofree char *start = moment_format(query->windows[side].start, query->zone, "%T");
    g_autofree char *end = moment_format(query->windows[side].end, query->zone, "%T");
    g_autofree char *both = g_strconcat(start, " ", end, NULL);
    assert_string_equal(both, expected);
}

static void windows(void **state) {
    expect_window("", SIDE_MAIN, "15:25:00 15:30:00");
    expect_window("at=14:00", SIDE_MAIN, "14:00:00 14:01:00");
    expect_window("at=14:00,duration=1h", SIDE_MAIN, "14:00:00 15:00:00");
    expect_window("since=10m", SIDE_MAIN, "15:20:00 15:30:00");
    expect_window("since=10m,until=5m", SIDE_MAIN, "15:20:00 15:25:00");
    expect_window("since=15:00,until=16:00", SIDE_MAIN, "15:00:00 16:00:00");
    expect_window("duration=30s", SIDE_MAIN, "15:29:30 15:30:00");
    expect_window("until=14:00", SIDE_MAIN, "13:55:00 14:00:00");
    expect_window("at=14:00,duration=5m,base-at=13:00", SIDE_BASE, "13:00:00 13:05:00");
    expect_window("at=14:00,base-duration=10m", SIDE_BASE, "13:50:00 14:00:00");
    expect_window("at=14:00,since=5m", SIDE_MAIN, "at");
    expect_window("since=15:00,until=14:00", SIDE_MAIN, "until");
    expect_window("since=1h,until=5m,duration=1m", SIDE_MAIN, "duration");
    expect_window("duration=0s", SIDE_MAIN, "duration");
    expect_window("base-since=whenever", SIDE_MAIN, "base-since");
    expect_window("snice=5m", SIDE_MAIN, "snice");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_of_one_time_agree),
        cmocka_unit_test(what_is_left_out_is_the_latest_past),
        cmocka_unit_test(daylight_saving_is_never_guessed),
        cmocka_unit_test(bad_times_say_why),
        cmocka_unit_test(a_zone_is_never_a_path),
        cmocka_unit_test(windows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
