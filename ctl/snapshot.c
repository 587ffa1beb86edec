/* profctl snapshot: samples one process for a while, through the daemon if there is one. */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/event.h"
#include "common/fd.h"
#include "ctl/client.h"
#include "ctl/preset.h"
#include "ctl/recorder.h"
#include "ctl/rows.h"

#define DEFAULT_DURATION (10 * SECOND)
/* A refusal comes at once, and should be the only line. */
#define ANNOUNCE_DELAY (300 * MILLISECOND)

typedef struct {
    Recording *recording;
    const char *target, *id;
    int64_t asked_at;
    unsigned n_interrupts;
} Snapshot;

static bool on_progress(void *userdata) {
    Snapshot *snapshot = userdata;
    Recording *recording = snapshot->recording;
    if (!recording->started && clock_now(CLOCK_MONOTONIC) - snapshot->asked_at > ANNOUNCE_DELAY) {
        recording_announce(recording, snapshot->target, "");
        recording->started = snapshot->asked_at;
    }
    if (recording->started)
        recording_draw_progress(recording);
    struct signalfd_siginfo info;
    if (read(recording->signals, &info, sizeof(info)) != sizeof(info) || info.ssi_signo == SIGCHLD)
        return true;
    json_auto_t *reply = NULL;
    ClientRequest stop = {.path = "/api/v1/snapshot/stop",
                          .parameters = (const char *[]){"id", snapshot->id, NULL},
                          .post = true,
                          .timeout = 5 * SECOND};
    return ++snapshot->n_interrupts == 1 &&
           client_call_json(recording->invocation, &stop, &reply, NULL) >= 0;
}

/* The daemon sends the recording itself, which knows what was sampled and lost. */
static int summarize(Recording *recording, const Answer *reply, GError **error) {
    json_auto_t *facts = NULL;
    int r = rows_ask(recording->invocation, recording->db, "ps", NULL, false, &facts, error);
    if (r < 0)
        return r;
    const json_t *coverage = json_object_get(facts, "coverage");
    double samples = json_number_value(json_object_get(facts, "samples"));
    double lost = MIN(json_number_value(json_object_get(coverage, "lost")), 0.999);
    json_t *notes = json_array();
    for (unsigned i = 0; i < reply->notes->len; i++)
        json_array_append_new(notes, json_string(g_ptr_array_index(reply->notes, i)));
    json_auto_t *summary =
        json_pack("{s:I, s:I, s:I, s:I, s:o}", "samples", (json_int_t)samples, "duration",
                  (json_int_t)(json_number_value(
                                   json_object_get(json_object_get(facts, "window"), "seconds")) *
                               SECOND),
                  "lost", (json_int_t)(samples * lost / (1 - lost) + 0.5), "cut",
                  (json_int_t)(samples * json_number_value(json_object_get(coverage, "cut")) + 0.5),
                  "notes", notes);
    recording_summarize(recording, summary);
    return 0;
}

static int ask_daemon(Recording *recording, int64_t pid, GError **error) {
    g_autofree char *id = g_uuid_string_random();
    g_autofree char *number = g_strdup_printf("%" PRId64, pid);
    g_autofree char *target = g_strconcat("PID ", number, NULL);
    g_autofree char *duration = g_strdup_printf("%" PRId64 "ms", recording->duration / MILLISECOND);
    g_autofree char *frequency = g_strdup_printf("%" PRId64, recording->frequency);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "pid", number, "duration", duration, "frequency", frequency,
                            "format", "db", "id", id, NULL);
    for (unsigned i = 0; i < recording->events->len; i++)
        g_strv_builder_add_many(builder, "event", ((Event *)recording->events->pdata[i])->name,
                                NULL);
    g_auto(GStrv) parameters = g_strv_builder_end(builder);

    auto_fd file = open(recording->db, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0)
        return fail_errno(error, "cannot create %s", recording->db);
    Snapshot snapshot = {recording, target, id, clock_now(CLOCK_MONOTONIC), 0};
    ClientRequest request = {.path = "/api/v1/snapshot",
                             .parameters = (const char **)parameters,
                             .post = true,
                             .body_fd = file,
                             .progress = on_progress,
                             .userdata = &snapshot};
    g_autoptr(Answer) reply = NULL;
    int r = client_call(recording->invocation, &request, &reply, error);
    if (r < 0) {
        unlink(recording->db);
        return r;
    }
    if (!recording->started)
        recording_announce(recording, target, "");
    r = summarize(recording, reply, error);
    return r < 0 ? r : recording_deliver(recording, error);
}

/* The daemon lends its privileges for time alone; other events take the caller's own. */
static bool daemon_offers(const GPtrArray *events) {
    for (unsigned i = 0; i < events->len; i++)
        if (!event_is_time(events->pdata[i]))
            return false;
    return true;
}

static int take_snapshot(const Invocation *invocation, GError **error) {
    Target target = {0};
    g_autoptr(Recording) recording = NULL;
    int r;
    if ((r = parse_pid(invocation->arguments[0], &target.pid, error)) < 0 ||
        (r = recording_new(invocation, DEFAULT_DURATION, &recording, error)) < 0 ||
        (r = recording_check_output(recording, error)) < 0)
        return r;
    if (invocation->host || daemon_offers(recording->events)) {
        r = ask_daemon(recording, target.pid, error);
        if (r != -ECONNREFUSED || invocation->host || recording->started)
            return r;
        g_clear_error(error);
    }
    return recorder_run(recording, &target, error);
}

static int run_snapshot(const Invocation *invocation, GError **error) {
    return run_with_preset(invocation, take_snapshot, error);
}

const Command snapshot_command = {
    .name = "snapshot",
    .arguments = "PID",
    .summary = "Sample one process closely, for 10 seconds",
    .details = "Goes through profd if it is running, and otherwise needs none.\n"
               "With no output option, prints the top functions and saves profile.db.",
    .examples = "sudo profctl snapshot 1234\n"
                "sudo profctl snapshot 1234 --duration 5s -o cpu.svg\n"
                "sudo profctl snapshot 1234 -e wall\n",
    .section = SECTION_ON_DEMAND,
    .sources = SOURCE_SOCKET | SOURCE_HOST,
    .groups = {{"Sampling", sampling_options},
               {"Presets", preset_options},
               {"Output", output_options}},
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run_snapshot,
};
