#include "ctl/ask.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "ctl/client.h"
#include "ctl/fleet.h"
#include "ctl/output_file.h"
#include "query/moment.h"

int ask_format(const Invocation *invocation, Format fallback, GError **error) {
    const char *name = invocation_get(invocation, "format");
    const char *path = invocation_get(invocation, "output");
    int format = name ? format_parse(name) : path ? format_of_path(path) : -ENOENT;
    if (format < 0 && name) {
        g_autofree char *list = format_list((1u << FORMAT_DB) - 1);
        return fail(error, EINVAL, "--format: '%s' is not %s", name, list);
    }
    /* A name with no extension, such as /dev/stdout, takes the usual format. */
    const char *dot = path ? strrchr(path, '.') : NULL;
    if (format < 0 && dot && !strchr(dot, '/'))
        return fail(error, EINVAL, "-o: the extension of '%s' names no format; add --format", path);
    return format < 0 ? (int)fallback : format;
}

static void add_pair(GPtrArray *pairs, const char *name, const char *value) {
    g_ptr_array_add(pairs, g_strdup(name));
    g_ptr_array_add(pairs, g_strdup(value));
}

/* Makes "since: ..." read "--since: ...". */
static int as_option_error(int r, const char *parameter, GError **error) {
    if (r == -EINVAL && parameter && error && *error &&
        g_str_has_prefix((*error)->message, parameter))
        g_prefix_error(error, "--");
    return r;
}

/* For a profd whose machine lacks the caller's zone: settles the calendar times here, and leaves it
 * an offset to print times with. */
static void drop_zone(const QueryCommand *command, char **pairs, const char *zone_name) {
    g_autoptr(GTimeZone) zone = NULL;
    int64_t now = clock_now(CLOCK_REALTIME);
    if (moment_zone(zone_name, &zone, NULL) < 0)
        return;
    for (char **pair = pairs; *pair; pair += 2) {
        Moment moment;
        g_autofree char *old = pair[1];
        if (g_str_equal(pair[0], "tz"))
            pair[1] = moment_offset_text(zone, now);
        else if (query_command_parameter(command, pair[0])->type == PARAMETER_TIME &&
                 moment_parse(old, now, zone, &moment, NULL) == 0 && !moment.relative)
            pair[1] = g_strdup_printf("@%" PRId64 ".%09" PRId64, moment.time / SECOND,
                                      moment.time % SECOND);
        else
            pair[1] = g_steal_pointer(&old);
    }
}

static int ask_daemon(const Invocation *invocation, const char *command, char **pairs,
                      const char *zone_name, Answer **ret, GError **error) {
    g_autofree char *path = g_strconcat("/api/v1/", command, NULL);
    g_autofree char *parameter = NULL;
    ClientRequest request = {
        .path = path, .parameters = (const char *const *)pairs, .bad_parameter = &parameter};
    int r = client_call(invocation, &request, ret, error);
    if (r == -EINVAL && g_strcmp0(parameter, "tz") == 0) {
        g_clear_error(error);
        g_clear_pointer(&parameter, g_free);
        drop_zone(query_command_find(command), pairs, zone_name);
        r = client_call(invocation, &request, ret, error);
    }
    return as_option_error(r, parameter, error);
}

int ask_with_base(const Invocation *invocation, const char *db, const char *base_db,
                  const char *command, Format format, const char *const *parameters, bool inherit,
                  Answer **ret, GError **error) {
    g_autoptr(GPtrArray) pairs = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *local_zone = moment_local_zone_name();
    const char *zone_name = local_zone;
    add_pair(pairs, "format", query_formats[format].name);
    for (const char *const *pair = parameters; pair && *pair; pair += 2) {
        if (!g_str_equal(pair[0], "tz"))
            add_pair(pairs, pair[0], pair[1]);
        else if (*pair[1])
            zone_name = pair[1];
    }
    add_pair(pairs, "tz", zone_name);
    for (unsigned i = 0; inherit && i < invocation->options->len; i++) {
        const GivenOption *option = &g_array_index(invocation->options, GivenOption, i);
        if (parameter_find(query_window_parameters, option->name) ||
            parameter_find(query_filter_parameters, option->name))
            add_pair(pairs, option->name, option->value);
    }

    /* Mistakes are found here even when a daemon answers, so that they read the same. */
    g_autoptr(Query) query = NULL;
    int r = query_new(command, &query, error);
    if (r < 0)
        return r;
    for (unsigned i = 0; r >= 0 && i < pairs->len; i += 2)
        r = query_set(query, pairs->pdata[i], pairs->pdata[i + 1], error);
    if (r >= 0)
        r = query_prepare(query, clock_now(CLOCK_REALTIME), error);
    db = db ?: invocation->db;
    g_autoptr(Remote) fleet = NULL;
    if (r >= 0 && !db && invocation->fleet)
        r = fleet_options_connect(invocation, &fleet, error);
    if (r >= 0 && (db || fleet))
        r = query_run(query, &(QuerySource){.fleet = fleet, .db = db, .base_db = base_db}, ret,
                      error);
    if (r < 0 || db || fleet)
        return as_option_error(r, query_bad_parameter(query), error);

    g_ptr_array_add(pairs, NULL);
    r = ask_daemon(invocation, command, (char **)pairs->pdata, zone_name, ret, error);
    if (r >= 0)
        (*ret)->format = format;
    return r;
}

int ask(const Invocation *invocation, const char *db, const char *command, Format format,
        const char *const *parameters, bool inherit, Answer **ret, GError **error) {
    return ask_with_base(invocation, db, NULL, command, format, parameters, inherit, ret, error);
}

int ask_write(const Answer *answer, const char *path, GError **error) {
    size_t size;
    const char *body = g_bytes_get_data(answer->body, &size);
    g_autoptr(OutputFile) file = NULL;
    int r = output_file_open(path, 0666, &file, error);
    if (r < 0 || (r = output_file_write(file, body, size, error)) < 0 ||
        (r = output_file_commit(file, error)) < 0)
        return r;
    for (unsigned i = 0; i < answer->notes->len; i++)
        fprintf(stderr, "%s\n", (char *)answer->notes->pdata[i]);
    if (file->path && isatty(STDERR_FILENO))
        fprintf(stderr, "Wrote %s\n", path);
    return answer->exit_status;
}

int ask_show_recording(const Invocation *invocation, const char *db, GError **error) {
    int format = ask_format(invocation, FORMAT_TABLE, error);
    if (format < 0)
        return format;
    const char *path = format == FORMAT_DB ? NULL : invocation_get(invocation, "output");
    format = format == FORMAT_DB ? FORMAT_TABLE : format;
    const char *command = query_command_find("top")->formats >> format & 1 ? "top" : "export";
    g_autoptr(Answer) answer = NULL;
    int r = ask(invocation, db, command, format, NULL, false, &answer, error);
    return r < 0 ? r : ask_write(answer, path, error);
}
