/* top: the costliest functions, lines or images, or whatever else "by" names. */
#include "profile/call_tree.h"
#include "query/sheet.h"

enum { DEFAULT_LIMIT = 25, PAGE_LINES = 2000 };

typedef struct {
    uint32_t labels;
    StringId name, image, file; /* Which of these and the line are set depends on the CodeLevel. */
    uint32_t line;
    uint32_t kind;
    uint32_t function; /* One of those that it stands for, or TABLE_NONE. */
    uint32_t last_sample_plus_one;
    uint64_t self, total;
} Entry;

static Entry *find_entry(Table *entries, Entry key) {
    uint32_t number = table_intern(entries, &key);
    return table_at(entries, Entry, number);
}

static Entry function_key(const Profile *profile, uint32_t number, uint32_t labels,
                          CodeLevel level) {
    const ProfileFunction *function = profile_function(profile, number);
    return (Entry){
        .labels = labels,
        .name = level == CODE_IMAGE ? 0 : function->name,
        .image = function->image,
        .kind = code_kind(function),
        .function = number,
    };
}

/* Samples with no frames still count, so that the rows add up to the total. */
static void add_stackless(Table *entries, Profile *profile, uint32_t labels, uint64_t weight) {
    Entry *entry = find_entry(entries, (Entry){.labels = labels,
                                               .name = profile_add_text(profile, "[no stack]"),
                                               .kind = KIND_TRUNCATED,
                                               .function = TABLE_NONE});
    entry->total = entry->self += weight;
}

static void count_labels(Table *entries, const Profile *profile) {
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        Entry *entry =
            find_entry(entries, (Entry){.labels = sample->labels, .function = TABLE_NONE});
        entry->total = entry->self += sample->weight;
    }
}

static void count_functions(Table *entries, Profile *profile) {
    g_autofree int64_t *stackless = g_new0(int64_t, profile->labels.length);
    for (uint32_t i = 0; i < profile->samples.length; i++)
        stackless[profile_sample(profile, i)->labels] +=
            (int64_t)profile_sample(profile, i)->weight;
    for (uint32_t i = 0; i < profile->totals.length; i++) {
        const ProfileTotal *total = profile_total(profile, i);
        Entry *entry = find_entry(
            entries, function_key(profile, total->function, total->labels, CODE_FUNCTION));
        entry->self += total->self_weight;
        entry->total += total->total_weight;
        stackless[total->labels] -= (int64_t)total->self_weight;
    }
    for (uint32_t labels = 0; labels < profile->labels.length; labels++)
        if (stackless[labels] > 0)
            add_stackless(entries, profile, labels, stackless[labels]);
}

/* With a function filter, only the lines of matching functions are wanted. */
static void count_frames(Table *entries, Profile *profile, const Selection *selection,
                         CodeLevel level) {
    typedef struct {
        uint32_t labels_plus_one, entry;
    } Known;
    g_autofree Known *known = g_new0(Known, profile->frames.length);
    bool only_matching = level == CODE_LINE && selection->function;
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        if (sample->node == PROFILE_NO_NODE)
            add_stackless(entries, profile, sample->labels, sample->weight);
        for (uint32_t at = sample->node; at != PROFILE_NO_NODE;
             at = profile_node(profile, at)->parent) {
            Known *slot = &known[profile_node(profile, at)->frame];
            if (slot->labels_plus_one != sample->labels + 1) {
                const ProfileFrame *frame =
                    profile_frame(profile, profile_node(profile, at)->frame);
                Entry key = function_key(profile, frame->function, sample->labels, level);
                key.file = frame->file;
                key.line = frame->line;
                bool wanted = !only_matching || selection_accepts_function(
                                                    selection, profile_text(profile, key.name));
                *slot =
                    (Known){sample->labels + 1, wanted ? table_intern(entries, &key) : TABLE_NONE};
            }
            if (slot->entry == TABLE_NONE)
                continue;
            Entry *entry = table_at(entries, Entry, slot->entry);
            entry->self += at == sample->node ? sample->weight : 0;
            entry->total += entry->last_sample_plus_one != i + 1 ? sample->weight : 0;
            entry->last_sample_plus_one = i + 1;
        }
    }
}

