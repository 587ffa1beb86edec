/* Processes and their mappings, followed through the kernel's fork, exec, mmap and exit records.
 * Records must come in the order of their times, and samples in their places among them. */
#pragma once

#include "daemon/process/attribution.h"
#include "daemon/process/space.h"

enum { COMM_SIZE = 16 };

typedef struct ProcessRuntimes ProcessRuntimes;

/* One program in one process: exec starts another. */
typedef struct Process Process;
struct Process {
    unsigned n_references;
    uint32_t pid;
    uint32_t parent_pid; /* 0 if not known. */
    char comm[COMM_SIZE];
    int64_t forked, began; /* 0 if that was before profd looked. Exec moves `began`. */
    int64_t exited;
    Space *space;
    File *exe;
    Origin *own_origin;     /* Borrowed from `space`, if that origin is this process's own. */
    Process *previous;      /* What had the PID just before, for a sample that comes out of turn. */
    int64_t followed_since; /* If records were lost after this, what is known may be wrong. */
    bool has_threads, leader_exited;
    bool in_tree;    /* A descendant of the tree's root. */
    bool has_execed; /* It, or an ancestor below the tree's root. */
    bool awaits_exe;

    /* Filled in when it is sampled. */
    int64_t described_at;
    uint32_t uid;
    uint64_t start_ticks, cgroup_id;
    Attribution *attribution;
    const File *unreachable; /* A file that could not be opened through it. Only compared. */
    uint32_t stack_limit;
    ProcessRuntimes *runtimes;
};

typedef struct Tracker Tracker;

/* `catch_up` must hand over the records that the kernel has by now. */
Tracker *tracker_new(Files *files, Jobs *jobs, void (*catch_up)(void *userdata), void *userdata);
void tracker_free(Tracker *tracker);

/* From now on, what that process starts is in the tree. */
void tracker_set_tree_root(Tracker *tracker, uint32_t pid);
/* For a capture whose samples do not carry their thread's name. */
void tracker_follow_thread_names(Tracker *tracker);

void tracker_fork(Tracker *tracker, int64_t time, uint32_t pid, uint32_t tid, uint32_t parent_pid,
                  uint32_t parent_tid);
void tracker_comm(Tracker *tracker, int64_t time, uint32_t pid, uint32_t tid, const char *comm,
                  bool is_exec);
/* For kernels before 3.16, whose records do not tell an exec from a change of name. */
void tracker_comm_or_exec(Tracker *tracker, int64_t time, uint32_t pid, uint32_t tid,
                          const char *comm);
void tracker_map(Tracker *tracker, uint32_t pid, const MappingRecord *record);
void tracker_exit(Tracker *tracker, int64_t time, uint32_t pid, uint32_t tid);
/* Records are missing from this point until that time: each process that began before then is read
 * from /proc again when it is next sampled. */
void tracker_lose(Tracker *tracker, int64_t until);

/* The process that had the PID at that time; borrowed. */
Process *tracker_find(Tracker *tracker, uint32_t pid, int64_t time);
/* NULL if none is known. */
Process *tracker_peek(const Tracker *tracker, uint32_t pid);
const char *tracker_thread_name(Tracker *tracker, const Process *process, uint32_t tid);

/* Starts to read the origin, through its own process or else through thread `tid`. */
void tracker_read_origin(Tracker *tracker, Origin *origin, uint32_t tid);

/* Forgets the processes that exited before `time`. */
void tracker_forget_exited(Tracker *tracker, int64_t time);
/* Looks for exits that the records did not show. */
void tracker_verify(Tracker *tracker);

/* How many processes of the tree are still running. */
unsigned tracker_count_tree(const Tracker *tracker);

Process *process_ref(Process *process);
void process_unref(Process *process);
/* NULL if it is not known. */
File *process_exe(const Process *process);
