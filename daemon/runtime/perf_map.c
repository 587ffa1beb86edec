#include "daemon/runtime/perf_map.h"

#include <unistd.h>

#include "common/cursor.h"
#include "common/fd.h"
#include "daemon/runtime/code_list.h"
#include "daemon/runtime/code_list_open.h"
#include "daemon/runtime/code_names.h"

#define FIRST_RETRY (50 * MILLISECOND)
#define LAST_RETRY (10 * SECOND)
#define LONGEST_HOLD (100 * MILLISECOND)
enum { MAX_ADDRESSES = 16384 }; /* In one request. */

typedef enum { LIST_ABSENT, LIST_OPENING, LIST_OPEN } ListState;
typedef enum { COMPILER_OTHER, COMPILER_NODE, COMPILER_DOTNET } Compiler;

typedef struct {
    CodeListQuestion question;
    uint32_t newest; /* The number of an answer, or TABLE_NONE. */
} Address;

typedef struct {
    CodeListAnswer entry;
    NamedFrame *frame; /* Its batch's. */
    uint32_t older;    /* The one that had the address before, or TABLE_NONE. */
} Answer;

typedef struct {
    Table addresses;
    GArray *answers;
    GHashTable *frames; /* By the places of their names. */
    uint32_t number;    /* 0 while it is empty. */
    uint32_t least_size, most_size;
    bool goes_by_size;
    int64_t complete_until; /* Code that is newer may not have been listed yet. */
} Batch;

/* Counted by g_rc_box. */
typedef struct {
    const Unwinder *unwinder;
    Rules *rules; /* It outlasts the unwinder. */
    uint32_t number;
    ListState state;
    int64_t tried_at, retry_after;
    int fd; /* Until the worker gets it. */
    bool is_jitdump, is_listed;
    Compiler compiler;
    struct bpf_perf_map writer; /* Its PID is 0 unless the map's size tells what code there is. */
    int64_t described_at;
    uint32_t n_batches;
    int64_t wanted_since;
    Batch wanted, asked, answered;
} PerfMap;

typedef struct {
    PerfMap *map;
    CodeListOwner owner;
    int fd;
    bool is_jitdump, lists_first;
    struct bpf_perf_map writer;
} Opening;

static Batch batch_new(void) {
    return (Batch){.addresses = TABLE_OF(Address, question.seen_at)};
}

static void batch_clear(Batch *batch) {
    g_clear_pointer(&batch->answers, g_array_unref);
    g_clear_pointer(&batch->frames, g_hash_table_unref);
    table_clear(&batch->addresses);
    batch->number = 0;
}

static void map_clear(gpointer data) {
    PerfMap *map = data;
    if (map->state == LIST_OPEN)
        rules_tell(map->rules, RULES_CLOSE_CODE, map->number);
    fd_close_in_background(map->fd);
    batch_clear(&map->wanted);
    batch_clear(&map->asked);
    batch_clear(&map->answered);
}

static void map_unref(void *map) {
    g_rc_box_release_full(map, map_clear);
}

static void open_on_thread(void *data) {
    Opening *opening = data;
    opening->fd = code_list_open(&opening->owner, &opening->is_jitdump);
    if (opening->fd >= 0 && !opening->is_jitdump && opening->lists_first)
        opening->writer = code_list_find_writer(&opening->owner, opening->fd);
}

static void on_opened(void *data) {
    g_autofree Opening *opening = data;
    PerfMap *map = opening->map;
    map->state = opening->fd >= 0 ? LIST_OPEN : LIST_ABSENT;
    map->fd = MAX(opening->fd, -1);
    map->is_jitdump = opening->is_jitdump;
    map->writer = opening->writer;
    map->retry_after = CLAMP(map->retry_after * 2, FIRST_RETRY, LAST_RETRY);
    g_free(opening->owner.dump_path);
    map_unref(map);
}

static void look_at_mappings(PerfMap *map, const Space *space, CodeListOwner *owner) {
    for (; space; space = space->origin ? space->origin->space : NULL) {
        for (unsigned i = 0; i < space->length; i++) {
            const FileId *id = &space->mappings[i].file->id;
            const char *name = strrchr(id->path, '/');
            if (!name)
                continue;
            if (g_str_equal(name, "/node") || g_str_equal(name, "/nodejs") ||
                g_str_has_prefix(name, "/libnode.so"))
                map->compiler = COMPILER_NODE;
            else if (g_str_equal(name, "/libcoreclr.so"))
                map->compiler = COMPILER_DOTNET;
            if (!owner->dump_path && g_str_has_prefix(name, "/jit-") &&
                g_str_has_suffix(name, ".dump")) {
                owner->dump_path = g_strdup(id->path);
                owner->dump_inode = id->inode;
            }
        }
    }
}

static int64_t real_start(const Process *process) {
    int64_t now = clock_now(CLOCK_REALTIME);
    return process->began ? now - clock_now(CLOCK_MONOTONIC) + process->began
                          : now - clock_now(CLOCK_BOOTTIME) +
                                (int64_t)process->start_ticks * (SECOND / sysconf(_SC_CLK_TCK));
}

