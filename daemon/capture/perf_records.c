#include "daemon/capture/perf_records.h"

#include <errno.h>
#include <sys/sysmacros.h>

#include "common/cursor.h"
#include "daemon/capture/old_perf.h"

typedef struct {
    uint32_t pid, tid;
} Task;

bool perf_features_reduce(PerfFeatures *features) {
    bool *newest_first[] = {&features->cgroup_records, &features->symbol_records,
                            &features->clock_choice, &features->file_ids};
    for (size_t i = 0; i < G_N_ELEMENTS(newest_first); i++)
        if (*newest_first[i]) {
            *newest_first[i] = false;
            return true;
        }
    return false;
}

static void use_monotonic_clock(struct perf_event_attr *attr, const PerfFeatures *features) {
    attr->use_clockid = features->clock_choice;
    attr->clockid = features->clock_choice ? CLOCK_MONOTONIC : 0;
}

void perf_ask_for_tracking(struct perf_event_attr *attr, const PerfFeatures *features) {
    use_monotonic_clock(attr, features);
    attr->sample_type = PERF_SAMPLE_TIME;
    attr->sample_id_all = 1;
    attr->task = attr->comm = attr->mmap = 1;
    attr->comm_exec = attr->mmap2 = features->file_ids;
    attr->ksymbol = features->symbol_records;
    attr->cgroup = features->cgroup_records;
}

void perf_ask_for_stacks(struct perf_event_attr *attr, const PerfFeatures *features,
                         size_t stack_size) {
    use_monotonic_clock(attr, features);
    attr->sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD |
                        PERF_SAMPLE_CALLCHAIN | (features->cgroup_records ? PERF_SAMPLE_CGROUP : 0);
    if (!features->user_stacks)
        return;
    attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr->exclude_callchain_user = 1;
    attr->sample_regs_user = PERF_REGISTERS;
    attr->sample_stack_user = MIN(stack_size, PERF_MAX_STACK) & ~7U;
}

int64_t perf_tracking_time(const struct perf_event_header *record) {
    return ((const int64_t *)record)[record->size / sizeof(int64_t) - 1];
}

/* Such a record starts with its PID and ends with its time. */
static bool is_about_process(const struct perf_event_header *record) {
    return record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2 ||
           record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT ||
           record->type == PERF_RECORD_COMM;
}

/* These two read the ring's next record. */
static uint32_t id_at(const PerfRing *ring, unsigned index) {
    return *(const uint32_t *)perf_ring_word(ring, sizeof(struct perf_event_header) +
                                                       index * sizeof(uint32_t));
}

static int64_t last_word(const PerfRing *ring) {
    return *(const int64_t *)perf_ring_word(ring, perf_ring_peek(ring)->size - sizeof(int64_t));
}

int64_t perf_record_order(const PerfRing *ring) {
    const struct perf_event_header *record = perf_ring_peek(ring);
    if (record->type == PERF_RECORD_SAMPLE)
        return *(const int64_t *)perf_ring_word(ring, sizeof(*record) + sizeof(Task));
    return is_about_process(record) ? last_word(ring) : 0;
}

void perf_look_ahead(const PerfRing *ring, Fleeting *fleeting) {
    enum { PID, PARENT_PID, TID, PREFETCH_DISTANCE = 1024 };
    PerfRing ahead = *ring;
    for (const struct perf_event_header *record; (record = perf_ring_peek(&ahead));
         ahead.tail += record->size) {
        __builtin_prefetch(perf_ring_word(&ahead, PREFETCH_DISTANCE));
        if (record->type == PERF_RECORD_SAMPLE)
            fleeting_note_needed(fleeting, id_at(&ahead, PID));
        else if (record->type == PERF_RECORD_FORK)
            fleeting_note_fork(fleeting, last_word(&ahead), id_at(&ahead, PID),
                               id_at(&ahead, PARENT_PID));
        else if (record->type == PERF_RECORD_EXIT && id_at(&ahead, PID) == id_at(&ahead, TID))
            fleeting_note_exit(fleeting, last_word(&ahead), id_at(&ahead, PID));
    }
}

