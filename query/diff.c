/* diff: what changed between a baseline and a window. */
#include <math.h>

#include "common/clock.h"
#include "common/text.h"
#include "profile/diff.h"
#include "profile/wording.h"
#include "query/programs.h"
#include "query/sheet.h"
#include "query/stacks.h"

enum { DEFAULT_LIMIT = 20, SHOWN_CALLERS = 3 };

typedef struct {
    Selection *selections[N_SIDES];
    Profile *stacks[N_SIDES], *processes[N_SIDES];
    CallTree *tree;
    bool totals; /* Totals are compared, not rates. */
    double base_scale;
} Comparison;

static void comparison_clear(Comparison *comparison) {
    for (Side side = 0; side < N_SIDES; side++) {
        selection_free(comparison->selections[side]);
        profile_free(comparison->stacks[side]);
        profile_free(comparison->processes[side]);
    }
    call_tree_free(comparison->tree);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Comparison, comparison_clear)

/* With nothing else to tell the sides apart, the baseline is the hour before the window, or as long
 * as the window if that is longer. */
static int choose_baseline(QueryRun *run, const Profile *main, Selection *base, GError **error) {
    Query *query = run->query;
    if (query->windows[SIDE_BASE].given || run->source->base_db ||
        query_has_filter(query, SIDE_BASE))
        return 0;
    if (base->start == SELECTION_EARLIEST)
        return query_refuse(query, "base-at", error,
                            "say what to compare with: --base-db FILE, a window with --at or "
                            "--since, or a --base- window or filter");
    int64_t length = MAX(MIN(base->end, query->now) - base->start, HOUR);
    /* A short window may have been widened to a bucket, which the baseline must not share. */
    base->end = main->duration ? MIN(base->start, main->window.start) : base->start;
    base->start = MAX(base->end - length, 0);
    return 0;
}

static int load(QueryRun *run, Comparison *comparison, GError **error) {
    for (Side side = 0; side < N_SIDES; side++) {
        Selection *selection = comparison->selections[side] = run_selection(run, side);
        const Profile *main = comparison->stacks[SIDE_MAIN];
        int r = side == SIDE_BASE ? choose_baseline(run, main, selection, error) : 0;
        if (side == SIDE_BASE && !selection->event && main->weight)
            selection->event = g_strdup(profile_text(main, main->event));
        selection->by = FIELD_BIT(FIELD_COMM);
        if (r < 0 || (r = run_select(run, side, selection, &comparison->stacks[side], error)) < 0)
            return r;
        selection->detail = DETAIL_TOTALS;
        selection->by = PROGRAM_FIELDS;
        /* In a fleet, some process is always starting. */
        if (run->source->fleet)
            selection->by &= ~(FIELD_BIT(FIELD_PID) | FIELD_BIT(FIELD_STARTED));
        if ((r = run_select(run, side, selection, &comparison->processes[side], error)) < 0)
            return r;
    }
    if (comparison->stacks[SIDE_MAIN]->unit != comparison->stacks[SIDE_BASE]->unit &&
        comparison->stacks[SIDE_MAIN]->weight && comparison->stacks[SIDE_BASE]->weight)
        return query_refuse(run->query, "base-event", error,
                            "a time cannot be compared with a count");
    return 0;
}

static void describe(QueryRun *run, const Comparison *comparison) {
    Profile *const *stacks = comparison->stacks;
    json_t *base = json_object();
    summary_describe(run, stacks[SIDE_BASE], comparison->selections[SIDE_BASE], "Baseline: ", base);
    g_autofree char *base_empty = g_steal_pointer(&run->empty);
    summary_describe(run, stacks[SIDE_MAIN], comparison->selections[SIDE_MAIN],
                     "Window:   ", run->reply);
    json_object_set_new(run->reply, "base", base);
    /* A side that was sampled and holds nothing is a finding, unless both are so. */
    bool comparable = stacks[SIDE_MAIN]->duration && stacks[SIDE_BASE]->duration &&
                      (stacks[SIDE_MAIN]->weight || stacks[SIDE_BASE]->weight);
    if (comparable && (run->empty || base_empty))
        run_note(run, "%s", run->empty ?: base_empty);
    if (comparable)
        g_clear_pointer(&run->empty, g_free);
    else if (!run->empty || (stacks[SIDE_MAIN]->duration && !stacks[SIDE_BASE]->duration)) {
        g_free(run->empty);
        run->empty = g_steal_pointer(&base_empty);
    }
}

