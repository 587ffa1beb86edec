/* profctl stat: counts and ratios. The kernel's counters give most; what they cannot follow is
 * added up from a recording made meanwhile. */

#include "common/clock.h"
#include "ctl/counters.h"
#include "ctl/launch.h"
#include "ctl/output_file.h"
#include "ctl/preset.h"
#include "ctl/probe.h"
#include "ctl/recorder.h"
#include "ctl/rows.h"
#include "profile/wording.h"

static const char usual_events[] = "task-clock,context-switches,cpu-migrations,page-faults,cycles,"
                                   "instructions,branches,branch-misses";

static const struct {
    const char *event, *per, *meaning;
    double factor;
} ratios[] = {
    {"cycles", "task-clock", "GHz", 1e-9},
    {"instructions", "cycles", "per cycle", 1},
    {"branch-misses", "branches", "% of branches", 100},
    {"cache-misses", "cache-references", "% of cache references", 100},
    {"major-faults", "page-faults", "% of page faults", 100},
};

typedef struct {
    const Target *target;
    GPtrArray *events, *counters;
    bool by_default;
    int64_t started, elapsed;
    json_t *notes;
} Stat;

static int open_counters(void *userdata, GError **error) {
    Stat *stat = userdata;
    bool lacks_hardware = false;
    for (unsigned i = 0; i < stat->events->len; i++) {
        const Event *event = stat->events->pdata[i];
        Counter *counter = NULL;
        int r = counter_suits(event, stat->target)
                    ? counter_open(event, stat->target, &counter, error)
                    : 0;
        if (r < 0 && !(stat->by_default && event->kind == EVENT_HARDWARE))
            return r;
        g_clear_error(error);
        lacks_hardware |= stat->by_default && event->kind == EVENT_HARDWARE && !counter;
        if (counter)
            g_ptr_array_add(stat->counters, counter);
    }
    if (lacks_hardware)
        json_array_append_new(
            stat->notes, json_string("Hardware counters that are not available are left out."));
    return 0;
}

static void on_start(void *userdata) {
    Stat *stat = userdata;
    stat->started = clock_now(CLOCK_MONOTONIC);
    for (unsigned i = 0; i < stat->counters->len; i++)
        counter_start(stat->counters->pdata[i], stat->target);
}

static void on_stop(void *userdata) {
    Stat *stat = userdata;
    stat->elapsed = MAX(clock_now(CLOCK_MONOTONIC) - stat->started, 1);
    for (unsigned i = 0; i < stat->counters->len; i++)
        counter_stop(stat->counters->pdata[i]);
}

static json_t *row_new(const Stat *stat, const Event *event, double amount) {
    bool is_time = event_is_time(event);
    double rate = amount * SECOND / (double)stat->elapsed;
    json_t *row = json_pack("{s:s, s:o, s:s, s:o}", "event", event->name, "count",
                            is_time ? json_number(amount) : json_integer((json_int_t)amount),
                            "unit", is_time ? "seconds" : "count", "rate", json_number(rate));
    json_object_set_new(row, "shown", json_sprintf(is_time ? "%.6f s" : "%.0f  ", amount));
    return row;
}

static int add_row(Stat *stat, const Recording *recording, const Event *event, json_t *rows,
                   GError **error) {
    if (g_ptr_array_find(recording->events, event, NULL)) {
        double total;
        int r = recording_total(recording, event, &total, error);
        if (r >= 0)
            json_array_append_new(rows, row_new(stat, event, total));
        return r;
    }
    for (unsigned i = 0; i < stat->counters->len; i++) {
        const Counter *counter = stat->counters->pdata[i];
        if (counter->event != event)
            continue;
        json_t *row =
            row_new(stat, event, (double)counter->count / (event_is_time(event) ? SECOND : 1));
        json_array_append_new(rows, row);
        if (counter->user_only && !event_is_time(event))
            json_object_set_new(row, "note", json_string("user mode only, without root"));
        if (counter->share < 0.999)
            json_object_set_new(
                row, "note", json_sprintf("scaled from %.0f%% of the time", 100 * counter->share));
    }
    return 0;
}

static double count_of(const json_t *rows, const char *event) {
    for (size_t i = 0; i < json_array_size(rows); i++)
        if (g_str_equal(row_text(json_array_get(rows, i), "event"), event))
            return row_number(json_array_get(rows, i), "count");
    return 0;
}

static void add_ratio(const Stat *stat, const json_t *rows, json_t *row) {
    const char *event = row_text(row, "event");
    double count = row_number(row, "count"), ratio = row_number(row, "rate");
    const char *meaning = g_str_has_suffix(event, "-clock")             ? "CPUs"
                          : g_str_equal(row_text(row, "unit"), "count") ? "a second"
                                                                        : "threads";
    for (size_t i = 0; i < G_N_ELEMENTS(ratios); i++)
        if (g_str_equal(event, ratios[i].event) && count_of(rows, ratios[i].per) > 0) {
            ratio = ratios[i].factor * count / count_of(rows, ratios[i].per);
            meaning = ratios[i].meaning;
        }
    g_autofree char *number = wording_number(ratio);
    json_object_set_new(row, "ratio", json_number(ratio));
    json_object_set_new(row, "ratio_unit", json_string(meaning));
    json_object_set_new(row, "ratio_shown",
                        json_sprintf("%s%s%s", number, *meaning == '%' ? "" : " ", meaning));
}

