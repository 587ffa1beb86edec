#include "query/advice.h"
#include "query/sheet.h"

enum { DEFAULT_LIMIT = 10 };

static json_t *finding_json(const Finding *finding) {
    json_t *row = json_pack("{ss so ss ss ss ss* ss*}", "kind", finding->kind, "share",
                            json_number(finding->share), "subject", finding->subject, "cause",
                            finding->cause, "remedy", finding->remedy, "command", finding->command,
                            "build_id", finding->build_id);
    if (finding->stack_share > 0)
        json_object_set_new(row, "stack_share", json_number(finding->stack_share));
    return row;
}

static int answer_doctor(QueryRun *run, GError **error) {
    g_autoptr(Profile) profile = NULL;
    int r = run_load_detail(run, DETAIL_STACKS, FIELD_BIT(FIELD_COMM), &profile, error);
    if (r < 0)
        return r;
    g_autoptr(GArray) findings = advice_for(profile);
    double limit = query_number(run->query, "limit", DEFAULT_LIMIT);
    json_t *rows = json_array();
    for (guint i = 0; i < findings->len && (limit == 0 || i < limit); i++)
        json_array_append_new(rows, finding_json(&g_array_index(findings, Finding, i)));
    json_object_set_new(run->reply, "findings", rows);
    json_object_set_new(run->reply, "finding_count", json_integer(findings->len));
    return 0;
}

static const Parameter doctor_parameters[] = {
    {"limit", "N", "the most findings, or 0 for all (default: 10)", PARAMETER_INTEGER, 'n', false},
    {0},
};

const QueryCommand doctor_query = {
    .name = "doctor",
    .summary = "rank what was cut, unnamed or lost, with causes and remedies",
    .examples = "profctl doctor --since 1h\n",
    .groups = {{"Options", doctor_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .formats = FORMAT_BIT(JSON),
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_JSON,
    .answer = answer_doctor,
};
