/* flame and export: whole stacks, drawn or for other tools. */
#include "query/stacks.h"
#include "common/clock.h"
#include "profile/formats.h"
#include "query/sheet.h"

enum { MAX_SVG_NODES = 20000, MAX_JSON_NODES = 200000 };

void stacks_answer_flame(QueryRun *run, Flame flame) {
    bool svg = run->format == FORMAT_SVG;
    flame.max_nodes =
        (uint32_t)query_number(run->query, "max-nodes", svg ? MAX_SVG_NODES : MAX_JSON_NODES);
    flame.subtitle = run->empty ?: run->heading->str;
    if (svg) {
        flame_write_svg(&flame, run->body);
    } else {
        g_string_append(run->body, ",\"flame\":");
        flame_write_json(&flame, run->body);
    }
}

static void answer_graph(QueryRun *run, const Profile *profile, CallRoots roots) {
    g_autoptr(CallTree) tree = call_tree_new("all");
    bool inverted = query_flag(run->query, "inverted") && !run->page_part;
    if (inverted)
        call_tree_add_callers(tree, profile, roots, NULL, profile->weight / MAX_SVG_NODES,
                              CALL_CURRENT);
    else
        call_tree_add(tree, profile, roots, CALL_CURRENT);
    stacks_answer_flame(run, (Flame){.tree = tree, .profile = profile, .inverted = inverted});
}

/* One row for each stack. */
static void answer_rows(QueryRun *run, const Profile *profile, const Grouping *grouping) {
    json_t *rows = json_array();
    g_autoptr(GString) stack = g_string_new(NULL);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        g_string_truncate(stack, 0);
        profile_append_folded(profile, "", sample->node, sample->end, stack);
        json_t *row = json_object();
        sheet_set_labels(row, profile, sample->labels, grouping, "");
        json_object_set_new(row, "stack", json_text(stack->str));
        json_object_set_new(row, "samples", json_integer((json_int_t)sample->count));
        json_object_set_new(row, "total",
                            json_number(summary_amount(profile, (double)sample->weight)));
        json_array_append_new(rows, row);
    }
    Column columns[N_FIELDS + 3] = {
        {"total", summary_amount_heading(profile), sheet_amount_type(profile)},
        {"samples", "SAMPLES", CELL_WHOLE},
    };
    unsigned n = 2 + sheet_label_columns(grouping, columns + 2);
    columns[n++] = (Column){"stack", "STACK", CELL_TEXT};
    sheet_answer(run, columns, n, rows);
}

static int answer_stacks(QueryRun *run, bool as_graph, GError **error) {
    if (run->format == FORMAT_HTML)
        return run_html(
            run,
            (const char *const[]){"flame", "flame", "lines", "top", "timeline", "timeline", NULL},
            error);
    bool pprof = run->format == FORMAT_PPROF;
    /* No PID by default: stores that scrape profiles make a series of each set of labels. */
    const char *by = query_text(run->query, "by") ?: pprof ? "comm,unit,container" : "comm";
    Grouping grouping;
    int r = query_grouping(run->query, by, CODE_NONE, &grouping, error);
    if (r < 0)
        return r;
    g_autoptr(Profile) profile = NULL;
    r = run_load_detail(run, pprof ? DETAIL_LINES : DETAIL_STACKS,
                        grouping_bits(&grouping) | (pprof ? FIELD_BIT(FIELD_EXE) : 0), &profile,
                        error);
    if (r < 0)
        return r;

    CallRoots roots = {grouping.fields, grouping.n_fields};
    g_autofree char *title = g_strchomp(g_strdup(run->empty ?: run->heading->str));
    if (run->format == FORMAT_FOLDED && profile_mixes_rates(profile))
        run_note(run,
                 "The rate changed in this window, so each count stands for %.3g ms, as at the "
                 "highest rate.",
                 (double)profile->period / MILLISECOND);
    if (pprof)
        pprof_write(profile, roots, run->body);
    else if (run->format == FORMAT_FOLDED)
        folded_write(profile, roots, run->body);
    else if (run->format == FORMAT_SPEEDSCOPE)
        speedscope_write(profile, roots, title, run->body);
    else if (run->format == FORMAT_SVG || as_graph)
        answer_graph(run, profile, roots);
    else
        answer_rows(run, profile, &grouping);
    return 0;
}

static int answer_flame(QueryRun *run, GError **error) {
    return answer_stacks(run, true, error);
}

static int answer_export(QueryRun *run, GError **error) {
    return answer_stacks(run, false, error);
}

#define STACK_FORMATS                                                                              \
    (FORMAT_BIT(JSON) | FORMAT_BIT(FOLDED) | FORMAT_BIT(PPROF) | FORMAT_BIT(SVG) |                 \
     FORMAT_BIT(HTML) | FORMAT_BIT(SPEEDSCOPE))

static const Parameter flame_parameters[] = {
    {"by", "FIELD", "the roots: comm (the default), or such as unit or comm,thread", PARAMETER_TEXT,
     0, false},
    {"inverted", NULL, "start from the functions that ran, with their callers below",
     PARAMETER_FLAG, 0, false},
    MAX_NODES_PARAMETER,
    NAMES_PARAMETER,
    {0},
};

const QueryCommand flame_query = {
    .name = "flame",
    .summary = "draw an interactive flame graph",
    .examples = "profctl flame --since 10m --comm postgres -o cpu.svg\n"
                "profctl flame --at 14:00 -o spike.html\n"
                "profctl --db profile.db flame --by thread -o threads.svg\n",
    .groups = {{"Options", flame_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .formats = STACK_FORMATS,
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_SVG,
    .answer = answer_flame,
};

static const Parameter export_parameters[] = {
    {"by", "FIELD",
     "the roots of stacks (default: comm), or pprof's labels (default: comm,unit,container)",
     PARAMETER_TEXT, 0, false},
    NAMES_PARAMETER,
    {0},
};

const QueryCommand export_query = {
    .name = "export",
    .summary = "write the stacks for another tool",
    .examples = "profctl export -o cpu.pprof\n"
                "profctl export --since 1h --format folded | grep malloc\n"
                "profctl export --unit nginx -o nginx.speedscope.json\n"
                "profctl export --since 1d --exe server -o default.pgo\n",
    .groups = {{"Options", export_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .formats = STACK_FORMATS | FORMAT_BIT(TABLE) | FORMAT_BIT(CSV),
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_FOLDED,
    .answer = answer_export,
};