void perf_pass_over(PerfRing *ring, const Fleeting *fleeting) {
    uint64_t first = ring->tail;
    for (const struct perf_event_header *record;
         (record = perf_ring_peek(ring)) && is_about_process(record) &&
         fleeting_covers(fleeting, id_at(ring, 0), last_word(ring));)
        ring->tail += record->size;
    if (ring->tail != first)
        perf_ring_release(ring);
}

static Cursor body_of(const struct perf_event_header *record) {
    return (Cursor){(const uint8_t *)(record + 1), record->size - sizeof(*record)};
}

uint64_t perf_lost_count(const struct perf_event_header *record) {
    Cursor body = body_of(record);
    struct {
        uint64_t id, count;
    } lost;
    return record->type == PERF_RECORD_LOST && cursor_read(&body, &lost) ? lost.count : 0;
}

static void deliver_mapping(Cursor *body, Tracker *tracker) {
    struct {
        Task task;
        uint64_t start, size, offset;
        uint32_t major, minor;
        uint64_t inode, generation;
        uint32_t protection, flags;
    } map;
    const char *path = cursor_read(body, &map) ? cursor_string(body) : NULL;
    if (path && map.task.pid != 0)
        tracker_map(
            tracker, map.task.pid,
            &(MappingRecord){map.start,
                             map.start + map.size,
                             map.offset,
                             {makedev(map.major, map.minor), map.inode, map.generation, path}});
}

static void deliver_old_mapping(Cursor *body, int64_t time, Tracker *tracker) {
    struct {
        Task task;
        uint64_t start, size, offset;
    } map;
    const char *path = cursor_read(body, &map) ? cursor_string(body) : NULL;
    if (!path || map.task.pid == 0)
        return;
    MappingRecord mapping = {map.start, map.start + map.size, map.offset, {.path = path}};
    old_perf_identify(tracker, map.task.pid, time, &mapping);
    tracker_map(tracker, map.task.pid, &mapping);
}

static void deliver_task(uint32_t type, Cursor *body, int64_t time, Tracker *tracker) {
    struct {
        uint32_t pid, parent_pid, tid, parent_tid;
    } task;
    /* A process outside profd's PID namespace has the number 0. */
    if (!cursor_read(body, &task) || task.pid == 0)
        return;
    if (type == PERF_RECORD_FORK)
        tracker_fork(tracker, time, task.pid, task.tid, task.parent_pid, task.parent_tid);
    else
        tracker_exit(tracker, time, task.pid, task.tid);
}

static void deliver_kernel_symbol(Cursor *body, const CaptureSink *sink) {
    struct {
        uint64_t address;
        uint32_t size;
        uint16_t type, flags;
    } symbol;
    const char *name = cursor_read(body, &symbol) ? cursor_string(body) : NULL;
    /* The kernel makes this record longer for each listener, so its time is not its last word. */
    int64_t time;
    if (name && cursor_take(body, body->left % sizeof(time)) && cursor_read(body, &time))
        sink->on_kernel_symbol(time, symbol.address, symbol.size,
                               symbol.flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER, name,
                               sink->userdata);
}

void perf_deliver_tracking(const struct perf_event_header *record, int64_t clock_offset,
                           const PerfFeatures *features, const CaptureSink *sink) {
    int64_t time = perf_tracking_time(record) + clock_offset;
    Cursor body = body_of(record);
    Task task;
    uint64_t cgroup_id;
    const char *text;
    switch (record->type) {
    case PERF_RECORD_MMAP2:
        deliver_mapping(&body, sink->tracker);
        break;
    case PERF_RECORD_MMAP:
        deliver_old_mapping(&body, time, sink->tracker);
        break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        deliver_task(record->type, &body, time, sink->tracker);
        break;
    case PERF_RECORD_COMM:
        if (!cursor_read(&body, &task) || !(text = cursor_string(&body)) || task.pid == 0)
            break;
        if (!features->file_ids)
            tracker_comm_or_exec(sink->tracker, time, task.pid, task.tid, text);
        else
            tracker_comm(sink->tracker, time, task.pid, task.tid, text,
                         record->misc & PERF_RECORD_MISC_COMM_EXEC);
        break;
    case PERF_RECORD_CGROUP:
        if (cursor_read(&body, &cgroup_id) && (text = cursor_string(&body)))
            attributions_add_cgroup(sink->attributions, cgroup_id, text);
        break;
    case PERF_RECORD_KSYMBOL:
        deliver_kernel_symbol(&body, sink);
        break;
    default:
        break;
    }
}

