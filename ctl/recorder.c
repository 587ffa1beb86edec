#include "ctl/recorder.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/config.h"
#include "common/error.h"
#include "common/helper.h"
#include "common/messages.h"
#include "ctl/launch.h"

enum { MAX_REPLY = 1 << 16, REDRAW_MS = 100, EXIT_GRACE_MS = 10000 };

typedef struct {
    Recording *recording;
    const RecordTarget *target;
    Helper profd;
    json_t *summary;
    pid_t child;
    unsigned n_runs, n_interrupts;
    bool ended_by_duration;
    int status;
} Recorder;

int parse_pid(const char *text, int64_t *ret, GError **error) {
    gint64 pid;
    if (!g_ascii_string_to_signed(text, 10, 1, INT32_MAX, &pid, NULL))
        return fail(error, EINVAL, "'%s' is not a PID", text);
    *ret = pid;
    return 0;
}

static int describe_job(const Recorder *recorder, json_t **ret, GError **error) {
    const Recording *recording = recorder->recording;
    const RecordTarget *target = recorder->target;
    json_t *events = json_array();
    for (char **event = recording->events; *event; event++)
        json_array_append_new(events, json_string(*event));
    *ret = json_pack("{s:I, s:I, s:o, s:o*, s:o*, s:s*, s:s*, s:s*}", "frequency",
                     (json_int_t)recording->frequency, "duration", (json_int_t)recording->duration,
                     "events", events, "pid", target->pid ? json_integer(target->pid) : NULL,
                     "tree_root", target->only_command ? json_integer(getpid()) : NULL, "unit",
                     target->unit, "cgroup", target->cgroup, "cpus", target->cpus);
    return *ret ? 0 : fail(error, EINVAL, "the target's name is not UTF-8");
}

/* 0 if nothing came in time. */
static int receive(Recorder *recorder, int timeout, GError **error) {
    Message message;
    int r = channel_receive(recorder->profd.channel, timeout, &message);
    if (r <= 0)
        return r < 0 ? fail(error, EIO, "the recording's profd died") : 0;
    if (message.type == MESSAGE_FAILED)
        return fail(error, (int)CLAMP(message.id, 1, 4095), "%s", (const char *)message.data);
    if (message.type == MESSAGE_RECORD)
        recorder->summary = message_json(&message);
    return 1;
}

static int start_profd(Recorder *recorder, GError **error) {
    g_autoptr(Config) config = config_new();
    json_auto_t *job = NULL;
    const char *capture = invocation_get(recorder->recording->invocation, "capture");
    const char *path = invocation_get(recorder->recording->invocation, "config");
    HelperSpec spec = {.argv = (const char *[]){"profd", "--record", recorder->recording->db, NULL},
                       .max_message = MAX_REPLY,
                       .keep_privileges = true};
    int r = path || access(CONFIG_DEFAULT_PATH, R_OK) == 0 ? config_load(config, path, error) : 0;
    if (r < 0 || (capture && (r = config_set(config, "capture", capture, error)) < 0) ||
        (r = describe_job(recorder, &job, error)) < 0 ||
        (r = helper_spawn(&spec, &recorder->profd, error)) < 0)
        return r;
    g_autofree char *settings = config_to_text(config);
    channel_send(recorder->profd.channel,
                 (Message){MESSAGE_CONFIGURE, 0, settings, strlen(settings), -1});
    channel_send_json(recorder->profd.channel, MESSAGE_RECORD, 0, json_incref(job), -1);
    return receive(recorder, -1, error);
}

static void announce(const Recorder *recorder) {
    const RecordTarget *target = recorder->target;
    g_autoptr(GString) what = g_string_new(target->only_command ? target->command[0] : NULL);
    if (target->pid)
        g_string_append_printf(what, "%sPID %" PRId64, what->len ? " and " : "", target->pid);
    if (what->len == 0)
        g_string_append(what, "everything");
    if (target->unit || target->cgroup)
        g_string_append_printf(what, " in %s", target->unit ?: target->cgroup);
    if (target->cpus)
        g_string_append_printf(what, " on CPU %s", target->cpus);
    g_autofree char *until = target->n_repeats > 1
                                 ? g_strdup_printf("it has run %u times", target->n_repeats)
                             : target->command && !target->only_command
                                 ? g_strdup_printf("%s exits", target->command[0])
                                 : g_strdup(target->command || target->pid ? "it exits" : "Ctrl-C");
    recording_announce(recorder->recording, what->str, until);
}

static void stop_sampling(const Recorder *recorder) {
    channel_send(recorder->profd.channel, (Message){MESSAGE_STOP, 0, NULL, 0, -1});
}

static int run_next(Recorder *recorder, GError **error) {
    bool is_done = recorder->n_runs == recorder->target->n_repeats || recorder->status != 0 ||
                   recorder->n_interrupts > 0 || recorder->summary;
    if (is_done) {
        stop_sampling(recorder);
        return 0;
    }
    recorder->n_runs++;
    return launch_command(recorder->target->command, &recorder->child, error);
}

static int take_signals(Recorder *recorder, GError **error) {
    struct signalfd_siginfo info;
    while (read(recorder->recording->signals, &info, sizeof(info)) == sizeof(info)) {
        if (info.ssi_signo == SIGCHLD)
            continue;
        recorder->n_interrupts++;
        stop_sampling(recorder);
        /* What comes from the terminal has reached the command too. */
        if (recorder->child && info.ssi_code != SI_KERNEL)
            kill(recorder->child, (int)info.ssi_signo);
    }
    int status;
    if (!recorder->child || waitpid(recorder->child, &status, WNOHANG) <= 0)
        return 0;
    recorder->child = 0;
    recorder->status = recorder->ended_by_duration ? 0 : exit_status_of(status);
    return run_next(recorder, error);
}

/* A second Ctrl-C gives up on a command that the first did not end. */
static int wait_for_end(Recorder *recorder, GError **error) {
    int r = recorder->target->command ? run_next(recorder, error) : 0;
    while (r >= 0 && (!recorder->summary || (recorder->child && recorder->n_interrupts < 2))) {
        struct pollfd sources[] = {
            {recorder->recording->signals, POLLIN, 0},
            {recorder->summary ? -1 : channel_fd(recorder->profd.channel), POLLIN, 0}};
        /* A command has the terminal to itself, unless there is a known length to show. */
        if (!recorder->target->command || recorder->recording->duration)
            recording_draw_progress(recorder->recording);
        poll(sources, G_N_ELEMENTS(sources), REDRAW_MS);
        if (sources[1].revents && (r = receive(recorder, 0, error)) > 0 && recorder->summary &&
            recorder->child && recorder->n_interrupts == 0) {
            recorder->ended_by_duration = true;
            kill(recorder->child, SIGTERM);
        }
        if (r >= 0)
            r = take_signals(recorder, error);
    }
    return r;
}

int recorder_run(Recording *recording, const RecordTarget *target, GError **error) {
    Recorder recorder = {.recording = recording, .target = target};
    int r = start_profd(&recorder, error);
    if (r >= 0) {
        announce(&recorder);
        r = wait_for_end(&recorder, error);
    }
    if (r >= 0) {
        recording_summarize(recording, recorder.summary);
        r = recording_deliver(recording, error);
    }
    helper_stop(&recorder.profd, EXIT_GRACE_MS);
    json_decref(recorder.summary);
    return r < 0 ? r : recorder.status;
}
