#include "daemon/unwind/unwinder.h"

#include "daemon/runtime/go.h"
#include "daemon/runtime/runtime.h"
#include "daemon/unwind/prefetch.h"
#include "daemon/unwind/step.h"

/* Not an end: the walk must wait. */
#define WAITING N_STACK_ENDS
/* How long after its record an exec may still be loading the program. */
#define EXEC_DURATION (200 * MILLISECOND)
/* /proc shows this in every process on x86, as code with no file. */
#define VSYSCALL_PAGE UINT64_C(0xffffffffff600000)

uint8_t *walk_keep_stack(Walk *walk) {
    Stack *stack = &walk->sample.stack;
    if (walk->kept_stack && stack->flat == walk->kept_stack)
        return walk->kept_stack;
    uint8_t *copy = g_rc_box_alloc(stack->end - stack->start + 1);
    *stack = stack_copy(stack, copy);
    g_clear_pointer(&walk->kept_stack, g_rc_box_release);
    return walk->kept_stack = copy;
}

static bool is_overdue(int64_t since) {
    return clock_now(CLOCK_MONOTONIC) - since > JOB_DEADLINE;
}

static StackEnd await_origin(const Unwinder *unwinder, const Walk *walk) {
    Origin *origin = walk->space->origin;
    if (origin && origin->state == ORIGIN_UNREAD)
        tracker_read_origin(unwinder->tracker, origin, walk->sample.tid);
    return origin && origin->state == ORIGIN_READING && !is_overdue(origin->reading_since)
               ? WAITING
               : STACK_CUT_NO_MAPPING;
}

static Sighting sighting_of(const Unwinder *unwinder, const Walk *walk, const Mapping *mapping) {
    Sighting sighting = {walk->sample.pid, walk->sample.tid, mapping->start, mapping->end, {0}};
    const Process *process = walk->process;
    for (size_t i = 0; i < MAX_ANCESTORS && process; i++) {
        sighting.ancestors[i] = process->parent_pid;
        process = tracker_peek(unwinder->tracker, process->parent_pid);
    }
    return sighting;
}

static StackEnd await_file(const Unwinder *unwinder, Walk *walk, const Mapping *mapping,
                           File *file) {
    if (file->state == FILE_GONE && (walk->opened == file || walk->process->unreachable == file)) {
        walk->process->unreachable = file;
        return STACK_CUT_FILE_GONE;
    }
    if (file->state == FILE_GONE || file->state == FILE_CLOSED) {
        Sighting sighting = sighting_of(unwinder, walk, mapping);
        if (!files_open(unwinder->files, file, &sighting, walk->process->uid))
            return STACK_CUT_RULES_LATE;
        walk->opened = file->state == FILE_OPENING ? file : walk->opened;
        return WAITING;
    }
    if (file->state == FILE_OPENING)
        return file->is_on_thread && is_overdue(file->state_since) ? STACK_CUT_RULES_LATE : WAITING;
    return file->state == FILE_BAD ? STACK_CUT_BAD_FILE : STACK_WHOLE;
}

bool unwind_awaits_mappings(const Unwinder *unwinder, const Walk *walk) {
    return await_origin(unwinder, walk) == WAITING;
}

bool unwind_awaits_file(const Unwinder *unwinder, Walk *walk, const Mapping *mapping, File *file) {
    return await_file(unwinder, walk, mapping, file) == WAITING;
}

/* A program is new for so long: until its rules are in, nobody knows if it has a runtime. */
static bool is_settled(const File *exe, int64_t time) {
    return exe && exe->state == FILE_READY &&
           time - exe->state_since > CHUNK_BUCKET_SECONDS * SECOND;
}

/* The rest of the stack may pass through any of the process's files, which must outlast the wait.
 */
static bool can_wait(const Walk *walk) {
    if (!is_settled(process_exe(walk->process), walk->sample.time))
        return false;
    bool has_generated_code = false;
    for (const Space *space = walk->space; space; space = space_beneath(space)) {
        if (space->origin && space->origin->state != ORIGIN_READ)
            return false;
        for (unsigned i = 0; i < space->length; i++) {
            const Mapping *mapping = &space->mappings[i];
            if (mapping->file->state == FILE_GENERATED)
                has_generated_code = true;
            else if (!mapping->file->is_lasting && mapping->file->state != FILE_READY &&
                     mapping->start != VSYSCALL_PAGE)
                return false;
        }
    }
    return runtimes_can_wait(walk, has_generated_code);
}

