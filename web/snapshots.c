#include "web/snapshots.h"

#include <fcntl.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/quantity.h"
#include "web/queries.h"
#include "web/routes.h"
#include "web/sampler.h"

enum { MAX_RUNNING = 4, MAX_KEPT = 4, KEPT_SECONDS = 3600, DEFAULT_FREQUENCY = 999 };
#define DEFAULT_DURATION (10 * SECOND)
/* For naming the frames, after sampling ends. */
#define FINISHING_TIME (5 * MINUTE)

typedef struct {
    Request *request;
    char *id; /* The client's choice, or NULL. */
    uint32_t question;
    bool keep;
    Query *query; /* NULL if the recording itself is wanted. */
    int recording;
    json_t *notes;
} Snapshot;

typedef struct {
    char *id;
    int fd;
    guint expiry;
} Kept;

struct Snapshots {
    GQueue running;
    Kept kept[MAX_KEPT];
    unsigned n_ever_kept;
};

Snapshots *snapshots_new(void) {
    return g_new0(Snapshots, 1);
}

static gboolean forget(gpointer data) {
    Kept *kept = data;
    fd_clear(&kept->fd);
    g_clear_pointer(&kept->id, g_free);
    return G_SOURCE_REMOVE;
}

static const char *keep_recording(Snapshots *snapshots, int fd) {
    Kept *kept = &snapshots->kept[snapshots->n_ever_kept++ % MAX_KEPT];
    if (kept->id) {
        g_source_remove(kept->expiry);
        forget(kept);
    }
    *kept = (Kept){g_strdup_printf("%08x", g_random_int()), fd,
                   g_timeout_add_seconds(KEPT_SECONDS, forget, kept)};
    return kept->id;
}

int snapshots_open(Server *server, const char *id) {
    for (const Kept *kept = server->snapshots->kept; kept < server->snapshots->kept + MAX_KEPT;
         kept++)
        if (g_strcmp0(kept->id, id) == 0)
            return fcntl(kept->fd, F_DUPFD_CLOEXEC, 0);
    return -1;
}

static void snapshot_free(gpointer data) {
    Snapshot *snapshot = data;
    query_free(snapshot->query);
    fd_clear(&snapshot->recording);
    json_decref(snapshot->notes);
    g_free(snapshot->id);
    g_free(snapshot);
}

static int answer_from_recording(Request *request, JobOutput *output, GError **error) {
    const Snapshot *snapshot = request->state;
    json_array_extend(output->notes, snapshot->notes);
    return query_to_output(request, snapshot->query, snapshot->recording, output, error);
}

static void on_recorded(Request *request, json_t *answer, int fd) {
    Snapshot *snapshot = request->state;
    Snapshots *snapshots = request->server->snapshots;
    g_queue_remove(&snapshots->running, snapshot);
    request->hurry = NULL;
    snapshot->recording = fd;
    json_array_extend(snapshot->notes, json_object_get(answer, "notes"));
    if (reply_if_refused(request, answer))
        return;
    if (fd < 0 || request->gone)
        reply_error(request, 500, "the snapshot left no recording");
    else if (snapshot->keep)
        reply_json(request, json_pack("{ss sO}", "recording",
                                      keep_recording(snapshots, g_steal_fd(&snapshot->recording)),
                                      "notes", snapshot->notes));
    else if (snapshot->query)
        job_submit(request, answer_from_recording, fd);
    else if (reply_file(request, query_formats[FORMAT_DB].content_type,
                        g_steal_fd(&snapshot->recording)))
        reply_add_notes(request, snapshot->notes);
}

static void end_early(Request *request) {
    const Snapshot *snapshot = request->state;
    sampler_ask(
        request->server->sampler,
        json_pack("{ss sI}", "command", "cancel", "request", (json_int_t)snapshot->question),
        SAMPLER_PATIENCE, NULL, NULL);
}

static int parse_pid(const char *text, int64_t *ret, GError **error) {
    if (!g_ascii_string_to_signed(text, 10, 1, INT32_MAX, ret, NULL))
        return fail(error, EINVAL, "'%s' is not a process ID", text);
    return 0;
}

