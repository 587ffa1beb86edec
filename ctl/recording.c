#include "ctl/recording.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/quantity.h"
#include "common/text.h"
#include "ctl/ask.h"
#include "ctl/output_file.h"
#include "ctl/probe.h"
#include "ctl/rows.h"

enum { DEFAULT_FREQUENCY = 999, BAR_WIDTH = 30, ENOUGH_SAMPLES = 100 };

const Parameter sampling_options[] = {
    {.name = "frequency",
     .argument = "HZ",
     .letter = 'F',
     .help = "samples a second on each CPU (default: 999)"},
    {.name = "event",
     .argument = "EVENT",
     .letter = 'e',
     .repeatable = true,
     .help = "what to sample (default: cpu-clock); 'profctl events' lists them"},
    {.name = "duration", .argument = "DUR", .help = "how long to sample"},
    {0},
};

static int read_options(Recording *recording, GError **error) {
    const char *frequency = invocation_get(recording->invocation, "frequency");
    const char *duration = invocation_get(recording->invocation, "duration");
    g_auto(GStrv) lists = invocation_get_all(recording->invocation, "event");
    int r = events_read(lists, &recording->events, error);
    if (r < 0)
        return r;
    if (*lists && recording->events->len == 0)
        return fail(error, EINVAL, "-e names no event; 'profctl events' lists them");
    if (frequency && parse_frequency(frequency, &recording->frequency, error) < 0) {
        g_prefix_error(error, "-F: ");
        return -EINVAL;
    }
    if (duration && parse_duration(duration, &recording->duration, error) < 0) {
        g_prefix_error(error, "--duration: ");
        return -EINVAL;
    }
    if (duration && recording->duration < MILLISECOND)
        return fail(error, EINVAL, "--duration: '%s' is too short to sample", duration);
    return 0;
}

static char *unused_name(void) {
    char *name = g_strdup("profile.db");
    for (unsigned n = 2; faccessat(AT_FDCWD, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0; n++) {
        g_free(name);
        name = g_strdup_printf("profile-%u.db", n);
    }
    return name;
}

static bool has_output_option(const Recording *recording) {
    return invocation_get(recording->invocation, "output") ||
           invocation_get(recording->invocation, "format");
}

int recording_check_output(const Recording *recording, GError **error) {
    int r = ask_format(recording->invocation, FORMAT_TABLE, error);
    g_autofree char *path = has_output_option(recording)
                                ? g_strdup(invocation_get(recording->invocation, "output"))
                                : unused_name();
    return r < 0 ? r : output_file_check(path, error);
}

int recording_new(const Invocation *invocation, int64_t default_duration, Recording **ret,
                  GError **error) {
    g_autoptr(Recording) recording = g_new(Recording, 1);
    *recording = (Recording){.invocation = invocation,
                             .frequency = DEFAULT_FREQUENCY,
                             .duration = default_duration,
                             .signals = -1};
    if (invocation->db)
        return fail(error, EINVAL,
                    "--db names a file to read; use -o FILE.db to say where a recording goes");
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    recording->signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    int r = read_options(recording, error);
    if (r < 0)
        return r;
    if (!(recording->directory = g_dir_make_tmp("profctl-XXXXXX", error)))
        return -EIO;
    recording->db = g_build_filename(recording->directory, "recording.db", NULL);
    *ret = g_steal_pointer(&recording);
    return 0;
}

static void remove_tree(const char *path) {
    g_autoptr(GDir) entries = g_remove(path) < 0 ? g_dir_open(path, 0, NULL) : NULL;
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        g_autofree char *entry = g_build_filename(path, name, NULL);
        remove_tree(entry);
    }
    g_remove(path);
}

void recording_free(Recording *recording) {
    if (!recording)
        return;
    recording_erase_progress(recording);
    if (recording->directory)
        remove_tree(recording->directory);
    fd_clear(&recording->signals);
    g_clear_pointer(&recording->events, g_ptr_array_unref);
    g_free(recording->directory);
    g_free(recording->db);
    g_free(recording);
}

static const Event *event_at(const Recording *recording, unsigned number) {
    return recording->events->pdata[number];
}

static void say(const char *format, ...) G_GNUC_PRINTF(1, 2);
static void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *line = text_printable(raw);
    fprintf(stderr, "%s\n", line);
}

void recording_announce(Recording *recording, const char *target, const char *until) {
    g_autoptr(GString) events = g_string_new(recording->events->len ? NULL : "CPU time");
    for (unsigned i = 0; i < recording->events->len; i++)
        g_string_append_printf(events, "%s%s", i ? ", " : "", event_at(recording, i)->name);
    g_autofree char *length = format_duration(recording->duration);
    say("Recording %s of %s at %" PRId64 " Hz %s %s.", events->str, target, recording->frequency,
        recording->duration ? "for" : "until", recording->duration ? length : until);
    recording->started = clock_now(CLOCK_MONOTONIC);
}

