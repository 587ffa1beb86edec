/* annotate: each source line's share of a function. The text of the source is the caller's to read.
 */
#include "common/text.h"
#include "query/sheet.h"

typedef struct {
    StringId name, image;
    uint64_t weight;
} Function;

typedef struct {
    uint32_t function;
    StringId file;
    uint32_t line;
    uint32_t start_line;
    uint64_t self, total;
} Line;

typedef enum { MATCH_NONE, MATCH_PATTERN, MATCH_LAST_PART, MATCH_EXACT } Match;

typedef struct {
    const Profile *profile;
    Table functions, lines;
} Annotation;

static bool ends_with_part(const char *text, const char *part, const char *separators) {
    size_t length = strlen(text), part_length = strlen(part);
    return length > part_length && g_str_has_suffix(text, part) &&
           strchr(separators, text[length - part_length - 1]);
}

static Match match(const char *name, const char *wanted, const GRegex *pattern) {
    return g_str_equal(name, wanted)                          ? MATCH_EXACT
           : ends_with_part(name, wanted, ":.")               ? MATCH_LAST_PART
           : pattern && g_regex_match(pattern, name, 0, NULL) ? MATCH_PATTERN
                                                              : MATCH_NONE;
}

/* For each of the profile's functions, its row in `functions`, or TABLE_NONE. Only the best kind of
 * match among the functions that were sampled counts. */
static uint32_t *choose_functions(Annotation *annotation, const char *wanted, const char *image) {
    const Profile *profile = annotation->profile;
    g_autoptr(GRegex) pattern = g_regex_new(wanted, G_REGEX_RAW, 0, NULL);
    g_autofree uint8_t *matches = g_new0(uint8_t, profile->functions.length + 1);
    Match best = MATCH_PATTERN;
    for (uint32_t i = 0; i < profile->totals.length; i++) {
        uint32_t number = profile_total(profile, i)->function;
        const ProfileFunction *function = profile_function(profile, number);
        const char *path = profile_text(profile, function->image);
        if (!image || g_str_equal(path, image) || ends_with_part(path, image, "/"))
            matches[number] = match(profile_text(profile, function->name), wanted, pattern);
        best = MAX(best, matches[number]);
    }
    uint32_t *chosen = g_new(uint32_t, profile->functions.length + 1);
    for (uint32_t i = 0; i < profile->functions.length; i++) {
        const ProfileFunction *function = profile_function(profile, i);
        Function key = {function->name, function->image, 0};
        chosen[i] = matches[i] == best ? table_intern(&annotation->functions, &key) : TABLE_NONE;
    }
    return chosen;
}

/* A recursive function's sample goes to its innermost line, so that the lines add up to it. */
static void count_lines(Annotation *annotation, const uint32_t *chosen) {
    const Profile *profile = annotation->profile;
    g_autofree uint32_t *last_sample_plus_one = g_new0(uint32_t, annotation->functions.length + 1);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        for (uint32_t at = sample->node; at != PROFILE_NO_NODE;
             at = profile_node(profile, at)->parent) {
            const ProfileFrame *frame = profile_frame(profile, profile_node(profile, at)->frame);
            uint32_t function = chosen[frame->function];
            if (function == TABLE_NONE || last_sample_plus_one[function] == i + 1)
                continue;
            last_sample_plus_one[function] = i + 1;
            table_at(&annotation->functions, Function, function)->weight += sample->weight;
            const ProfileFunction *facts = profile_function(profile, frame->function);
            Line key = {function,    frame->file,
                        frame->line, facts->file == frame->file ? facts->start_line : 0,
                        0,           0};
            uint32_t number = table_intern(&annotation->lines, &key);
            Line *line = table_at(&annotation->lines, Line, number);
            line->total += sample->weight;
            line->self += at == sample->node ? sample->weight : 0;
        }
    }
}

static const Function *function_of(const Annotation *annotation, const Line *line) {
    return table_at(&annotation->functions, Function, line->function);
}

