#include "query/run.h"

#include <unistd.h>

#include "common/clock.h"
#include "common/fd.h"
#include "common/text.h"
#include "query/html_page.h"
#include "query/summary.h"
#include "storage/fleet/fleet.h"

extern const QueryCommand top_query, ps_query, flame_query, tree_query, timeline_query,
    annotate_query, diff_query, export_query, sql_query, values_query, backup_query, doctor_query,
    hosts_query;

const QueryCommand *const query_commands[] = {
    &top_query,      &ps_query,     &flame_query,  &tree_query, &timeline_query,
    &annotate_query, &diff_query,   &export_query, &sql_query,  &values_query,
    &backup_query,   &doctor_query, &hosts_query,  NULL,
};

Answer *answer_new(Format format) {
    Answer *answer = g_new(Answer, 1);
    *answer = (Answer){.format = format, .fd = -1, .notes = g_ptr_array_new_with_free_func(g_free)};
    return answer;
}

void answer_free(Answer *answer) {
    if (!answer)
        return;
    g_bytes_unref(answer->body);
    fd_clear(&answer->fd);
    g_ptr_array_unref(answer->notes);
    g_free(answer);
}

static QueryRun run_start(Query *query, const QuerySource *source, Format format) {
    return (QueryRun){
        .query = query,
        .source = source,
        .format = format,
        .reply = json_object(),
        .body = g_string_new(NULL),
        .heading = g_string_new(NULL),
        .notes = g_ptr_array_new_with_free_func(g_free),
        .fd = -1,
    };
}

static void run_clear(QueryRun *run) {
    for (Side side = 0; side < N_SIDES; side++)
        store_reader_free(run->readers[side]);
    json_decref(run->reply);
    if (run->body)
        g_string_free(run->body, TRUE);
    g_string_free(run->heading, TRUE);
    g_ptr_array_unref(run->notes);
    g_free(run->empty);
    fd_clear(&run->fd);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QueryRun, run_clear)

static void limit_reader(const QueryRun *run, StoreReader *reader) {
    int64_t deadline = run->source->deadline;
    store_reader_set_limits(reader, deadline ? MAX(deadline - clock_now(CLOCK_MONOTONIC), 1) : 0,
                            run->source->max_memory);
}

static int open_side(QueryRun *run, Side side, const char *path, GError **error) {
    int r = path ? store_reader_open(path, &run->readers[side], error)
                 : store_reader_open_fd(run->source->db_fd, &run->readers[side], error);
    if (r < 0)
        return r;
    limit_reader(run, run->readers[side]);
    return store_reader_info(run->readers[side], &run->infos[side], error);
}

static int run_command(QueryRun *run, const QueryCommand *command, GError **error) {
    int r = run->source->fleet ? fleet_info(run->source->fleet, &run->infos[SIDE_MAIN], error)
                               : open_side(run, SIDE_MAIN, run->source->db, error);
    run->infos[SIDE_BASE] = run->infos[SIDE_MAIN];
    if (r >= 0 && run->source->base_db)
        r = open_side(run, SIDE_BASE, run->source->base_db, error);
    return r < 0 ? r : command->answer(run, error);
}

Selection *run_selection(const QueryRun *run, Side side) {
    const Query *query = run->query;
    Selection *selection = selection_copy(query->filters[side]);
    selection->by_chunk = query->by_chunk;
    selection->after_chunk = query->after_chunk;
    selection->last_chunk = query->last_chunk;

    const Window *window = &query->windows[query->windows[side].given ? side : SIDE_MAIN];
    bool live = run->infos[side].live;
    if (live || !window->open_start)
        selection->start = window->start;
    if (live || window->given)
        selection->end = window->end;
    /* The flush comes after `now` was read. */
    if (selection->end == query->now)
        selection->end += 2 * SECOND;
    return selection;
}

/* Names the parameter behind what only the source can refuse. */
static const char *refused_parameter(const QueryRun *run, Side side, const Selection *selection) {
    if (!run->infos[side].recording && selection->filters[FIELD_CPU])
        return "cpu";
    if (!run->infos[side].recording &&
        selection->by & (FIELD_BIT(FIELD_CPU) | FIELD_BIT(FIELD_TID)))
        return "by";
    return selection->event ? "event" : NULL;
}

int run_check_fields(QueryRun *run, const Selection *selection, GError **error) {
    const char *parameter = selection->filters[FIELD_HOST]     ? "host-name"
                            : selection->filters[FIELD_LABEL]  ? "label"
                            : selection->by >> N_STORED_FIELDS ? "by"
                                                               : NULL;
    if (!parameter || run->source->fleet)
        return 0;
    return query_refuse(run->query, parameter, error,
                        "only a fleet has hosts and labels; ask one with --fleet URL");
}

