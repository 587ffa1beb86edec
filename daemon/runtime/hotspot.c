/* The loop's side. Samples that reach a VM's generated code wait while a job walks copies of their
 * stacks. A VM has one job at a time, which alone touches its caches. */
#include "daemon/runtime/hotspot.h"

#include <errno.h>

#include "daemon/runtime/hotspot_walk.h"

enum {
    CACHE_OF_ALL = 4 << 20,
    LEAST_CACHE = 256 << 10,
    RUNS_REMEMBERED = 256,
    N_LIBRARIES = 4,
    USUAL_DEPTH = 64
};
#define BEARABLE_DOUBT 0.04
/* How long after its last sample a VM that needed promptness still gets it. */
#define SETTLING_TIME (2 * SECOND)
/* What is unread when a VM ends stays unnamed, and that is much of a life shorter than this. */
#define YOUTH (8 * SECOND)

typedef struct {
    HotspotRun run;
    bool is_done, is_in_code_cache;
    uint8_t *stack_bytes; /* Shared with the walk. */
} Request;

/* One user's copy of libjvm.so. What a VM's memory says of it holds for no other user. */
typedef struct {
    uint64_t file_key;
    uint32_t uid;
    int version; /* 0 until the rest is known. */
    Word address;
    HotspotLayout layout;
} Library;

typedef struct {
    const Unwinder *unwinder;
    uint64_t file_key;
    uint32_t uid;
    int64_t young_until, described_at;
    struct bpf_runtime
        description;      /* For the BPF program. It has a kind once the VM has started. */
    GHashTable *requests; /* By the walk's array of frames, which stays with it while it waits. */
    GAsyncQueue *waiting; /* A job takes these for as long as they come. */
    int64_t busy_since;   /* 0 while there is no job. */
    int refusal;          /* Why the VM will never be read, once the loop knows. */
    bool has_exited, is_listed;

    /* The job's, while there is one. */
    GPtrArray *batch;
    size_t cache_size;
    Word symbols[N_HOTSPOT_SYMBOLS];
    int status;
    HotspotVm vm;
    HotspotCode *code;
} Jvm;

/* What the VMs share. Only the loop touches it. */
static struct {
    unsigned count;
    double doubt; /* The share of recent runs that needed promptness. */
    int64_t changed_at;
    GSList *asking;                 /* Those with new requests. */
    Library libraries[N_LIBRARIES]; /* The latest first. */
} all_jvms;

bool hotspot_is_changing(int64_t now) {
    return all_jvms.count > 0 && now - all_jvms.changed_at < SETTLING_TIME;
}

/* A few samples in doubt are not worth the wake-ups that might save the next ones. */
static void note_run(const Jvm *jvm, const HotspotRun *run) {
    all_jvms.doubt += (run->needs_promptness - all_jvms.doubt) / RUNS_REMEMBERED;
    if (all_jvms.doubt > BEARABLE_DOUBT || run->time < jvm->young_until)
        all_jvms.changed_at = clock_now(CLOCK_MONOTONIC);
}

static void request_clear(void *data) {
    Request *request = data;
    g_ptr_array_unref(request->run.frames);
    g_rc_box_release(request->stack_bytes);
}

static void request_unref(void *request) {
    g_rc_box_release_full(request, request_clear);
}

static Request *request_new(Walk *walk) {
    const Sample *sample = &walk->sample;
    Request *request = g_rc_box_new(Request);
    *request = (Request){
        .run = {.time = sample->time,
                .interrupted = walk->interrupted,
                .noted = walk->frames->len == 0 ? walk->java_code : (struct java_code){0},
                .max_frames = CHUNK_MAX_DEPTH - walk->frames->len,
                .registers = sample->registers,
                .frames = g_ptr_array_new_full(USUAL_DEPTH, (GDestroyNotify)named_frame_unref)}};
    request->stack_bytes = g_rc_box_acquire(walk_keep_stack(walk));
    request->run.stack = sample->stack;
    return request;
}

static void jvm_clear(void *data) {
    Jvm *jvm = data;
    g_hash_table_unref(jvm->requests);
    g_async_queue_unref(jvm->waiting);
    g_ptr_array_unref(jvm->batch);
    hotspot_code_free(jvm->code);
    hotspot_vm_clear(&jvm->vm);
    all_jvms.count--;
}

static void jvm_unref(void *jvm) {
    g_rc_box_release_full(jvm, jvm_clear);
}

