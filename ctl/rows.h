/* Writing rows that no query made, in the formats that queries have. */
#pragma once

#include "ctl/command.h"
#include "query/sheet.h"

extern const Parameter rows_output_options[];

/* FORMAT_TABLE, FORMAT_JSON or FORMAT_CSV, as --format and -o say; or -EINVAL. */
int rows_format(const Invocation *invocation, GError **error);

/* `reply` is the JSON answer, with "rows", and "notes" that other formats put on stderr. */
int rows_write(const Invocation *invocation, const Column *columns, unsigned n_columns,
               json_t *reply, GError **error);

/* A query's JSON answer, as ask() would get it. */
int rows_ask(const Invocation *invocation, const char *db, const char *command,
             const char *const *parameters, bool inherit, json_t **ret, GError **error);

/* "" and 0 for what is missing. */
static inline const char *row_text(const json_t *row, const char *key) {
    return json_string_value(json_object_get(row, key)) ?: "";
}

static inline double row_number(const json_t *row, const char *key) {
    return json_number_value(json_object_get(row, key));
}

/* An answer's window and total, as one printable line. */
char *rows_describe_answer(const Invocation *invocation, const json_t *answer);

/* The window that an answer covers, as the heading of a table gives it. */
char *rows_window(const Invocation *invocation, const json_t *reply);
