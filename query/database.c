/* sql and backup: the commands that work on the database itself. */
#include <fcntl.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/text.h"
#include "profile/wording.h"
#include "query/sheet.h"
#include "storage/fleet/fleet.h"

#define MAX_ANSWER_BYTES ((size_t)1 << 30)
enum { CELL_OVERHEAD = 40 };

typedef struct {
    QueryRun *run;
    GPtrArray *cells; /* For a table. */
    GPtrArray *keys;  /* For JSON: each column's name, quoted and made distinct. */
    bool *to_right;
    unsigned n_columns;
    uint64_t n_rows;
    size_t cell_bytes;
} Result;

static void start_result(Result *result, const char *const *names) {
    GString *out = result->run->body;
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    result->to_right = g_new0(bool, result->n_columns + 1);
    for (unsigned i = 0; i < result->n_columns; i++) {
        g_autofree char *distinct = g_hash_table_add(seen, (char *)names[i])
                                        ? g_strdup(names[i])
                                        : g_strdup_printf("%s:%u", names[i], i + 1);
        GString *key = g_string_new(NULL);
        wording_append_json(key, distinct);
        g_ptr_array_add(result->keys, g_string_free(key, FALSE));
        g_ptr_array_add(result->cells, text_printable(names[i]));
        if (result->run->format == FORMAT_CSV) {
            sheet_append_csv_text(out, names[i]);
            g_string_append_c(out, i + 1 < result->n_columns ? ',' : '\n');
        }
    }
}

static void add_value(Result *result, unsigned column, const SqlValue *value) {
    GString *out = result->run->body;
    bool last = column + 1 == result->n_columns;
    if (result->run->format == FORMAT_TABLE) {
        g_ptr_array_add(result->cells, text_printable(value->text));
        result->cell_bytes += 2 * strlen(value->text) + CELL_OVERHEAD;
        result->to_right[column] |= value->type == SQL_INTEGER || value->type == SQL_REAL;
    } else if (result->run->format == FORMAT_CSV) {
        if (value->type == SQL_TEXT)
            sheet_append_csv_text(out, value->text);
        else
            g_string_append(out, value->text);
        g_string_append_c(out, last ? '\n' : ',');
    } else {
        g_string_append(out, column ? "," : result->n_rows ? ",{" : "{");
        g_string_append(out, result->keys->pdata[column]);
        g_string_append_c(out, ':');
        bool is_null =
            value->type == SQL_NULL || (value->type == SQL_REAL && !isfinite(value->real));
        if (value->type == SQL_TEXT)
            wording_append_json(out, value->text);
        else
            g_string_append(out, is_null ? "null" : value->text);
        g_string_append(out, last ? "}" : "");
    }
}

static int on_row(unsigned n_columns, const char *const *names, const SqlValue *values, void *data,
                  GError **error) {
    Result *result = data;
    if (!values) {
        result->n_columns = n_columns;
        start_result(result, names);
        return 0;
    }
    for (unsigned i = 0; i < n_columns; i++)
        add_value(result, i, &values[i]);
    result->n_rows++;
    /* A growing string needs up to three times its length while it moves. */
    size_t most = MIN(result->run->source->max_memory / 4 ?: MAX_ANSWER_BYTES, MAX_ANSWER_BYTES);
    if (result->run->body->len + result->cell_bytes > most)
        return fail(error, E2BIG, "the answer is larger than %zu MiB; add a LIMIT or a condition",
                    most >> 20);
    return 0;
}

