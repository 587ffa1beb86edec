/* What /proc says of a process. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A file as the kernel names it in mapping records. */
typedef struct {
    uint64_t device, inode;
    uint64_t generation; /* Tells apart files that had the same inode number. */
    const char *path;
} FileId;

typedef struct {
    uint64_t start, end, offset;
    FileId file; /* The inode is 0 for memory with no file. */
} MappingRecord;

typedef struct {
    char comm[16];
    bool is_zombie, is_runnable;
    uint32_t parent, n_threads;
    uint64_t start_ticks;
    uint64_t children_ticks; /* The CPU time of those that it has waited for. */
} ProcStat;

/* The text of /proc/PID/NAME, or NULL. */
char *proc_read(uint32_t pid, const char *name);
bool proc_stat(uint32_t pid, ProcStat *ret);
/* These two give 0 for a process that is gone. */
int64_t proc_cpu_time(pid_t pid);
/* Resident, and not from a file. */
int64_t proc_own_memory(pid_t pid);
/* `field` is "Uid" or "Gid". */
uint32_t proc_effective_id(uint32_t pid, const char *field, uint32_t otherwise);

/* Of MappingRecord: the executable mappings, by address, with no generations. Empty if the process
 * is gone. Takes the process's memory lock, so it is for a job's thread. */
GArray *proc_executable_mappings(uint32_t pid);