static void open_list(PerfMap *map, const Walk *walk) {
    const Process *process = walk->process;
    const File *exe = process_exe(process);
    Opening opening = {.map = g_rc_box_acquire(map),
                       .owner = {process->pid, walk->sample.tid, process->uid, real_start(process),
                                 exe && exe->pin >= 0 && exe->viewpoint.root_fd < 0}};
    look_at_mappings(map, walk->space, &opening.owner);
    /* These two are known to write each entry, unbuffered, before its code can run. */
    opening.lists_first = map->compiler != COMPILER_OTHER;
    map->state = LIST_OPENING;
    map->tried_at = clock_now(CLOCK_MONOTONIC);
    jobs_submit(map->unwinder->jobs, open_on_thread, on_opened,
                g_memdup2(&opening, sizeof(opening)));
}

static void ask(PerfMap *map);

static void take_answers(Batch *batch, Cursor body, bool is_dotnet) {
    batch->frames = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)named_frame_unref);
    batch->answers = g_array_sized_new(FALSE, FALSE, sizeof(Answer), batch->addresses.length);
    for (Answer answer;
         cursor_read(&body, &answer.entry) && answer.entry.question < batch->addresses.length;) {
        void *place = GUINT_TO_POINTER(answer.entry.place);
        if (!g_hash_table_lookup_extended(batch->frames, place, NULL, (void **)&answer.frame)) {
            const char *name = cursor_string(&body);
            answer.frame = name && *name ? code_name_to_frame(name, is_dotnet) : NULL;
            g_hash_table_insert(batch->frames, place, answer.frame);
        }
        Address *address = table_at(&batch->addresses, Address, answer.entry.question);
        answer.older = address->newest;
        address->newest = batch->answers->len;
        g_array_append_val(batch->answers, answer);
    }
}

static void on_answer(const Message *reply, void *userdata) {
    PerfMap *map = userdata;
    Cursor body = reply ? (Cursor){reply->data, reply->size} : (Cursor){0};
    CodeListReply head = {.state = CODE_LIST_UNKNOWN};
    cursor_read(&body, &head);
    if (head.state == CODE_LIST_BEHIND) {
        ask(map);
    } else if (head.state == CODE_LIST_READ) {
        take_answers(&map->asked, body, map->compiler == COMPILER_DOTNET);
        map->asked.goes_by_size = head.goes_by_size;
        /* With musl, Node's buffer may well end where a record does. */
        bool lags = head.seems_buffered || (map->is_jitdump && map->compiler == COMPILER_NODE);
        map->asked.complete_until = lags ? head.newest_record : INT64_MAX;
        batch_clear(&map->answered);
        map->answered = map->asked;
        map->asked = batch_new();
    } else { /* The worker was replaced, perhaps because of this file. */
        map->state = LIST_ABSENT;
        map->tried_at = clock_now(CLOCK_MONOTONIC);
        map->retry_after = reply ? 0 : LAST_RETRY;
        batch_clear(&map->asked);
        batch_clear(&map->wanted);
    }
    map_unref(map);
}

static void ask(PerfMap *map) {
    g_autoptr(GByteArray) body = g_byte_array_new();
    g_byte_array_append(body,
                        (const void *)&(CodeListRequest){map->is_jitdump, map->asked.least_size,
                                                         map->asked.most_size},
                        sizeof(CodeListRequest));
    for (uint32_t i = 0; i < map->asked.addresses.length; i++)
        g_byte_array_append(body,
                            (const void *)&table_at(&map->asked.addresses, Address, i)->question,
                            sizeof(CodeListQuestion));
    rules_ask(map->rules,
              (Message){RULES_NAME_CODE, map->number, body->data, body->len, g_steal_fd(&map->fd)},
              on_answer, g_rc_box_acquire(map));
}

void perf_maps_send_questions(Runtimes *runtimes) {
    for (unsigned i = runtimes->busy_maps ? runtimes->busy_maps->len : 0; i-- > 0;) {
        PerfMap *map = g_ptr_array_index(runtimes->busy_maps, i);
        batch_clear(&map->answered);
        if (map->asked.number)
            continue;
        if (map->wanted.addresses.length == 0) {
            map->is_listed = false;
            g_ptr_array_remove_index_fast(runtimes->busy_maps, i);
            continue;
        }
        /* The worker cannot go back for the samples that are still waiting for their rules. */
        if (map->writer.pid && rules_are_awaited(map->rules) &&
            clock_now(CLOCK_MONOTONIC) - map->wanted_since < LONGEST_HOLD)
            continue;
        map->asked = map->wanted;
        map->wanted = batch_new();
        ask(map);
    }
}

static bool is_generated(const UserFrame *frame) {
    return frame->file && frame->file->state == FILE_GENERATED;
}

static bool is_in(const Batch *batch, const Walk *walk) {
    return batch->number && batch->number == walk->code_batch;
}

/* 0 unless the BPF program was told of this very file. */
static uint32_t size_at(const PerfMap *map, const Sample *sample) {
    return map->described_at && sample->time > map->described_at ? sample->perf_map_size : 0;
}

