#include "daemon/runtime/runtime.h"

#include <sys/uio.h>

#include "daemon/runtime/go.h"
#include "daemon/runtime/hotspot.h"
#include "daemon/runtime/perf_map.h"
#include "daemon/runtime/python.h"
#include "daemon/runtime/python_codes.h"

/* In the order in which they are asked. */
static const Runtime *const runtimes[] = {
    &hotspot_runtime,
    &perf_map_runtime,
    &python_runtime,
    &go_runtime,
};
enum { N_RUNTIMES = G_N_ELEMENTS(runtimes) };

struct ProcessRuntimes {
    struct {
        bool is_settled;
        unsigned n_mappings_searched;
        void *state;
    } slots[N_RUNTIMES];
};

Runtimes *runtimes_new(Capture *const *capture) {
    Runtimes *shared = g_new(Runtimes, 1);
    *shared = (Runtimes){.capture = capture, .python_codes = python_codes_new()};
    return shared;
}

void runtimes_free(Runtimes *shared) {
    if (!shared)
        return;
    python_codes_free(shared->python_codes);
    g_clear_pointer(&shared->busy_maps, g_ptr_array_unref);
    g_free(shared);
}

void runtimes_take_notes(const Unwinder *unwinder, Walk *walk) {
    if (walk->sample.n_notes == 0)
        return;
    if (walk->sample.notes[0]->kind == NOTE_GOROUTINE)
        go_take_notes(walk);
    else if (walk->sample.notes[0]->kind == NOTE_JAVA_CODE)
        walk->java_code = walk->sample.notes[0]->java_code;
    else
        python_take_notes(unwinder, walk);
}

void runtimes_drop_notes(Walk *walk) {
    g_clear_pointer(&walk->python, python_stack_free);
    g_clear_pointer(&walk->goroutine, g_free);
    g_clear_pointer(&walk->kept_stack, g_rc_box_release);
}

bool runtimes_can_wait(const Walk *walk, bool has_generated_code) {
    const ProcessRuntimes *attached = walk->process->runtimes;
    if (!python_can_wait(walk) || ((walk->traits & (TRAIT_PYTHON | TRAIT_GO)) &&
                                   !(walk->sample.flags & SAMPLE_KNOWN_RUNTIME)))
        return false;
    for (size_t i = 0; has_generated_code && attached && i < N_RUNTIMES; i++)
        if (attached->slots[i].state && runtimes[i]->can_wait)
            return runtimes[i]->can_wait(attached->slots[i].state, walk);
    return !has_generated_code;
}

void runtimes_send_questions(Runtimes *shared) {
    hotspot_start_jobs();
    if (!shared->is_between_ticks)
        perf_maps_send_questions(shared);
}

void process_runtimes_free(ProcessRuntimes *attached) {
    for (size_t i = 0; attached && i < N_RUNTIMES; i++)
        if (attached->slots[i].state && runtimes[i]->detach)
            runtimes[i]->detach(attached->slots[i].state);
    g_free(attached);
}

void walk_add_named(Walk *walk, NamedFrame *frame) {
    g_array_append_vals(
        walk->frames, &(UserFrame){.named = frame, .sp = walk->sample.registers.value[REG_SP]}, 1);
}

void walk_add_notice(Walk *walk, const char *notice) {
    walk_add_named(walk, named_frame_new(IMAGE_INTERPRETED, notice, NULL, 0));
}

bool runtime_read(uint32_t pid, Word address, void *into, size_t size) {
    return process_vm_readv((pid_t)pid, &(struct iovec){into, size}, 1,
                            &(struct iovec){(void *)address, size}, 1, 0) == (ssize_t)size;
}

static unsigned count_mappings(const Space *space) {
    unsigned count = 0;
    for (; space; space = space_beneath(space))
        count += space->length;
    return count;
}

static const Mapping *find_claimed(const Runtime *runtime, const Space *space) {
    for (; space; space = space_beneath(space))
        for (unsigned i = 0; i < space->length; i++)
            if (space->mappings[i].file->id.inode && runtime->claims(space->mappings[i].file))
                return &space->mappings[i];
    return NULL;
}

/* False while the walk must wait for that. */
static bool attach(const Unwinder *unwinder, Walk *walk, size_t number) {
    const Runtime *runtime = runtimes[number];
    __auto_type slot = &walk->process->runtimes->slots[number];
    Word addresses[RULES_MAX_SYMBOLS] = {0}, sizes[RULES_MAX_SYMBOLS] = {0};
    RuntimeSighting sighting = {unwinder, walk, NULL, addresses, sizes};
    if (runtime->claims) {
        if (unwind_awaits_mappings(unwinder, walk))
            return false;
        unsigned n_mappings = count_mappings(walk->space);
        const Mapping *mapping =
            n_mappings == slot->n_mappings_searched ? NULL : find_claimed(runtime, walk->space);
        if (!mapping) {
            /* A file gets its traits when it is opened, which may be later. */
            slot->n_mappings_searched = runtime->traits ? 0 : n_mappings;
            return true;
        }
        File *file = files_content_at(unwinder->files, mapping->file, walk->sample.time,
                                      walk->process->began);
        if (unwind_awaits_file(unwinder, walk, mapping, file))
            return false;
        if (file->state != FILE_READY)
            return true;
        const RulesSymbols *found = rules_find_symbols(unwinder->rules, file, runtime->symbols);
        if (!found)
            return false;
        rules_symbols_place(found, mapping->start, mapping->offset, addresses, sizes);
        sighting.file = file;
    }
    slot->state = runtime->attach(&sighting);
    slot->is_settled = true;
    return true;
}

RuntimeStep runtimes_step(const Unwinder *unwinder, Walk *walk, bool give_up) {
    if (!walk->process->runtimes)
        walk->process->runtimes = g_new0(ProcessRuntimes, 1);
    RuntimeStep step = RUNTIME_PASS;
    for (size_t i = 0; i < N_RUNTIMES && step == RUNTIME_PASS; i++) {
        __auto_type slot = &walk->process->runtimes->slots[i];
        if (!runtimes[i]->step)
            continue;
        if (!slot->is_settled && !(walk->traits & TRAIT_GENERATED) && !attach(unwinder, walk, i) &&
            !give_up)
            return RUNTIME_WAIT;
        if (slot->state)
            step = runtimes[i]->step(slot->state, walk, give_up);
    }
    return step;
}

bool runtimes_finish(const Unwinder *unwinder, Walk *walk, bool give_up) {
    if (walk->traits && !walk->process->runtimes)
        walk->process->runtimes = g_new0(ProcessRuntimes, 1);
    for (size_t i = 0; i < N_RUNTIMES && walk->traits; i++) {
        __auto_type slot = &walk->process->runtimes->slots[i];
        if (!(runtimes[i]->traits & walk->traits))
            continue;
        if ((!slot->is_settled && !attach(unwinder, walk, i) && !give_up) ||
            (slot->state && !runtimes[i]->finish(slot->state, walk, give_up)))
            return false;
        walk->traits &= ~runtimes[i]->traits;
    }
    return true;
}
