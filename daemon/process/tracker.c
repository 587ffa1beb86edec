#include "daemon/process/tracker.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "common/error.h"
#include "daemon/runtime/runtime.h"

/* After a loss, a process's mappings are read no more often than this. */
#define REREAD_INTERVAL SECOND

/* The process exited, or took the place of its `previous`. */
typedef struct {
    int64_t time;
    Process *process;
    bool is_exit;
} Ending;

struct Tracker {
    Files *files;
    Jobs *jobs;
    GHashTable *processes;    /* By PID. */
    GHashTable *thread_names; /* By TID; NULL if samples carry them. */
    GArray *endings;          /* The oldest first. */
    int64_t lost_until;
    bool lost_exits;
    uint32_t tree_root;
    void (*catch_up)(void *userdata);
    void *userdata;
};

Process *process_ref(Process *process) {
    process->n_references++;
    return process;
}

void process_unref(Process *process) {
    while (process && --process->n_references == 0) {
        Process *previous = process->previous;
        space_unref(process->space);
        file_unref(process->exe);
        attribution_unref(process->attribution);
        process_runtimes_free(process->runtimes);
        g_free(process);
        process = previous;
    }
}

File *process_exe(const Process *process) {
    const Origin *origin = process->space->origin;
    return process->exe || !origin ? process->exe : origin->exe;
}

Tracker *tracker_new(Files *files, Jobs *jobs, void (*catch_up)(void *userdata), void *userdata) {
    Tracker *tracker = g_new(Tracker, 1);
    *tracker = (Tracker){
        .files = files,
        .jobs = jobs,
        .processes = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)process_unref),
        .endings = g_array_new(FALSE, FALSE, sizeof(Ending)),
        .catch_up = catch_up,
        .userdata = userdata,
    };
    return tracker;
}

void tracker_free(Tracker *tracker) {
    if (!tracker)
        return;
    tracker_forget_exited(tracker, INT64_MAX);
    g_hash_table_unref(tracker->processes);
    g_clear_pointer(&tracker->thread_names, g_hash_table_unref);
    g_array_unref(tracker->endings);
    g_free(tracker);
}

void tracker_set_tree_root(Tracker *tracker, uint32_t pid) {
    tracker->tree_root = pid;
}