/* The comm of nearly all the samples, or NULL. */
static const char *sole_comm(const Profile *profile) {
    g_autofree uint64_t *weights = g_new0(uint64_t, profile->labels.length);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        if ((double)(weights[sample->labels] += sample->weight) > 0.95 * (double)profile->weight)
            return profile_label(profile, sample->labels, FIELD_COMM);
    }
    return NULL;
}

/* Whether two programs with different names are compared on purpose, such as ./old and ./new. */
static bool compares_two_programs(const QueryRun *run, const Comparison *comparison) {
    const char *now = sole_comm(comparison->stacks[SIDE_MAIN]);
    const char *before = sole_comm(comparison->stacks[SIDE_BASE]);
    if (now && before && g_str_equal(now, before))
        return false;
    return query_compares_programs(run->query) || (run->source->base_db && now && before);
}

/* A weight of the main side, or a scaled one of the baseline, as it is compared. */
static double compared(const Comparison *comparison, double weight) {
    const Profile *profile = comparison->stacks[SIDE_MAIN];
    return comparison->totals ? summary_amount(profile, weight) : summary_rate(profile, weight);
}

static json_t *change_json(const Comparison *comparison, const Change *change, Format format) {
    const CallTree *tree = comparison->tree;
    json_t *stack = json_array();
    g_autoptr(GString) where = g_string_new(call_name(tree, change->node));
    const char *comm = "";
    unsigned n_callers = 0;
    for (uint32_t at = change->node; at != CALL_ROOT; at = call_node(tree, at)->parent) {
        json_array_insert_new(stack, 0, json_text(call_name(tree, at)));
        if (call_kind(tree, at) == KIND_PROCESS)
            comm = call_name(tree, at);
        else if (at != change->node && change->n_places == 1 && n_callers++ < SHOWN_CALLERS)
            g_string_append_printf(where, " ← %s", call_name(tree, at));
    }
    if (change->own_code)
        g_string_insert(where, (gssize)strlen(call_name(tree, change->node)), " (own code)");
    if (change->n_places > 1)
        g_string_append_printf(where, " (in %u places)", change->n_places);

    const Profile *profile = comparison->stacks[SIDE_MAIN];
    double rise = change->current - change->base;
    json_t *row =
        json_pack("{s:o,s:s,s:o,s:o,s:i,s:b,s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "name",
                  json_text(call_name(tree, change->node)), "kind",
                  code_kind_name(call_kind(tree, change->node)), "comm", json_text(comm), "stack",
                  stack, "places", (int)change->n_places, "own_code", change->own_code, "base_rate",
                  json_number(summary_rate(profile, change->base)), "rate",
                  json_number(summary_rate(profile, change->current)), "change_rate",
                  json_number(summary_rate(profile, rise)), "noise_rate",
                  json_number(summary_rate(profile, change->noise)), "base_total",
                  json_number(summary_amount(profile, change->base)), "total",
                  json_number(summary_amount(profile, change->current)), "change_total",
                  json_number(summary_amount(profile, rise)));
    if (format == FORMAT_TABLE) {
        json_object_set_new(row, "where", json_text(where->str));
        json_object_set_new(row, "noise", json_number(compared(comparison, change->noise)));
    }
    return row;
}

