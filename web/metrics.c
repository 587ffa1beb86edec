/* /metrics, in Prometheus' text format. */
#include "web/queries.h"
#include "web/routes.h"
#include "web/sampler.h"

enum { MAX_UNITS = 20 };

typedef struct {
    const char *name, *help;
    const char *group, *key; /* Where the value is: in an object of that name, or at the top. */
    double divisor;
} Metric;

/* Counters are those whose names end in _total. */
static const Metric status_metrics[] = {
    {"start_time_seconds", "When profd started.", NULL, "started", SECOND},
    {"frequency_hertz", "Samples a second on each CPU.", NULL, "frequency", 1},
    {"sampled_cpus", "CPUs that are being sampled.", NULL, "cpus", 1},
    {"cpu_seconds_total", "CPU time used by profd's processes.", "cost", "cpu_ns", SECOND},
    {"memory_bytes", "Memory held by profd's processes.", "cost", "memory_bytes", 1},
    {"samples_total", "Samples taken.", "counters", "samples", 1},
    {"samples_lost_total", "Samples lost before they were unwound.", "counters", "lost", 1},
    {"samples_cut_total", "Samples whose stack is not whole.", "counters", "cut", 1},
    {"records_lost_total", "Mapping and process records that the kernel dropped.", "counters",
     "lost_records", 1},
    {"bursts_total", "Bursts of faster sampling.", "counters", "bursts", 1},
    {"slowdowns_total", "Times that the CPU budget lowered the rate.", "counters", "slowdowns", 1},
    {"sheddings_total", "Times that the memory budget emptied the caches.", "counters", "sheddings",
     1},
    {"storage_bytes", "Size of the history on disk.", "storage", "bytes", 1},
    {"storage_limit_bytes", "The most that the history may take.", "storage", "max_bytes", 1},
    {"storage_backlog_chunks", "Chunks waiting to be written.", "storage", "backlog", 1},
    {"storage_dropped_chunks_total", "Chunks lost because they could not be written.", "storage",
     "dropped", 1},
    {"fleet_lag_seconds", "Age of the oldest sample that waits to be pushed.", "fleet", "lag",
     SECOND},
    {"fleet_backlog_chunks", "Chunks waiting to be pushed.", "fleet", "backlog", 1},
    {"fleet_lost_chunks_total", "Chunks that will never be pushed.", "fleet", "lost_chunks", 1},
    {"fleet_sent_bytes_total", "Bytes pushed.", "fleet", "sent_bytes", 1},
};

static const Metric coverage_metrics[] = {
    {"coverage_sampled_ratio", "Sampled CPU time over the kernel's count, in the last minute.",
     "coverage", "sampled", 1},
    {"coverage_lost_ratio", "Share of the last minute's samples that was lost.", "coverage", "lost",
     1},
    {"coverage_cut_ratio", "Share of the last minute's stacks that is not whole.", "coverage",
     "cut", 1},
    {"coverage_unnamed_ratio", "Share of the last minute's samples without a function name.",
     "coverage", "unnamed", 1},
};

