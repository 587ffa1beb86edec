#include "daemon/status.h"

#include <unistd.h>

#include "daemon/push_link.h"

/* Finding profd's processes takes a pass over /proc, and health checks come often. */
#define CENSUS_LIFE MINUTE

static GArray *find_own_processes(void) {
    g_autoptr(GHashTable) parents = g_hash_table_new(NULL, NULL);
    g_autoptr(GDir) entries = g_dir_open("/proc", 0, NULL);
    ProcStat stat;
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        uint32_t pid = g_ascii_strtoull(name, NULL, 10);
        if (pid != 0 && proc_stat(pid, &stat))
            g_hash_table_insert(parents, GUINT_TO_POINTER(pid), GUINT_TO_POINTER(stat.parent));
    }
    GArray *own = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    g_array_append_vals(own, &(uint32_t){getpid()}, 1);
    for (unsigned i = 0; i < own->len; i++) {
        GHashTableIter each;
        g_hash_table_iter_init(&each, parents);
        for (gpointer pid, parent; g_hash_table_iter_next(&each, &pid, &parent);)
            if (GPOINTER_TO_UINT(parent) == g_array_index(own, uint32_t, i)) {
                g_array_append_vals(own, &(uint32_t){GPOINTER_TO_UINT(pid)}, 1);
                g_hash_table_iter_remove(&each);
            }
    }
    return own;
}

static json_t *describe_cost(const CaptureFacts *facts) {
    static GArray *own;
    static int64_t found_at;
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (!own || now - found_at > CENSUS_LIFE) {
        g_clear_pointer(&own, g_array_unref);
        own = find_own_processes();
        found_at = now;
    }
    int64_t cpu_time = 0, memory = facts ? (int64_t)facts->ring_bytes : 0;
    for (unsigned i = 0; i < own->len; i++) {
        uint32_t pid = g_array_index(own, uint32_t, i);
        ProcStat stat;
        if (!proc_stat(pid, &stat))
            continue;
        memory += proc_own_memory((pid_t)pid);
        cpu_time += proc_cpu_time((pid_t)pid) +
                    (int64_t)stat.children_ticks * (SECOND / sysconf(_SC_CLK_TCK));
    }
    return json_pack("{s:I, s:I}", "cpu_ns", (json_int_t)cpu_time, "memory_bytes",
                     (json_int_t)memory);
}

static void add_budgets(json_t *status, const Budgets *budgets, const CaptureFacts *facts) {
    static const char *const kinds[N_RATE_KINDS] = {
        [RATE_USUAL] = "usual", [RATE_BURST] = "burst", [RATE_SLOWED] = "slowed"};
    const Governor *governor = &budgets->governor;
    json_object_update_new(status, json_pack("{s:I, s:s, s:{s:f, s:I, s:b}}", "frequency",
                                             (json_int_t)governor->frequency, "rate",
                                             kinds[governor->kind], "budgets", "cpu_percent",
                                             100 * governor->settings.cpu_budget / facts->n_cpus,
                                             "memory_bytes", (json_int_t)budgets->memory_budget,
                                             "bursts", governor->settings.may_burst));
}

json_t *status_describe(const Daemon *daemon) {
    const CaptureFacts *facts = sampler_facts(daemon->sampler);
    SamplerCounts counts = sampler_counts(daemon->sampler);
    json_t *events = json_array();
    for (unsigned i = 0; i < daemon->target.events->len; i++)
        json_array_append_new(
            events, json_string(((Event *)g_ptr_array_index(daemon->target.events, i))->name));
    g_autofree char *missing = missing_capabilities();
    json_t *status = json_pack(
        "{s:s, s:i, s:s, s:I, s:s, s:s*, s:s*, s:I, s:o, s:i, s:o*, s:{s:I, s:I, s:I, s:I}, s:o, "
        "s:O, s:o}",
        "version", PACKAGE_VERSION, "pid", getpid(), "state", facts ? "sampling" : "paused",
        "started", (json_int_t)daemon->started, "capture", daemon->uses_bpf ? "bpf" : "perf",
        "capture_reason", facts ? facts->why_not_bpf : NULL, "missing_capabilities", missing,
        "frequency", (json_int_t)daemon_frequency(daemon), "events", events, "cpus",
        facts ? facts->n_cpus : 0, "cgroup",
        daemon->config->cgroup ? json_string(daemon->config->cgroup) : NULL, "counters", "samples",
        (json_int_t)counts.samples, "lost", (json_int_t)counts.lost, "cut", (json_int_t)counts.cut,
        "lost_records", (json_int_t)counts.lost_records, "cost", describe_cost(facts), "controls",
        daemon->controls, "storage", keeper_link_status(sampler_keeper(daemon->sampler)));
    json_object_update_new(json_object_get(status, "counters"),
                           json_pack("{s:I, s:I, s:I}", "bursts", (json_int_t)counts.bursts,
                                     "slowdowns", (json_int_t)counts.slowdowns, "sheddings",
                                     (json_int_t)counts.sheddings));
    if (sampler_budgets(daemon->sampler))
        add_budgets(status, sampler_budgets(daemon->sampler), facts);
    json_t *fleet = push_link_status(daemon, json_object_get(status, "storage"));
    if (fleet)
        json_object_set_new(status, "fleet", fleet);
    int64_t until = daemon->pause.value ? daemon->pause.until : daemon->frequency.until;
    if (until)
        json_object_set_new(status, "until", json_integer(until));
    return status;
}
