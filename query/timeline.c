/* timeline: CPU over time, for each program, function or other group. */
#include <inttypes.h>
#include <math.h>

#include "common/clock.h"
#include "common/quantity.h"
#include "common/text.h"
#include "profile/wording.h"
#include "query/moment.h"
#include "query/sheet.h"

enum {
    DEFAULT_SERIES = 8,
    MAX_SERIES = 200,
    CHART_POINTS = 64,
    DATA_POINTS = 120,
    MAX_POINTS = 20000,
    CHART_ROWS = 8,
    NAME_WIDTH = 24,
};

typedef struct {
    char *name;
    uint64_t total;
    uint64_t *weights; /* For each slot. */
} Series;

static void series_free(void *data) {
    Series *series = data;
    g_free(series->name);
    g_free(series->weights);
    g_free(series);
}

static int choose_step(QueryRun *run, const Selection *selection, int64_t *ret, GError **error) {
    static const int64_t round_steps[] = {
        SECOND, 2 * SECOND, 5 * SECOND, 10 * SECOND, 20 * SECOND, 30 * SECOND,
        MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 30 * MINUTE,
        HOUR,   2 * HOUR,   3 * HOUR,   6 * HOUR,    12 * HOUR,
    };
    ProfileSpan history = run->infos[SIDE_MAIN].history;
    int64_t start = MAX(selection->start, history.start), end = MIN(selection->end, history.end);
    int64_t span = end > start ? end - start : 1;
    double points = query_number(run->query, "points",
                                 run->format == FORMAT_TABLE ? CHART_POINTS : DATA_POINTS);
    if (points < 1 || points > MAX_POINTS)
        return query_refuse(run->query, "points", error, "it must be from 1 to %d", MAX_POINTS);
    int64_t least = span / (int64_t)points, step = (least + DAY - 1) / DAY * DAY;
    for (unsigned i = G_N_ELEMENTS(round_steps); i-- > 0 && round_steps[i] >= least;)
        step = round_steps[i];
    *ret = query_duration(run->query, "step", step);
    if (span / *ret > MAX_POINTS)
        return query_refuse(
            run->query, "step", error,
            "it makes more than %d points; ask for a longer step or a shorter window", MAX_POINTS);
    return 0;
}

typedef struct {
    uint32_t labels;
    StringId function;
    uint64_t total;
    Series *series;
} Group;

typedef struct {
    Group group;
    uint32_t slot;
} Point;

static Point point_at(const Profile *profile, bool by_function, uint32_t i) {
    if (!by_function) {
        const ProfileSample *sample = profile_sample(profile, i);
        return (Point){{.labels = sample->labels, .total = sample->weight}, sample->slot};
    }
    const ProfileTotal *total = profile_total(profile, i);
    StringId name = profile_function(profile, total->function)->name;
    return (Point){{.labels = total->labels, .function = name, .total = total->self_weight},
                   total->slot};
}

static int compare_groups(const void *a, const void *b) {
    const Group *first = *(Group *const *)a, *second = *(Group *const *)b;
    return (first->total < second->total) - (first->total > second->total);
}

static Series *add_series(GPtrArray *list, const Profile *profile, char *name, uint64_t total) {
    Series *series = g_new(Series, 1);
    *series = (Series){name, total, g_new0(uint64_t, profile->n_slots + 1)};
    g_ptr_array_add(list, series);
    return series;
}

static char *group_name(const Profile *profile, const Group *group, const Grouping *grouping) {
    g_autofree char *labels = sheet_labels_name(profile, group->labels, grouping);
    const char *function = profile_text(profile, group->function);
    return !grouping->code      ? g_steal_pointer(&labels)
           : grouping->n_fields ? g_strconcat(labels, " ", function, NULL)
                                : g_strdup(function);
}

