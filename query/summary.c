#include "query/summary.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/quantity.h"
#include "common/text.h"
#include "profile/wording.h"
#include "query/moment.h"
#include "query/sheet.h"

/* Shares past which an answer warns. */
#define POOR_SAMPLED 0.9
#define POOR_LOST 0.01
#define POOR_CUT 0.05
#define POOR_UNNAMED 0.1
/* With fewer samples due than this, a shortfall against the kernel's count may be chance. */
enum { ENOUGH_SAMPLES = 1000 };

double summary_amount(const Profile *profile, double weight) {
    return profile->unit == UNIT_NANOSECONDS ? weight / SECOND : weight;
}

double summary_rate(const Profile *profile, double weight) {
    return profile->duration ? summary_amount(profile, weight) * SECOND / profile->duration : 0;
}

int64_t summary_part(const Sampling *sampling, int64_t part, int64_t duration) {
    if (sampling->duration <= duration)
        return part;
    return (int64_t)((double)part * ((double)duration / (double)sampling->duration));
}

double summary_percent(const Profile *profile, double weight) {
    return profile->weight ? 100 * weight / profile->weight : 0;
}

const char *summary_amount_heading(const Profile *profile) {
    return profile->unit == UNIT_COUNT ? "COUNT" : "SECONDS";
}

const char *summary_rate_heading(const Profile *profile) {
    return profile_is_cpu_time(profile) ? "CPUs" : profile->unit == UNIT_COUNT ? "RATE" : "THREADS";
}

static json_t *time_json(int64_t time, GTimeZone *zone) {
    g_autofree char *text = moment_rfc3339(time, zone);
    return json_string(text);
}

static json_t *span_json(ProfileSpan span, GTimeZone *zone) {
    return json_pack("{s:o,s:o,s:o}", "since", time_json(span.start, zone), "until",
                     time_json(span.end, zone), "seconds",
                     json_number((double)(span.end - span.start) / SECOND));
}

static ProfileSpan asked_span(const QueryRun *run, const Profile *profile,
                              const Selection *selection) {
    int64_t now = run->query->now;
    if (selection->by_chunk)
        return (ProfileSpan){now, now};
    int64_t end = selection->end == SELECTION_LATEST   ? profile->history.end
                  : selection->end == now + 2 * SECOND ? now
                                                       : selection->end;
    int64_t start =
        selection->start == SELECTION_EARLIEST ? profile->history.start : selection->start;
    return (ProfileSpan){MIN(start, end), end};
}

static char *describe_filters(const Selection *selection, const Query *query, bool base) {
    GString *text = g_string_new(NULL);
    for (const Parameter *filter = query_filter_parameters; filter->name; filter++) {
        g_autofree char *base_name = g_strconcat("base-", filter->name, NULL);
        const GPtrArray *values = base ? query_texts(query, base_name) : NULL;
        values = values ?: query_texts(query, filter->name);
        for (unsigned i = 0; values && i < values->len; i++)
            g_string_append_printf(text, "%s%s '%s'",
                                   !text->len ? ""
                                   : i        ? " or "
                                              : " and ",
                                   filter->name, (char *)values->pdata[i]);
    }
    return g_string_free(text, FALSE);
}

static char *explain_emptiness(const QueryRun *run, const Profile *profile,
                               const Selection *selection, ProfileSpan window, bool base) {
    GTimeZone *zone = run->query->zone;
    g_autofree char *span = moment_format_span(window.start, window.end, zone);
    g_autofree char *held = moment_format_span(profile->history.start, profile->history.end, zone);
    g_autofree char *filters = describe_filters(selection, run->query, base);
    switch (profile->emptiness) {
    case EMPTY_NO_HISTORY:
        return g_strdup("No samples: there is no history yet.");
    case EMPTY_WINDOW:
        return g_strdup_printf(
            "No samples: there is no history from %s%s. The history covers %s.", span,
            window.start > run->query->now ? ", which is in the future" : "", held);
    case EMPTY_FILTERED:
        return g_strdup_printf("No samples: the filter %s matched nothing from %s. 'profctl ps' "
                               "lists what ran.",
                               filters, span);
    case EMPTY_MERGED:
        return g_strdup_printf(
            "No samples: the filter %s matched nothing from %s. History this old "
            "keeps no PIDs of short-lived processes; try --comm.",
            filters, span);
    default:
        if (profile->history.end - profile->history.start < SECOND && run->infos[base].live)
            return g_strdup("No samples: there is no history yet, as sampling has just begun.");
        return g_strdup_printf("No samples: sampling was on from %s, but %s.", span,
                               profile_is_cpu_time(profile) ? "what it watched was idle"
                                                            : "the event did not occur");
    }
}

static double share(uint64_t part, uint64_t whole) {
    return whole ? (double)part / (double)whole : 0;
}

static void note_marks(QueryRun *run, const Profile *profile, const char *title) {
    const Sampling *sampling = &profile->sampling;
    g_autofree char *burst =
        format_duration(summary_part(sampling, sampling->burst, profile->duration));
    g_autofree char *slowed =
        format_duration(summary_part(sampling, sampling->slowed, profile->duration));
    if (sampling->burst > 0)
        run_note(run, "%sSampling was faster for %s, in bursts; times and shares allow for that.",
                 title, burst);
    if (sampling->slowed > 0)
        run_note(run,
                 "%sSampling was slower for %s, to stay within profd's budget; times and shares "
                 "allow for that.",
                 title, slowed);
    if (sampling->sheddings > 0)
        run_note(run,
                 "%sCaches were emptied %" PRIu64 " time%s, to stay within profd's memory budget.",
                 title, sampling->sheddings, sampling->sheddings == 1 ? "" : "s");
}

