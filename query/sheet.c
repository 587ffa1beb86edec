#include "query/sheet.h"

#include <math.h>

#include "common/text.h"

/* One very long name pushes only its own row out of line. */
enum { WIDEST_COLUMN = 60 };

json_t *json_text(const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string_nocheck(valid);
}

json_t *json_number(double value) {
    return json_real(round(value * 1e6) / 1e6);
}

CellType sheet_amount_type(const Profile *profile) {
    return profile->unit == UNIT_COUNT ? CELL_WHOLE : CELL_NUMBER;
}

unsigned sheet_limit(QueryRun *run, unsigned n_rows, unsigned usual) {
    unsigned limit =
        (unsigned)query_number(run->query, "limit", run->format == FORMAT_TABLE ? usual : 0);
    if (limit == 0 || n_rows <= limit)
        return n_rows;
    if (run->format != FORMAT_JSON)
        run_note(run, "Showing %u of %u rows; --limit 0 shows all.", limit, n_rows);
    return limit;
}

static const Column label_columns[N_FIELDS] = {
    [FIELD_PID] = {"pid", "PID", CELL_WHOLE},
    [FIELD_COMM] = {"comm", "COMM", CELL_TEXT},
    [FIELD_EXE] = {"exe", "EXE", CELL_TEXT},
    [FIELD_BUILD_ID] = {"build_id", "BUILD ID", CELL_TEXT},
    [FIELD_USER] = {"user", "USER", CELL_TEXT},
    [FIELD_UNIT] = {"unit", "UNIT", CELL_TEXT},
    [FIELD_CONTAINER] = {"container", "CONTAINER", CELL_TEXT},
    [FIELD_POD] = {"pod", "POD", CELL_TEXT},
    [FIELD_NAMESPACE] = {"namespace", "NAMESPACE", CELL_TEXT},
    [FIELD_STARTED] = {"started", "STARTED", CELL_TEXT},
    [FIELD_THREAD] = {"thread", "THREAD", CELL_TEXT},
    [FIELD_TID] = {"tid", "TID", CELL_WHOLE},
    [FIELD_CPU] = {"cpu", "CPU", CELL_WHOLE},
    [FIELD_HOST] = {"host", "HOST", CELL_TEXT},
    [FIELD_LABEL] = {"label", "LABELS", CELL_TEXT},
};

unsigned sheet_label_columns(const Grouping *grouping, Column *ret) {
    for (unsigned i = 0; i < grouping->n_fields; i++)
        ret[i] = label_columns[grouping->fields[i]];
    return grouping->n_fields;
}

void sheet_set_labels(json_t *row, const Profile *profile, uint32_t labels,
                      const Grouping *grouping, const char *unknown) {
    for (unsigned i = 0; i < grouping->n_fields; i++) {
        const Column *column = &label_columns[grouping->fields[i]];
        const char *value = profile_label(profile, labels, grouping->fields[i]);
        json_object_set_new(row, column->key,
                            column->type == CELL_TEXT ? json_text(*value ? value : unknown)
                            : *value ? json_integer(g_ascii_strtoll(value, NULL, 10))
                                     : json_null());
    }
}

char *sheet_labels_name(const Profile *profile, uint32_t labels, const Grouping *grouping) {
    GString *name = g_string_new(NULL);
    for (unsigned i = 0; i < grouping->n_fields; i++) {
        const char *value = profile_label(profile, labels, grouping->fields[i]);
        g_string_append_printf(name, "%s%s", name->len && *value ? " " : "", value);
    }
    return g_string_free(name->len ? name : g_string_append(name, "(none)"), FALSE);
}

unsigned sheet_width(const char *printable) {
    unsigned width = 0;
    for (const char *at = printable; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        width +=
            character < 128 ? 1 : !g_unichar_iszerowidth(character) + g_unichar_iswide(character);
    }
    return width;
}

void sheet_append_table(GString *out, const GPtrArray *cells, const bool *to_right,
                        unsigned n_columns) {
    g_autofree unsigned *widths = g_new0(unsigned, n_columns);
    for (unsigned i = 0; i < cells->len; i++) {
        unsigned width = sheet_width(cells->pdata[i]);
        widths[i % n_columns] = MAX(widths[i % n_columns], MIN(width, WIDEST_COLUMN));
    }
    int owed = 0; /* Spaces, held back so that no line ends in them. */
    for (unsigned i = 0; i < cells->len; i++) {
        const char *cell = cells->pdata[i];
        unsigned column = i % n_columns;
        int padding = MAX((int)widths[column] - (int)sheet_width(cell), 0);
        owed += to_right[column] ? padding : 0;
        if (*cell) {
            g_string_append_printf(out, "%*s%s", owed, "", cell);
            owed = 0;
        }
        owed += 2 + (to_right[column] ? 0 : padding);
        if (column == n_columns - 1) {
            g_string_append_c(out, '\n');
            owed = 0;
        }
    }
}