static void take_user_chain(const uint64_t *frames, size_t count, Sample *sample) {
    if (count == 0) {
        sample->flags |= SAMPLE_NO_USER;
        return;
    }
    sample->flags |= SAMPLE_CHAIN;
    sample->registers.value[REG_PC] = frames[0];
    sample->stack =
        (Stack){.end = (count - 1) * sizeof(*frames), .flat = (const void *)(frames + 1)};
}

static bool parse_frames(Cursor *body, const PerfFeatures *features, Sample *sample) {
    uint64_t count;
    if (!cursor_read(body, &count) || count > body->left / sizeof(uint64_t))
        return false;
    const uint64_t *frames = cursor_take(body, count * sizeof(uint64_t));
    if (!features->user_stacks) {
        size_t marker = 0;
        while (marker < count && frames[marker] != (uint64_t)PERF_CONTEXT_USER)
            marker++;
        take_user_chain(frames + marker + 1, marker < count ? count - marker - 1 : 0, sample);
        count = marker;
    }
    bool has_marker = count > 0 && frames[0] == (uint64_t)PERF_CONTEXT_KERNEL;
    sample->kernel_frames = frames + has_marker;
    sample->n_kernel_frames = has_marker ? count - 1 : 0;
    return true;
}

static bool parse_registers(Cursor *body, Sample *sample) {
    static const uint8_t order[] = {PERF_ORDER};
    uint64_t abi, values[G_N_ELEMENTS(order)];
    if (!cursor_read(body, &abi) ||
        (abi != PERF_SAMPLE_REGS_ABI_NONE && !cursor_read(body, &values)))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(order) && abi != PERF_SAMPLE_REGS_ABI_NONE; i++)
        sample->registers.value[order[i]] = values[i];
    if (sample->registers.value[REG_PC] == 0)
        sample->flags |= SAMPLE_NO_USER;
    else if ((abi == PERF_SAMPLE_REGS_ABI_64) != (sizeof(Word) == 8))
        sample->flags |= SAMPLE_FOREIGN_ABI;
    return true;
}

static bool parse_stack(Cursor *body, Sample *sample) {
    uint64_t room, used = 0;
    const uint8_t *bytes = cursor_read(body, &room) ? cursor_take(body, room) : NULL;
    if (!bytes || (room > 0 && !cursor_read(body, &used)) || used > room)
        return false;
    Word sp = sample->registers.value[REG_SP];
    sample->stack = (Stack){sp, sp + used, bytes, NULL, used == room && room > 0};
    return true;
}

bool perf_parse_sample(const struct perf_event_header *record, const PerfFeatures *features,
                       Sample *ret) {
    Cursor body = body_of(record);
    Task task;
    *ret = (Sample){.uid = CHUNK_NO_UID};
    if (!cursor_read(&body, &task) || !cursor_read(&body, &ret->time) ||
        !cursor_read(&body, &ret->weight) || !parse_frames(&body, features, ret) ||
        (features->user_stacks && (!parse_registers(&body, ret) || !parse_stack(&body, ret))) ||
        (features->cgroup_records && !cursor_read(&body, &ret->cgroup_id)))
        return false;
    ret->pid = task.pid;
    ret->tid = task.tid;
    bool in_syscall = ret->n_kernel_frames > 0;
#ifdef __x86_64__
    in_syscall &= ret->registers.value[REG_AX] == (Word)-ENOSYS; /* As its entry code leaves it. */
#endif
    ret->flags |= in_syscall ? SAMPLE_IN_SYSCALL : 0;
    return true;
}
