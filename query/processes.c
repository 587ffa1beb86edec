/* ps, and the values that filters can take. */
#include "query/sheet.h"

enum { DEFAULT_LIMIT = 40, MAX_SUGGESTIONS = 500 };

typedef struct {
    uint32_t id; /* A row of labels, or a text. */
    uint64_t weight;
} Share;

static int compare_shares(const void *a, const void *b) {
    const Share *first = a, *second = b;
    return (first->weight < second->weight) - (first->weight > second->weight);
}

/* The Shares of the rows of labels, or of one field's values; the largest first. */
static GArray *rank(const Profile *profile, const Field *field) {
    uint32_t n_ids = field ? string_pool_length(profile->strings) : profile->labels.length;
    g_autofree uint64_t *weights = g_new0(uint64_t, n_ids);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        weights[field ? profile_labels(profile, sample->labels)->values[*field] : sample->labels] +=
            sample->weight;
    }
    GArray *shares = g_array_new(FALSE, FALSE, sizeof(Share));
    for (uint32_t id = field ? 1 : 0; id < n_ids; id++)
        if (weights[id])
            g_array_append_val(shares, ((Share){id, weights[id]}));
    g_array_sort(shares, compare_shares);
    return shares;
}

static const Grouping process_fields = {
    .fields = {FIELD_PID, FIELD_COMM, FIELD_USER, FIELD_UNIT, FIELD_CONTAINER, FIELD_POD,
               FIELD_NAMESPACE, FIELD_EXE, FIELD_BUILD_ID},
    .n_fields = 9,
};

static Grouping fields_of_process(const QueryRun *run) {
    Grouping fields = {.fields = {FIELD_HOST}, .n_fields = run->source->fleet ? 1 : 0};
    for (unsigned i = 0; i < process_fields.n_fields; i++)
        grouping_add(&fields, process_fields.fields[i]);
    return fields;
}

static int answer_ps(QueryRun *run, GError **error) {
    Grouping fields = fields_of_process(run);
    g_autoptr(Profile) profile = NULL;
    /* The start time keeps apart two processes that had the same PID. */
    int r = run_load_detail(run, DETAIL_TOTALS, grouping_bits(&fields) | FIELD_BIT(FIELD_STARTED),
                            &profile, error);
    if (r < 0)
        return r;
    g_autoptr(GArray) shares = rank(profile, NULL);
    json_t *rows = json_array();
    for (unsigned i = 0, n = sheet_limit(run, shares->len, DEFAULT_LIMIT); i < n; i++) {
        Share share = g_array_index(shares, Share, i);
        double weight = (double)share.weight;
        json_t *row =
            json_pack("{s:o,s:o,s:o}", "total", json_number(summary_amount(profile, weight)),
                      "rate", json_number(summary_rate(profile, weight)), "percent",
                      json_number(summary_percent(profile, weight)));
        sheet_set_labels(row, profile, share.id, &fields, "");
        json_array_append_new(rows, row);
    }
    Column columns[3 + N_FIELDS] = {
        {"percent", "SHARE", CELL_PERCENT},
        {"total", summary_amount_heading(profile), sheet_amount_type(profile)},
        {"rate", summary_rate_heading(profile), CELL_NUMBER},
    };
    unsigned n_columns = 3 + sheet_label_columns(&fields, columns + 3);
    columns[n_columns - 1].heading = NULL; /* Build IDs are too wide for a terminal. */
    json_object_set_new(run->reply, "row_count", json_integer(shares->len));
    sheet_answer(run, columns, n_columns, rows);
    return 0;
}

static const Parameter ps_parameters[] = {LIMIT_PARAMETER("40"), {0}};

const QueryCommand ps_query = {
    .name = "ps",
    .summary = "list the processes that ran, with their CPU, even those long gone",
    .examples = "profctl ps\n"
                "profctl ps --at 'yesterday 03:00' --duration 1h\n"
                "profctl ps --user postgres --format csv\n",
    .groups = {{"Options", ps_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .formats = TABULAR_FORMATS,
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_TABLE,
    .answer = answer_ps,
};

static int answer_values(QueryRun *run, GError **error) {
    Grouping fields = fields_of_process(run);
    grouping_add(&fields, FIELD_THREAD);
    g_autoptr(Profile) profile = NULL;
    int r = run_load_detail(run, DETAIL_TOTALS, grouping_bits(&fields), &profile, error);
    if (r < 0)
        return r;
    json_t *values = json_pack("{s:O}", "event", json_object_get(run->reply, "events"));
    for (unsigned i = 0; i < fields.n_fields; i++) {
        g_autoptr(GArray) shares = rank(profile, &fields.fields[i]);
        json_t *list = json_array();
        for (unsigned at = 0; at < MIN(shares->len, MAX_SUGGESTIONS); at++)
            json_array_append_new(
                list, json_text(profile_text(profile, g_array_index(shares, Share, at).id)));
        json_object_set_new(
            values, fields.fields[i] == FIELD_HOST ? "host-name" : field_name(fields.fields[i]),
            list);
    }
    json_object_set_new(run->reply, "values", values);
    return 0;
}

const QueryCommand values_query = {
    .name = "values",
    .summary = "list the values that each filter can take, the busiest first",
    .examples = "profctl values --since 1h\n",
    .groups = {SCOPE_GROUPS, OUTPUT_GROUP},
    .formats = FORMAT_BIT(JSON),
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_JSON,
    .answer = answer_values,
};