static int answer_sql(QueryRun *run, GError **error) {
    Query *query = run->query;
    const char *sql = query_text(query, "query");
    if (!sql)
        return query_refuse(query, "query", error,
                            "give a statement, such as 'SELECT * FROM samples LIMIT 5'");
    /* A statement has conditions of its own, so there is no default window. */
    g_autoptr(Selection) within = query->windows[SIDE_MAIN].given
                                      ? run_selection(run, SIDE_MAIN)
                                      : selection_copy(query->filters[SIDE_MAIN]);
    bool narrowed = query->windows[SIDE_MAIN].given || query_has_filter(query, SIDE_MAIN);
    if (run_check_fields(run, within, error) < 0)
        return -EINVAL;
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) keys = g_ptr_array_new_with_free_func(g_free);
    Result result = {.run = run, .cells = cells, .keys = keys};
    if (run->format == FORMAT_JSON)
        g_string_append(run->body, ",\"rows\":[");
    g_autoptr(GError) cause = NULL;
    int r = run->source->fleet
                ? fleet_sql(run->source->fleet, sql, within, on_row, &result, &cause)
                : store_reader_sql(run->readers[SIDE_MAIN], sql, narrowed ? within : NULL, on_row,
                                   &result, &cause);
    g_autofree bool *to_right = result.to_right;
    if (r == -EINVAL)
        return query_refuse(query, "query", error, "%s", cause->message);
    if (r < 0) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return r;
    }

    if (run->format == FORMAT_JSON) {
        g_string_append(run->body, "],\"columns\":[");
        for (unsigned i = 0; i < keys->len; i++)
            g_string_append_printf(run->body, "%s%s", i ? "," : "", (char *)keys->pdata[i]);
        g_string_append_c(run->body, ']');
    } else if (run->format == FORMAT_TABLE && result.n_columns > 0) {
        sheet_append_table(run->body, cells, to_right, result.n_columns);
    }
    g_autoptr(Profile) totals = NULL;
    within->detail = DETAIL_TOTALS;
    if ((r = run_select(run, SIDE_MAIN, within, &totals, error)) < 0)
        return r;
    json_object_set_new(run->reply, "coverage", summary_coverage(run, totals, ""));
    if (result.n_rows == 0)
        run->empty =
            g_strdup(run->infos[SIDE_MAIN].history.end ? "No rows: nothing matched the statement."
                                                       : "No rows: there is no history yet.");
    return 0;
}

static const Parameter sql_parameters[] = {
    {"query", "SQL", "one SELECT statement; without a window it sees the whole history",
     PARAMETER_TEXT, 0, false},
    NAMES_PARAMETER,
    {0},
};

const QueryCommand sql_query = {
    .name = "sql",
    .summary = "run read-only SQL over the table 'samples'",
    .examples =
        "profctl sql 'SELECT * FROM samples LIMIT 5'\n"
        "profctl sql --since 1d 'SELECT comm, sum(weight) / 1e9 AS cpu FROM samples GROUP BY 1'\n",
    .groups = {{"Options", sql_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .positional = "query",
    .formats = TABULAR_FORMATS,
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_TABLE,
    .answer = answer_sql,
};

static int answer_backup(QueryRun *run, GError **error) {
    if (run->source->fleet)
        return fail(error, EINVAL, "a fleet is backed up with ClickHouse's own tools");
    const char *directory = run->source->scratch_dir;
    run->fd = directory ? open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)
                        : memfd_create("backup", MFD_CLOEXEC);
    if (run->fd < 0)
        return fail_errno(error, "cannot make a copy in %s", directory ?: "memory");
    int r = store_reader_backup(run->readers[SIDE_MAIN], run->fd, error);
    if (r >= 0 && lseek(run->fd, 0, SEEK_SET) < 0)
        return fail_errno(error, "cannot read the copy");
    return r;
}

const QueryCommand backup_query = {
    .name = "backup",
    .summary = "copy the history to a file, while profd runs",
    .examples = "profctl backup history.db\n"
                "profctl --db history.db top --at 14:00\n",
    .groups = {OUTPUT_GROUP},
    .formats = FORMAT_BIT(DB),
    .http_format = FORMAT_DB,
    .terminal_format = FORMAT_DB,
    .answer = answer_backup,
};
