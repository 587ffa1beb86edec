/* tree: the whole call tree, or a function's callers and callees. */
#include "common/text.h"
#include "profile/call_tree.h"
#include "profile/wording.h"
#include "query/sheet.h"

#define DEFAULT_MIN_PERCENT 1.0
/* JSON nests a level for each frame, and its readers recurse. */
enum { MAX_JSON_DEPTH = 500, MAX_NODES = 100000, MAX_INDENT = 40 };

typedef struct {
    const char *key, *title;
    CallTree *tree;
    bool upwards;
    bool skips_root; /* Its only child, the function asked for, stands in its place. */
} Branch;

/* Flags the functions with exactly that name, or if there are none, those that match. */
static bool *find_focus(const Profile *profile, const Selection *filters, const char *pattern) {
    bool *focus = g_new0(bool, profile->functions.length + 1), exact = false;
    for (uint32_t i = 0; i < profile->functions.length; i++)
        exact |= focus[i] =
            g_str_equal(profile_text(profile, profile_function(profile, i)->name), pattern);
    for (uint32_t i = 0; !exact && i < profile->functions.length; i++)
        focus[i] = selection_accepts_function(
            filters, profile_text(profile, profile_function(profile, i)->name));
    return focus;
}

static json_t *node_json(const Profile *profile, const Branch *branch, uint32_t node, Tally self) {
    double weight = (double)call_node(branch->tree, node)->total[CALL_CURRENT].weight;
    return json_pack("{s:o,s:s,s:o,s:o,s:o,s:o}", "name", json_text(call_name(branch->tree, node)),
                     "kind", code_kind_name(call_kind(branch->tree, node)), "total",
                     json_number(summary_amount(profile, weight)), "self",
                     branch->upwards ? json_null()
                                     : json_number(summary_amount(profile, (double)self.weight)),
                     "rate", json_number(summary_rate(profile, weight)), "percent",
                     json_number(summary_percent(profile, weight)));
}

static void answer_branch(QueryRun *run, const Profile *profile, const Branch *branch,
                          double least_share, json_t *rows) {
    const CallTree *tree = branch->tree;
    uint32_t depth = (uint32_t)query_number(run->query, "depth", 0);
    if (run->format == FORMAT_JSON && (depth == 0 || depth > MAX_JSON_DEPTH))
        depth = MAX_JSON_DEPTH;
    g_autoptr(GArray) order = call_tree_visit(
        tree, (CallOrder){
                  .least_size = least_share * (double)call_node(tree, CALL_ROOT)->total[0].weight,
                  .max_nodes = MAX_NODES,
                  .max_depth = depth ? depth + branch->skips_root : 0,
                  .by_size = true,
              });
    g_autofree Tally *selves = call_tree_selves(tree, CALL_CURRENT);
    g_autofree json_t **children = g_new0(json_t *, order->len); /* At each depth. */
    unsigned first = branch->skips_root && order->len > 1;
    for (unsigned i = first; i < order->len; i++) {
        CallVisit visit = g_array_index(order, CallVisit, i);
        unsigned level = visit.depth - first;
        json_t *row = node_json(profile, branch, visit.node, selves[visit.node]);
        if (run->format == FORMAT_JSON) {
            json_object_set_new(row, "children", children[level] = json_array());
            if (level)
                json_array_append_new(children[level - 1], row);
            else
                json_object_set_new(run->reply, branch->key, row);
            continue;
        }
        g_autofree char *deep = level > MAX_INDENT ? g_strdup_printf("(%u) ", level) : NULL;
        g_autofree char *indented =
            g_strdup_printf("%*s%s%s%s%s", 2 * (int)MIN(level, MAX_INDENT), "", deep ?: "",
                            level && branch->upwards ? "← " : "", level ? "" : branch->title,
                            call_name(tree, visit.node));
        json_object_set_new(row, "indented", json_text(indented));
        json_object_set_new(row, "direction", json_string(branch->key));
        json_object_set_new(row, "depth", json_integer(level));
        json_array_append_new(rows, row);
    }
}

