#include "daemon/one_shot.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "common/messages.h"
#include "daemon/process/cgroup.h"
#include "daemon/sampler.h"

#define CHECK_INTERVAL (50 * MILLISECOND)
enum { MAX_REQUEST = 1 << 20, FLUSH_TIMEOUT_MS = 1000 };

typedef struct {
    Channel *channel;
    const Config *config;
    json_t *job;
    CaptureSettings target;
    bool must_stop, is_abandoned;
    json_t *notes;
} OneShot;

static int64_t number_in(const json_t *job, const char *key) {
    return json_integer_value(json_object_get(job, key));
}

static const char *text_in(const json_t *job, const char *key) {
    return json_string_value(json_object_get(job, key));
}

static int add_event(GPtrArray *events, const json_t *wanted, GError **error) {
    const char *name = json_is_string(wanted) ? json_string_value(wanted) : text_in(wanted, "name");
    g_autoptr(Event) event = NULL;
    int r = event_parse(name ? name : "", &event, error);
    if (r < 0)
        return r;
    if (text_in(wanted, "file")) {
        g_free(event->target);
        event->target = g_strdup(text_in(wanted, "file"));
    }
    const json_t *places = json_object_get(wanted, "places");
    for (size_t i = 0; i < json_array_size(places); i++) {
        const json_t *pair = json_array_get(places, i);
        ProbePlace place = {json_integer_value(json_array_get(pair, 0)),
                            json_integer_value(json_array_get(pair, 1))};
        g_array_append_val(event->places, place);
    }
    for (unsigned i = 0; i < events->len; i++)
        if (g_str_equal(((Event *)g_ptr_array_index(events, i))->name, event->name))
            return 0;
    if (events->len == MAX_EVENTS)
        return fail(error, EINVAL, "at most %d events can be recorded at once", MAX_EVENTS);
    g_ptr_array_add(events, g_steal_pointer(&event));
    return 0;
}

static int read_events(const json_t *job, GPtrArray *events, GError **error) {
    const json_t *wanted = json_object_get(job, "events");
    json_auto_t *cpu_time = json_string("cpu-clock");
    int r = json_array_size(wanted) == 0 ? add_event(events, cpu_time, error) : 0;
    for (size_t i = 0; i < json_array_size(wanted) && r >= 0; i++)
        r = add_event(events, json_array_get(wanted, i), error);
    return r;
}

static bool is_running(uint32_t pid) {
    ProcStat stat;
    return proc_stat(pid, &stat) && !(stat.is_zombie && stat.n_threads == 1);
}

static int check_process(int64_t pid, GError **error) {
    if (pid < 1 || pid > INT32_MAX || !is_running(pid))
        return fail(error, ESRCH, "no process has the PID %" PRId64, pid);
    g_autofree char *status = proc_read(pid, "status");
    const char *line = status ? strstr(status, "\nTgid:") : NULL;
    int64_t leader = line ? g_ascii_strtoll(line + strlen("\nTgid:"), NULL, 10) : pid;
    if (leader != pid)
        return fail(error, EINVAL, "%" PRId64 " is a thread; its process is %" PRId64, pid, leader);
    return 0;
}

static int read_target(OneShot *shot, GPtrArray *events, GError **error) {
    const json_t *job = shot->job;
    shot->target = (CaptureSettings){.mode = shot->config->capture,
                                     .frequency = MAX(number_in(job, "frequency"), 1),
                                     .stack_size = shot->config->stack_size,
                                     .events = events,
                                     .is_recording = true,
                                     .cpus = text_in(job, "cpus"),
                                     .cgroup_fd = -1,
                                     .pid = number_in(job, "pid"),
                                     .tree_root = number_in(job, "tree_root")};
    g_autofree char *cgroup = g_strdup(text_in(job, "cgroup"));
    int r = read_events(job, events, error);
    if (r >= 0 && json_object_get(job, "pid"))
        r = check_process(number_in(job, "pid"), error);
    if (r >= 0 && cgroup && text_in(job, "unit"))
        r = fail(error, EINVAL, "give a unit or a cgroup, not both");
    if (r >= 0 && text_in(job, "unit"))
        r = cgroup_find_unit(text_in(job, "unit"), &cgroup, error);
    if (r >= 0 && cgroup)
        r = shot->target.cgroup_fd = cgroup_open(cgroup, error);
    return r;
}

static void note(OneShot *shot, const char *format, ...) G_GNUC_PRINTF(2, 3);
static void note(OneShot *shot, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(shot->notes, json_vsprintf(format, arguments));
    va_end(arguments);
}

static void announce(OneShot *shot, const CaptureFacts *facts) {
    if (facts->follows_frame_pointers)
        note(shot, "Stacks come from the kernel's own walk: " FRAME_POINTERS_ONLY ".");
    if (facts->is_unprivileged)
        note(shot,
             "Without root, time in the kernel is not sampled, processes shorter than one "
             "sampling period are missed, and stacks stop at 62 KiB; use sudo for all of it.");
    else if (!facts->is_bpf && !facts->follows_frame_pointers &&
             !g_str_equal(shot->target.mode, "perf"))
        note(shot, "Plain perf capture was used, so stacks stop at 62 KiB: %s.",
             facts->why_not_bpf);
    for (unsigned i = 0; !facts->is_bpf && i < shot->target.events->len; i++) {
        const Event *event = g_ptr_array_index(shot->target.events, i);
        if (event->kind >= EVENT_SOFTWARE)
            note(shot, "Without BPF, the count of %s is an estimate.", event->name);
    }
    channel_send_json(
        shot->channel, MESSAGE_READY, 0,
        json_pack("{s:s, s:i}", "capture", facts->is_bpf ? "bpf" : "perf", "cpus", facts->n_cpus),
        -1);
}

