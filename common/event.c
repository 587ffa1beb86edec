#include "common/event.h"

#include <fcntl.h>
#include <linux/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"

#define SOFTWARE(id) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##id
#define HARDWARE(id) EVENT_HARDWARE, PERF_TYPE_HARDWARE, PERF_COUNT_HW_##id
enum { SEMAPHORE_SHIFT = 32 };

const NamedEvent named_events[] = {
    {"cpu-clock", "cpu", "CPU time", EVENT_TIMER, SOFTWARE(CPU_CLOCK)},
    /* The kernel's task clock, opened on a CPU, is that CPU's clock under another name. */
    {"task-clock", NULL, "CPU time", EVENT_TIMER, SOFTWARE(CPU_CLOCK)},
    {"off-cpu", "offcpu", "Time blocked", EVENT_OFF_CPU, SOFTWARE(DUMMY)},
    {"wall", "wall-clock", "CPU time and time blocked", EVENT_WALL, SOFTWARE(CPU_CLOCK)},
    {"page-faults", "faults", "Page faults", EVENT_SOFTWARE, SOFTWARE(PAGE_FAULTS)},
    {"major-faults", NULL, "Page faults that read a disk", EVENT_SOFTWARE,
     SOFTWARE(PAGE_FAULTS_MAJ)},
    {"context-switches", "cs", "Switches away from a thread", EVENT_SOFTWARE,
     SOFTWARE(CONTEXT_SWITCHES)},
    {"cpu-migrations", "migrations", "Moves to another CPU", EVENT_SOFTWARE,
     SOFTWARE(CPU_MIGRATIONS)},
    {"cycles", "cpu-cycles", "CPU cycles", HARDWARE(CPU_CYCLES)},
    {"instructions", NULL, "Instructions retired", HARDWARE(INSTRUCTIONS)},
    {"cache-references", NULL, "Accesses to the last cache", HARDWARE(CACHE_REFERENCES)},
    {"cache-misses", NULL, "Misses of the last cache", HARDWARE(CACHE_MISSES)},
    {"branches", "branch-instructions", "Branches retired", HARDWARE(BRANCH_INSTRUCTIONS)},
    {"branch-misses", NULL, "Branches mispredicted", HARDWARE(BRANCH_MISSES)},
    {0},
};

static int64_t read_number(int directory, const char *path, int64_t otherwise) {
    char text[32] = "";
    auto_fd fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 ? g_ascii_strtoll(text, NULL, 10)
                                                           : otherwise;
}

int64_t kernel_setting(const char *name, int64_t otherwise) {
    g_autofree char *path = g_build_filename("/proc/sys/kernel", name, NULL);
    return read_number(AT_FDCWD, path, otherwise);
}

int tracefs_open(GError **error) {
    static const char *const places[] = {"/sys/kernel/tracing", "/sys/kernel/debug/tracing"};
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        auto_fd fd = open(places[i], O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd >= 0 && faccessat(fd, "events", X_OK, 0) == 0)
            return g_steal_fd(&fd);
    }
    auto_fd system = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
    int fd = system >= 0 && syscall(SYS_fsconfig, system, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0
                 ? (int)syscall(SYS_fsmount, system, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY)
                 : -1;
    if (fd < 0 && errno == EPERM)
        return fail(error, EACCES, "tracepoints need root: run it with sudo");
    return fd < 0 ? fail(error, ENOENT, "this kernel has no tracefs, and so no tracepoints") : fd;
}

static int parse_tracepoint(Event *event, GError **error) {
    auto_fd tracefs = tracefs_open(error);
    if (tracefs < 0)
        return tracefs;
    g_autofree char *path = g_strconcat("events/", event->name, "/id", NULL);
    int64_t id =
        strpbrk(event->name, "/.") ? -1 : read_number(tracefs, g_strdelimit(path, ":", '/'), -1);
    if (id < 0)
        return fail(error, EINVAL, "this kernel has no tracepoint %s; 'profctl events' lists them",
                    event->name);
    event->kind = EVENT_TRACEPOINT;
    event->type = PERF_TYPE_TRACEPOINT;
    event->config = id;
    return 0;
}

static int parse_probe(Event *event, EventKind kind, const char *rest, GError **error) {
    const char *pmu = kind == EVENT_KPROBE ? "kprobe" : "uprobe";
    const char *colon = kind == EVENT_UPROBE ? strchr(rest, ':') : NULL;
    if (!*rest || (kind == EVENT_UPROBE && (!colon || colon == rest || !colon[1])))
        return fail(error, EINVAL,
                    "'%s' is not kprobe:FUNC, uprobe:PATH:FUNC or usdt:PATH:PROVIDER:NAME",
                    event->name);
    g_autofree char *path = g_strdup_printf("/sys/bus/event_source/devices/%s/type", pmu);
    int64_t type = read_number(AT_FDCWD, path, -1);
    if (type < 0)
        return fail(error, EINVAL,
                    "%s is missing: this kernel has no %s events (Linux 4.17, CONFIG_%s_EVENTS)",
                    event->name, pmu, kind == EVENT_KPROBE ? "KPROBE" : "UPROBE");
    event->kind = kind;
    event->type = type;
    event->target = colon ? g_strndup(rest, colon - rest) : g_strdup(rest);
    event->symbol = colon ? g_strdup(colon + 1) : NULL;
    return 0;
}

