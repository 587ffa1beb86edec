#include "daemon/process/proc.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/clock.h"

char *proc_read(uint32_t pid, const char *name) {
    char path[64], *text = NULL;
    snprintf(path, sizeof(path), "/proc/%" PRIu32 "/%s", pid, name);
    return g_file_get_contents(path, &text, NULL, NULL) ? g_steal_pointer(&text) : NULL;
}

bool proc_stat(uint32_t pid, ProcStat *ret) {
    enum {
        STATE = 0,
        PARENT = 1,
        CHILDREN_USER = 13,
        CHILDREN_SYSTEM = 14,
        N_THREADS = 17,
        START_TIME = 19
    };
    g_autofree char *text = proc_read(pid, "stat");
    char *open = text ? strchr(text, '(') : NULL, *close = text ? strrchr(text, ')') : NULL;
    if (!open || !close || close[1] != ' ')
        return false;
    *close = '\0';
    g_auto(GStrv) fields = g_strsplit(close + 2, " ", START_TIME + 2);
    if (g_strv_length(fields) <= START_TIME)
        return false;
    *ret = (ProcStat){.is_zombie = *fields[STATE] == 'Z',
                      .is_runnable = *fields[STATE] == 'R',
                      .parent = g_ascii_strtoull(fields[PARENT], NULL, 10),
                      .n_threads = g_ascii_strtoull(fields[N_THREADS], NULL, 10),
                      .children_ticks = g_ascii_strtoull(fields[CHILDREN_USER], NULL, 10) +
                                        g_ascii_strtoull(fields[CHILDREN_SYSTEM], NULL, 10),
                      .start_ticks = g_ascii_strtoull(fields[START_TIME], NULL, 10)};
    g_strlcpy(ret->comm, open + 1, sizeof(ret->comm));
    return true;
}

int64_t proc_cpu_time(pid_t pid) {
    clockid_t clock;
    struct timespec used;
    return clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0
               ? used.tv_sec * SECOND + used.tv_nsec
               : 0;
}

int64_t proc_own_memory(pid_t pid) {
    g_autofree char *sizes = proc_read(pid, "statm");
    int64_t resident, from_files;
    return sizes && sscanf(sizes, "%*d %" SCNd64 " %" SCNd64, &resident, &from_files) == 2
               ? (resident - from_files) * getpagesize()
               : 0;
}

uint32_t proc_effective_id(uint32_t pid, const char *field, uint32_t otherwise) {
    g_autofree char *text = proc_read(pid, "status");
    g_autofree char *label = g_strdup_printf("\n%s:", field);
    const char *found = text ? strstr(text, label) : NULL;
    uint32_t id;
    return found && sscanf(found + strlen(label), "%*u %" SCNu32, &id) == 1 ? id : otherwise;
}

static void clear_record(gpointer record) {
    g_free((char *)((MappingRecord *)record)->file.path);
}

GArray *proc_executable_mappings(uint32_t pid) {
    GArray *records = g_array_new(FALSE, FALSE, sizeof(MappingRecord));
    g_array_set_clear_func(records, clear_record);
    g_autofree char *path = g_strdup_printf("/proc/%" PRIu32 "/maps", pid);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return records;
    g_autofree char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, maps) > 0;) {
        MappingRecord record = {0};
        unsigned major, minor;
        int path_at = 0;
        const char *permissions = strchr(line, ' ');
        if (!permissions || strlen(permissions) < 4 || permissions[3] != 'x' ||
            sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %x:%x %" SCNu64 " %n",
                   &record.start, &record.end, &record.offset, &major, &minor, &record.file.inode,
                   &path_at) != 6)
            continue;
        record.file.device = makedev(major, minor);
        record.file.path = g_strndup(line + path_at, strcspn(line + path_at, "\n"));
        g_array_append_val(records, record);
    }
    fclose(maps);
    return records;
}