static void answer_rows(QueryRun *run, const Comparison *comparison, const GArray *changes) {
    json_t *rows = json_array();
    for (unsigned i = 0, n = sheet_limit(run, changes->len, DEFAULT_LIMIT); i < n; i++)
        json_array_append_new(
            rows, change_json(comparison, &g_array_index(changes, Change, i), run->format));
    const Profile *profile = comparison->stacks[SIDE_MAIN];
    bool totals = comparison->totals, table = run->format == FORMAT_TABLE;
    g_autofree char *heading = g_strconcat(
        "CHANGE ", totals ? summary_amount_heading(profile) : summary_rate_heading(profile), NULL);
    Column columns[] = {
        {totals ? "change_total" : "change_rate", heading, CELL_CHANGE},
        {table ? "noise" : "noise_rate", "NOISE", CELL_NUMBER},
        {totals ? "base_total" : "base_rate", "BEFORE", CELL_NUMBER},
        {totals ? "total" : "rate", "AFTER", CELL_NUMBER},
        {"comm", "COMM", CELL_TEXT},
        {table ? "where" : "name", "WHERE", CELL_TEXT},
    };
    sheet_answer(run, columns, G_N_ELEMENTS(columns), rows);
    if (table && changes->len == 0)
        g_string_append(run->body, "No change beyond sampling noise.\n");
}

/* Fails if the whole, or any one change, rose beyond noise by more than that share of the whole
 * baseline. */
static void check_limit(QueryRun *run, const Comparison *comparison, const GArray *changes) {
    double base = (double)comparison->stacks[SIDE_BASE]->weight * comparison->base_scale;
    double rise = diff_stands_out(comparison->tree, CALL_ROOT, comparison->base_scale)
                      ? (double)comparison->stacks[SIDE_MAIN]->weight - base
                      : 0;
    const char *name = "the total";
    for (unsigned i = 0; i < changes->len; i++) {
        const Change *change = &g_array_index(changes, Change, i);
        if (change->current - change->base > rise) {
            rise = change->current - change->base;
            name = call_name(comparison->tree, change->node);
        }
    }
    double limit = query_number(run->query, "fail-above", 0);
    bool failed = rise > base * limit / 100;
    json_object_set_new(run->reply, "failed", json_boolean(failed));
    if (!failed)
        return;
    run->exit_status = QUERY_EXIT_REGRESSION;
    if (base > 0)
        run_note(run, "Failed: %s rose by %.1f%% of the baseline, and the limit is %g%%.", name,
                 100 * rise / base, limit);
    else
        run_note(run, "Failed: %s rose, and the baseline has no samples.", name);
}

static void describe_changes(QueryRun *run, const Comparison *comparison, bool two_programs) {
    json_t *programs = json_array();
    if (!run->empty) {
        bool with_starts = !comparison->totals && !two_programs && !run->source->fleet;
        programs_compare(comparison->processes, with_starts, run->query->zone, programs);
        programs_compare_images(comparison->stacks, programs);
    }
    for (size_t i = 0; run->format != FORMAT_JSON && i < json_array_size(programs); i++)
        run_note(run, "%s",
                 json_string_value(json_object_get(json_array_get(programs, i), "text")));
    json_object_set_new(run->reply, "programs", programs);

    const Profile *profile = comparison->stacks[SIDE_MAIN];
    double base = (double)comparison->stacks[SIDE_BASE]->weight * comparison->base_scale;
    double rise = run->empty ? 0 : (double)profile->weight - base;
    json_object_set_new(run->reply, "compared", json_string(comparison->totals ? "total" : "rate"));
    json_object_set_new(run->reply, "change_rate", json_number(summary_rate(profile, rise)));
    g_autofree char *amount = comparison->totals
                                  ? wording_weight(profile, rise)
                                  : wording_rate(profile, summary_rate(profile, rise));
    g_string_append_printf(run->heading, "Change:   %s%s", rise >= 0 ? "+" : "", amount);
    if (base > 0)
        g_string_append_printf(run->heading, " (%+.1f%%)", 100 * rise / base);
    g_string_append(run->heading,
                    diff_stands_out(comparison->tree, CALL_ROOT, comparison->base_scale)
                        ? "\n"
                        : ", within sampling noise\n");
}

