/* profctl events: what can be sampled or counted here. */
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/fd.h"
#include "ctl/probe.h"
#include "ctl/rows.h"
#include "profile/demangle.h"

typedef struct {
    const char *pattern;
    const char *file;
    json_t *rows, *notes;
    GHashTable *seen;
} Listing;

static bool matches(const Listing *listing, const char *name) {
    g_autofree char *lower = g_ascii_strdown(name, -1);
    return !listing->pattern || g_pattern_match_simple(listing->pattern, lower);
}

/* `why_not` is NULL for an event that is available. */
static void add_row(Listing *listing, const char *name, const char *kind, const char *summary,
                    const char *why_not) {
    if (!matches(listing, name) || !g_hash_table_add(listing->seen, g_strdup(name)))
        return;
    json_array_append_new(listing->rows, json_pack("{s:o, s:s, s:b, s:s, s:s, s:s*}", "event",
                                                   json_text(name), "kind", kind, "available",
                                                   !why_not, "state", why_not ? "missing" : "yes",
                                                   "summary", summary, "why", why_not));
}

static const char *why_missing(const NamedEvent *named) {
    Event event = {.name = (char *)named->name,
                   .kind = named->kind,
                   .type = named->type,
                   .config = named->config};
    struct perf_event_attr attr = {.disabled = 1, .exclude_kernel = 1, .exclude_hv = 1};
    auto_fd fd = event_open(&event, 0, &attr, 0, -1, 0, NULL);
    if (fd == -EACCES)
        return "Not allowed; use sudo";
    if (fd < 0)
        return named->kind == EVENT_HARDWARE ? "This machine shows no such hardware counter"
                                             : "This kernel does not have it";
    if (named->kind != EVENT_OFF_CPU && named->kind != EVENT_WALL)
        return NULL;
    return access("/sys/kernel/btf/vmlinux", F_OK) < 0 ? "Needs BPF, and this kernel has no BTF"
           : geteuid() != 0                            ? "Needs root"
                                                       : NULL;
}

static const char *why_no_probes(const char *example) {
    g_autoptr(Event) event = NULL;
    return event_parse(example, &event, NULL) < 0 ? "This kernel was built without them"
           : geteuid() != 0                       ? "Needs root"
                                                  : NULL;
}

static void list_named(Listing *listing) {
    const char *no_counters = NULL;
    for (const NamedEvent *named = named_events; named->name; named++) {
        const char *why_not = why_missing(named);
        no_counters = g_str_equal(named->name, "cycles") ? why_not : no_counters;
        add_row(listing, named->name,
                named->kind == EVENT_HARDWARE   ? "hardware"
                : named->kind == EVENT_SOFTWARE ? "software"
                                                : "time",
                named->summary, why_not);
    }
    add_row(listing, "rXXXX", "hardware", "A counter by its hexadecimal code", no_counters);
    add_row(listing, "kprobe:FUNC", "probe", "Calls of a kernel function",
            why_no_probes("kprobe:f"));
    const char *no_uprobes = why_no_probes("uprobe:p:f");
    add_row(listing, "uprobe:PATH:FUNC", "probe", "Calls of a program's function", no_uprobes);
    add_row(listing, "usdt:PATH:PROVIDER:NAME", "probe", "A program's static probe", no_uprobes);
}

static int is_visible_directory(const struct dirent *entry) {
    return entry->d_type == DT_DIR && entry->d_name[0] != '.';
}