static void on_message(const Message *message, void *userdata) {
    OneShot *shot = userdata;
    shot->is_abandoned |= !message;
    shot->must_stop |= !message || message->type == MESSAGE_STOP;
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
    ((OneShot *)userdata)->must_stop = true;
    return 0;
}

static int64_t sample_until_stopped(OneShot *shot, sd_event *loop) {
    int64_t started = clock_now(CLOCK_MONOTONIC), now = started, checked = started;
    int64_t duration = number_in(shot->job, "duration") ?: INT64_MAX;
    sd_event_add_signal(loop, NULL, SIGTERM, on_signal, shot);
    channel_attach(shot->channel, loop, on_message, shot);
    while (!shot->must_stop && now - started < duration) {
        sd_event_run(loop, MIN(duration - (now - started), CHECK_INTERVAL) / MICROSECOND + 1);
        now = clock_now(CLOCK_MONOTONIC);
        if (!shot->target.pid || now - checked < CHECK_INTERVAL)
            continue;
        checked = now;
        if (!is_running(shot->target.pid)) {
            note(shot, "Process %" PRIu32 " exited after %.1f s.", shot->target.pid,
                 (double)(now - started) / SECOND);
            break;
        }
    }
    return now - started;
}

static void report(OneShot *shot, const SamplerCounts *counts, int64_t duration) {
    int64_t limit = kernel_setting("perf_event_max_sample_rate", INT64_MAX);
    if (counts->throttlings > 0 || limit < shot->target.frequency)
        note(shot,
             "The kernel throttled sampling, so totals are too low; use a lower rate "
             "(kernel.perf_event_max_sample_rate is now %" PRId64 ").",
             limit);
    channel_send_json(shot->channel, MESSAGE_RECORD, 0,
                      json_pack("{s:i, s:I, s:I, s:I, s:I, s:I, s:O}", "survivors",
                                counts->survivors, "duration", (json_int_t)duration, "samples",
                                (json_int_t)counts->samples, "cut", (json_int_t)counts->cut, "lost",
                                (json_int_t)counts->lost, "cpu_ns",
                                (json_int_t)counts->kernel_cpu_time, "notes", shot->notes),
                      -1);
}

/* So that whoever reads profctl's output through a pipe does not wait while the capture closes. */
static void leave_terminal(void) {
    auto_fd nowhere = g_getenv("PROFD_DEBUG") ? -1 : open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = STDIN_FILENO; nowhere >= 0 && fd <= STDERR_FILENO; fd++)
        dup2(nowhere, fd);
}

static int record(OneShot *shot, const char *db, sd_event *loop, GError **error) {
    g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func((GDestroyNotify)event_free);
    int r = read_target(shot, events, error);
    auto_fd cgroup = shot->target.cgroup_fd;
    if (r < 0)
        return r;
    SamplerSettings settings = {
        .loop = loop, .config = &shot->config, .db = db, .is_recording = true};
    settings.accounts = accounts_find(
        json_is_true(json_object_get(shot->job, "accounts")) ? shot->config->state_dir : NULL);
    limit_own_privileges();
    Sampler *sampler;
    if ((r = sampler_new(&settings, &sampler, error)) < 0)
        return r;
    if ((r = sampler_start(sampler, &shot->target, error)) < 0 ||
        (r = supervised_await_ready(keeper_link_process(sampler_keeper(sampler)), error)) < 0) {
        sampler_finish(sampler, NULL, NULL);
        return r;
    }
    if (shot->target.pid)
        sampler_prepare_process(sampler, shot->target.pid);
    announce(shot, sampler_facts(sampler));
    int64_t duration = sample_until_stopped(shot, loop);
    g_autoptr(Capture) capture = sampler_let_go(sampler);
    SamplerCounts counts;
    if ((r = sampler_finish(sampler, &counts, error)) < 0)
        return r;
    report(shot, &counts, duration);
    channel_flush(shot->channel, FLUSH_TIMEOUT_MS);
    leave_terminal();
    return 0;
}

static int receive_job(OneShot *shot, Config *config, GError **error) {
    Message message;
    if (channel_receive(shot->channel, -1, &message) <= 0 || message.type != MESSAGE_CONFIGURE)
        return fail(error, EPIPE, "--record is for profctl's own use: run 'profctl record'");
    int r = config_parse(config, message.data, error);
    if (r >= 0 && (channel_receive(shot->channel, -1, &message) <= 0 ||
                   !(shot->job = message_json(&message))))
        return fail(error, EPIPE, "the recording was not described");
    return r;
}

int one_shot_run(const char *db) {
    g_autoptr(Config) config = config_new();
    g_autoptr(GError) error = NULL;
    OneShot shot = {.channel = channel_new(HELPER_CHANNEL_FD, MAX_REQUEST),
                    .config = config,
                    .notes = json_array()};
    sd_event *loop = NULL;
    int r = sd_event_new(&loop);
    if (r < 0)
        error_set(&error, -r, "cannot set up the event loop: %s", g_strerror(-r));
    if (r >= 0 && (r = receive_job(&shot, config, &error)) >= 0)
        r = record(&shot, db, loop, &error);
    if (r < 0 && channel_send(shot.channel, (Message){MESSAGE_FAILED, -r, error->message,
                                                      strlen(error->message), -1}) < 0)
        log_error("%s", error->message);
    channel_flush(shot.channel, FLUSH_TIMEOUT_MS);
    if (shot.is_abandoned && text_in(shot.job, "scratch") && unlink(db) == 0)
        rmdir(text_in(shot.job, "scratch"));
    channel_free(shot.channel);
    sd_event_unref(loop);
    json_decref(shot.job);
    json_decref(shot.notes);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