void tracker_follow_thread_names(Tracker *tracker) {
    if (!tracker->thread_names)
        tracker->thread_names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

Process *tracker_peek(const Tracker *tracker, uint32_t pid) {
    return g_hash_table_lookup(tracker->processes, GUINT_TO_POINTER(pid));
}

static void end_origin(Process *process, int64_t time) {
    if (process->own_origin && !process->own_origin->ended)
        process->own_origin->ended = time;
}

/* Takes the reference to `space`. */
static Process *add_process(Tracker *tracker, uint32_t pid, int64_t began, Space *space) {
    Process *process = g_new(Process, 1), *previous = tracker_peek(tracker, pid);
    *process = (Process){.n_references = 1,
                         .pid = pid,
                         .forked = began,
                         .began = began,
                         .space = space,
                         .followed_since = began ? began : clock_now(CLOCK_MONOTONIC),
                         .uid = CHUNK_NO_UID};
    if (previous) {
        end_origin(previous, began);
        process->previous = process_ref(previous);
        g_array_append_vals(tracker->endings, &(Ending){began, process_ref(process), false}, 1);
    }
    g_hash_table_insert(tracker->processes, GUINT_TO_POINTER(pid), process);
    return process;
}

static Process *find_or_add(Tracker *tracker, uint32_t pid) {
    Process *process = tracker_peek(tracker, pid);
    if (!process) {
        process = add_process(tracker, pid, 0, space_new(origin_new(pid)));
        process->own_origin = process->space->origin;
        process->has_threads = true;
    }
    return process;
}

static void name_thread(Tracker *tracker, uint32_t tid, const char *name) {
    if (tracker->thread_names && name && *name)
        g_hash_table_insert(tracker->thread_names, GUINT_TO_POINTER(tid), g_strdup(name));
    else if (tracker->thread_names)
        g_hash_table_remove(tracker->thread_names, GUINT_TO_POINTER(tid));
}

static const char *known_thread_name(const Tracker *tracker, const Process *process, uint32_t tid) {
    if (tid == process->pid || !tracker->thread_names)
        return process->comm;
    return g_hash_table_lookup(tracker->thread_names, GUINT_TO_POINTER(tid));
}

void tracker_fork(Tracker *tracker, int64_t time, uint32_t pid, uint32_t tid, uint32_t parent_pid,
                  uint32_t parent_tid) {
    Process *parent = find_or_add(tracker, parent_pid);
    const char *name = known_thread_name(tracker, parent, parent_tid);
    if (pid == parent_pid) {
        parent->has_threads = true;
        name_thread(tracker, tid, name);
        return;
    }
    Process *child = add_process(tracker, pid, time, space_ref(parent->space));
    child->parent_pid = parent_pid;
    child->followed_since = MIN(time, parent->followed_since);
    child->exe = parent->exe ? file_ref(parent->exe) : NULL;
    child->in_tree = parent->in_tree || parent_pid == tracker->tree_root;
    child->has_execed = parent->in_tree && parent->has_execed;
    g_strlcpy(child->comm, name ? name : parent->comm, COMM_SIZE);
}

void tracker_comm(Tracker *tracker, int64_t time, uint32_t pid, uint32_t tid, const char *comm,
                  bool is_exec) {
    if (pid != tid) {
        name_thread(tracker, tid, comm);
        return;
    }
    Process *process =
        is_exec ? add_process(tracker, pid, time, space_new(NULL)) : find_or_add(tracker, pid);
    if (is_exec) {
        const Process *before = process->previous;
        process->forked = before ? before->forked : 0;
        process->parent_pid = before ? before->parent_pid : 0;
        process->in_tree = before && before->in_tree;
        process->has_execed = process->awaits_exe = true;
    }
    g_strlcpy(process->comm, comm, COMM_SIZE);
}

void tracker_comm_or_exec(Tracker *tracker, int64_t time, uint32_t pid, uint32_t tid,
                          const char *comm) {
    tracker_comm(tracker, time, pid, tid, comm, true);
    if (pid != tid)
        return;
    /* After an exec, records will describe all its memory. Otherwise /proc will be asked. */
    Process *process = tracker_peek(tracker, pid);
    space_unref(process->space);
    process->space = space_new(origin_new(pid));
    process->own_origin = process->space->origin;
    process->has_threads = true;
}

static Mapping to_mapping(Tracker *tracker, const MappingRecord *record) {
    bool is_vdso = record->file.inode == 0 && g_str_equal(record->file.path, "[vdso]");
    uint64_t offset = record->file.inode ? record->offset : is_vdso ? 0 : record->start;
    return (Mapping){record->start, record->end, offset, files_get(tracker->files, &record->file)};
}

void tracker_map(Tracker *tracker, uint32_t pid, const MappingRecord *record) {
    Process *process = find_or_add(tracker, pid);
    Mapping mapping = to_mapping(tracker, record);
    /* The kernel maps the program before its interpreter. */
    if (process->awaits_exe && record->file.inode != 0) {
        process->exe = file_ref(mapping.file);
        process->awaits_exe = false;
    }
    space_map(&process->space, &mapping);
}

static void mark_exited(Tracker *tracker, Process *process, int64_t time) {
    process->exited = time;
    end_origin(process, time);
    g_array_append_vals(tracker->endings, &(Ending){time, process_ref(process), true}, 1);
}

void tracker_exit(Tracker *tracker, int64_t time, uint32_t pid, uint32_t tid) {
    Process *process = tracker_peek(tracker, pid);
    if (pid != tid)
        name_thread(tracker, tid, NULL);
    else if (process && process->has_threads)
        process->leader_exited = true;
    else if (process)
        mark_exited(tracker, process, time);
}

void tracker_lose(Tracker *tracker, int64_t until) {
    tracker->lost_until = MAX(tracker->lost_until, until);
    tracker->lost_exits = true;
    if (tracker->thread_names)
        g_hash_table_remove_all(tracker->thread_names);
}

/* An exec may be among what was lost, so nothing that was known of the process still holds. */
static void start_afresh(Tracker *tracker, Process *process) {
    space_unref(process->space);
    process->space = space_new(origin_new(process->pid));
    process->own_origin = process->space->origin;
    file_unref(g_steal_pointer(&process->exe));
    process_runtimes_free(g_steal_pointer(&process->runtimes));
    process->followed_since = clock_now(CLOCK_MONOTONIC);
    process->has_threads = true;
    process->described_at = 0;
    process->awaits_exe = false;
    *process->comm = 0;
}

Process *tracker_find(Tracker *tracker, uint32_t pid, int64_t time) {
    Process *process = find_or_add(tracker, pid);
    while (time < process->began && process->previous)
        process = process->previous;
    if (process->followed_since >= tracker->lost_until)
        return process;
    const Origin *origin = process->own_origin;
    if (!origin || origin->state == ORIGIN_UNREAD || time - origin->reading_since > REREAD_INTERVAL)
        start_afresh(tracker, process);
    return process;
}

const char *tracker_thread_name(Tracker *tracker, const Process *process, uint32_t tid) {
    if (!known_thread_name(tracker, process, tid)) {
        g_autofree char *name = proc_read(tid, "comm");
        name_thread(tracker, tid, name ? g_strchomp(name) : NULL);
    }
    const char *name = known_thread_name(tracker, process, tid);
    return name ? name : process->comm;
}

typedef struct {
    Tracker *tracker;
    Origin *origin;
    uint32_t pid, tid;
    uint32_t read_from; /* Which of those two. */
    int64_t finished;
    GArray *records;
    char *exe;
    uint64_t mount_namespace;
} Reading;

static void read_on_thread(void *data) {
    Reading *reading = data;
    uint32_t candidates[] = {reading->pid, reading->tid};
    for (size_t i = 0; i < G_N_ELEMENTS(candidates) && !reading->read_from; i++) {
        g_clear_pointer(&reading->records, g_array_unref);
        reading->records = proc_executable_mappings(candidates[i]);
        reading->read_from = reading->records->len > 0 ? candidates[i] : 0;
    }
    g_autofree char *exe = g_strdup_printf("/proc/%" PRIu32 "/exe", reading->read_from);
    g_autofree char *mounts = g_strdup_printf("/proc/%" PRIu32 "/ns/mnt", reading->read_from);
    struct stat status;
    reading->exe = g_file_read_link(exe, NULL);
    reading->mount_namespace = stat(mounts, &status) == 0 ? status.st_ino : 0;
    reading->finished = clock_now(CLOCK_MONOTONIC);
}

/* /proc may have shown another program, if the one that was meant called exec meanwhile. */
static bool is_of_origin(const Reading *reading) {
    const Origin *origin = reading->origin;
    if (reading->read_from == origin->pid)
        return !origin->ended || origin->ended > reading->finished;
    const Process *heir = tracker_peek(reading->tracker, reading->read_from);
    return reading->read_from != 0 && (!heir || heir->space->origin == origin);
}

static void on_read(void *data) {
    g_autofree Reading *reading = data;
    Origin *origin = reading->origin;
    reading->tracker->catch_up(reading->tracker->userdata);
    origin->state = is_of_origin(reading) ? ORIGIN_READ : ORIGIN_LOST;
    origin->space = space_new(NULL);
    for (unsigned i = 0; origin->state == ORIGIN_READ && i < reading->records->len; i++) {
        MappingRecord *record = &g_array_index(reading->records, MappingRecord, i);
        /* Containers' files can have equal devices, inode numbers and paths. */
        record->file.generation = reading->mount_namespace << 32;
        Mapping mapping = to_mapping(reading->tracker, record);
        if (!origin->exe && g_strcmp0(record->file.path, reading->exe) == 0)
            origin->exe = file_ref(mapping.file);
        space_map(&origin->space, &mapping);
    }
    g_array_unref(reading->records);
    g_free(reading->exe);
    origin_unref(origin);
}

void tracker_read_origin(Tracker *tracker, Origin *origin, uint32_t tid) {
    origin->state = ORIGIN_READING;
    origin->reading_since = clock_now(CLOCK_MONOTONIC);
    Reading *reading = g_new0(Reading, 1);
    reading->tracker = tracker;
    reading->origin = g_rc_box_acquire(origin);
    reading->pid = origin->ended ? tid : origin->pid;
    reading->tid = tid;
    jobs_submit(tracker->jobs, read_on_thread, on_read, reading);
}

void tracker_forget_exited(Tracker *tracker, int64_t time) {
    const Ending *endings = (const void *)tracker->endings->data;
    unsigned n_done = 0;
    for (; n_done < tracker->endings->len && endings[n_done].time < time; n_done++) {
        Process *process = endings[n_done].process;
        process_unref(g_steal_pointer(&process->previous));
        if (endings[n_done].is_exit && tracker_peek(tracker, process->pid) == process)
            g_hash_table_remove(tracker->processes, GUINT_TO_POINTER(process->pid));
        process_unref(process);
    }
    g_array_remove_range(tracker->endings, 0, n_done);
}

static bool is_gone(const Process *process) {
    ProcStat stat;
    if (kill((pid_t)process->pid, 0) < 0 && errno == ESRCH)
        return true;
    return process->leader_exited && proc_stat(process->pid, &stat) && stat.is_zombie &&
           stat.n_threads == 1;
}

void tracker_verify(Tracker *tracker) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    bool lost_records = tracker->lost_exits;
    tracker->lost_exits = false;
    GHashTableIter each;
    g_hash_table_iter_init(&each, tracker->processes);
    for (Process *process; g_hash_table_iter_next(&each, NULL, (gpointer *)&process);) {
        process->unreachable = NULL;
        /* A sample can come after its process's exit record, and make it anew. */
        bool may_be_gone = lost_records || process->leader_exited || process->began == 0;
        if (!process->exited && process->pid != 0 && may_be_gone && is_gone(process))
            mark_exited(tracker, process, now);
    }
}

unsigned tracker_count_tree(const Tracker *tracker) {
    unsigned count = 0;
    GHashTableIter each;
    g_hash_table_iter_init(&each, tracker->processes);
    for (Process *process; g_hash_table_iter_next(&each, NULL, (gpointer *)&process);)
        count += process->in_tree && !process->exited && !is_gone(process);
    return count;
}
