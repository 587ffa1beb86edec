#include "ctl/recorder.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/helper.h"
#include "common/messages.h"
#include "ctl/launch.h"
#include "ctl/preset.h"

enum { MAX_REPLY = 1 << 16, REDRAW_MS = 100, EXIT_GRACE_MS = 10000 };

typedef struct {
    Recording *recording;
    const Target *target;
    const RecorderHooks *hooks; /* Or NULL. */
    Helper profd;               /* Its PID is 0 if none is needed. */
    json_t *summary;
    pid_t child;
    unsigned n_runs, n_interrupts;
    bool is_stopped, ended_command;
    int status;
} Recorder;

static json_t *describe_event(const Event *event) {
    json_t *places = json_array();
    for (unsigned i = 0; i < event->places->len; i++) {
        ProbePlace place = g_array_index(event->places, ProbePlace, i);
        json_array_append_new(
            places, json_pack("[I, I]", (json_int_t)place.offset, (json_int_t)place.semaphore));
    }
    return json_pack("{s:s, s:s*, s:o}", "name", event->name, "file",
                     event->kind == EVENT_UPROBE ? event->target : NULL, "places", places);
}

static int describe_job(const Recorder *recorder, json_t **ret, GError **error) {
    const Recording *recording = recorder->recording;
    const Target *target = recorder->target;
    json_t *events = json_array();
    for (unsigned i = 0; i < recording->events->len; i++)
        json_array_append_new(events, describe_event(recording->events->pdata[i]));
    *ret = json_pack("{s:I, s:I, s:o, s:o*, s:o*, s:s*, s:s*, s:s*, s:s}", "frequency",
                     (json_int_t)recording->frequency, "duration", (json_int_t)recording->duration,
                     "events", events, "pid", target->pid ? json_integer(target->pid) : NULL,
                     "tree_root", target->only_command ? json_integer(getpid()) : NULL, "unit",
                     target->unit, "cgroup", target->cgroup, "cpus", target->cpus, "scratch",
                     recording->directory);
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
    g_autoptr(Config) config = NULL;
    json_auto_t *job = NULL;
    const char *capture = invocation_get(recorder->recording->invocation, "capture");
    HelperSpec spec = {.argv = (const char *[]){"profd", "--record", recorder->recording->db, NULL},
                       .max_message = MAX_REPLY,
                       .keep_privileges = true};
    int r = config_of_invocation(recorder->recording->invocation, &config, error);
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

static void stop_sampling(Recorder *recorder) {
    if (recorder->is_stopped)
        return;
    recorder->is_stopped = true;
    if (recorder->hooks)
        recorder->hooks->stop(recorder->hooks->userdata);
    if (recorder->profd.pid)
        channel_send(recorder->profd.channel, (Message){MESSAGE_STOP, 0, NULL, 0, -1});
}

static int run_next(Recorder *recorder, GError **error) {
    bool is_done = recorder->n_runs == recorder->target->n_repeats || recorder->status != 0 ||
                   recorder->is_stopped;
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
    recorder->status = recorder->ended_command ? 0 : exit_status_of(status);
    return run_next(recorder, error);
}

static void end_early(Recorder *recorder) {
    if (recorder->child && !recorder->is_stopped) {
        recorder->ended_command = true;
        kill(recorder->child, SIGTERM);
    }
    stop_sampling(recorder);
}

/* With no profd to do it. Gives the milliseconds until it should be asked again. */
static int check_end(Recorder *recorder, bool process_has_exited) {
    const Recording *recording = recorder->recording;
    pid_t pid = (pid_t)recorder->target->pid;
    int64_t left = recording->duration
                       ? recording->started + recording->duration - clock_now(CLOCK_MONOTONIC)
                       : INT64_MAX;
    if (left <= 0 || process_has_exited || (pid && kill(pid, 0) < 0 && errno == ESRCH))
        end_early(recorder);
    return recorder->is_stopped ? REDRAW_MS : (int)MIN(left / MILLISECOND + 1, REDRAW_MS);
}

/* A second Ctrl-C gives up on a command that the first did not end. */
static bool is_over(const Recorder *recorder) {
    return (recorder->profd.pid ? recorder->summary != NULL : recorder->is_stopped) &&
           (!recorder->child || recorder->n_interrupts >= 2);
}

static int wait_for_end(Recorder *recorder, GError **error) {
    const Target *target = recorder->target;
    bool has_profd = recorder->profd.pid != 0;
    auto_fd process =
        target->pid && !has_profd ? (int)syscall(SYS_pidfd_open, (pid_t)target->pid, 0) : -1;
    auto_fd separator = target->only_command ? event_keep_apart_from_children(NULL) : -1;
    int r = target->command ? run_next(recorder, error) : 0;
    for (int timeout = 0; r >= 0 && !is_over(recorder);) {
        struct pollfd sources[] = {
            {recorder->recording->signals, POLLIN, 0},
            {has_profd && !recorder->summary ? channel_fd(recorder->profd.channel) : -1, POLLIN, 0},
            {recorder->is_stopped ? -1 : process, POLLIN, 0}};
        /* A command has the terminal to itself, unless there is a known length to show. */
        if (!target->command || recorder->recording->duration)
            recording_draw_progress(recorder->recording);
        poll(sources, G_N_ELEMENTS(sources), timeout);
        if ((r = take_signals(recorder, error)) >= 0 && sources[1].revents &&
            (r = receive(recorder, 0, error)) > 0 && recorder->summary)
            end_early(recorder);
        timeout = has_profd ? REDRAW_MS : check_end(recorder, sources[2].revents != 0);
    }
    recording_erase_progress(recorder->recording);
    return r;
}

/* The kernel takes a while to detach from profd. That is waited for only if it has probes to take
 * out of other programs, or may yet write to the recording. */
static void recorder_clear(Recorder *recorder) {
    bool must_wait = !recorder->summary;
    for (unsigned i = 0; i < recorder->recording->events->len; i++)
        must_wait |= ((Event *)recorder->recording->events->pdata[i])->kind >= EVENT_KPROBE;
    if (must_wait)
        helper_stop(&recorder->profd, EXIT_GRACE_MS);
    else
        channel_free(recorder->profd.channel);
    json_decref(recorder->summary);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Recorder, recorder_clear)

int recorder_run(Recording *recording, const Target *target, GError **error) {
    g_auto(Recorder) recorder = {.recording = recording, .target = target};
    int r = start_profd(&recorder, error);
    if (r < 0)
        return r;
    g_autofree char *what = target_describe(target), *until = target_describe_end(target);
    recording_announce(recording, what, until);
    if ((r = wait_for_end(&recorder, error)) < 0)
        return r;
    if (recorder.status != 0 && recorder.n_runs < target->n_repeats)
        json_array_append_new(json_object_get(recorder.summary, "notes"),
                              json_sprintf("Run %u of %u ended with status %d, so it was the last.",
                                           recorder.n_runs, target->n_repeats, recorder.status));
    recording_summarize(recording, recorder.summary);
    r = recording_deliver(recording, error);
    return r < 0 ? r : recorder.status;
}

int recorder_count(Recording *recording, const Target *target, const RecorderHooks *hooks,
                   json_t *notes, RecorderResult *ret, GError **error) {
    g_auto(Recorder) recorder = {.recording = recording, .target = target, .hooks = hooks};
    int r = recording->events->len ? start_profd(&recorder, error) : 0;
    if (r < 0 || (r = hooks->prepare(hooks->userdata, error)) < 0)
        return r;
    recording->started = clock_now(CLOCK_MONOTONIC);
    hooks->start(hooks->userdata);
    if ((r = wait_for_end(&recorder, error)) < 0)
        return r;
    json_array_extend(notes, json_object_get(recorder.summary, "notes"));
    *ret = (RecorderResult){recorder.status, recorder.n_runs};
    return 0;
}