static void walk_batch(void *data) {
    Jvm *jvm = data;
    if (jvm->status == -EAGAIN)
        jvm->status = hotspot_vm_attach(&jvm->vm, jvm->symbols);
    int64_t begun = 0;
    for (Request *request; (request = g_async_queue_try_pop(jvm->waiting));) {
        g_ptr_array_add(jvm->batch, request);
        request->is_in_code_cache =
            jvm->status == 0 && hotspot_heap_at(&jvm->vm, request->run.registers.value[REG_PC]);
        if (!request->is_in_code_cache)
            continue;
        if (request->run.time > begun)
            hotspot_code_begin(jvm->code, begun = clock_now(CLOCK_MONOTONIC), jvm->cache_size);
#ifndef __arm__
        hotspot_walk(&jvm->vm, jvm->code, &request->run);
#endif
    }
}

static const Library *find_library(const Jvm *jvm) {
    for (const Library *known = all_jvms.libraries; known < all_jvms.libraries + N_LIBRARIES;
         known++)
        if (known->version && known->file_key == jvm->file_key && known->uid == jvm->uid)
            return known;
    return NULL;
}

static void on_vm_started(Jvm *jvm) {
    const HotspotVm *vm = &jvm->vm;
    jvm->description.kind = BPF_RUNTIME_HOTSPOT;
    jvm->description.hotspot.compile_id = vm->layout.block_size + vm->layout.nmethod_id;
    memcpy(jvm->description.hotspot.heaps, vm->heaps, sizeof(vm->heaps));
    if (find_library(jvm))
        return;
    memmove(all_jvms.libraries + 1, all_jvms.libraries, (N_LIBRARIES - 1) * sizeof(Library));
    all_jvms.libraries[0] =
        (Library){jvm->file_key, jvm->uid, vm->version, jvm->symbols[0], vm->layout};
}

/* Again and again if need be, since the BPF program may be replaced. */
static void describe_if_due(Jvm *jvm, const Walk *walk) {
    const Sample *sample = &walk->sample;
    if (!jvm->description.kind || !sample->program || walk->frames->len > 0 ||
        walk->java_code.block || sample->time < jvm->described_at + SECOND)
        return;
    Capture *capture = *jvm->unwinder->runtimes->capture;
    capture_describe_runtime(capture, hotspot_key(sample->program_run, sample->pid),
                             &jvm->description, true);
    if (!(sample->flags & SAMPLE_KNOWN_RUNTIME))
        capture_describe_runtime(capture, sample->program,
                                 &(struct bpf_runtime){.kind = BPF_RUNTIME_HOTSPOT}, false);
    jvm->described_at = clock_now(CLOCK_MONOTONIC);
}

static void start_job(Jvm *jvm);

static void on_batch_walked(void *data) {
    Jvm *jvm = data;
    for (unsigned i = 0; i < jvm->batch->len; i++) {
        Request *request = g_ptr_array_index(jvm->batch, i);
        request->is_done = true;
        note_run(jvm, &request->run);
    }
    g_ptr_array_set_size(jvm->batch, 0);
    if (jvm->status == 0 && !jvm->description.kind)
        on_vm_started(jvm);
    jvm->refusal = jvm->status == -EAGAIN ? 0 : jvm->status;
    jvm->busy_since = 0;
    start_job(jvm);
    jvm_unref(jvm);
}

static void start_job(Jvm *jvm) {
    if (jvm->busy_since || g_async_queue_length(jvm->waiting) == 0)
        return;
    jvm->cache_size = MAX(CACHE_OF_ALL / all_jvms.count, LEAST_CACHE);
    if (jvm->has_exited)
        jvm->vm.failure = -ESRCH; /* Its PID may be another process's by now. */
    jvm->busy_since = clock_now(CLOCK_MONOTONIC);
    jobs_submit(jvm->unwinder->jobs, walk_batch, on_batch_walked, g_rc_box_acquire(jvm));
}

static void start_listed(void *data) {
    Jvm *jvm = data;
    jvm->is_listed = false;
    start_job(jvm);
    jvm_unref(jvm);
}

void hotspot_start_jobs(void) {
    g_slist_free_full(g_steal_pointer(&all_jvms.asking), start_listed);
}

static RuntimeStep cut(Walk *walk, const char *image, StackEnd end) {
    walk_add_named(walk, named_frame_new(IMAGE_JIT, image, NULL, 0));
    walk->end = end;
    return RUNTIME_ENDED;
}

static RuntimeStep refuse(const Jvm *jvm, Walk *walk) {
    return cut(walk,
               jvm->refusal == -ENOTSUP ? NOTICE_JAVA_VERSION
               : jvm->refusal == -EPERM ? NOTICE_JAVA_DENIED
                                        : NOTICE_JAVA_ENDED,
               STACK_CUT_JIT);
}

