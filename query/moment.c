#include "query/moment.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/quantity.h"

#define DAY_SECONDS 86400
#define LAST_YEAR 2200 /* Nanoseconds since the epoch overflow in 2262. */
#define MONTHS "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
#define MONTH "(" MONTHS ")(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\\.?"
#define WEEKDAYS "mon|tue|wed|thu|fri|sat|sun"

int moment_zone(const char *name, GTimeZone **ret, GError **error) {
    /* In a URL, an unescaped plus sign arrives as a space. */
    g_autofree char *identifier = g_strdelimit(g_strdup(name), " ", '+');
    bool is_path = name[0] == '/' || name[0] == ':' || strstr(name, "..");
    GTimeZone *zone = g_ascii_strcasecmp(name, "utc") == 0 ? g_time_zone_new_utc()
                      : is_path                            ? NULL
                                                           : g_time_zone_new_identifier(identifier);
    if (!zone)
        return fail(error, EINVAL, "'%s' is not a time zone such as UTC, Europe/Berlin or +02:00",
                    name);
    *ret = zone;
    return 0;
}

static int interval_at(GTimeZone *zone, int64_t seconds) {
    return g_time_zone_find_interval(zone, G_TIME_TYPE_UNIVERSAL, seconds);
}

static int offset_at(GTimeZone *zone, int64_t seconds) {
    return g_time_zone_get_offset(zone, interval_at(zone, seconds));
}

char *moment_offset_text(GTimeZone *zone, int64_t time) {
    return moment_format(time, zone, "%:z");
}

char *moment_local_zone_name(void) {
    g_autoptr(GTimeZone) local = g_time_zone_new_local();
    const char *name = g_time_zone_get_identifier(local);
    const char *in_database = strstr(name, "zoneinfo/");
    name = in_database ? in_database + strlen("zoneinfo/") : name + (name[0] == ':');
    g_autoptr(GTimeZone) by_name = NULL;
    if (moment_zone(name, &by_name, NULL) == 0)
        return g_strdup(name);
    return moment_offset_text(local, clock_now(CLOCK_REALTIME));
}

static GDateTime *local_date(int64_t time, GTimeZone *zone) {
    g_autoptr(GDateTime) epoch = g_date_time_new_from_unix_utc(0);
    g_autoptr(GDateTime) utc = g_date_time_add(epoch, time / MICROSECOND);
    return g_date_time_to_timezone(utc, zone);
}

char *moment_format(int64_t time, GTimeZone *zone, const char *format) {
    g_autoptr(GDateTime) date = local_date(time, zone);
    return g_date_time_format(date, format);
}

char *moment_rfc3339(int64_t time, GTimeZone *zone) {
    g_autoptr(GDateTime) date = local_date(time - time % MILLISECOND, zone);
    g_autofree char *whole = g_date_time_format(date, "%Y-%m-%dT%H:%M:%S");
    g_autofree char *offset = g_date_time_format(date, "%:z");
    const char *suffix = g_date_time_get_utc_offset(date) ? offset : "Z";
    int milliseconds = g_date_time_get_microsecond(date) / 1000;
    return milliseconds ? g_strdup_printf("%s.%03d%s", whole, milliseconds, suffix)
                        : g_strconcat(whole, suffix, NULL);
}

char *moment_format_span(int64_t since, int64_t until, GTimeZone *zone) {
    g_autofree char *first_day = moment_format(since, zone, "%F");
    g_autofree char *last_day = moment_format(until, zone, "%F");
    bool same_offset = offset_at(zone, since / SECOND) == offset_at(zone, until / SECOND);
    g_autofree char *first = moment_format(since, zone, same_offset ? "%F %T" : "%F %T %Z");
    g_autofree char *last =
        moment_format(until, zone, g_str_equal(first_day, last_day) ? "%T %Z" : "%F %T %Z");
    return g_strconcat(first, " to ", last, NULL);
}