/* The sum of everything, then the largest groups, then "(other)" if anything is left. */
static GPtrArray *make_series(const Profile *profile, const Grouping *grouping, unsigned limit) {
    bool by_function = grouping->code == CODE_FUNCTION;
    uint32_t n_points = by_function ? profile->totals.length : profile->samples.length;
    Table groups = TABLE_OF(Group, total);
    for (uint32_t i = 0; i < n_points; i++) {
        Group point = point_at(profile, by_function, i).group;
        if (!point.total)
            continue;
        uint32_t number =
            table_intern(&groups, &(Group){.labels = point.labels, .function = point.function});
        table_at(&groups, Group, number)->total += point.total;
    }
    g_autoptr(GPtrArray) ranked = g_ptr_array_new();
    for (uint32_t i = 0; i < groups.length; i++)
        g_ptr_array_add(ranked, table_at(&groups, Group, i));
    g_ptr_array_sort(ranked, compare_groups);

    GPtrArray *list = g_ptr_array_new_with_free_func(series_free);
    Series *all = add_series(list, profile, g_strdup("total"), profile->weight);
    for (unsigned i = 0; i < MIN(ranked->len, limit); i++) {
        Group *group = ranked->pdata[i];
        group->series =
            add_series(list, profile, group_name(profile, group, grouping), group->total);
    }
    Series *other = add_series(list, profile, g_strdup("(other)"), profile->weight);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        other->weights[sample->slot] = all->weights[sample->slot] += sample->weight;
    }
    for (uint32_t i = 0; i < n_points; i++) {
        Point point = point_at(profile, by_function, i);
        Series *series = point.group.total
                             ? table_at(&groups, Group, table_find(&groups, &point.group))->series
                             : NULL;
        if (series) {
            series->weights[point.slot] += point.group.total;
            other->weights[point.slot] -= MIN(point.group.total, other->weights[point.slot]);
            other->total -= MIN(point.group.total, other->total);
        }
    }
    if (other->total == 0)
        g_ptr_array_set_size(list, (int)list->len - 1);
    table_clear(&groups);
    return list;
}

static int64_t slot_duration(const Profile *profile, uint32_t slot) {
    return g_array_index(profile->slot_durations, int64_t, slot);
}

static double burst_seconds(const Profile *profile, uint32_t slot) {
    const Sampling *sampling = profile_slot_sampling(profile, slot);
    return (double)summary_part(sampling, sampling->burst, slot_duration(profile, slot)) / SECOND;
}

static double slowed_seconds(const Profile *profile, uint32_t slot) {
    const Sampling *sampling = profile_slot_sampling(profile, slot);
    return (double)summary_part(sampling, sampling->slowed, slot_duration(profile, slot)) / SECOND;
}

/* NAN in a gap. */
static double slot_rate(const Profile *profile, const Series *series, uint32_t slot) {
    int64_t duration = slot_duration(profile, slot);
    return duration ? summary_amount(profile, (double)series->weights[slot]) * SECOND / duration
                    : NAN;
}

static double peak_rate(const Profile *profile, const Series *series) {
    double peak = 0;
    for (uint32_t slot = 0; slot < profile->n_slots; slot++)
        peak = fmax(peak, slot_rate(profile, series, slot));
    return peak;
}

static void answer_json(QueryRun *run, const Profile *profile, const GPtrArray *list) {
    json_t *recorded = json_array(), *all_series = json_array();
    json_t *burst = json_array(), *slowed = json_array(), *sheddings = json_array();
    for (uint32_t slot = 0; slot < profile->n_slots; slot++) {
        json_array_append_new(recorded, json_number((double)slot_duration(profile, slot) / SECOND));
        json_array_append_new(burst, json_number(burst_seconds(profile, slot)));
        json_array_append_new(slowed, json_number(slowed_seconds(profile, slot)));
        json_array_append_new(
            sheddings, json_integer((json_int_t)profile_slot_sampling(profile, slot)->sheddings));
    }
    for (unsigned i = 1; i < list->len; i++) {
        const Series *series = list->pdata[i];
        json_t *rates = json_array();
        for (uint32_t slot = 0; slot < profile->n_slots; slot++) {
            double rate = slot_rate(profile, series, slot);
            json_array_append_new(rates, isnan(rate) ? json_null() : json_number(rate));
        }
        json_array_append_new(all_series,
                              json_pack("{s:o,s:o,s:o}", "name", json_text(series->name), "total",
                                        json_number(summary_amount(profile, (double)series->total)),
                                        "rates", rates));
    }
    json_object_update_new(run->reply, json_pack("{s:b,s:f,s:f,s:o,s:o,s:o,s:o,s:o}", "recording",
                                                 !run->infos[SIDE_MAIN].live, "start",
                                                 (double)profile->origin / SECOND, "step",
                                                 (double)profile->step / SECOND, "recorded",
                                                 recorded, "burst", burst, "slowed", slowed,
                                                 "sheddings", sheddings, "series", all_series));
}