/* A table shows seconds and counts in one column, so it is given them as text. */
static void align_right(json_t *rows) {
    size_t width = 0, i;
    json_t *row;
    json_array_foreach(rows, i, row) {
        width = MAX(width, strlen(row_text(row, "shown")));
    }
    json_array_foreach(rows, i, row) {
        json_object_set_new(row, "shown", json_sprintf("%*s", (int)width, row_text(row, "shown")));
    }
}

static int write_counts(Stat *stat, const Recording *recording, unsigned n_runs, GError **error) {
    static const Column shown[] = {{"shown", "COUNT", CELL_TEXT},
                                   {"event", "EVENT", CELL_TEXT},
                                   {"ratio_shown", "RATIO", CELL_TEXT},
                                   {"note", "NOTE", CELL_TEXT}};
    static const Column data[] = {{.key = "event"}, {.key = "count"}, {.key = "unit"},
                                  {.key = "rate"},  {.key = "ratio"}, {.key = "ratio_unit"},
                                  {.key = "note"}};
    json_t *rows = json_array(), *row;
    double seconds = (double)stat->elapsed / SECOND;
    json_auto_t *reply = json_pack("{s:o, s:i, s:o, s:O}", "seconds", json_number(seconds), "runs",
                                   (int)n_runs, "rows", rows, "notes", stat->notes);
    for (unsigned i = 0; i < stat->events->len; i++) {
        int r = add_row(stat, recording, stat->events->pdata[i], rows, error);
        if (r < 0)
            return r;
    }
    bool is_table = rows_format(recording->invocation, NULL) == FORMAT_TABLE;
    align_right(rows);
    size_t i;
    json_array_foreach(rows, i, row) {
        add_ratio(stat, rows, row);
        if (!is_table) {
            json_object_del(row, "shown");
            json_object_del(row, "ratio_shown");
        }
    }
    json_array_insert_new(stat->notes, 0,
                          n_runs > 1 ? json_sprintf("%.3f s elapsed in %u runs, %.6f s each.",
                                                    seconds, n_runs, seconds / n_runs)
                                     : json_sprintf("%.3f s elapsed.", seconds));
    return is_table ? rows_write(recording->invocation, shown, G_N_ELEMENTS(shown), reply, error)
                    : rows_write(recording->invocation, data, G_N_ELEMENTS(data), reply, error);
}

static int count_events(const Invocation *invocation, GError **error) {
    Target target;
    g_autoptr(Recording) recording = NULL;
    int r;
    if ((r = target_read(invocation, &target, error)) < 0 ||
        (r = rows_format(invocation, error)) < 0 ||
        (r = recording_new(invocation, 0, &recording, error)) < 0)
        return r;
    if ((r = output_file_check(invocation_get(invocation, "output"), error)) < 0)
        return r;
    launch_raise_own_file_limit();

    g_autoptr(GPtrArray) events = NULL;
    g_autoptr(GPtrArray) counters = g_ptr_array_new_with_free_func((GDestroyNotify)counter_free);
    json_auto_t *notes = json_array();
    bool by_default = !invocation_get(invocation, "event");
    if (!by_default)
        events = g_ptr_array_ref(recording->events);
    else if ((r = events_read((char *[]){(char *)usual_events, NULL}, &events, error)) < 0)
        return r;
    g_ptr_array_unref(recording->events);
    recording->events = g_ptr_array_new();
    for (unsigned i = 0; i < events->len; i++) {
        const Event *event = events->pdata[i];
        if (!counter_suits(event, &target) && !(by_default && event->kind == EVENT_HARDWARE))
            g_ptr_array_add(recording->events, events->pdata[i]);
    }

    Stat stat = {&target, events, counters, by_default, .notes = notes};
    RecorderResult result;
    r = recorder_count(recording, &target,
                       &(RecorderHooks){open_counters, on_start, on_stop, &stat}, notes, &result,
                       error);
    if (r >= 0)
        r = write_counts(&stat, recording, result.n_runs, error);
    return r < 0 ? r : result.status;
}

static int run_stat(const Invocation *invocation, GError **error) {
    return run_with_preset(invocation, count_events, error);
}

static const Parameter counting_options[] = {
    {.name = "event",
     .argument = "EVENT",
     .letter = 'e',
     .repeatable = true,
     .help = "what to count (default: CPU time, switches, faults, cycles, instructions, branches)"},
    {.name = "duration", .argument = "DUR", .help = "how long to count"},
    {0},
};

const Command stat_command = {
    .name = "stat",
    .arguments = "[-- COMMAND...]",
    .summary = "Count events of a command, a process, a unit or everything",
    .details =
        "A command is counted with all that it starts, and its exit status becomes profctl's.",
    .examples = "profctl stat -- ./app\n"
                "sudo profctl stat -e cycles,instructions,cache-misses --pid 1234 --duration 5s\n"
                "sudo profctl stat -e uprobe:./app:parse_row -e off-cpu -- ./app\n",
    .section = SECTION_ON_DEMAND,
    .groups = {{"Targets, which intersect", target_options},
               {"Counting", counting_options},
               {"Presets", preset_options},
               {"Output", rows_output_options}},
    .max_arguments = G_MAXUINT,
    .runs_program = true,
    .run = run_stat,
};