static int compare_lines(const void *a, const void *b, void *data) {
    const Annotation *annotation = data;
    const Line *first = *(Line *const *)a, *second = *(Line *const *)b;
    uint64_t weights[] = {function_of(annotation, first)->weight,
                          function_of(annotation, second)->weight};
    if (weights[0] != weights[1])
        return weights[0] < weights[1] ? 1 : -1;
    if (first->function != second->function)
        return first->function < second->function ? -1 : 1;
    return strcmp(profile_text(annotation->profile, first->file),
                  profile_text(annotation->profile, second->file))
               ?: (first->line > second->line) - (first->line < second->line);
}

static json_t *line_json(const Annotation *annotation, const Line *line) {
    const Profile *profile = annotation->profile;
    const Function *function = function_of(annotation, line);
    double whole = (double)MAX(function->weight, 1), total = (double)line->total,
           self = (double)line->self;
    return json_pack(
        "{s:o,s:o,s:o,s:I,s:o,s:I,s:o,s:o,s:o,s:o}", "function",
        json_text(profile_text(profile, function->name)), "image",
        json_text(profile_text(profile, function->image)), "function_percent",
        json_number(summary_percent(profile, whole)), "start_line", (json_int_t)line->start_line,
        "file", json_text(profile_text(profile, line->file)), "line", (json_int_t)line->line,
        "total", json_number(summary_amount(profile, total)), "self",
        json_number(summary_amount(profile, self)), "percent", json_number(100 * total / whole),
        "self_percent", json_number(100 * self / whole));
}

static int answer_annotate(QueryRun *run, GError **error) {
    const char *wanted = query_text(run->query, "name") ?: query_text(run->query, "function");
    if (!wanted)
        return query_refuse(run->query, "name", error, "say which function to annotate");
    g_autoptr(Profile) profile = NULL;
    int r = run_load_detail(run, DETAIL_LINES, 0, &profile, error);
    if (r < 0)
        return r;
    profile_sum_functions(profile);
    Annotation annotation = {profile, TABLE_OF(Function, weight), TABLE_OF(Line, start_line)};
    g_autofree uint32_t *chosen =
        choose_functions(&annotation, wanted, query_text(run->query, "image"));
    count_lines(&annotation, chosen);

    g_autoptr(GPtrArray) lines = g_ptr_array_sized_new(annotation.lines.length);
    for (uint32_t i = 0; i < annotation.lines.length; i++)
        g_ptr_array_add(lines, table_at(&annotation.lines, Line, i));
    g_ptr_array_sort_with_data(lines, compare_lines, &annotation);
    json_t *rows = json_array();
    for (unsigned i = 0; i < lines->len; i++)
        json_array_append_new(rows, line_json(&annotation, lines->pdata[i]));
    if (lines->len == 0 && !run->empty) {
        g_autofree char *name = text_printable(wanted);
        run->empty = g_strdup_printf(
            "No samples: no function that ran matches '%s'. 'profctl top' lists them.", name);
    }
    Column columns[] = {
        {"percent", "TOTAL", CELL_PERCENT},
        {"self_percent", "SELF", CELL_PERCENT},
        {"total", summary_amount_heading(profile), sheet_amount_type(profile)},
        {"self", NULL, CELL_NUMBER},
        {"function", "FUNCTION", CELL_TEXT},
        {"image", NULL, CELL_TEXT},
        {"line", "LINE", CELL_WHOLE},
        {"file", "FILE", CELL_TEXT},
    };
    sheet_answer(run, columns, G_N_ELEMENTS(columns), rows);
    table_clear(&annotation.functions);
    table_clear(&annotation.lines);
    return 0;
}

static const Parameter annotate_parameters[] = {
    {"name", "FUNCTION", "a function's name or its last part, or else a regular expression",
     PARAMETER_TEXT, 0, false},
    {"image", "PATH", "only in this program or library", PARAMETER_TEXT, 0, false},
    NAMES_PARAMETER,
    {0},
};

const QueryCommand annotate_query = {
    .name = "annotate",
    .summary = "show each source line's share of a function",
    .examples = "profctl annotate parse_row\n",
    .groups = {{"Options", annotate_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .positional = "name",
    .formats = TABULAR_FORMATS,
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_TABLE,
    .answer = answer_annotate,
};
