/* Rows as JSON, CSV or a table for the terminal. */
#pragma once

#include "query/summary.h"

/* Takes any bytes. */
json_t *json_text(const char *text);
/* Rounded to six decimals. */
json_t *json_number(double value);

typedef enum { CELL_TEXT, CELL_NUMBER, CELL_CHANGE, CELL_WHOLE, CELL_PERCENT } CellType;

typedef struct {
    const char *key;     /* In the rows' objects, and in CSV's header. */
    const char *heading; /* NULL keeps it out of the table, as does being empty in every row. */
    CellType type;
} Column;

/* The type for amounts of the profile's event. */
CellType sheet_amount_type(const Profile *profile);

/* Answers with `rows`, an array of objects, in the run's format. Takes the reference. */
void sheet_answer(QueryRun *run, const Column *columns, unsigned n_columns, json_t *rows);

/* How many of `n_rows` to show: "limit", else `usual` in a table and all of them in other formats.
 * Notes what is left out. */
unsigned sheet_limit(QueryRun *run, unsigned n_rows, unsigned usual);
#define LIMIT_PARAMETER(usual)                                                                     \
    {                                                                                              \
        "limit", "N", "the most rows, or 0 for all (default: " usual " in a table, else all)",     \
            PARAMETER_INTEGER, 'n', false                                                          \
    }

/* A column for each of the grouping's fields; returns their number. */
unsigned sheet_label_columns(const Grouping *grouping, Column *ret);
/* Sets those columns in a row, with `unknown` for text that is missing. */
void sheet_set_labels(json_t *row, const Profile *profile, uint32_t labels,
                      const Grouping *grouping, const char *unknown);
/* The labels as one name: "1234 postgres", or "(none)". */
char *sheet_labels_name(const Profile *profile, uint32_t labels, const Grouping *grouping);

/* `cells` are printable strings, row after row. */
void sheet_append_table(GString *out, const GPtrArray *cells, const bool *to_right,
                        unsigned n_columns);
/* A field that spreadsheets take as text. */
void sheet_append_csv_text(GString *out, const char *text);
/* In the columns of a terminal. */
unsigned sheet_width(const char *printable);
