/* What people type, and the text that the kernel and other programs write. */
#include <stdio.h>

#include "common/clock.h"
#include "common/config.h"
#include "common/cpu_list.h"
#include "common/event.h"
#include "common/fd.h"
#include "common/quantity.h"
#include "common/text.h"
#include "daemon/capture/kernel_version.h"
#include "daemon/process/attribution.h"
#include "daemon/process/proc.h"
#include "daemon/push/position.h"
#include "daemon/symbols/kernel_map.h"
#include "profile/demangle.h"
#include "query/moment.h"
#include "tests/fuzz/fuzz.h"

static GError *error;

/* A time, and a zone. */
static bool run_time(Cursor input) {
    const char *text = fuzz_text(fuzz_part(&input));
    g_autoptr(GTimeZone) zone = NULL;
    Moment moment, again;
    if (!fuzz_succeeded(moment_zone(input.left ? fuzz_text(input) : "UTC", &zone, &error),
                        &error) ||
        !fuzz_succeeded(moment_parse(text, FUZZ_NOW, zone, &moment, &error), &error))
        return false;
    g_autofree char *span = moment_format_span(moment.time, FUZZ_NOW, zone);
    g_autofree char *printed = moment_rfc3339(moment.time, zone);
    g_assert(span && printed);
    /* RFC 3339 cannot say an offset's seconds. */
    if (moment_parse(printed, FUZZ_NOW, zone, &again, NULL) >= 0)
        g_assert(ABS(again.time - moment.time) < MINUTE);
    return true;
}

static bool run_quantity(Cursor input) {
    const char *text = fuzz_text(input);
    int64_t value, again;
    g_autoptr(GArray) cpus = NULL;
    if (fuzz_succeeded(parse_size(text, &value, &error), &error))
        g_assert(value >= 0);
    if (fuzz_succeeded(parse_frequency(text, &value, &error), &error))
        g_assert(value >= 1);
    fuzz_succeeded(cpu_list_parse(text, &cpus, &error), &error);
    if (!fuzz_succeeded(parse_duration(text, &value, &error), &error))
        return false;
    g_autofree char *printed = format_duration(value);
    g_assert(value >= 0 && parse_duration(printed, &again, NULL) >= 0);
    return true;
}

/* Helpers get their settings as text, so whatever is accepted must survive that. */
static bool run_config(Cursor input) {
    g_autoptr(Config) config = config_new(), helpers = config_new();
    if (!fuzz_succeeded(config_parse(config, fuzz_text(input), &error), &error))
        return false;
    g_autofree char *text = config_to_text(config);
    g_assert(config_parse(helpers, text, NULL) >= 0);
    g_autofree char *again = config_to_text(helpers);
    g_assert_cmpstr(text, ==, again);
    return true;
}

static bool run_event(Cursor input) {
    g_autoptr(Event) event = NULL;
    return fuzz_succeeded(event_parse(fuzz_text(input), &event, &error), &error);
}

static bool run_demangle(Cursor input) {
    const char *symbol = fuzz_text(input);
    g_autoptr(GString) name = g_string_new(NULL);
    demangle_full(symbol, name);
    g_assert(name->len <= NAME_MAX_LENGTH + strlen("..."));
    demangle_short(symbol, name);
    g_assert(name->len <= NAME_MAX_LENGTH + strlen("...") && name->len == strlen(name->str));
    g_autofree char *printable = text_printable(symbol);
    g_assert(g_utf8_validate(printable, -1, NULL) && !strpbrk(printable, "\n\r\033"));
    return !g_str_equal(name->str, symbol);
}

/* As a process's maps, stat, status and cgroup files, and as the kernel's version. */
static bool run_proc(Cursor input) {
    surroundings.proc_file = input;
    ProcStat stat;
    proc_stat(1, &stat);
    proc_effective_id(1, "Uid", 0);
    attribution_unref(attribution_parse(fuzz_text(input)));
    g_autoptr(GArray) mappings = proc_executable_mappings(1);
    const char *release = fuzz_text(fuzz_part(&input));
    kernel_locks_up_on_user_reads(release, fuzz_text(input));
    return mappings->len > 0;
}

static int open_kernel_file(void *files, const char *path) {
    const Cursor *file = files;
    return fuzz_file(file[g_str_equal(path, "/proc/kallsyms")  ? 0
                          : g_str_equal(path, "/proc/modules") ? 1
                                                               : 2]);
}

/* /proc/kallsyms, /proc/modules, a module's address, and ELF notes. */
static bool run_kallsyms(Cursor input) {
    Cursor files[3];
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        files[i] = fuzz_part(&input);
    surroundings.proc_file = input;
    g_autoptr(KernelMap) map = kernel_map_new((KernelFiles){open_kernel_file, files, "/sys"});
    if (!kernel_map_load(map))
        return false;
    kernel_map_begin(map, &(ChunkSpan){.start = FUZZ_NOW, .end = FUZZ_NOW + SECOND});
    g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(PlaceCall));
    for (const char *line = fuzz_text(files[0]); line; line = strchr(line + !!*line, '\n')) {
        uint64_t address = g_ascii_strtoull(line, NULL, 16) + 1;
        const KernelImage *image = kernel_map_find(map, address);
        if (image)
            kernel_map_describe(image, address - image->origin,
                                &(Place){.calls = g_array_set_size(calls, 0)});
    }
    return true;
}

static bool run_position(Cursor input) {
    auto_fd fd = fuzz_file(input);
    Position position;
    position_load(fd, &position);
    bool is_whole = position.source != 0;
    position_clear(&position);
    return is_whole;
}

const Target text_targets[] = {
    {"time", run_time},         {"quantity", run_quantity}, {"config", run_config},
    {"event", run_event},       {"demangle", run_demangle}, {"proc", run_proc},
    {"kallsyms", run_kallsyms}, {"position", run_position}, {0},
};
