#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/quantity.h"
#include "common/text.h"
#include "ctl/ask.h"
#include "ctl/client.h"
#include "query/moment.h"
#include "storage/reader.h"

typedef struct {
    GString *text;
    GTimeZone *zone;
    GPtrArray *pieces; /* Strings that live until the report is done. */
} Report;

static const char *keep(Report *report, char *piece) {
    g_ptr_array_add(report->pieces, piece);
    return piece;
}

static int64_t integer(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static const char *text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key)) ?: "";
}

static const char *size_of(Report *report, const json_t *object, const char *key) {
    return keep(report, g_format_size_full(integer(object, key), G_FORMAT_SIZE_IEC_UNITS));
}

static const char *time_of(Report *report, const json_t *object, const char *key) {
    return keep(report, moment_format(integer(object, key), report->zone, "%F %T"));
}

G_GNUC_PRINTF(3, 4)
static void add_line(Report *report, const char *label, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_string_append_printf(report->text, "%-10s %s\n", label, keep(report, text_printable(line)));
}

static void add_budgets(Report *report, const json_t *status) {
    const json_t *budgets = json_object_get(status, "budgets"),
                 *counters = json_object_get(status, "counters");
    double percent = json_number_value(json_object_get(budgets, "cpu_percent"));
    if (json_is_true(json_object_get(budgets, "bursts")))
        add_line(report, "Bursts:", "%lld so far%s", (long long)integer(counters, "bursts"),
                 g_str_equal(text(status, "rate"), "burst") ? ", one of them now" : "");
    if (percent > 0)
        add_line(report, "Budget:", "%g%% of the machine; slowdowns for it: %lld%s", percent,
                 (long long)integer(counters, "slowdowns"),
                 g_str_equal(text(status, "rate"), "slowed") ? ", one of them now" : "");
    if (integer(budgets, "memory_bytes"))
        add_line(
            report, percent > 0 ? "" : "Budget:", "%s of memory; sheddings of caches for it: %lld",
            size_of(report, budgets, "memory_bytes"), (long long)integer(counters, "sheddings"));
}

static void add_sampling(Report *report, const json_t *status) {
    const char *until =
        integer(status, "until")
            ? keep(report, g_strconcat(" until ", time_of(report, status, "until"), NULL))
            : "";
    bool paused = g_str_equal(text(status, "state"), "paused");
    add_line(report, "State:", "%s%s", text(status, "state"), paused ? until : "");
    add_line(report, "Daemon:", "profd %s, PID %d, since %s", text(status, "version"),
             (int)integer(status, "pid"), time_of(report, status, "started"));
    g_autoptr(GString) events = g_string_new(NULL);
    const json_t *list = json_object_get(status, "events");
    for (size_t i = 0; i < json_array_size(list); i++)
        g_string_append_printf(events, "%s%s", i ? ", " : "",
                               json_string_value(json_array_get(list, i)) ?: "");
    int n_cpus = (int)integer(status, "cpus");
    add_line(report, "Sampling:", "%s at %d Hz%s, of %s", events->str,
             (int)integer(status, "frequency"),
             paused ? "" : keep(report, g_strdup_printf("%s, on %d CPUs", until, n_cpus)),
             *text(status, "cgroup") ? text(status, "cgroup") : "every process");
    const char *reason = text(status, "capture_reason");
    add_line(report, "Capture:", *reason ? "%s (%s)" : "%s%s", text(status, "capture"), reason);
    if (*text(status, "missing_capabilities"))
        add_line(report, "Lacks:", "%s", text(status, "missing_capabilities"));

    const json_t *counters = json_object_get(status, "counters"),
                 *cost = json_object_get(status, "cost");
    add_line(report, "Samples:", "%lld taken, %lld lost, %lld with a cut stack",
             (long long)integer(counters, "samples"), (long long)integer(counters, "lost"),
             (long long)integer(counters, "cut"));
    double used = (double)integer(cost, "cpu_ns");
    double machine = (double)(clock_now(CLOCK_REALTIME) - integer(status, "started")) * n_cpus;
    const char *share =
        machine > 0
            ? keep(report, g_strdup_printf(" (%.2f%% of the machine)", 100 * used / machine))
            : "";
    add_line(report, "Cost:", "%.1f CPU seconds%s with start-up and queries, %s of memory",
             used / SECOND, share, size_of(report, cost, "memory_bytes"));
    add_budgets(report, status);
}