static void want(PerfMap *map, Walk *walk) {
    Batch *batch = &map->wanted;
    if (batch->addresses.length >= MAX_ADDRESSES || is_in(batch, walk) || is_in(&map->asked, walk))
        return;
    if (!batch->number) {
        batch->number = ++map->n_batches;
        batch->least_size = CODE_LIST_WHOLE;
        batch->most_size = 0;
        map->wanted_since = clock_now(CLOCK_MONOTONIC);
    }
    walk->code_batch = batch->number;
    uint32_t size = size_at(map, &walk->sample) ?: CODE_LIST_WHOLE;
    batch->least_size = MIN(batch->least_size, size);
    batch->most_size = MAX(batch->most_size, size);
    for (unsigned i = 0; i < walk->frames->len; i++) {
        const UserFrame *frame = &g_array_index(walk->frames, UserFrame, i);
        if (is_generated(frame))
            table_intern(&batch->addresses, &(Address){{frame->pc, walk->sample.time}, TABLE_NONE});
    }
    Runtimes *runtimes = map->unwinder->runtimes;
    if (!runtimes->busy_maps)
        runtimes->busy_maps = g_ptr_array_new_with_free_func(map_unref);
    if (!map->is_listed)
        g_ptr_array_add(runtimes->busy_maps, g_rc_box_acquire(map));
    map->is_listed = true;
}

/* Borrowed. NULL if the address had no name then, or if that is in doubt. */
static NamedFrame *name_at(const PerfMap *map, uint64_t address, const Sample *sample) {
    const Batch *batch = &map->answered;
    const Answer *answers = (const void *)batch->answers->data;
    uint32_t newest =
        table_at(&batch->addresses, Address, table_find(&batch->addresses, &address))->newest;
    uint32_t size = batch->goes_by_size ? size_at(map, sample) : 0;
    for (uint32_t i = newest; size && i != TABLE_NONE; i = answers[i].older)
        if (answers[i].entry.place < size)
            return answers[i].frame;
    return newest != TABLE_NONE && answers[newest].entry.since <= sample->time &&
                   sample->time <= batch->complete_until
               ? answers[newest].frame
               : NULL;
}

static void name_frames(const PerfMap *map, Walk *walk, bool is_answered) {
    for (unsigned i = 0; i < walk->frames->len; i++) {
        UserFrame *frame = &g_array_index(walk->frames, UserFrame, i);
        if (!is_generated(frame))
            continue;
        NamedFrame *named = is_answered ? name_at(map, frame->pc, &walk->sample) : NULL;
        frame->named = named ? named_frame_ref(named) : NULL;
        /* A dump lags behind, so the remedy is still to ask for a map. */
        if (!frame->named && map->compiler != COMPILER_OTHER &&
            (map->state == LIST_ABSENT || map->is_jitdump))
            frame->named = named_frame_new(IMAGE_JIT,
                                           map->compiler == COMPILER_NODE ? NOTICE_NODE_FLAGS
                                                                          : NOTICE_DOTNET_SETTING,
                                           NULL, 0);
        frame->file = frame->named ? NULL : frame->file;
    }
}

/* Again and again if need be, since the BPF program may be replaced. */
static void describe_if_due(PerfMap *map, const Sample *sample) {
    if (!map->writer.pid || size_at(map, sample) ||
        (map->described_at && sample->time < map->described_at + SECOND))
        return;
    capture_describe_perf_map(*map->unwinder->runtimes->capture, &map->writer);
    map->described_at = clock_now(CLOCK_MONOTONIC);
}

/* An open list outlasts its process. */
static bool can_wait(const void *state, const Walk *walk) {
    return ((const PerfMap *)state)->state == LIST_OPEN && size_at(state, &walk->sample);
}

static bool finish(void *state, Walk *walk, bool give_up) {
    PerfMap *map = state;
    if (map->state == LIST_ABSENT && walk->sample.time >= map->tried_at + map->retry_after)
        open_list(map, walk);
    describe_if_due(map, &walk->sample);
    bool is_answered = is_in(&map->answered, walk);
    if (!give_up && map->state == LIST_OPEN && !is_answered) {
        if (!(walk->is_put_off = walk->may_be_put_off && can_wait(map, walk)))
            want(map, walk);
        return false;
    }
    if (!give_up && map->state == LIST_OPENING &&
        clock_now(CLOCK_MONOTONIC) - map->tried_at < JOB_DEADLINE)
        return false;
    name_frames(map, walk, is_answered);
    return true;
}

static void *attach(const RuntimeSighting *sighting) {
    PerfMap *map = g_rc_box_new(PerfMap);
    *map = (PerfMap){.unwinder = sighting->unwinder,
                     .rules = sighting->unwinder->rules,
                     .number = ++sighting->unwinder->runtimes->n_maps,
                     .fd = -1,
                     .wanted = batch_new(),
                     .asked = batch_new(),
                     .answered = batch_new()};
    return map;
}

const Runtime perf_map_runtime = {.attach = attach,
                                  .detach = map_unref,
                                  .can_wait = can_wait,
                                  .traits = TRAIT_GENERATED,
                                  .finish = finish};
