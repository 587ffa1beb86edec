#include "ctl/rows.h"

#include "common/text.h"
#include "ctl/ask.h"
#include "query/moment.h"

const Parameter rows_output_options[] = {
    {.name = "format", .argument = "FORMAT", .help = "table, json or csv"},
    {.name = "output",
     .argument = "FILE",
     .letter = 'o',
     .help = "write to FILE, whose extension picks the format"},
    {0},
};

int rows_format(const Invocation *invocation, GError **error) {
    int format = ask_format(invocation, FORMAT_TABLE, error);
    if (format >= 0 && !(TABULAR_FORMATS >> format & 1))
        return fail(error, EINVAL, "%s writes table, json or csv, not %s",
                    invocation->command->name, query_formats[format].name);
    return format;
}

int rows_write(const Invocation *invocation, const Column *columns, unsigned n_columns,
               json_t *reply, GError **error) {
    int format = rows_format(invocation, error);
    if (format < 0)
        return format;
    g_autoptr(Answer) answer = answer_new(format);
    QueryRun run = {.format = format, .reply = reply, .body = g_string_new(NULL)};
    sheet_answer(&run, columns, n_columns, json_incref(json_object_get(reply, "rows")));
    const json_t *notes = json_object_get(reply, "notes");
    for (size_t i = 0; format != FORMAT_JSON && i < json_array_size(notes); i++)
        g_ptr_array_add(answer->notes, text_printable(json_string_value(json_array_get(notes, i))));
    if (format == FORMAT_JSON) {
        g_autofree char *text =
            json_dumps(reply, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
        g_string_printf(run.body, "%s\n", text);
    }
    answer->body = g_string_free_to_bytes(run.body);
    return ask_write(answer, invocation_get(invocation, "output"), error);
}

int rows_ask(const Invocation *invocation, const char *db, const char *command,
             const char *const *parameters, bool inherit, json_t **ret, GError **error) {
    g_autoptr(Answer) answer = NULL;
    int r = ask(invocation, db, command, FORMAT_JSON, parameters, inherit, &answer, error);
    if (r < 0)
        return r;
    size_t size;
    const char *text = g_bytes_get_data(answer->body, &size);
    *ret = json_loadb(text, size, 0, NULL);
    return *ret ? 0 : fail(error, EPROTO, "the answer to %s is not JSON", command);
}

char *rows_describe_answer(const Invocation *invocation, const json_t *answer) {
    g_autofree char *window = rows_window(invocation, answer);
    bool is_count = g_str_equal(row_text(answer, "unit"), "count");
    g_autofree char *line = g_strdup_printf(
        "%s: %.*f%s %s, %.0f samples", window, is_count ? 0 : 3, row_number(answer, "total"),
        is_count ? "" : " s of", row_text(answer, "event"), row_number(answer, "samples"));
    return text_printable(line);
}

char *rows_window(const Invocation *invocation, const json_t *reply) {
    const char *name = invocation_get(invocation, "tz");
    const json_t *window = json_object_get(reply, "window");
    g_autoptr(GTimeZone) zone = NULL;
    if (!name || moment_zone(name, &zone, NULL) < 0)
        zone = g_time_zone_new_local();
    Moment since = {0}, until = {0};
    moment_parse(row_text(window, "since"), 0, zone, &since, NULL);
    moment_parse(row_text(window, "until"), 0, zone, &until, NULL);
    return moment_format_span(since.time, until.time, zone);
}
