#include "query/request.h"

#include <math.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/quantity.h"
#include "query/moment.h"

enum { MAX_VALUE_BYTES = 64 * 1024, MAX_VALUES = 256 };

const FormatInfo query_formats[N_FORMATS] = {
    [FORMAT_JSON] = {"json", "application/json", ".json"},
    [FORMAT_TABLE] = {"table", "text/plain; charset=utf-8", ".txt"},
    [FORMAT_CSV] = {"csv", "text/csv; charset=utf-8", ".csv"},
    [FORMAT_FOLDED] = {"folded", "text/plain; charset=utf-8", ".folded .collapsed"},
    [FORMAT_PPROF] = {"pprof", "application/octet-stream", ".pprof .pb.gz .pprof.gz .prof .pgo"},
    [FORMAT_SVG] = {"svg", "image/svg+xml", ".svg"},
    [FORMAT_HTML] = {"html", "text/html; charset=utf-8", ".html .htm"},
    [FORMAT_SPEEDSCOPE] = {"speedscope", "application/json", ".speedscope.json .speedscope"},
    [FORMAT_DB] = {"db", "application/vnd.sqlite3", ".db"},
};

const Parameter query_output_parameters[] = {
    {"format", "FORMAT", "the answer's format", PARAMETER_TEXT, 0, false},
    {"tz", "ZONE", "the time zone, such as UTC, Europe/Berlin or +02:00", PARAMETER_TEXT, 0, false},
    {0},
};

int format_of_path(const char *path) {
    g_autofree char *lower = g_ascii_strdown(path, -1);
    /* Backwards, so that ".speedscope.json" is tried before ".json". */
    for (int format = N_FORMATS - 1; format >= 0; format--) {
        g_auto(GStrv) suffixes = g_strsplit(query_formats[format].suffixes, " ", 0);
        for (char **suffix = suffixes; *suffix; suffix++)
            if (g_str_has_suffix(lower, *suffix))
                return format;
    }
    return -ENOENT;
}

char *format_list(unsigned formats) {
    GString *list = g_string_new(NULL);
    for (unsigned format = 0; format < N_FORMATS; format++)
        if (formats >> format & 1)
            g_string_append_printf(list, "%s%s",
                                   !list->len               ? ""
                                   : formats >> format == 1 ? " or "
                                                            : ", ",
                                   query_formats[format].name);
    return g_string_free(list, FALSE);
}

int format_parse(const char *name) {
    for (int format = 0; format < N_FORMATS; format++)
        if (g_ascii_strcasecmp(name, query_formats[format].name) == 0)
            return format;
    return -ENOENT;
}

const QueryCommand *query_command_find(const char *name) {
    for (const QueryCommand *const *command = query_commands; *command; command++)
        if (g_str_equal((*command)->name, name))
            return *command;
    return NULL;
}

const Parameter *parameter_find(const Parameter *parameters, const char *name) {
    for (const Parameter *parameter = parameters; parameter->name; parameter++)
        if (g_str_equal(parameter->name, name))
            return parameter;
    return NULL;
}

const Parameter *query_command_parameter(const QueryCommand *command, const char *name) {
    const Parameter *found = NULL;
    for (const ParameterGroup *group = command->groups; !found && group->title; group++) {
        const char *prefix = group->as_baseline ? "base-" : "";
        if (g_str_has_prefix(name, prefix))
            found = parameter_find(group->parameters, name + strlen(prefix));
    }
    return found;
}

int query_new(const char *name, Query **ret, GError **error) {
    const QueryCommand *command = query_command_find(name);
    if (!command)
        return fail(error, ENOENT, "unknown command '%s'", name);
    Query *query = g_new0(Query, 1);
    query->command = command;
    query->values =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    *ret = query;
    return 0;
}

void query_free(Query *query) {
    if (!query)
        return;
    g_hash_table_unref(query->values);
    g_free(query->bad_parameter);
    g_clear_pointer(&query->zone, g_time_zone_unref);
    for (Side side = 0; side < N_SIDES; side++)
        selection_free(query->filters[side]);
    g_free(query);
}

void query_set_error(Query *query, const char *name, GError **error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_free(query->bad_parameter);
    query->bad_parameter = g_strdup(name);
    error_set(error, EINVAL, "%s: %s", name, cause);
}

const char *query_bad_parameter(const Query *query) {
    return query->bad_parameter;
}

static int parse_flag(const char *text) {
    g_autofree char *lower = g_ascii_strdown(text, -1);
    if (g_strv_contains((const char *const[]){"", "true", "1", "yes", "on", NULL}, lower))
        return 1;
    return g_strv_contains((const char *const[]){"false", "0", "no", "off", NULL}, lower) ? 0 : -1;
}