static RuntimeStep take_result(const HotspotRun *run, Walk *walk) {
    gsize count;
    g_autofree NamedFrame **frames = (NamedFrame **)g_ptr_array_steal(run->frames, &count);
    for (gsize i = 0; i < count; i++)
        walk_add_named(walk, frames[i]);
    walk->sample.registers = run->registers;
    walk->interrupted = false;
    walk->end = run->end;
    return run->end == STACK_WHOLE ? RUNTIME_STEPPED : RUNTIME_ENDED;
}

static RuntimeStep step(void *state, Walk *walk, bool give_up) {
    Jvm *jvm = state;
    Request *request = g_hash_table_lookup(jvm->requests, walk->frames);
    bool is_stuck = jvm->busy_since && clock_now(CLOCK_MONOTONIC) - jvm->busy_since > JOB_DEADLINE;
    RuntimeStep result = RUNTIME_PASS;
    if (jvm->refusal) {
        result = refuse(jvm, walk);
    } else if (request && request->is_done) {
        if (request->is_in_code_cache) {
            describe_if_due(jvm, walk);
            result = take_result(&request->run, walk);
        }
    } else if (give_up || is_stuck) {
        if (request && g_async_queue_remove(jvm->waiting, request))
            request_unref(request);
        result = cut(walk, NOTICE_JAVA_CHANGED, STACK_CUT_RULES_LATE);
    } else {
        if (!request) {
            request = request_new(walk);
            g_hash_table_insert(jvm->requests, walk->frames, request);
            g_async_queue_push(jvm->waiting, g_rc_box_acquire(request));
            jvm->has_exited = walk->process->exited != 0;
            if (!jvm->is_listed)
                all_jvms.asking = g_slist_prepend(all_jvms.asking, g_rc_box_acquire(jvm));
            jvm->is_listed = true;
        }
        return RUNTIME_WAIT;
    }
    g_hash_table_remove(jvm->requests, walk->frames);
    return result;
}

static void *attach(const RuntimeSighting *sighting) {
    for (unsigned i = 0; i < N_HOTSPOT_SYMBOLS; i++)
        if (!sighting->symbols[i])
            return NULL; /* OpenJ9 has a library of the same name. */
    Jvm *jvm = g_rc_box_new0(Jvm);
    const Process *process = sighting->walk->process;
    jvm->unwinder = sighting->unwinder;
    jvm->file_key = sighting->file->key;
    jvm->uid = process->uid;
    jvm->young_until = process->began ? process->began + YOUTH : 0;
    jvm->requests = g_hash_table_new_full(NULL, NULL, NULL, request_unref);
    jvm->waiting = g_async_queue_new_full(request_unref);
    jvm->batch = g_ptr_array_new_with_free_func(request_unref);
    memcpy(jvm->symbols, sighting->symbols, sizeof(jvm->symbols));
    jvm->status = sizeof(Word) == 8 ? -EAGAIN : -ENOTSUP;
    jvm->vm.pid = (pid_t)sighting->walk->sample.pid;
    const Library *library = find_library(jvm);
    if (library) {
        jvm->vm.version = library->version;
        jvm->vm.layout = library->layout;
        hotspot_layout_move(&jvm->vm.layout, jvm->symbols[0] - library->address);
    }
    jvm->code = hotspot_code_new(&jvm->vm);
    all_jvms.count++;
    all_jvms.changed_at = clock_now(CLOCK_MONOTONIC);
    return jvm;
}

/* These threads of the VM run no Java. */
static bool can_wait(const void *state, const Walk *walk) {
    static const char *const prefixes[] = {"C1 Compiler", "C2 Compiler", "GC Thread#", "G1 ",
                                           "VM Thread",   "ZWorker",     "Shenandoah"};
    for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
        if (g_str_has_prefix(walk->sample.thread, prefixes[i]))
            return true;
    return false;
}

static bool claims(const File *file) {
    const char *name = strrchr(file->id.path, '/');
    return name && g_str_has_prefix(name, "/libjvm.so");
}

#define X(name) "gHotSpotVM" #name,
static const char *const symbols[] = {HOTSPOT_SYMBOLS(X) NULL};

const Runtime hotspot_runtime = {.claims = claims,
                                 .symbols = symbols,
                                 .attach = attach,
                                 .detach = jvm_unref,
                                 .step = step,
                                 .can_wait = can_wait};