void sheet_append_csv_text(GString *out, const char *raw) {
    g_autofree char *text = text_printable(raw);
    bool quoted = strpbrk(text, ",\";") != NULL;
    if (quoted)
        g_string_append_c(out, '"');
    /* A spreadsheet would run it as a formula. */
    const char *first = text + strspn(text, " ");
    if (*first && strchr("=+-@", *first))
        g_string_append_c(out, '\'');
    const char *rest = text;
    for (const char *quote; (quote = strchr(rest, '"')); rest = quote + 1)
        g_string_append(g_string_append_len(out, rest, quote - rest), "\"\"");
    g_string_append(out, rest);
    if (quoted)
        g_string_append_c(out, '"');
}

static void append_csv(GString *out, const Column *columns, unsigned n_columns, json_t *rows) {
    for (unsigned i = 0; i < n_columns; i++)
        g_string_append_printf(out, "%s%c", columns[i].key, i + 1 < n_columns ? ',' : '\n');
    for (size_t row = 0; row < json_array_size(rows); row++)
        for (unsigned i = 0; i < n_columns; i++) {
            json_t *value = json_object_get(json_array_get(rows, row), columns[i].key);
            if (json_is_string(value))
                sheet_append_csv_text(out, json_string_value(value));
            else if (json_is_number(value))
                g_string_append_printf(out, "%.15g", json_number_value(value));
            g_string_append_c(out, i + 1 < n_columns ? ',' : '\n');
        }
}

static char *cell_text(const json_t *value, CellType type, int decimals) {
    if (!json_is_number(value))
        return text_printable(json_string_value(value) ?: "");
    return g_strdup_printf(type == CELL_PERCENT  ? "%.*f%%"
                           : type == CELL_CHANGE ? "%+.*f"
                                                 : "%.*f",
                           decimals, json_number_value(value));
}

/* The same for all of a column, so that its points line up; -1 if it has nothing to show. */
static int column_decimals(const Column *column, json_t *rows) {
    double largest = -1;
    for (size_t row = 0; column->heading && row < json_array_size(rows); row++) {
        json_t *value = json_object_get(json_array_get(rows, row), column->key);
        if (json_is_number(value) || json_string_length(value) > 0)
            largest = fmax(largest, fabs(json_number_value(value)));
    }
    /* Imports have no PIDs. */
    if (largest < 0 || (largest == 0 && g_str_equal(column->key, "pid")))
        return -1;
    if (column->type == CELL_PERCENT || column->type == CELL_WHOLE)
        return column->type == CELL_PERCENT;
    return largest >= 10000 ? 0 : largest >= 1000 ? 1 : largest >= 2 ? 2 : 3;
}

static void append_table(GString *out, const Column *columns, unsigned n_columns, json_t *rows) {
    g_autofree int *decimals = g_new(int, n_columns);
    g_autofree bool *to_right = g_new(bool, n_columns);
    g_autoptr(GPtrArray) cells = g_ptr_array_new_with_free_func(g_free);
    unsigned n_shown = 0;
    for (unsigned i = 0; i < n_columns; i++)
        if ((decimals[i] = column_decimals(&columns[i], rows)) >= 0) {
            to_right[n_shown++] = columns[i].type != CELL_TEXT;
            g_ptr_array_add(cells, g_strdup(columns[i].heading));
        }
    for (size_t row = 0; row < json_array_size(rows); row++)
        for (unsigned i = 0; i < n_columns; i++) {
            json_t *value = json_object_get(json_array_get(rows, row), columns[i].key);
            if (decimals[i] >= 0)
                g_ptr_array_add(cells, cell_text(value, columns[i].type, decimals[i]));
        }
    if (n_shown)
        sheet_append_table(out, cells, to_right, n_shown);
}

void sheet_answer(QueryRun *run, const Column *columns, unsigned n_columns, json_t *rows) {
    if (run->format == FORMAT_CSV)
        append_csv(run->body, columns, n_columns, rows);
    else if (run->format == FORMAT_TABLE)
        append_table(run->body, columns, n_columns, rows);
    json_object_set_new(run->reply, "rows", rows);
}