static bool take_target(Request *request, json_t *question) {
    int64_t pid = 0;
    if (!request_take_number(request, "pid", parse_pid, &pid))
        return false;
    g_autofree char *unit = request_take(request, "unit");
    g_autofree char *cgroup = request_take(request, "cgroup");
    if ((pid > 0) + !!unit + !!cgroup != 1) {
        reply_bad_parameter(request, "pid", "give exactly one of pid, unit and cgroup");
        return false;
    }
    if (pid > 0)
        json_object_set_new(question, "pid", json_integer(pid));
    else
        json_object_set_new(question, unit ? "unit" : "cgroup", json_string(unit ? unit : cgroup));
    return true;
}

static bool take_sampling(Request *request, json_t *question) {
    const Config *config = request->server->config;
    int64_t duration = MIN(DEFAULT_DURATION, config->snapshot_max_duration);
    int64_t frequency = MIN(DEFAULT_FREQUENCY, config->snapshot_max_frequency);
    if (!request_take_number(request, "duration", parse_duration, &duration) ||
        !request_take_number(request, "frequency", parse_frequency, &frequency))
        return false;
    /* The sampler holds the upper limits, which a reload may change. */
    if (duration <= 0) {
        reply_bad_parameter(request, "duration", "it must be more than zero");
        return false;
    }
    json_object_set_new(question, "duration", json_integer(duration));
    json_object_set_new(question, "frequency", json_integer(frequency));
    json_auto_t *events = json_array();
    for (char *event; (event = request_take(request, "event")); g_free(event))
        json_array_append_new(events, json_string(event));
    if (json_array_size(events) > 0)
        json_object_set(question, "events", events);
    return true;
}

static const char *command_for_format(const char *format) {
    for (int i = 0; i < N_FORMATS; i++)
        if (g_ascii_strcasecmp(format, query_formats[i].name) == 0)
            return i == FORMAT_JSON || i == FORMAT_TABLE || i == FORMAT_CSV ? "top" : "export";
    return "export";
}

static bool take_output(Request *request, Snapshot *snapshot) {
    g_autofree char *keep = request_take(request, "keep");
    if (keep && !g_str_equal(keep, "true")) {
        reply_bad_parameter(request, "keep", "it must be true, or left out");
        return false;
    }
    snapshot->keep = keep != NULL;
    g_autofree char *format = keep ? NULL : request_take(request, "format");
    if (keep || (format && g_ascii_strcasecmp(format, query_formats[FORMAT_DB].name) == 0))
        return request_has_no_more_arguments(request);
    request_add_default(request, "format", format ? format : "json");
    snapshot->query = query_of_arguments(request, command_for_format(format ? format : "json"));
    return snapshot->query != NULL;
}

void serve_snapshot(Request *request) {
    Snapshots *snapshots = request->server->snapshots;
    Snapshot *snapshot = g_new(Snapshot, 1);
    *snapshot =
        (Snapshot){request, request_take(request, "id"), .recording = -1, .notes = json_array()};
    request->state = snapshot;
    request->free_state = snapshot_free;
    json_auto_t *question = json_pack("{ss}", "command", "snapshot");
    if (!take_target(request, question) || !take_sampling(request, question) ||
        !take_output(request, snapshot))
        return;
    if (snapshots->running.length >= MAX_RUNNING) {
        reply_error(request, 503, "%d snapshots are already running; try again", MAX_RUNNING);
        return;
    }
    g_queue_push_tail(&snapshots->running, snapshot);
    int64_t duration = json_integer_value(json_object_get(question, "duration"));
    snapshot->question = sampler_ask(request->server->sampler, json_incref(question),
                                     MIN(duration, DAY) + FINISHING_TIME, on_recorded, request);
    request->hurry = end_early;
}

void serve_snapshot_stop(Request *request) {
    g_autofree char *id = request_take(request, "id");
    if (!request_has_no_more_arguments(request))
        return;
    if (!id) {
        reply_bad_parameter(request, "id", "this parameter is needed");
        return;
    }
    for (GList *link = request->server->snapshots->running.head; link; link = link->next) {
        const Snapshot *snapshot = link->data;
        if (g_strcmp0(snapshot->id, id) == 0) {
            end_early(snapshot->request);
            reply_json(request, json_pack("{ss}", "message", "the snapshot is ending"));
            return;
        }
    }
    reply_error(request, 404, "no snapshot with that id is running");
}