static void answer_csv(QueryRun *run, const Profile *profile, const GPtrArray *list) {
    g_string_append(run->body, "time,recorded_seconds,burst_seconds,slowed_seconds,sheddings");
    for (unsigned i = 0; i < list->len; i++) {
        g_string_append_c(run->body, ',');
        sheet_append_csv_text(run->body, ((Series *)list->pdata[i])->name);
    }
    g_string_append_c(run->body, '\n');
    for (uint32_t slot = 0; slot < profile->n_slots; slot++) {
        g_autofree char *time =
            moment_rfc3339(profile->origin + slot * profile->step, run->query->zone);
        g_string_append_printf(run->body, "%s,%.3f,%.3f,%.3f,%" PRIu64, time,
                               (double)slot_duration(profile, slot) / SECOND,
                               burst_seconds(profile, slot), slowed_seconds(profile, slot),
                               profile_slot_sampling(profile, slot)->sheddings);
        for (unsigned i = 0; i < list->len; i++) {
            double rate = slot_rate(profile, list->pdata[i], slot);
            g_string_append_printf(run->body, isnan(rate) ? "," : ",%.6f", rate);
        }
        g_string_append_c(run->body, '\n');
    }
}

static unsigned bar_width(const QueryRun *run, const Profile *profile) {
    unsigned points = (unsigned)query_number(run->query, "points", CHART_POINTS);
    return MAX(points / profile->n_slots, 1);
}

/* One line of a chart whose full height, `n_rows` lines, stands for `peak`. Row 0 is the lowest. */
static void append_bars(QueryRun *run, const Profile *profile, const Series *series, double peak,
                        int row, int n_rows) {
    GString *out = run->body;
    static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    unsigned width = bar_width(run, profile);
    for (uint32_t slot = 0; slot < profile->n_slots; slot++) {
        double rate = slot_rate(profile, series, slot);
        int eighths = rate > 0 ? MAX((int)lround(8 * n_rows * rate / peak), 1) - 8 * row : 0;
        for (unsigned i = 0; i < width; i++)
            g_string_append(out, isnan(rate) && row == 0 ? "·" : bars[CLAMP(eighths, 0, 8)]);
    }
}

/* A line above the chart. False, with no line, if there is nothing to mark. */
static bool append_marks(QueryRun *run, const Profile *profile, int indent) {
    /* Less is the tail of a burst in the next bar, or one host's among very many. */
    const double least_seconds = 0.1;
    g_autoptr(GString) line = g_string_new(NULL);
    for (uint32_t slot = 0; slot < profile->n_slots; slot++) {
        bool burst = burst_seconds(profile, slot) >= least_seconds;
        bool slowed = slowed_seconds(profile, slot) >= least_seconds;
        for (unsigned i = bar_width(run, profile); i > 0; i--)
            g_string_append(line, burst && slowed ? "◆" : burst ? "▲" : slowed ? "▼" : " ");
    }
    if (*g_strchomp(line->str))
        g_string_append_printf(run->body, "%*s%s\n", indent, "", line->str);
    return *line->str;
}

static void append_axis(QueryRun *run, const Profile *profile, int indent) {
    GString *out = run->body;
    GTimeZone *zone = run->query->zone;
    const char *format = profile->step >= DAY                     ? "%m-%d"
                         : profile->step * profile->n_slots > DAY ? "%m-%d %R"
                         : profile->step >= MINUTE                ? "%R"
                                                                  : "%T";
    unsigned width = bar_width(run, profile);
    size_t line_start = out->len;
    for (uint32_t slot = 0; slot < profile->n_slots; slot++) {
        int gap = indent + (int)(slot * width) - (int)(out->len - line_start);
        if (gap < 3)
            continue;
        g_autofree char *label =
            moment_format(profile->origin + slot * profile->step, zone, format);
        g_string_append_printf(out, "%*s^%s", gap, "", label);
    }
    g_string_append_c(out, '\n');
}

static void append_name(GString *out, const char *raw, unsigned width) {
    g_autofree char *name = text_printable(raw);
    bool cut = sheet_width(name) > width;
    if (cut)
        *g_utf8_offset_to_pointer(name, MIN(g_utf8_strlen(name, -1), (long)width)) = '\0';
    while (cut && sheet_width(name) >= width)
        *g_utf8_prev_char(name + strlen(name)) = '\0';
    g_string_append_printf(out, "%s%s%*s │", name, cut ? "…" : "",
                           (int)(width - sheet_width(name) - cut), "");
}