typedef struct {
    const Profile *profile;
    bool by_total;
} Ranking;

static int compare_entries(const void *a, const void *b, void *data) {
    const Entry *first = *(Entry *const *)a, *second = *(Entry *const *)b;
    const Ranking *ranking = data;
    if (first->self != second->self && (!ranking->by_total || first->total == second->total))
        return first->self < second->self ? 1 : -1;
    if (first->total != second->total)
        return first->total < second->total ? 1 : -1;
    return strcmp(profile_text(ranking->profile, first->name),
                  profile_text(ranking->profile, second->name));
}

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static char *entry_name(const Profile *profile, const Entry *entry, const Grouping *grouping) {
    if (grouping->code == CODE_NONE)
        return sheet_labels_name(profile, entry->labels, grouping);
    if (entry->file && entry->line)
        return g_strdup_printf("%s:%u", base_name(profile_text(profile, entry->file)), entry->line);
    return g_strdup(entry->name || entry->image ? profile_text(profile, entry->name ?: entry->image)
                                                : "[unknown]");
}

static json_t *entry_json(const Profile *profile, const Entry *entry, const Grouping *grouping,
                          Format format) {
    double self = (double)entry->self, total = (double)entry->total;
    g_autofree char *name = entry_name(profile, entry, grouping);
    json_t *row = json_pack("{s:o,s:o,s:o,s:o,s:o,s:o,s:o}", "name", json_text(name), "self",
                            json_number(summary_amount(profile, self)), "total",
                            json_number(summary_amount(profile, total)), "self_rate",
                            json_number(summary_rate(profile, self)), "total_rate",
                            json_number(summary_rate(profile, total)), "self_percent",
                            json_number(summary_percent(profile, self)), "total_percent",
                            json_number(summary_percent(profile, total)));
    sheet_set_labels(row, profile, entry->labels, grouping, format == FORMAT_TABLE ? "-" : "");
    if (grouping->code == CODE_NONE)
        return row;

    const char *image = profile_text(profile, entry->image);
    json_object_set_new(row, "kind", json_string(code_kind_name(entry->kind)));
    json_object_set_new(row, "image", json_text(format == FORMAT_TABLE ? base_name(image) : image));
    if (grouping->code == CODE_IMAGE)
        return row;
    StringId file = entry->file || entry->function == TABLE_NONE
                        ? entry->file
                        : profile_function(profile, entry->function)->file;
    json_object_set_new(row, "file", json_text(profile_text(profile, file)));
    if (grouping->code == CODE_LINE) {
        json_object_set_new(row, "function", json_text(profile_text(profile, entry->name)));
        json_object_set_new(row, "line", json_integer(entry->line));
        if (format == FORMAT_TABLE && !(entry->file && entry->line))
            json_object_set_new(row, "name", json_string("(no line)"));
    }
    return row;
}

static void answer_rows(QueryRun *run, const Profile *profile, const Grouping *grouping,
                        json_t *rows) {
    CodeLevel code = grouping->code;
    Column columns[16 + N_FIELDS] = {
        {"self_percent", code ? "SELF" : "SHARE", CELL_PERCENT},
        {"self", summary_amount_heading(profile), sheet_amount_type(profile)},
        {"self_rate", summary_rate_heading(profile), CELL_NUMBER},
        {"total_percent", code ? "TOTAL" : NULL, CELL_PERCENT},
        {"total", NULL, CELL_NUMBER},
        {"total_rate", NULL, CELL_NUMBER},
    };
    unsigned n = code ? 6 : 3;
    n += sheet_label_columns(grouping, columns + n);
    if (code == CODE_IMAGE) {
        columns[n++] = (Column){"name", "IMAGE", CELL_TEXT};
    } else if (code) {
        columns[n++] = (Column){"image", code == CODE_FUNCTION ? "IMAGE" : NULL, CELL_TEXT};
        columns[n++] = (Column){"name", code == CODE_FUNCTION ? "FUNCTION" : "LINE", CELL_TEXT};
        columns[n++] = (Column){"kind", NULL, CELL_TEXT};
        columns[n++] = (Column){"file", NULL, CELL_TEXT};
    }
    if (code == CODE_LINE) {
        columns[n++] = (Column){"line", NULL, CELL_WHOLE};
        columns[n++] = (Column){"function", "FUNCTION", CELL_TEXT};
    }
    sheet_answer(run, columns, n, rows);
}