int run_select(QueryRun *run, Side side, const Selection *selection, Profile **ret,
               GError **error) {
    StoreReader *reader = run->readers[side] ?: run->readers[SIDE_MAIN];
    int r = run_check_fields(run, selection, error);
    if (r < 0)
        return r;
    if (reader)
        limit_reader(run, reader);
    g_autoptr(GError) cause = NULL;
    r = reader ? store_reader_select(reader, selection, ret, &cause)
               : fleet_select(run->source->fleet, selection, run->infos[side].history, ret, &cause);
    const char *parameter = r == -EINVAL ? refused_parameter(run, side, selection) : NULL;
    if (parameter)
        return query_refuse(run->query, parameter, error, "%s", cause->message);
    if (r < 0)
        g_propagate_error(error, g_steal_pointer(&cause));
    return r;
}

int run_load(QueryRun *run, const Selection *selection, Profile **ret, GError **error) {
    int r = run_select(run, SIDE_MAIN, selection, ret, error);
    if (r < 0)
        return r;
    summary_describe(run, *ret, selection, "", run->reply);
    return 0;
}

int run_load_detail(QueryRun *run, Detail detail, uint32_t by, Profile **ret, GError **error) {
    g_autoptr(Selection) selection = run_selection(run, SIDE_MAIN);
    selection->detail = detail;
    selection->by = by;
    return run_load(run, selection, ret, error);
}

const char *run_by(const QueryRun *run, const char *usual) {
    const char *by = query_text(run->query, "by");
    return by && !run->page_part ? by : usual;
}

void run_note(QueryRun *run, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_ptr_array_add(run->notes, text_printable(line));
}

/* Turns the body, which holds further members, into the whole object. */
static void finish_json(QueryRun *run) {
    json_t *notes = json_array();
    for (unsigned i = 0; i < run->notes->len; i++)
        json_array_append_new(notes, json_string(run->notes->pdata[i]));
    json_object_set_new(run->reply, "notes", notes);
    if (run->empty)
        json_object_set_new(run->reply, "empty", json_string(run->empty));
    g_autofree char *text =
        json_dumps(run->reply, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    g_string_prepend_len(run->body, text, (gssize)strlen(text) - 1);
    g_string_append(run->body, "}\n");
}

static void finish_table(QueryRun *run) {
    if (run->empty) {
        g_string_printf(run->body, "%s\n", run->empty);
        return;
    }
    if (run->heading->len) {
        g_string_append_c(run->heading, '\n');
        g_string_prepend(run->body, run->heading->str);
    }
    for (unsigned i = 0; i < run->notes->len; i++)
        g_string_append_printf(run->body, "%s%s\n", i ? "" : "\n", (char *)run->notes->pdata[i]);
}

static void pass_notes(const QueryRun *run, GPtrArray *notes) {
    g_auto(GStrv) lines = g_strsplit(run->empty ?: run->heading->str, "\n", 0);
    for (char **line = lines; *line; line++)
        if (**line)
            g_ptr_array_add(notes, g_strdup(*line));
    for (unsigned i = 0; !run->empty && i < run->notes->len; i++)
        g_ptr_array_add(notes, g_strdup(run->notes->pdata[i]));
}

int run_html(QueryRun *run, const char *const *parts, GError **error) {
    g_autoptr(GString) json = g_string_new("{\"inverted\":");
    g_string_append(json, query_flag(run->query, "inverted") ? "true" : "false");
    for (const char *const *name = parts; *name; name += 2) {
        g_auto(QueryRun) part = run_start(run->query, run->source, FORMAT_JSON);
        part.page_part = name[0];
        int r = run_command(&part, query_command_find(name[1]), error);
        if (r < 0)
            return r;
        finish_json(&part);
        g_string_append_printf(json, ",\"%s\":", *name);
        g_string_append_len(json, part.body->str, (gssize)part.body->len);
        if (name == parts) {
            pass_notes(&part, run->notes);
            run->exit_status = part.exit_status;
        }
    }
    g_string_append_c(json, '}');
    g_autoptr(GBytes) page = html_page_render(json->str, json->len);
    g_string_append_len(run->body, g_bytes_get_data(page, NULL), (gssize)g_bytes_get_size(page));
    return 0;
}

int query_run(Query *query, const QuerySource *source, Answer **ret, GError **error) {
    g_auto(QueryRun) run = run_start(query, source, query->format);
    int r = run_command(&run, query->command, error);
    if (r < 0)
        return r == -E2BIG ? -ENOMEM : r;

    Answer *answer = answer_new(run.format);
    if (run.format == FORMAT_JSON)
        finish_json(&run);
    else if (run.format == FORMAT_TABLE)
        finish_table(&run);
    else
        pass_notes(&run, answer->notes);
    if (run.fd < 0)
        answer->body = g_string_free_to_bytes(g_steal_pointer(&run.body));
    answer->fd = g_steal_fd(&run.fd);
    answer->exit_status = run.exit_status;
    *ret = answer;
    return 0;
}