static int check_value(const Parameter *parameter, const char *value, GError **error) {
    int64_t duration;
    char *end;
    switch (parameter->type) {
    case PARAMETER_FLAG:
        return parse_flag(value) < 0 ? fail(error, EINVAL, "'%s' is not true or false", value) : 0;
    case PARAMETER_INTEGER:
        if (!g_ascii_string_to_unsigned(value, 10, 0, INT32_MAX, NULL, NULL))
            return fail(error, EINVAL, "'%s' is not a whole number from 0 to %d", value, INT32_MAX);
        return 0;
    case PARAMETER_NUMBER: {
        double number = g_ascii_strtod(value, &end);
        if (end == value || (*end && !g_str_equal(end, "%")) || !isfinite(number) || number < 0)
            return fail(error, EINVAL, "'%s' is not a number such as 5 or 0.5", value);
        return 0;
    }
    case PARAMETER_DURATION: {
        int r = parse_duration(value, &duration, error);
        return r < 0 || duration > 0 ? r : fail(error, EINVAL, "it must be more than 0");
    }
    default:
        return 0;
    }
}

int query_set(Query *query, const char *typed_name, const char *value, GError **error) {
    g_autofree char *name = g_strdelimit(g_ascii_strdown(typed_name, -1), "_", '-');
    const Parameter *parameter = query_command_parameter(query->command, name);
    if (!parameter)
        return query_refuse(query, typed_name, error, "%s has no such parameter",
                            query->command->name);
    value = value ?: "";
    if (!*value && parameter->type != PARAMETER_FLAG)
        return 0;
    if (strlen(value) > MAX_VALUE_BYTES)
        return query_refuse(query, name, error, "it is longer than %d bytes", MAX_VALUE_BYTES);
    g_autoptr(GError) cause = NULL;
    if (check_value(parameter, value, &cause) < 0)
        return query_refuse(query, name, error, "%s", cause->message);

    GPtrArray *values = g_hash_table_lookup(query->values, name);
    if (values && !parameter->repeatable && parameter->type != PARAMETER_FLAG)
        return query_refuse(query, name, error, "it is given twice");
    if (values && values->len == MAX_VALUES)
        return query_refuse(query, name, error, "it is given more than %d times", MAX_VALUES);
    if (!values) {
        values = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(query->values, g_steal_pointer(&name), values);
    }
    g_ptr_array_add(values, g_strdup(value));
    return 0;
}

const GPtrArray *query_texts(const Query *query, const char *name) {
    return g_hash_table_lookup(query->values, name);
}

const char *query_text(const Query *query, const char *name) {
    const GPtrArray *values = query_texts(query, name);
    return values ? values->pdata[values->len - 1] : NULL;
}

bool query_flag(const Query *query, const char *name) {
    const char *text = query_text(query, name);
    return text && parse_flag(text) > 0;
}

double query_number(const Query *query, const char *name, double fallback) {
    const char *text = query_text(query, name);
    return text ? g_ascii_strtod(text, NULL) : fallback;
}

int64_t query_duration(const Query *query, const char *name, int64_t fallback) {
    const char *text = query_text(query, name);
    if (text)
        parse_duration(text, &fallback, NULL);
    return fallback;
}

int query_choice(Query *query, const char *name, const char *const *choices, GError **error) {
    const char *text = query_text(query, name);
    for (int i = 0; choices[i]; i++)
        if (!text || g_ascii_strcasecmp(text, choices[i]) == 0)
            return i;
    g_autofree char *list = g_strjoinv(" or ", (char **)choices);
    return query_refuse(query, name, error, "'%s' is not %s", text, list);
}

void query_set_chunks(Query *query, int64_t after, int64_t through) {
    query->by_chunk = true;
    query->after_chunk = after;
    query->last_chunk = through;
}

static int prepare_format(Query *query, GError **error) {
    const QueryCommand *command = query->command;
    const char *name = query_text(query, "format");
    int format = name ? format_parse(name) : (int)command->http_format;
    if (format < 0 || !(command->formats >> format & 1)) {
        g_autofree char *list = format_list(command->formats);
        return query_refuse(query, "format", error, "%s writes %s, not '%s'", command->name, list,
                            name);
    }
    query->format = format;
    return 0;
}

int query_prepare(Query *query, int64_t now, GError **error) {
    query->now = now;
    g_autoptr(GError) cause = NULL;
    g_clear_pointer(&query->zone, g_time_zone_unref);
    if (moment_zone(query_text(query, "tz") ?: "UTC", &query->zone, &cause) < 0)
        return query_refuse(query, "tz", error, "%s", cause->message);
    int r = prepare_format(query, error);
    for (Side side = 0; r >= 0 && side < N_SIDES; side++) {
        r = query_prepare_window(query, side, error);
        if (r >= 0)
            r = query_prepare_filters(query, side, error);
    }
    return r;
}

bool query_needs_flush(const Query *query) {
    /* A bucket is committed a moment after it ends. */
    int64_t committed = query->now - 15 * SECOND;
    const Window *main = &query->windows[SIDE_MAIN], *base = &query->windows[SIDE_BASE];
    return !query->by_chunk &&
           (!main->given || main->end > committed || (base->given && base->end > committed));
}
