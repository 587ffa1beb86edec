#include "web/queries.h"

#include "common/fd.h"
#include "common/quantity.h"
#include "web/routes.h"
#include "web/sampler.h"
#include "web/snapshots.h"

/* The sampler commits at most once a second, so a query in that time would only wait. */
#define FRESH_ENOUGH SECOND
/* A scrape that follows another at once starts at the chunk where that one ended. */
#define SCRAPE_JOIN (500 * MILLISECOND)
#define DEFAULT_SCRAPE (30 * SECOND) /* As in Go's own handler. */
#define LONGEST_SCRAPE HOUR

typedef struct {
    Query *query;
    int recording;
    /* For a scrape. */
    int64_t duration, first_chunk;
    guint timer;
} Asking;

static void asking_free(gpointer data) {
    Asking *asking = data;
    query_free(asking->query);
    fd_clear(&asking->recording);
    g_free(asking);
}

static Asking *start_asking(Request *request) {
    Asking *asking = g_new(Asking, 1);
    *asking = (Asking){.recording = -1, .duration = DEFAULT_SCRAPE};
    request->state = asking;
    request->free_state = asking_free;
    return asking;
}

static Query *make_query(Request *request, const char *command, const int64_t *chunks) {
    g_autoptr(Query) query = NULL;
    g_autoptr(GError) error = NULL;
    int r = query_new(command, &query, &error);
    for (guint i = 0; r >= 0 && i < request->arguments->len; i++) {
        const Argument *argument = &g_array_index(request->arguments, Argument, i);
        r = query_set(query, argument->name, argument->value, &error);
    }
    if (r >= 0 && chunks)
        query_set_chunks(query, chunks[0], chunks[1]);
    if (r >= 0 && query_prepare(query, clock_now(CLOCK_REALTIME), &error) >= 0)
        return g_steal_pointer(&query);
    reply_refusal(request, 400, error->message, query ? query_bad_parameter(query) : NULL);
    return NULL;
}

Query *query_of_arguments(Request *request, const char *command) {
    return make_query(request, command, NULL);
}

int query_to_output(const Request *request, Query *query, int fd, JobOutput *output,
                    GError **error) {
    QuerySource source = {.db = fd < 0 ? request->server->db : NULL,
                          .db_fd = fd,
                          .fleet = request->server->fleet,
                          .scratch_dir = "/var/tmp",
                          .max_memory =
                              MIN((uint64_t)request->server->config->query_memory, SIZE_MAX)};
    Answer *answer;
    int r = query_run(query, &source, &answer, error);
    if (r < 0) {
        output->bad_parameter = query_bad_parameter(query);
        return r;
    }
    output->body = answer->body;
    output->file = answer->fd;
    output->type = query_formats[answer->format].content_type;
    output->is_compressed = answer->format == FORMAT_PPROF;
    for (guint i = 0; i < answer->notes->len; i++)
        json_array_append_new(output->notes, json_string(answer->notes->pdata[i]));
    if (answer->exit_status != 0)
        json_object_set_new(output->headers, QUERY_EXIT_HEADER,
                            json_sprintf("%d", answer->exit_status));
    return 0;
}

static int answer_query(Request *request, JobOutput *output, GError **error) {
    const Asking *asking = request->state;
    if (g_str_equal(request->path, API_PREFIX "backup"))
        job_lift_time_limit();
    return query_to_output(request, asking->query, asking->recording, output, error);
}

/* Even if the flush failed: the answer says which window it really covers. */
static void submit_query(Request *request, json_t *flushed, int fd) {
    job_submit(request, answer_query, ((Asking *)request->state)->recording);
}

void serve_query(Request *request) {
    Asking *asking = start_asking(request);
    g_autofree char *recording = request_take(request, "recording");
    if (recording && (asking->recording = snapshots_open(request->server, recording)) < 0) {
        reply_refusal(request, 404, "recording: that snapshot is no longer kept; take another",
                      "recording");
        return;
    }
    asking->query = query_of_arguments(request, request->path + strlen(API_PREFIX));
    if (!asking->query)
        return;
    if (request->server->sampler && !recording && query_needs_flush(asking->query))
        sampler_flush(request, FRESH_ENOUGH, submit_query);
    else
        submit_query(request, NULL, -1);
}

static int64_t chunk_number(const json_t *flushed) {
    return json_integer_value(json_object_get(flushed, "number"));
}

static void on_scrape_ended(Request *request, json_t *flushed, int fd) {
    Asking *asking = request->state;
    if (reply_if_refused(request, flushed))
        return;
    asking->query =
        make_query(request, "export", (int64_t[]){asking->first_chunk, chunk_number(flushed)});
    if (asking->query)
        submit_query(request, NULL, -1);
}

static gboolean end_scrape(gpointer data) {
    Request *request = data;
    request->hurry = NULL;
    sampler_flush(request, 0, on_scrape_ended);
    return G_SOURCE_REMOVE;
}

static void abandon_scrape(Request *request) {
    g_clear_handle_id(&((Asking *)request->state)->timer, g_source_remove);
    reply_error(request, 400, "the client has gone");
}

static void on_scrape_started(Request *request, json_t *flushed, int fd) {
    Asking *asking = request->state;
    if (reply_if_refused(request, flushed))
        return;
    asking->first_chunk = chunk_number(flushed);
    asking->timer = g_timeout_add(asking->duration / MILLISECOND, end_scrape, request);
    request->hurry = abandon_scrape;
    if (request->gone)
        abandon_scrape(request);
}

static bool has_window(const Request *request) {
    for (const Parameter *parameter = query_window_parameters; parameter->name; parameter++)
        if (request_has(request, parameter->name))
            return true;
    return false;
}

void serve_scrape(Request *request) {
    Asking *asking = start_asking(request);
    bool is_timed = request_has(request, "seconds");
    if (!request_take_number(request, "seconds", parse_duration, &asking->duration))
        return;
    request_add_default(request, "format", "pprof");
    if (asking->duration < SECOND || asking->duration > LONGEST_SCRAPE) {
        reply_bad_parameter(request, "seconds", "it must be from 1 to 3600");
    } else if (!has_window(request)) {
        /* A mistake should not take the whole wait to show. */
        g_autoptr(Query) trial = make_query(request, "export", (int64_t[]){0, 0});
        if (trial)
            sampler_flush(request, SCRAPE_JOIN, on_scrape_started);
    } else if (is_timed) {
        reply_bad_parameter(request, "seconds", "it cannot be given together with a window");
    } else if ((asking->query = query_of_arguments(request, "export"))) {
        sampler_flush(request, FRESH_ENOUGH, submit_query);
    }
}