static void add_family(GString *text, const char *name, const char *help) {
    g_string_append_printf(text, "# HELP profd_%s %s\n# TYPE profd_%s %s\n", name, help, name,
                           g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

static void add_sample(GString *text, const char *name, const char *label, const char *label_value,
                       double value) {
    g_string_append_printf(text, "profd_%s", name);
    if (label) {
        g_autoptr(GString) escaped = g_string_new(label_value);
        g_string_replace(escaped, "\\", "\\\\", 0);
        g_string_replace(escaped, "\"", "\\\"", 0);
        g_string_replace(escaped, "\n", "\\n", 0);
        g_string_append_printf(text, "{%s=\"%s\"}", label, escaped->str);
    }
    g_string_append_printf(text, " %.15g\n", value);
}

static void add_metrics(GString *text, const Metric *metrics, size_t count, const json_t *from) {
    for (const Metric *metric = metrics; metric < metrics + count; metric++) {
        const json_t *value = json_object_get(
            metric->group ? json_object_get(from, metric->group) : from, metric->key);
        if (!json_is_number(value))
            continue;
        add_family(text, metric->name, metric->help);
        add_sample(text, metric->name, NULL, NULL, json_number_value(value) / metric->divisor);
    }
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

static void add_status(GString *text, const json_t *status) {
    add_family(text, "build_info", "The version of profd.");
    add_sample(text, "build_info", "version", text_at(status, "version"), 1);
    add_family(text, "capture_info", "How stacks are copied.");
    add_sample(text, "capture_info", "capture", text_at(status, "capture"), 1);
    add_family(text, "sampling", "1 while sampling, and 0 while paused.");
    add_sample(text, "sampling", NULL, NULL, g_str_equal(text_at(status, "state"), "sampling"));
    add_metrics(text, status_metrics, G_N_ELEMENTS(status_metrics), status);

    const json_t *tiers = json_object_get(json_object_get(status, "storage"), "tiers");
    add_family(text, "storage_tier_bytes", "Size of each tier of the history.");
    for (size_t i = 0; i < json_array_size(tiers); i++) {
        const json_t *tier = json_array_get(tiers, i);
        add_sample(text, "storage_tier_bytes", "tier", text_at(tier, "name"),
                   number_at(tier, "bytes"));
    }
    add_family(text, "storage_tier_span_seconds", "The time that each tier of the history covers.");
    for (size_t i = 0; i < json_array_size(tiers); i++) {
        const json_t *tier = json_array_get(tiers, i);
        add_sample(text, "storage_tier_span_seconds", "tier", text_at(tier, "name"),
                   (number_at(tier, "end") - number_at(tier, "start")) / SECOND);
    }
}

static void add_units(GString *text, const json_t *top) {
    add_family(text, "unit_cpus", "CPUs used by the busiest systemd units in the last minute.");
    const json_t *rows = json_object_get(top, "rows");
    double rest = 0;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (i < MAX_UNITS)
            add_sample(text, "unit_cpus", "unit", text_at(row, "name"),
                       number_at(row, "self_rate"));
        else
            rest += number_at(row, "self_rate");
    }
    if (json_array_size(rows) > MAX_UNITS)
        add_sample(text, "unit_cpus", "unit", "(other)", rest);
}

/* NULL if the history cannot be read, which is when the other metrics matter most. */
static json_t *ask_last_minute(const Request *request, const char *by, const char *limit) {
    const char *parameters[][2] = {{"since", "1m"}, {"by", by}, {"limit", limit}};
    g_autoptr(Query) query = NULL;
    int r = query_new("top", &query, NULL);
    for (size_t i = 0; r >= 0 && i < G_N_ELEMENTS(parameters); i++)
        r = query_set(query, parameters[i][0], parameters[i][1], NULL);
    g_autoptr(Answer) answer = NULL;
    if (r < 0 || query_prepare(query, clock_now(CLOCK_REALTIME), NULL) < 0 ||
        query_run(query, &(QuerySource){.db = request->server->db}, &answer, NULL) < 0)
        return NULL;
    return json_loadb(g_bytes_get_data(answer->body, NULL), g_bytes_get_size(answer->body), 0,
                      NULL);
}

static int write_metrics(Request *request, JobOutput *output, GError **error) {
    GString *text = g_string_new(NULL);
    add_status(text, request->state);
    json_auto_t *functions = ask_last_minute(request, "function", "1");
    json_auto_t *units = ask_last_minute(request, "unit", "0");
    add_metrics(text, coverage_metrics, G_N_ELEMENTS(coverage_metrics), functions);
    add_units(text, units);
    output->body = g_string_free_to_bytes(text);
    output->type = "text/plain; version=0.0.4; charset=utf-8";
    return 0;
}

static void release_json(gpointer value) {
    json_decref(value);
}

static void submit_metrics(Request *request, json_t *flushed, int fd) {
    job_submit(request, write_metrics, -1);
}

static void on_status(Request *request, json_t *status, int fd) {
    if (reply_if_refused(request, status))
        return;
    request->state = json_incref(status);
    request->free_state = release_json;
    /* Once there is a minute of history, a commit at every scrape would only wear the disk. */
    if ((double)clock_now(CLOCK_REALTIME) - number_at(status, "started") < (double)MINUTE)
        sampler_flush(request, SECOND, submit_metrics);
    else
        submit_metrics(request, NULL, -1);
}

void serve_metrics(Request *request) {
    if (request_has_no_more_arguments(request))
        sampler_status(request, 0, on_status);
}