/* A calendar time. Its parts come in many orders, so each is found in the text and blanked out. */
typedef struct {
    const char *typed;
    char *rest;
    int year, month, day; /* 0 where left out. */
    int days_ago;         /* -1 unless "today" or "yesterday". */
    int weekday;          /* From 1 for Monday, or 0. */
    bool has_clock, has_offset;
    int64_t clock; /* Since midnight. */
    int offset;    /* Seconds east of UTC. */
} Spelling;

/* The groups of the first match, all present even if empty, or NULL. */
static GStrv take(Spelling *spelling, const char *pattern) {
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(regex, spelling->rest, 0, &match))
        return NULL;
    int n_groups = g_regex_get_capture_count(regex) + 1, start, end;
    GStrv groups = g_new0(char *, n_groups + 1);
    for (int i = 0; i < n_groups; i++) {
        char *group = g_match_info_fetch(match, i);
        groups[i] = group ? group : g_strdup("");
    }
    g_match_info_fetch_pos(match, 0, &start, &end);
    memset(spelling->rest + start, ' ', end - start);
    return groups;
}

static int number(const char *digits) {
    return (int)strtol(digits, NULL, 10);
}

static int64_t fraction(const char *digits) {
    int64_t value = 0;
    for (int64_t scale = SECOND / 10; *digits && scale; scale /= 10)
        value += (*digits++ - '0') * scale;
    return value;
}

static int position_in(const char *abbreviations, const char *name) {
    return (int)(strstr(abbreviations, name) - abbreviations) / 4 + 1;
}

static bool take_clock(Spelling *spelling) {
    g_auto(GStrv) clock =
        take(spelling, "(?:(?<=\\d)[t_]|(?<![\\d:+.-]))(\\d{1,2})(?::(\\d\\d)(?::(\\d\\d)"
                       "(?:[.,](\\d+))?)?|(?= ?[ap]\\.?m\\b))(?: ?([ap])\\.?m\\b\\.?)?(?!\\d)");
    g_auto(GStrv) word = clock ? NULL : take(spelling, "\\b(?:noon|midnight)\\b");
    spelling->has_clock = clock || word;
    if (!clock) {
        spelling->clock = word && g_str_equal(word[0], "noon") ? 12 * HOUR : 0;
        return true;
    }
    int hour = number(clock[1]), minute = number(clock[2]), second = number(clock[3]);
    if (*clock[5] && (hour < 1 || hour > 12))
        return false;
    if (*clock[5])
        hour = hour % 12 + (*clock[5] == 'p' ? 12 : 0);
    spelling->clock = hour * HOUR + minute * MINUTE + second * SECOND + fraction(clock[4]);
    return minute < 60 && second <= 60 && spelling->clock <= DAY;
}

static void take_date(Spelling *spelling) {
    g_auto(GStrv) weekday =
        take(spelling, "\\b(" WEEKDAYS ")(?:day|s|sday|nesday|rs|rsday|urday)?\\b");
    g_auto(GStrv) word = take(spelling, "\\b(?:today|yesterday)\\b");
    spelling->weekday = weekday ? position_in(WEEKDAYS, weekday[1]) : 0;
    spelling->days_ago = word ? g_str_equal(word[0], "yesterday") : -1;
    if (word)
        return;
    g_auto(GStrv) date = take(spelling, "\\b(\\d{4})[-/.](\\d\\d?)[-/.](\\d\\d?)\\b");
    if (date) {
        spelling->year = number(date[1]);
        spelling->month = number(date[2]) ?: -1;
        spelling->day = number(date[3]);
    } else if ((date = take(spelling, "\\b(\\d\\d?)[ /-]+" MONTH "(?:[/-](\\d{4}))?(?!\\w)"))) {
        spelling->day = number(date[1]);
        spelling->month = position_in(MONTHS, date[2]);
        spelling->year = number(date[3]);
    } else if ((date = take(spelling, "\\b" MONTH " +(\\d\\d?)\\b"))) {
        spelling->month = position_in(MONTHS, date[1]);
        spelling->day = number(date[2]);
    }
    if (date && !spelling->year) {
        g_auto(GStrv) year = take(spelling, "(?<![+-])\\b\\d{4}\\b");
        spelling->year = year ? number(year[0]) : 0;
    }
}