static StackEnd find_rule(const Unwinder *unwinder, Walk *walk, File *file, uint64_t offset,
                          const Rule **ret) {
    uint64_t question;
    if ((*ret = rules_find(unwinder->rules, file, offset, !walk->interrupted, &question)))
        return STACK_WHOLE;
    if ((walk->is_put_off = walk->may_be_put_off && can_wait(walk)))
        return WAITING;
    if (!files_still_readable(unwinder->files, file))
        return STACK_CUT_FILE_GONE;
    rules_add_question(unwinder->rules, file, question);
    if (!walk->interrupted) /* Often only the leaf is new. */
        prefetch_rules(unwinder, walk);
    return WAITING;
}

static void add_frame(Walk *walk, File *file, uint64_t offset) {
    const Word *registers = walk->sample.registers.value;
    UserFrame frame = {file, offset, NULL, registers[REG_SP],
                       registers[REG_PC] - !walk->interrupted};
    g_array_append_val(walk->frames, frame);
    walk->traits |= file->state == FILE_GENERATED ? TRAIT_GENERATED : file->traits;
}

/* A frame pointer that leads outside all code was some other value. */
static StackEnd follow_frame_pointer(Walk *walk, StackEnd otherwise) {
    Registers *registers = &walk->sample.registers;
    StackEnd end = (walk->sample.flags & SAMPLE_CHAIN ? step_along_chain : step_by_frame_pointer)(
        &walk->sample.stack, otherwise, registers);
    walk->interrupted = false;
    return end == STACK_WHOLE && !space_find(walk->space, registers->value[REG_PC] - 1) ? otherwise
                                                                                        : end;
}

static bool is_outermost(const Walk *walk, const Rule *rule) {
#ifdef __x86_64__
    if ((rule->flags & RULE_AFTER_CLONE) && walk->sample.registers.value[REG_AX] == 0)
        return true;
#endif
    return rule->kind == RULE_OUTERMOST;
}

/* V8's bytecode handlers and many of its builtins have no frame, and never return but jump on. */
static bool leads_to_generated_code(const Walk *walk, const Rule *rule) {
    Registers caller = walk->sample.registers;
    const Mapping *mapping = step_by_rule(rule, &walk->sample.stack, true, &caller) == STACK_WHOLE
                                 ? space_find(walk->space, caller.value[REG_PC] - 1)
                                 : NULL;
    return mapping && mapping->file->state == FILE_GENERATED;
}

static StackEnd follow_rule(Walk *walk, const Rule *rule) {
    if (rule->kind == RULE_FRAME_POINTER || (walk->sample.flags & SAMPLE_CHAIN) ||
        ((rule->flags & RULE_IF_GENERATED_CALLER) && !leads_to_generated_code(walk, rule)))
        return follow_frame_pointer(walk, STACK_CUT_NO_UNWIND_INFO);
    if (rule->kind != RULE_STEP)
        return STACK_CUT_NO_UNWIND_INFO;
    if ((rule->flags & RULE_MAY_BE_EARLY) && walk->frames->len == 1 &&
        walk->sample.n_kernel_frames > 0)
        return STACK_CUT_BAD_FRAME;
    StackEnd end =
        step_by_rule(rule, &walk->sample.stack, walk->interrupted, &walk->sample.registers);
    walk->interrupted = rule->flags & RULE_SIGNAL_FRAME;
    return end;
}