void recording_draw_progress(Recording *recording) {
    if (!isatty(STDERR_FILENO))
        return;
    int64_t elapsed = clock_now(CLOCK_MONOTONIC) - recording->started;
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '-', BAR_WIDTH);
    if (recording->duration)
        memset(bar, '#',
               (size_t)(MIN(1.0, (double)elapsed / (double)recording->duration) * BAR_WIDTH));
    else
        bar[elapsed / (SECOND / 5) % BAR_WIDTH] = '#';
    fprintf(stderr, "\r[%s] %.1f s  Ctrl-C stops and keeps the data\033[K", bar,
            (double)elapsed / SECOND);
    recording->bar_is_drawn = true;
}

void recording_erase_progress(Recording *recording) {
    if (recording->bar_is_drawn)
        fputs("\r\033[K", stderr);
    recording->bar_is_drawn = false;
}

static int64_t count_in(const json_t *summary, const char *key) {
    return json_integer_value(json_object_get(summary, key));
}

static void explain_few_samples(const Recording *recording, const json_t *summary) {
    double seconds = (double)count_in(summary, "duration") / SECOND;
    double cpu_seconds = MAX((double)count_in(summary, "cpu_ns") / SECOND,
                             (double)count_in(summary, "samples") / (double)recording->frequency);
    const char *lead = "Too few samples to trust:";
    if (count_in(summary, "survivors") > 0 &&
        (!recording->duration || count_in(summary, "duration") < recording->duration))
        say("%s the command exited but left processes running, as a daemon does. Keep it in the "
            "foreground, or take 'profctl snapshot PID' of what is left.",
            lead);
    else if (seconds > 0.2 && cpu_seconds < seconds / 4)
        say("%s it was mostly asleep or waiting for a CPU, with %.3f s of CPU time in %.1f s. "
            "'-e off-cpu' shows where it sleeps.",
            lead, cpu_seconds, seconds);
    else
        say("%s it was too short, with %.3f s of CPU time. Sample faster (-F 10000), or for "
            "longer%s.",
            lead, cpu_seconds,
            recording->invocation->command->runs_program ? " (--repeat 100 merges runs)" : "");
}

int recording_total(const Recording *recording, const Event *event, double *ret, GError **error) {
    json_auto_t *answer = NULL;
    int r =
        rows_ask(recording->invocation, recording->db, "ps",
                 (const char *[]){"event", event->name, "limit", "1", NULL}, false, &answer, error);
    *ret = row_number(answer, "total");
    return r;
}

static void list_totals(const Recording *recording) {
    for (unsigned i = 0; i < recording->events->len; i++) {
        const Event *event = event_at(recording, i);
        double total;
        if (recording_total(recording, event, &total, NULL) >= 0)
            say(event_is_time(event) ? "%14.3f s  %s" : "%14.0f    %s", total, event->name);
    }
    if (recording->events->len > 1)
        say("Answers are about %s; --event chooses another.", event_at(recording, 0)->name);
}

void recording_summarize(Recording *recording, const json_t *summary) {
    recording_erase_progress(recording);
    int64_t samples = count_in(summary, "samples");
    say("%" PRId64 " sample%s in %.2f s; %" PRId64 " lost, %" PRId64 " cut.", samples,
        samples == 1 ? "" : "s", (double)count_in(summary, "duration") / SECOND,
        count_in(summary, "lost"), count_in(summary, "cut"));
    const json_t *notes = json_object_get(summary, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++)
        say("%s", json_string_value(json_array_get(notes, i)));
    bool is_cpu_time = recording->events->len == 0 ||
                       (recording->events->len == 1 && event_at(recording, 0)->kind == EVENT_TIMER);
    if (!is_cpu_time)
        list_totals(recording);
    else if (samples < ENOUGH_SAMPLES)
        explain_few_samples(recording, summary);
}

static int save(const Recording *recording, const char *path, GError **error) {
    g_autoptr(GMappedFile) db = g_mapped_file_new(recording->db, FALSE, error);
    g_autoptr(OutputFile) file = NULL;
    int r = db ? output_file_open(path, 0640, &file, error) : -EIO;
    if (r >= 0)
        r = output_file_write(file, g_mapped_file_get_contents(db), g_mapped_file_get_length(db),
                              error);
    return r < 0 ? r : output_file_commit(file, error);
}

int recording_deliver(Recording *recording, GError **error) {
    const Invocation *invocation = recording->invocation;
    bool is_asked_for = ask_format(invocation, FORMAT_TABLE, NULL) == FORMAT_DB;
    if (has_output_option(recording) && !is_asked_for)
        return ask_show_recording(invocation, recording->db, error);
    g_autofree char *path =
        is_asked_for ? g_strdup(invocation_get(invocation, "output")) : unused_name();
    int r = save(recording, path, error);
    if (r >= 0 && !is_asked_for)
        r = ask_show_recording(invocation, recording->db, error);
    if (r >= 0 && path && !g_str_equal(path, "-"))
        say("Saved %s. Next: profctl report %s, or profctl --db %s flame -o flame.svg", path, path,
            path);
    return r;
}