static void add_storage(Report *report, const json_t *storage) {
    if (!json_object_get(storage, "path"))
        return;
    add_line(report, "Storage:", "%s, %s of at most %s", text(storage, "path"),
             size_of(report, storage, "bytes"), size_of(report, storage, "max_bytes"));
    const json_t *tiers = json_object_get(storage, "tiers");
    for (size_t i = 0; i < json_array_size(tiers); i++) {
        const json_t *tier = json_array_get(tiers, i);
        const char *reach =
            integer(tier, "start")
                ? keep(report, g_strconcat("back to ", time_of(report, tier, "start"), NULL))
                : "none yet";
        add_line(report, i ? "" : "History:", "%3s buckets: %s (%s, kept for up to %s)",
                 text(tier, "name"), reach, size_of(report, tier, "bytes"),
                 keep(report, format_duration(integer(tier, "retention"))));
    }
    if (*text(storage, "error"))
        add_line(report, "Problem:", "%s", text(storage, "error"));
    if (integer(storage, "backlog") || integer(storage, "dropped"))
        add_line(report, "Backlog:", "%lld chunks wait to be written; %lld were dropped",
                 (long long)integer(storage, "backlog"), (long long)integer(storage, "dropped"));
    if (*text(storage, "set_aside"))
        add_line(report, "Problem:", "a damaged database was set aside as %s",
                 text(storage, "set_aside"));
}

static void add_fleet(Report *report, const json_t *fleet) {
    if (!fleet)
        return;
    add_line(report, "Fleet:", "pushing to %s as %s; lag %s, %lld chunks waiting, %lld lost",
             text(fleet, "url"), text(fleet, "host"),
             keep(report, format_duration(integer(fleet, "lag"))),
             (long long)integer(fleet, "backlog"), (long long)integer(fleet, "lost_chunks"));
    if (*text(fleet, "error"))
        add_line(report, "Problem:", "%s", text(fleet, "error"));
}

static void add_daemon(Report *report, const json_t *status) {
    add_sampling(report, status);
    add_storage(report, json_object_get(status, "storage"));
    add_fleet(report, json_object_get(status, "fleet"));
    const json_t *http = json_object_get(status, "http");
    if (*text(http, "error"))
        add_line(report, "HTTP:", "not listening: %s", text(http, "error"));
    else if (*text(http, "url"))
        add_line(report, "HTTP:", "%s ('profctl web' prints a login link)", text(http, "url"));
    const json_t *controls = json_object_get(status, "controls");
    for (size_t i = 0; i < json_array_size(controls); i++) {
        const json_t *control = json_array_get(controls, i);
        add_line(report, i ? "" : "Controls:", "%s  %s, by %s", time_of(report, control, "time"),
                 text(control, "command"), text(control, "by"));
    }
}

static int file_status(const char *path, json_t **ret, GError **error) {
    g_autoptr(StoreReader) reader = NULL;
    StoreInfo info;
    int r = store_reader_open(path, &reader, error);
    if (r < 0 || (r = store_reader_info(reader, &info, error)) < 0)
        return r;
    *ret = json_pack("{s:s,s:I,s:I}", "kind",
                     info.live        ? "history"
                     : info.recording ? "recording"
                                      : "import",
                     "start", (json_int_t)info.history.start, "end", (json_int_t)info.history.end);
    return 0;
}

static void add_file(Report *report, const char *path, const json_t *status) {
    add_line(report, "File:", "%s (%s)", path, text(status, "kind"));
    add_line(report, "Covers:", "%s",
             integer(status, "end")
                 ? keep(report, moment_format_span(integer(status, "start"), integer(status, "end"),
                                                   report->zone))
                 : "nothing yet");
}

static int run_status(const Invocation *invocation, GError **error) {
    int format = ask_format(invocation, FORMAT_TABLE, error);
    if (format < 0)
        return format;
    if (format != FORMAT_TABLE && format != FORMAT_JSON)
        return fail(error, EINVAL, "--format: status writes json or table, not '%s'",
                    query_formats[format].name);
    json_auto_t *status = NULL;
    ClientRequest request = {.path = "/api/v1/status", .timeout = MINUTE};
    int r = invocation->db ? file_status(invocation->db, &status, error)
                           : client_call_json(invocation, &request, &status, error);
    if (r < 0)
        return r;

    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    g_autoptr(GPtrArray) pieces = g_ptr_array_new_with_free_func(g_free);
    Report report = {g_string_new(NULL), zone, pieces};
    if (format == FORMAT_JSON)
        g_string_printf(report.text, "%s\n", keep(&report, json_dumps(status, JSON_INDENT(2))));
    else if (invocation->db)
        add_file(&report, invocation->db, status);
    else
        add_daemon(&report, status);
    g_autoptr(Answer) answer = answer_new(format);
    answer->body = g_string_free_to_bytes(report.text);
    return ask_write(answer, invocation_get(invocation, "output"), error);
}

static const Parameter status_options[] = {
    {"format", "FORMAT", "table (the default) or json", PARAMETER_TEXT, 0, false},
    {"output", "FILE", "write to FILE", PARAMETER_TEXT, 'o', false},
    {0},
};

const Command status_command = {
    .name = "status",
    .summary = "show what profd is doing, what it costs and how far back its history goes",
    .examples = "profctl status\nprofctl status --format json\nprofctl --db profile.db status\n",
    .section = SECTION_CONTROL,
    .sources = SOURCE_ONE_HOST,
    .groups = {{"Output", status_options, false}},
    .run = run_status,
};