json_t *summary_coverage(QueryRun *run, const Profile *profile, const char *title) {
    const ProfileCoverage *coverage = &profile->coverage;
    const Sampling *sampling = &profile->sampling;
    uint64_t cut_weight = 0;
    for (StackEnd end = 0; end < N_STACK_ENDS; end++)
        cut_weight += stack_end_reason(end) ? coverage->end_weight[end] : 0;
    double sampled = share(coverage->sampled_weight, coverage->kernel_weight);
    double lost = share(coverage->lost_weight, coverage->lost_weight + coverage->unfiltered_weight);
    double cut = share(cut_weight, profile->weight);
    double unnamed = share(coverage->unnamed_weight, profile->weight);
    bool has_stacks = profile->detail > DETAIL_TOTALS;

    g_autoptr(GString) poor = g_string_new(NULL);
    if (sampled < POOR_SAMPLED &&
        coverage->kernel_weight / MAX(sampling->mean_period, profile->period) >= ENOUGH_SAMPLES)
        g_string_append_printf(poor, ", samples cover %.0f%% of the kernel's count", 100 * sampled);
    if (lost > POOR_LOST)
        g_string_append_printf(poor, ", %.0f%% of samples were lost", 100 * lost);
    if (has_stacks && cut > POOR_CUT)
        g_string_append_printf(poor, ", %.0f%% of stacks are cut", 100 * cut);
    if (has_stacks && unnamed > POOR_UNNAMED)
        g_string_append_printf(poor, ", %.0f%% is in unnamed functions", 100 * unnamed);
    if (poor->len)
        run_note(run, "%sCoverage is poor:%s. 'profctl doctor' says why.", title, poor->str + 1);
    note_marks(run, profile, title);

    return json_pack("{s:o,s:o,s:o,s:o,s:o,s:o,s:I}", "sampled",
                     coverage->kernel_weight ? json_number(sampled) : json_null(), "lost",
                     json_number(lost), "cut", json_number(cut), "unnamed",
                     has_stacks ? json_number(unnamed) : json_null(), "burst",
                     json_number(share(sampling->burst, sampling->duration)), "slowed",
                     json_number(share(sampling->slowed, sampling->duration)), "sheddings",
                     (json_int_t)sampling->sheddings);
}

static void add_heading(QueryRun *run, const Profile *profile, const char *title) {
    ProfileSpan window = profile->window;
    g_autofree char *span = moment_format_span(window.start, window.end, run->query->zone);
    g_autofree char *length = format_duration(window.end - window.start);
    g_autofree char *sampled = format_duration(profile->duration);
    g_autofree char *total = wording_weight(profile, (double)profile->weight);
    g_autofree char *rate = wording_rate(profile, summary_rate(profile, (double)profile->weight));
    bool has_gaps = (double)profile->duration < 0.98 * (double)(window.end - window.start);
    g_string_append_printf(run->heading, "%s%s (%s%s%s): %s, %s, %" PRIu64 " sample%s\n", title,
                           span, has_gaps ? sampled : "", has_gaps ? " sampled of " : "", length,
                           total, rate, profile->count, profile->count == 1 ? "" : "s");
}

void summary_describe(QueryRun *run, const Profile *profile, const Selection *selection,
                      const char *title, json_t *object) {
    GTimeZone *zone = run->query->zone;
    ProfileSpan asked = asked_span(run, profile, selection);
    ProfileSpan covered = profile->duration ? profile->window : asked;
    json_t *window = span_json(covered, zone), *events = json_array();
    json_object_set_new(window, "recorded_seconds",
                        json_number((double)profile->duration / SECOND));
    json_object_set_new(window, "resolution_seconds",
                        json_number((double)profile->resolution / SECOND));
    for (unsigned i = 0; i < profile->events->len; i++)
        json_array_append_new(
            events, json_text(profile_text(profile, g_array_index(profile->events, StringId, i))));

    double weight = (double)profile->weight;
    json_object_update_new(
        object,
        json_pack("{s:o,s:o,s:o,s:o,s:o,s:s,s:o,s:o,s:I,s:o}", "window", window, "asked",
                  span_json(asked, zone), "history",
                  profile->history.end ? span_json(profile->history, zone) : json_null(), "event",
                  json_text(profile_text(profile, profile->event)), "events", events, "unit",
                  profile->unit == UNIT_COUNT ? "count" : "seconds", "total",
                  json_number(summary_amount(profile, weight)), "rate",
                  json_number(summary_rate(profile, weight)), "samples", (json_int_t)profile->count,
                  "coverage", summary_coverage(run, profile, title)));

    if (profile->duration)
        add_heading(run, profile, title);
    if (profile->emptiness != EMPTY_NOT) {
        bool base = object != run->reply;
        g_autofree char *reason = explain_emptiness(run, profile, selection, covered, base);
        g_autofree char *line = g_strconcat(title, reason, NULL);
        g_free(run->empty);
        run->empty = text_printable(line);
    }
}
