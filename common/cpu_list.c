#include "common/cpu_list.h"

#include <stdbool.h>

#include "common/error.h"

enum { MAX_CPUS = 8192 };

int cpu_list_parse(const char *text, GArray **ret, GError **error) {
    bool listed[MAX_CPUS] = {false};
    g_auto(GStrv) ranges = g_strsplit(text, ",", -1);
    for (char **range = ranges; *range; range++) {
        g_auto(GStrv) ends = g_strsplit(*range, "-", 2);
        guint64 first, last;
        if (!ends[0] ||
            !g_ascii_string_to_unsigned(g_strstrip(ends[0]), 10, 0, MAX_CPUS - 1, &first, NULL) ||
            !g_ascii_string_to_unsigned(g_strstrip(ends[1] ? ends[1] : ends[0]), 10, first,
                                        MAX_CPUS - 1, &last, NULL))
            return fail(error, EINVAL, "'%s' is not a list of CPUs such as 0 or 0-3,8", text);
        while (first <= last)
            listed[first++] = true;
    }
    *ret = g_array_new(FALSE, FALSE, sizeof(int));
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (listed[cpu])
            g_array_append_val(*ret, cpu);
    return 0;
}

int cpu_list_online(const char *wanted, GArray **ret, GError **error) {
    g_autofree char *text = NULL;
    g_autoptr(GArray) online = NULL;
    g_autoptr(GArray) chosen = NULL;
    if (!g_file_get_contents("/sys/devices/system/cpu/online", &text, NULL, error))
        return -ENOENT;
    if (cpu_list_parse(g_strchomp(text), &online, error) < 0 ||
        cpu_list_parse(wanted ? wanted : text, &chosen, error) < 0)
        return -EINVAL;
    for (unsigned i = 0, j = 0; i < chosen->len; i++) {
        int cpu = g_array_index(chosen, int, i);
        while (j < online->len && g_array_index(online, int, j) < cpu)
            j++;
        if (j == online->len || g_array_index(online, int, j) != cpu)
            return fail(error, EINVAL, "CPU %d is not online; those that are: %s", cpu, text);
    }
    *ret = g_steal_pointer(&chosen);
    return 0;
}