static int answer_diff(QueryRun *run, GError **error) {
    enum { COMPARE_AUTO, COMPARE_RATE, COMPARE_TOTAL };
    Query *query = run->query;
    if (run->format == FORMAT_HTML)
        return run_html(run, (const char *const[]){"diff", "diff", NULL}, error);
    int mode =
        query_choice(query, "compare", (const char *const[]){"auto", "rate", "total", NULL}, error);
    g_auto(Comparison) comparison = {0};
    int r = mode < 0 ? mode : load(run, &comparison, error);
    if (r < 0)
        return r;
    describe(run, &comparison);
    /* A gate that had nothing to look at must not pass. */
    if (run->empty && query_text(query, "fail-above"))
        return query_refuse(query, "fail-above", error, "there is nothing to compare. %s",
                            run->empty);

    if (!comparison.stacks[SIDE_MAIN]->weight && query_text(query, "fail-above"))
        return query_refuse(query, "fail-above", error,
                            "there is nothing to compare: only the baseline has samples");

    /* A command that got slower uses as many CPUs as before, for longer. */
    bool two_runs = run->source->base_db && !run->infos[SIDE_MAIN].live &&
                    !run->infos[SIDE_BASE].live &&
                    programs_ran_within(comparison.processes[SIDE_MAIN]) &&
                    programs_ran_within(comparison.processes[SIDE_BASE]);
    comparison.totals = mode == COMPARE_AUTO ? two_runs : mode == COMPARE_TOTAL;
    comparison.base_scale = comparison.totals || run->empty
                                ? 1
                                : (double)profile_host_time(comparison.stacks[SIDE_MAIN]) /
                                      (double)profile_host_time(comparison.stacks[SIDE_BASE]);
    if (run->source->fleet && !comparison.totals && !run->empty)
        run_note(run, "The baseline's %u host(s) are scaled to the window's %u.",
                 comparison.stacks[SIDE_BASE]->hosts.length,
                 comparison.stacks[SIDE_MAIN]->hosts.length);
    bool two_programs = compares_two_programs(run, &comparison);
    CallRoots roots = {&(Field){FIELD_COMM}, two_programs ? 0 : 1};
    comparison.tree = call_tree_new("all");
    if (!run->empty) {
        call_tree_add(comparison.tree, comparison.stacks[SIDE_MAIN], roots, CALL_CURRENT);
        call_tree_add(comparison.tree, comparison.stacks[SIDE_BASE], roots, CALL_BASE);
    }
    g_autoptr(GArray) changes = diff_find_changes(comparison.tree, comparison.base_scale);

    if (run->format != FORMAT_SVG)
        answer_rows(run, &comparison, changes);
    describe_changes(run, &comparison, two_programs);
    if (query_text(query, "fail-above"))
        check_limit(run, &comparison, changes);
    if (run->format == FORMAT_SVG ||
        (run->format == FORMAT_JSON && (run->page_part || query_flag(query, "flame"))))
        stacks_answer_flame(run, (Flame){.tree = comparison.tree,
                                         .profile = comparison.stacks[SIDE_MAIN],
                                         .base_scale = comparison.base_scale});
    return 0;
}

static const Parameter diff_parameters[] = {
    {"fail-above", "PERCENT",
     "exit with status 3 if the total or any one change rose by more than this share of the "
     "baseline",
     PARAMETER_NUMBER, 0, false},
    {"compare", "rate|total",
     "CPUs used, or CPU seconds (default: total for two recorded commands, else rate)",
     PARAMETER_TEXT, 0, false},
    LIMIT_PARAMETER("20"),
    {"flame", NULL, "add the differential flame graph to JSON", PARAMETER_FLAG, 0, false},
    MAX_NODES_PARAMETER,
    NAMES_PARAMETER,
    {0},
};

#define BASELINE "Baseline (default: the hour before the window)"
const QueryCommand diff_query = {
    .name = "diff",
    .summary = "show what changed between two windows, filters or files",
    .examples =
        "profctl diff --at 14:00\n"
        "profctl diff --since 1h --base-at 'yesterday 14:00' --base-duration 1h -o diff.svg\n"
        "profctl diff --unit web --build-id 4f2a --base-build-id 9c1e --since 1d\n"
        "profctl diff before.db after.db --fail-above 5\n",
    .groups = {{"Options", diff_parameters, false},
               SCOPE_GROUPS,
               {BASELINE, query_window_parameters, true},
               {BASELINE, query_filter_parameters, true},
               OUTPUT_GROUP},
    .formats = TABULAR_FORMATS | FORMAT_BIT(SVG) | FORMAT_BIT(HTML),
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_TABLE,
    .answer = answer_diff,
};