static bool take_offset(Spelling *spelling) {
    g_auto(GStrv) offset = take(spelling, "(?:\\b(?:utc|gmt))?([+-])(\\d\\d?)(?::?(\\d\\d))?\\b");
    g_auto(GStrv) utc = offset ? NULL : take(spelling, "\\b(?:z|utc|gmt)\\b");
    spelling->has_offset = offset || utc;
    if (!offset)
        return true;
    spelling->offset =
        (*offset[1] == '-' ? -60 : 60) * (number(offset[2]) * 60 + number(offset[3]));
    return number(offset[2]) < 24 && number(offset[3]) < 60;
}

/* The instants, earliest first, at which the zone's clocks showed the time on that day: none in the
 * hour that daylight saving skips, and two in the hour that it repeats. */
static int instants(const Spelling *spelling, const GDate *date, GTimeZone *zone, int64_t ret[2]) {
    static const int64_t epoch_day = 719163;
    int64_t wall = (g_date_get_julian(date) - epoch_day) * DAY_SECONDS + spelling->clock / SECOND;
    int offsets[] = {offset_at(zone, wall - DAY_SECONDS), offset_at(zone, wall + DAY_SECONDS)};
    int n = 0;
    for (int i = 0; i < (offsets[0] == offsets[1] ? 1 : 2); i++) {
        int64_t instant = wall - offsets[i];
        const char *name = g_time_zone_get_abbreviation(zone, interval_at(zone, instant));
        /* A day that starts with the skipped hour still has a start. */
        bool shown = offset_at(zone, instant) == offsets[i] ||
                     (!spelling->has_clock && i == 0 && offsets[0] < offsets[1] &&
                      offset_at(zone, wall - offsets[1]) != offsets[1]);
        if (shown && (!*spelling->rest || g_ascii_strcasecmp(spelling->rest, name) == 0))
            ret[n++] = instant * SECOND + spelling->clock % SECOND;
    }
    return n;
}

static int not_a_time(const char *text, GError **error) {
    return fail(error, EINVAL,
                "'%s' is not a time such as 14:00, 'yesterday 14:00', '2027-01-03 14:00' or 5m",
                text);
}

/* A time with no day, or with no year, is the latest past one. */
static int latest_past(const Spelling *spelling, GDate date, int64_t now, GTimeZone *zone,
                       int64_t *ret, GError **error) {
    for (int tries = spelling->month ? 8 * 366 : 15; tries > 0; tries--) {
        bool fits = spelling->month
                        ? (int)g_date_get_month(&date) == spelling->month &&
                              g_date_get_day(&date) == spelling->day
                        : !spelling->weekday || (int)g_date_get_weekday(&date) == spelling->weekday;
        int64_t times[2];
        for (int n = fits ? instants(spelling, &date, zone, times) : 0; n > 0; n--)
            if (times[n - 1] <= now) {
                *ret = times[n - 1];
                return 0;
            }
        g_date_subtract_days(&date, 1);
    }
    return not_a_time(spelling->typed, error);
}