static unsigned count_roots(const CallTree *tree) {
    unsigned n = 0;
    for (uint32_t i = CALL_ROOT + 1; i < tree->nodes.length; i++)
        n += call_node(tree, i)->parent == CALL_ROOT && call_node(tree, i)->total[0].weight > 0;
    return n;
}

static int answer_tree(QueryRun *run, GError **error) {
    Grouping grouping;
    int r = query_grouping(run->query, run_by(run, "comm"), CODE_NONE, &grouping, error);
    if (r < 0)
        return r;
    /* The function is the tree's root, and its percentages are of everything else that is selected.
     */
    const Selection *filters = run->query->filters[SIDE_MAIN];
    g_autoptr(Selection) selection = run_selection(run, SIDE_MAIN);
    g_clear_pointer(&selection->function, g_regex_unref);
    selection->by = grouping_bits(&grouping);
    g_autoptr(Profile) profile = NULL;
    if ((r = run_load(run, selection, &profile, error)) < 0)
        return r;

    CallRoots roots = {grouping.fields, grouping.n_fields};
    double least_share = query_number(run->query, "min-percent", DEFAULT_MIN_PERCENT) / 100;
    const char *root = filters->function ? query_text(run->query, "function") : "all";
    g_autoptr(CallTree) callees = call_tree_new(root), callers = call_tree_new(root);
    json_auto_t *rows = json_array();
    if (filters->function) {
        g_autofree bool *focus = find_focus(profile, filters, root);
        call_tree_add_callees(callees, profile, focus);
        double weight = (double)call_node(callees, CALL_ROOT)->total[CALL_CURRENT].weight;
        call_tree_add_callers(callers, profile, roots, focus,
                              (uint64_t)(MIN(least_share, 1) * weight), CALL_CURRENT);
        unsigned n_matches = count_roots(callees);
        if (n_matches == 0 && !run->empty) {
            g_autofree char *line = g_strdup_printf("No samples: the filter function '%s' matched "
                                                    "nothing. 'profctl top' lists what ran.",
                                                    root);
            run->empty = text_printable(line);
        }
        answer_branch(run, profile,
                      &(Branch){"callers", "callers of ", callers, true, n_matches == 1},
                      least_share, rows);
        if (run->format == FORMAT_TABLE)
            json_array_append_new(rows, json_object());
        answer_branch(run, profile,
                      &(Branch){"callees", "callees of ", callees, false, n_matches == 1},
                      least_share, rows);
    } else {
        call_tree_add(callees, profile, roots, CALL_CURRENT);
        answer_branch(run, profile, &(Branch){"callees", "", callees, false, false}, least_share,
                      rows);
    }

    bool table = run->format == FORMAT_TABLE;
    Column columns[] = {
        {"direction", NULL, CELL_TEXT},
        {"depth", NULL, CELL_WHOLE},
        {"percent", "TOTAL", CELL_PERCENT},
        {"total", summary_amount_heading(profile), sheet_amount_type(profile)},
        {"rate", summary_rate_heading(profile), CELL_NUMBER},
        {"self", "SELF", sheet_amount_type(profile)},
        {table ? "indented" : "name", "FUNCTION", CELL_TEXT},
        {"kind", NULL, CELL_TEXT},
    };
    if (run->format != FORMAT_JSON)
        sheet_answer(run, columns, G_N_ELEMENTS(columns), g_steal_pointer(&rows));
    return 0;
}

static const Parameter tree_parameters[] = {
    {"depth", "N", "the most levels below the root", PARAMETER_INTEGER, 0, false},
    {"min-percent", "PERCENT", "leave out what is less than this share of the root (default: 1)",
     PARAMETER_NUMBER, 0, false},
    {"by", "FIELD", "the roots: comm (the default), or such as unit or comm,thread", PARAMETER_TEXT,
     0, false},
    NAMES_PARAMETER,
    {0},
};

const QueryCommand tree_query = {
    .name = "tree",
    .summary = "show the call tree, or a function's callers and callees",
    .examples = "profctl tree --comm postgres --depth 8\n"
                "profctl tree --function malloc --since 1h\n",
    .groups = {{"Options", tree_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .positional = "function",
    .formats = TABULAR_FORMATS,
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_TABLE,
    .answer = answer_tree,
};