static GPtrArray *list_directories(int tracefs, const char *path) {
    struct dirent **entries = NULL;
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    int n = scandirat(tracefs, path, &entries, is_visible_directory, alphasort);
    for (int i = 0; i < n; i++) {
        g_ptr_array_add(names, g_strdup(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return names;
}

/* There are thousands, so a table with no pattern has only their groups. */
static void list_tracepoints(Listing *listing, bool one_by_one) {
    g_autoptr(GError) error = NULL;
    auto_fd tracefs = tracefs_open(&error);
    if (tracefs < 0) {
        add_row(listing, "GROUP:NAME", "tracepoint", "A kernel tracepoint", error->message);
        return;
    }
    g_autoptr(GPtrArray) groups = list_directories(tracefs, "events");
    g_autoptr(GString) group_list = g_string_new(NULL);
    for (unsigned i = 0; i < groups->len; i++) {
        const char *group = groups->pdata[i];
        if (g_str_equal(group, "ftrace"))
            continue; /* The tracer's own records. */
        g_string_append_printf(group_list, " %s", group);
        g_autofree char *path = g_build_filename("events", group, NULL);
        g_autoptr(GPtrArray) names = one_by_one ? list_directories(tracefs, path) : NULL;
        for (unsigned j = 0; names && j < names->len; j++) {
            g_autofree char *name = g_strconcat(group, ":", names->pdata[j], NULL);
            add_row(listing, name, "tracepoint", "", NULL);
        }
    }
    if (one_by_one)
        return;
    add_row(listing, "GROUP:NAME", "tracepoint", "A kernel tracepoint", NULL);
    json_array_append_new(
        listing->notes,
        json_sprintf("'profctl events GROUP:' lists the tracepoints of:%s.", group_list->str));
}

static void list_site(const ProbeSite *site, void *userdata) {
    Listing *listing = userdata;
    g_autoptr(GString) readable = g_string_new(site->name);
    if (!site->is_usdt)
        demangle_short(site->name, readable);
    g_autofree char *name = g_strdup_printf("%s:%s:%s", site->is_usdt ? "usdt" : "uprobe",
                                            listing->file, readable->str);
    add_row(listing, name, "probe", "", NULL);
}

static int run_events(const Invocation *invocation, GError **error) {
    int format = rows_format(invocation, error);
    if (format < 0)
        return format;
    if (invocation->host || invocation->db)
        return fail(error, EINVAL,
                    "events lists this machine's; 'profctl values' has those that were sampled");
    g_autofree char *word =
        invocation->n_arguments ? g_ascii_strdown(invocation->arguments[0], -1) : NULL;
    g_autofree char *pattern = word ? g_strconcat("*", word, "*", NULL) : NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Listing listing = {pattern, invocation_get(invocation, "file"), json_array(), json_array(),
                       seen};
    json_auto_t *reply = json_pack("{s:o, s:o}", "rows", listing.rows, "notes", listing.notes);
    int r = listing.file ? probe_each_site(listing.file, list_site, &listing, error) : 0;
    if (r < 0)
        return r;
    if (!listing.file) {
        list_named(&listing);
        list_tracepoints(&listing, pattern || format != FORMAT_TABLE);
    }
    if (json_array_size(listing.rows) == 0)
        json_array_append_new(listing.notes, json_string("No event matches."));
    static const Column columns[] = {
        {"event", "EVENT", CELL_TEXT}, {"kind", "KIND", CELL_TEXT},
        {"state", "HERE", CELL_TEXT},  {"summary", "MEANING", CELL_TEXT},
        {"why", "WHY NOT", CELL_TEXT},
    };
    return rows_write(invocation, columns, G_N_ELEMENTS(columns), reply, error);
}

static const Parameter events_options[] = {
    {.name = "file", .argument = "PATH", .help = "list the probes of this program or library"},
    {0},
};

const Command events_command = {
    .name = "events",
    .arguments = "[PATTERN]",
    .summary = "List the events that this machine can sample or count",
    .details = "With a pattern, which may hold * and ?, lists the names that contain it.",
    .examples = "sudo profctl events\n"
                "sudo profctl events sched:\n"
                "profctl events --file /usr/bin/python3 usdt\n",
    .section = SECTION_ON_DEMAND,
    .groups = {{"Options", events_options}, {"Output", rows_output_options}},
    .max_arguments = 1,
    .run = run_events,
};