static int resolve(const Spelling *spelling, int64_t now, GTimeZone *zone, int64_t *ret,
                   GError **error) {
    g_autoptr(GDateTime) today = local_date(now, zone);
    GDate date;
    g_date_clear(&date, 1);
    g_date_set_dmy(&date, g_date_time_get_day_of_month(today), g_date_time_get_month(today),
                   g_date_time_get_year(today));
    if (!spelling->year && spelling->days_ago < 0)
        return latest_past(spelling, date, now, zone, ret, error);

    if (spelling->days_ago >= 0)
        g_date_subtract_days(&date, spelling->days_ago);
    else if (spelling->year < 1970 || spelling->year > LAST_YEAR)
        return fail(error, EINVAL, "'%s' is not between 1970 and %d", spelling->typed, LAST_YEAR);
    else if (!g_date_valid_dmy(spelling->day, spelling->month, spelling->year))
        return fail(error, EINVAL, "'%s' is not a day of the calendar", spelling->typed);
    else
        g_date_set_dmy(&date, spelling->day, spelling->month, spelling->year);

    int64_t times[2];
    int n = instants(spelling, &date, zone, times);
    if (n == 0 && *spelling->rest)
        return fail(error, EINVAL, "'%s' has a zone that is not the local one; write it as +02:00",
                    spelling->typed);
    if (n == 0)
        return fail(error, EINVAL, "'%s' never happened: daylight saving skipped it",
                    spelling->typed);
    if (n == 2 && spelling->has_clock) {
        g_autofree char *first = moment_offset_text(zone, times[0]);
        g_autofree char *second = moment_offset_text(zone, times[1]);
        return fail(error, EINVAL,
                    "'%s' happened twice, as daylight saving ended; add %s for the first or %s "
                    "for the second",
                    spelling->typed, first, second);
    }
    *ret = times[0];
    return 0;
}

static int parse_calendar(Spelling *spelling, int64_t now, GTimeZone *zone, Moment *ret,
                          GError **error) {
    if (g_regex_match_simple("\\b\\d\\d?[/.-]\\d\\d?[/.-]\\d{2,4}\\b", spelling->rest, G_REGEX_RAW,
                             0))
        return fail(error, EINVAL,
                    "'%s' could have the day or the month first; write it as 2027-01-03",
                    spelling->typed);
    bool valid = take_clock(spelling);
    take_date(spelling);
    valid &= take_offset(spelling);
    /* What may be left is the zone's abbreviation, as date(1) and systemd print it. */
    g_strstrip(g_strdelimit(spelling->rest, ",", ' '));
    size_t left = strlen(spelling->rest);
    bool has_day = spelling->month || spelling->weekday || spelling->days_ago >= 0;
    if (!valid || !(has_day || spelling->has_clock) || left > 5 ||
        strspn(spelling->rest, G_CSET_a_2_z) != left)
        return not_a_time(spelling->typed, error);
    if (spelling->has_offset)
        *spelling->rest = '\0';

    g_autoptr(GTimeZone) own =
        spelling->has_offset ? g_time_zone_new_offset(spelling->offset) : NULL;
    *ret = (Moment){.clock_only = !has_day};
    return resolve(spelling, now, own ?: zone, &ret->time, error);
}

int moment_parse(const char *text, int64_t now, GTimeZone *zone, Moment *ret, GError **error) {
    g_autofree char *lower = g_strstrip(g_ascii_strdown(text, -1));
    if (g_str_equal(lower, "now")) {
        *ret = (Moment){.time = now, .relative = true};
        return 0;
    }
    if (*lower && !lower[strspn(lower, G_CSET_DIGITS ".")])
        return fail(error, EINVAL,
                    "'%s' could be an age, an hour or a Unix time; write it as 90s, 14:00 or @%s",
                    text, lower);

    Spelling spelling = {.typed = text, .rest = lower};
    if (*lower == '@') {
        g_auto(GStrv) epoch = take(&spelling, "^@(\\d{1,10})(?:\\.(\\d+))?$");
        int64_t seconds = epoch ? g_ascii_strtoll(epoch[1], NULL, 10) : -1;
        if (seconds < 0 || seconds > INT64_C(365) * DAY_SECONDS * (LAST_YEAR - 1970))
            return fail(error, EINVAL, "'%s' is not a count of seconds since 1970", text);
        *ret = (Moment){.time = seconds * SECOND + fraction(epoch[2])};
        return 0;
    }

    const char *start = lower + (g_str_has_prefix(lower, "now-") ? 4 : *lower == '-');
    g_autofree char *amount = g_strndup(start, strlen(start) - 3 * g_str_has_suffix(start, "ago"));
    int64_t age;
    if (parse_duration(amount, &age, NULL) == 0) {
        *ret = (Moment){.time = MAX(now - age, 0), .relative = true};
        return 0;
    }
    return parse_calendar(&spelling, now, zone, ret, error);
}