static int answer_top(QueryRun *run, GError **error) {
    static const Detail details[] = {
        [CODE_NONE] = DETAIL_TOTALS,
        [CODE_FUNCTION] = DETAIL_FUNCTIONS,
        [CODE_LINE] = DETAIL_LINES,
        [CODE_IMAGE] = DETAIL_STACKS,
    };
    Query *query = run->query;
    const char *by = run_by(run, run->page_part ? "line" : "function");
    Grouping grouping;
    int r = query_grouping(query, by, CODE_IMAGE, &grouping, error);
    int sort =
        r < 0 ? r
              : query_choice(query, "sort", (const char *const[]){"self", "total", NULL}, error);
    if (sort < 0)
        return sort;
    g_autoptr(Profile) profile = NULL;
    r = run_load_detail(run, details[grouping.code], grouping_bits(&grouping), &profile, error);
    if (r < 0)
        return r;

    Table entries = TABLE_OF(Entry, kind);
    if (grouping.code == CODE_NONE)
        count_labels(&entries, profile);
    else if (grouping.code == CODE_FUNCTION)
        count_functions(&entries, profile);
    else
        count_frames(&entries, profile, query->filters[SIDE_MAIN], grouping.code);
    g_autoptr(GPtrArray) ranked = g_ptr_array_sized_new(entries.length);
    for (uint32_t i = 0; i < entries.length; i++)
        g_ptr_array_add(ranked, table_at(&entries, Entry, i));
    g_ptr_array_sort_with_data(ranked, compare_entries, &(Ranking){profile, sort == 1});

    unsigned n_rows = run->page_part ? MIN(ranked->len, PAGE_LINES)
                                     : sheet_limit(run, ranked->len, DEFAULT_LIMIT);
    json_t *rows = json_array();
    for (unsigned i = 0; i < n_rows; i++)
        json_array_append_new(rows, entry_json(profile, ranked->pdata[i], &grouping, run->format));
    json_object_set_new(run->reply, "by", json_text(by));
    json_object_set_new(run->reply, "row_count", json_integer(ranked->len));
    answer_rows(run, profile, &grouping, rows);
    table_clear(&entries);
    return 0;
}

static const Parameter top_parameters[] = {
    {"by", "FIELD",
     "function (the default), line, image, pid, comm, exe, build-id, thread, tid, user, unit, "
     "container, pod, namespace, cpu, host or label; or several, such as comm,function",
     PARAMETER_TEXT, 0, false},
    {"sort", "self|total", "by a function's own time (the default), or with its callees'",
     PARAMETER_TEXT, 0, false},
    LIMIT_PARAMETER("25"),
    NAMES_PARAMETER,
    {0},
};

const QueryCommand top_query = {
    .name = "top",
    .summary = "show the functions, lines or programs that used the most CPU",
    .examples = "profctl top --since 1m\n"
                "profctl top --at 14:00 --comm postgres\n"
                "profctl top --since 1d --by unit\n"
                "profctl --db profile.db top --by line --function parse_row\n",
    .groups = {{"Options", top_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .formats = TABULAR_FORMATS,
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_TABLE,
    .answer = answer_top,
};