static StackEnd walk_frames(const Unwinder *unwinder, Walk *walk, bool give_up) {
    const Sample *sample = &walk->sample;
    const Mapping *mapping = NULL;
    while (walk->frames->len < CHUNK_MAX_DEPTH) {
        Word pc = sample->registers.value[REG_PC], within = pc - !walk->interrupted;
        if (!mapping || within < mapping->start || within >= mapping->end)
            mapping = space_find(walk->space, within);
        if (!mapping)
            return pc == 0 ? STACK_CUT_UNREADABLE : await_origin(unwinder, walk);
        File *file =
            files_content_at(unwinder->files, mapping->file, sample->time, walk->process->began);
        uint64_t offset = pc - mapping->start + mapping->offset;
        file->used_at = sample->time;
        if ((sample->flags & SAMPLE_FOREIGN_ABI) && file->id.inode == 0)
            return STACK_CUT_FOREIGN_ABI; /* Its vDSO is not the one that profd has. */

        StackEnd end =
            file->state == FILE_READY ? STACK_WHOLE : await_file(unwinder, walk, mapping, file);
        if (end == STACK_WHOLE && file->state == FILE_GENERATED) {
            RuntimeStep step = runtimes_step(unwinder, walk, give_up);
            if (step == RUNTIME_WAIT || step == RUNTIME_ENDED)
                return step == RUNTIME_WAIT ? WAITING : walk->end;
            if (step == RUNTIME_STEPPED)
                continue;
            add_frame(walk, file, 0);
            if ((end = follow_frame_pointer(walk, STACK_CUT_JIT)) != STACK_WHOLE)
                return end;
            continue;
        }
        if (end == STACK_WHOLE && sample->time < file->content_since)
            return STACK_CUT_FILE_GONE; /* What the file holds now is not what ran. */
        if (end == STACK_WHOLE && (sample->flags & SAMPLE_FOREIGN_ABI))
            end = STACK_CUT_FOREIGN_ABI;
        const Rule *rule = NULL;
        if (end == STACK_WHOLE)
            end = find_rule(unwinder, walk, file, offset, &rule);
        if (end == WAITING && !give_up)
            return WAITING;

        /* A signal's trampoline was never called: the handler returns to its first instruction. */
        bool is_exact =
            walk->interrupted || (rule && (rule->flags & (RULE_SIGNAL_FRAME | RULE_NEVER_CALLED)));
        if (!rule || !(rule->flags & RULE_PLACEHOLDER) || walk->interrupted)
            add_frame(walk, file, offset - !is_exact);
        if (!rule)
            return end;
        if ((rule->flags & RULE_SWITCHES_STACK) && go_leave_system_stack(walk, rule))
            continue;
        if (is_outermost(walk, rule))
            return STACK_WHOLE;
        if ((end = follow_rule(walk, rule)) != STACK_WHOLE)
            return end;
    }
    return STACK_CUT_DEPTH_LIMIT;
}

/* Within exec and exit, a task has registers but not the memory that they refer to. */
static bool had_no_user_stack(const Walk *walk) {
    const Sample *sample = &walk->sample;
    if (sample->flags & SAMPLE_IN_EXEC)
        return true;
    bool just_execed = walk->process->has_execed && walk->frames->len == 0 &&
                       sample->time - walk->process->began < EXEC_DURATION;
    return (sample->flags & SAMPLE_IN_SYSCALL) &&
           (just_execed || sample->stack.start == sample->stack.end);
}

/* A program's first sample may lie wholly in the dynamic loader, and no other wakes the sampler. */
static void secure_program(const Unwinder *unwinder, const Walk *walk) {
    File *exe = walk->process->exe;
    if (!exe || exe->state != FILE_CLOSED || exe->used_at != 0)
        return;
    exe->used_at = walk->sample.time;
    Sighting sighting = sighting_of(unwinder, walk, &(Mapping){0});
    files_open(unwinder->files, exe, &sighting, walk->process->uid);
}

static bool unwind_natively(const Unwinder *unwinder, Walk *walk, bool give_up) {
    bool only_counted = walk->sample.flags & SAMPLE_NO_STACK;
    bool has_leaf =
        walk->sample.registers.value[REG_PC] != 0 && walk->sample.time >= walk->process->began;
    if ((walk->sample.flags & SAMPLE_NO_USER) || (only_counted && !has_leaf)) {
        walk->end = walk->sample.flags & SAMPLE_NO_USER ? STACK_KERNEL_ONLY : STACK_CUT_NOT_SAMPLED;
        return true;
    }
    secure_program(unwinder, walk);
    StackEnd end = walk_frames(unwinder, walk, give_up);
    if (end == WAITING && !give_up)
        return false;
    walk->end = only_counted ? STACK_CUT_NOT_SAMPLED : end == WAITING ? STACK_CUT_RULES_LATE : end;
    if (walk->end != STACK_WHOLE && had_no_user_stack(walk)) {
        walk->end = STACK_KERNEL_ONLY;
        g_array_set_size(walk->frames, 0);
        walk->traits = 0;
    }
    return true;
}

bool unwind(const Unwinder *unwinder, Walk *walk, bool give_up) {
    walk->is_put_off = false;
    walk->has_ended = walk->has_ended || unwind_natively(unwinder, walk, give_up);
    if (!walk->has_ended || !runtimes_finish(unwinder, walk, give_up))
        return false;
    if (walk->frames->len > CHUNK_MAX_DEPTH) {
        g_array_set_size(walk->frames, CHUNK_MAX_DEPTH);
        walk->end = STACK_CUT_DEPTH_LIMIT;
    }
    return true;
}