static void answer_chart(QueryRun *run, const Profile *profile, const GPtrArray *list) {
    GString *out = run->body;
    unsigned width = 14;
    for (unsigned i = 1; i < list->len; i++)
        width = MAX(width, MIN(strlen(((Series *)list->pdata[i])->name), NAME_WIDTH));
    double peak = peak_rate(profile, list->pdata[0]);
    bool marked = append_marks(run, profile, (int)width + 2);
    for (int row = CHART_ROWS - 1; row >= 0; row--) {
        bool labelled = (row + 1) % (CHART_ROWS / 2) == 0;
        g_autofree char *label = wording_rate(profile, peak * (row + 1) / CHART_ROWS);
        g_string_append_printf(out, "%*s %s", (int)width, labelled ? label : "",
                               labelled ? "┤" : "│");
        append_bars(run, profile, list->pdata[0], peak, row, CHART_ROWS);
        g_string_append_c(out, '\n');
    }
    append_axis(run, profile, (int)width + 2);
    g_string_append_c(out, '\n');

    for (unsigned i = 1; i < list->len; i++) {
        const Series *series = list->pdata[i];
        double own_peak = peak_rate(profile, series);
        g_autofree char *mean = wording_number(summary_rate(profile, (double)series->total));
        g_autofree char *most = wording_number(own_peak);
        append_name(out, series->name, width);
        append_bars(run, profile, series, own_peak, 0, 1);
        g_string_append_printf(out, "│ mean %s, peak %s\n", mean, most);
    }
    g_autofree char *step = format_duration(profile->step);
    bool has_gaps = false;
    for (uint32_t slot = 0; slot < profile->n_slots; slot++)
        has_gaps |= slot_duration(profile, slot) == 0;
    run_note(run, "Each bar is %s, and each line is scaled to its own peak.%s", step,
             has_gaps ? " Dots mark when sampling was off." : "");
    if (marked)
        run_note(run, "▲ marks a burst of faster sampling, ▼ slower sampling, and ◆ both.");
}

static int answer_timeline(QueryRun *run, GError **error) {
    Grouping grouping;
    const char *by = run_by(run, "comm");
    int r = query_grouping(run->query, by, CODE_FUNCTION, &grouping, error);
    if (r < 0)
        return r;
    unsigned limit = (unsigned)query_number(run->query, "limit", DEFAULT_SERIES);
    if (limit > MAX_SERIES)
        return query_refuse(run->query, "limit", error, "it must be at most %d", MAX_SERIES);
    g_autoptr(Selection) selection = run_selection(run, SIDE_MAIN);
    selection->detail = grouping.code ? DETAIL_FUNCTIONS : DETAIL_TOTALS;
    selection->by = grouping_bits(&grouping);
    g_autoptr(Profile) profile = NULL;
    if ((r = choose_step(run, selection, &selection->step, error)) < 0 ||
        (r = run_load(run, selection, &profile, error)) < 0)
        return r;

    g_autoptr(GPtrArray) list = make_series(profile, &grouping, limit ?: MAX_SERIES);
    json_object_set_new(run->reply, "by", json_text(by));
    if (run->format == FORMAT_JSON)
        answer_json(run, profile, list);
    else if (run->format == FORMAT_CSV)
        answer_csv(run, profile, list);
    else if (!run->empty && profile->n_slots > 0)
        answer_chart(run, profile, list);
    return 0;
}

static const Parameter timeline_parameters[] = {
    {"by", "FIELD", "a line for each comm (the default), function, pid, unit, container and so on",
     PARAMETER_TEXT, 0, false},
    {"step", "DUR", "the time that each point covers", PARAMETER_DURATION, 0, false},
    {"points", "N",
     "about how many points, if no step is given (default: what fits a chart, else 120)",
     PARAMETER_INTEGER, 0, false},
    {"limit", "N", "the most lines; the rest are added up (default: 8)", PARAMETER_INTEGER, 'n',
     false},
    NAMES_PARAMETER,
    {0},
};

const QueryCommand timeline_query = {
    .name = "timeline",
    .summary = "chart CPU over time, by program or function",
    .examples = "profctl timeline --since 1h\n"
                "profctl timeline --since 1d --comm postgres --by function\n"
                "profctl timeline --since 30d --step 1d --by unit -o month.csv\n",
    .groups = {{"Options", timeline_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .formats = TABULAR_FORMATS,
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_TABLE,
    .answer = answer_timeline,
};