static int parse(Event *event, GError **error) {
    const char *name = event->name;
    g_autofree char *plain = g_strdelimit(g_ascii_strdown(name, -1), "_", '-');
    for (const NamedEvent *named = named_events; named->name; named++) {
        if (!g_str_equal(plain, named->name) && g_strcmp0(plain, named->alias) != 0)
            continue;
        g_free(event->name);
        event->name = g_strdup(named->name);
        event->kind = named->kind;
        event->type = named->type;
        event->config = named->config;
        return 0;
    }
    guint64 code;
    if (*plain == 'r' &&
        g_ascii_string_to_unsigned(plain + (g_str_has_prefix(plain, "r0x") ? 3 : 1), 16, 0,
                                   G_MAXUINT64, &code, NULL)) {
        event->kind = EVENT_HARDWARE;
        event->type = PERF_TYPE_RAW;
        event->config = code;
        return 0;
    }
    if (g_str_has_prefix(plain, "kprobe:"))
        return parse_probe(event, EVENT_KPROBE, strchr(name, ':') + 1, error);
    if (g_str_has_prefix(plain, "uprobe:") || g_str_has_prefix(plain, "usdt:"))
        return parse_probe(event, EVENT_UPROBE, strchr(name, ':') + 1, error);
    if (strchr(name, ':'))
        return parse_tracepoint(event, error);
    return fail(error, EINVAL, "there is no event named '%s'; 'profctl events' lists them", name);
}

int event_parse(const char *name, Event **ret, GError **error) {
    g_autoptr(Event) event = g_new0(Event, 1);
    event->name = g_strstrip(g_strdup(name));
    event->places = g_array_new(FALSE, FALSE, sizeof(ProbePlace));
    int r = parse(event, error);
    if (r >= 0)
        *ret = g_steal_pointer(&event);
    return r;
}

void event_free(Event *event) {
    if (!event)
        return;
    g_free(event->name);
    g_free(event->target);
    g_free(event->symbol);
    g_array_unref(event->places);
    g_free(event);
}

unsigned event_n_places(const Event *event) {
    return event->kind == EVENT_UPROBE ? event->places->len : event->kind != EVENT_OFF_CPU;
}

static int explain(const Event *event, int code, GError **error) {
    if (code == EACCES || code == EPERM)
        return fail(error, EACCES,
                    "not allowed to open %s: run as root or with CAP_SYS_ADMIN, and in a container "
                    "allow perf_event_open (kernel.perf_event_paranoid is %d; without root, 2 "
                    "allows your own programs)",
                    event->name, (int)kernel_setting("perf_event_paranoid", 2));
    if (code == ENOSYS)
        return fail(error, code, "this kernel has no perf events (CONFIG_PERF_EVENTS)");
    if (event->kind == EVENT_HARDWARE && (code == ENOENT || code == EOPNOTSUPP))
        return fail(error, ENOENT,
                    "%s is missing: this machine shows no such hardware counter, as is common in a "
                    "virtual one; cpu-clock works everywhere",
                    event->name);
    if (event->kind == EVENT_KPROBE && (code == ENOENT || code == EINVAL))
        return fail(error, ENOENT, "the kernel has no function %s that can be probed",
                    event->target);
    return fail(error, code, "cannot open %s: %s", event->name, g_strerror(code));
}

int event_open(const Event *event, unsigned place, struct perf_event_attr *attr, pid_t pid, int cpu,
               unsigned long flags, GError **error) {
    attr->size = sizeof(*attr);
    attr->type = event->type;
    attr->config = event->config;
    attr->config1 = (uintptr_t)event->target;
    if (event->kind == EVENT_UPROBE) {
        const ProbePlace *where = &g_array_index(event->places, ProbePlace, place);
        attr->config = where->semaphore << SEMAPHORE_SHIFT;
        attr->config2 = where->offset;
    }
    int fd = (int)syscall(SYS_perf_event_open, attr, pid, cpu, -1, flags | PERF_FLAG_FD_CLOEXEC);
    if (fd < 0 && errno == EINVAL && /* That flag came with Linux 3.14. */
        (fd = (int)syscall(SYS_perf_event_open, attr, pid, cpu, -1, flags)) >= 0)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd < 0 ? explain(event, errno, error) : fd;
}

int event_keep_apart_from_children(const Event *like) {
    static const Event nothing = {.name = "perf events",
                                  .kind = EVENT_SOFTWARE,
                                  .type = PERF_TYPE_SOFTWARE,
                                  .config = PERF_COUNT_SW_DUMMY};
    struct perf_event_attr attr = {.disabled = 1, .exclude_kernel = 1, .exclude_hv = 1};
    return event_open(like ?: &nothing, 0, &attr, 0, -1, 0, NULL);
}
