/* A compiled frame has a fixed size, and an interpreted one a frame pointer. The stack was copied
 * at the sample, but the code is read later, so each step must prove itself: a Java method returns
 * only to a call that the compiler recorded, to an interpreted frame whose bytecode pointer lies in
 * its method, or to the call stub. Where that fails, the stack is cut. */
#include "daemon/runtime/hotspot_walk.h"

#include <errno.h>

#include "daemon/runtime/hotspot_arch.h"

/* Further up than this, a frame pointer in a stub that native code called is some other frame's. */
enum { MAX_BARE_STUB_FRAME = 128 };

/* What was called. */
typedef enum { CALLEE_JAVA, CALLEE_STUB, CALLEE_NATIVE } Callee;

typedef struct {
    HotspotVm *vm;
    HotspotCode *code;
    HotspotRun *run;
    const Stack *stack;
    Place place;
    Callee callee;
    StackEnd failure; /* What it means if this step fails. */
} Walker;

/* What is at a place: an interpreted method, a blob, or with neither the call stub. */
typedef struct {
    const HotspotMethod *method;
    int32_t index;
    const HotspotBlob *blob;
    HotspotSite site;
} Found;

static NamedFrame *unnamed_frame(const HotspotVm *vm) {
    return named_frame_new(IMAGE_JIT,
                           vm->failure == -ESRCH   ? NOTICE_JAVA_ENDED
                           : vm->failure == -EPERM ? NOTICE_JAVA_DENIED
                                                   : NOTICE_JAVA_CHANGED,
                           NULL, 0);
}

static bool holds_bytecode(const HotspotMethod *method, Word address) {
    return address >= method->bytecode && address < method->bytecode_end;
}

static bool find_interpreted(Walker *walker, Place place, Found *found) {
    if (place.fp < place.sp)
        return false;
    const HotspotMethod *method =
        hotspot_code_method(walker->code, stack_word(walker->stack, place.fp, SLOT_METHOD));
    Word at = stack_word(walker->stack, place.fp, SLOT_BYTECODE);
    if (!method)
        return false;
    bool is_native = method->bytecode == method->bytecode_end;
    *found = (Found){.method = method, .index = is_native ? 0 : (int32_t)(at - method->bytecode)};
    return is_native ? at == 0 || at == method->bytecode : holds_bytecode(method, at);
}

static bool find(Walker *walker, Place place, Callee callee, Found *found) {
    *found = (Found){0};
    if (place.pc == walker->vm->call_stub_return)
        return place.fp > place.sp;
    if (hotspot_codelet_at(walker->vm, place.pc))
        return find_interpreted(walker, place, found);
    const HotspotBlob *blob = found->blob = hotspot_code_blob(walker->code, place.pc);
    if (!blob || place.pc <= blob->code || place.pc > blob->code_end)
        return false;
    /* A frame that is to be deoptimised has been made to return to a handler. */
    if (place.pc == blob->deopt[0] || place.pc == blob->deopt[1])
        place.pc = stack_word(walker->stack, place.sp + blob->original_pc, 0);
    if (place.pc <= blob->code || place.pc > blob->code_end)
        return false;
    found->site = hotspot_code_site(walker->code, blob, place.pc, true);
    if (found->site.is_recorded || callee == CALLEE_NATIVE)
        return true;
    return (callee == CALLEE_STUB || blob->kind != BLOB_JAVA) &&
           hotspot_follows_call(walker->vm, place.pc);
}

static bool is_past_copy(Walker *walker, Word address) {
    bool is_past = walker->stack->capped && address > walker->stack->end &&
                   address - walker->stack->end < (1 << 20);
    if (is_past)
        walker->failure = STACK_CUT_SIZE_LIMIT;
    return is_past;
}

/* With `twice`, a compiled caller must have a caller in its turn. */
static bool is_sound(Walker *walker, Place place, Callee callee, bool twice) {
    Found found;
    if (is_past_copy(walker, place.sp) || place.sp < walker->place.sp ||
        !hotspot_heap_at(walker->vm, place.pc))
        return false;
    if (!find(walker, place, callee, &found)) {
        if (hotspot_codelet_at(walker->vm, place.pc))
            is_past_copy(walker, place.fp);
        /* A virtual thread's older frames wait on the heap, for a stub that it returns to. */
        else if (!twice && walker->vm->version >= 21 && found.blob && found.blob->kind == BLOB_STUB)
            walker->failure = STACK_CUT_SWITCHED_STACK;
        return false;
    }
    if (!twice || !found.blob || found.blob->kind != BLOB_JAVA)
        return true;
    Place next = place_above(walker->stack, place.sp + found.blob->frame_size);
    return is_past_copy(walker, next.sp) || find(walker, next, CALLEE_JAVA, &found);
}

static bool choose(Walker *walker, const Callers *callers, Callee callee, bool twice) {
    for (const Place *place = callers->places; place < callers->places + callers->count; place++)
        if (is_sound(walker, *place, callee, twice)) {
            walker->place = *place;
            walker->callee = callee;
            return true;
        }
    return false;
}

static bool step_to(Walker *walker, Place place) {
    return place.sp > walker->place.sp &&
           choose(walker, &(Callers){1, {place}}, CALLEE_JAVA, false);
}

static void add(Walker *walker, NamedFrame *frame) {
    walker->run->needs_promptness |= !frame && !walker->vm->failure;
    g_ptr_array_add(walker->run->frames, frame ? frame : unnamed_frame(walker->vm));
}

static void add_shared(Walker *walker, NamedFrame *frame) {
    add(walker, frame ? named_frame_ref(frame) : NULL);
}

static void add_interpreted(Walker *walker, const HotspotMethod *method, int32_t index) {
    bool is_sure = method && hotspot_method_was_there(walker->code, method);
    add(walker, is_sure ? hotspot_frame_of(walker->vm, IMAGE_INTERPRETED, method, index) : NULL);
}

/* The interpreter moves its caller's stack pointer, to make room for local variables. */
static bool step_interpreted(Walker *walker, const Found *found) {
    add_interpreted(walker, found->method, found->index);
    Place caller = place_by_frame_pointer(walker->stack, walker->place.fp);
    caller.sp = stack_word(walker->stack, walker->place.fp, SLOT_CALLER_SP);
#ifdef __aarch64__
    /* An interpreted caller keeps room for its operands, in which its callee's frame may lie. */
    if (caller.sp != 0)
        caller.sp = MAX(caller.sp, walker->place.fp + 2 * sizeof(Word));
#endif
    return caller.sp > walker->place.fp && step_to(walker, caller);
}

/* Compiled code may leave the frame pointer as an interpreted frame further up had set it. */
static void add_by_frame_pointer(Walker *walker, Callers *callers) {
    Found found;
    if (walker->place.fp >= walker->place.sp && !find_interpreted(walker, walker->place, &found))
        callers_add(callers, place_by_frame_pointer(walker->stack, walker->place.fp));
}

static bool step_stub(Walker *walker, const HotspotBlob *blob, Callers *callers) {
    Place place = walker->place;
    bool has_size = blob->frame_size > 0;
    bool called_java = walker->callee == CALLEE_JAVA;
    add_shared(walker, hotspot_code_whole(walker->code, blob));
    if (has_size)
        callers_add(callers, place_above(walker->stack, place.sp + blob->frame_size));
    if (blob->kind == BLOB_STUB)
        add_by_frame_pointer(walker, callers);
    if (choose(walker, callers, CALLEE_STUB, true))
        return true;
    /* The VM too calls stubs, and native code calls Java through those of the foreign linker. */
    for (unsigned i = 0; blob->kind == BLOB_STUB && i < callers->count; i++) {
        Place caller = callers->places[i];
        if ((called_java || (!has_size && caller.sp - place.sp <= MAX_BARE_STUB_FRAME)) &&
            !hotspot_heap_at(walker->vm, caller.pc) &&
            hotspot_follows_call(walker->vm, caller.pc)) {
            walker->place = caller;
            return true;
        }
    }
    return false;
}

static bool step_whole_frame(Walker *walker, const HotspotBlob *blob) {
    Place place = walker->place;
    /* A wrapper may move the stack pointer, as that which runs a virtual thread does. */
    return (blob->kind == BLOB_NATIVE_WRAPPER &&
            step_to(walker, place_by_frame_pointer(walker->stack, place.fp))) ||
           step_to(walker, place_above(walker->stack, place.sp + blob->frame_size));
}

static bool step_compiled(Walker *walker, const Found *found) {
    const HotspotBlob *blob = found->blob;
    Presence presence = hotspot_blob_presence(walker->code, blob);
    /* Code that was first seen long after the sample must fit both its callee and its caller. */
    bool may_fit = presence == LIKELY_THERE && (found->site.is_recorded || blob->kind != BLOB_JAVA);
    bool was_there = presence == WAS_THERE || presence == JUST_THERE;
    bool stepped = (was_there || may_fit) && step_whole_frame(walker, blob);
    add_shared(walker, was_there || stepped ? found->site.frame : NULL);
    return stepped;
}

static bool step_call_stub(Walker *walker) {
    Place caller = place_by_frame_pointer(walker->stack, walker->place.fp);
    if (is_past_copy(walker, caller.sp) || !caller.pc || hotspot_heap_at(walker->vm, caller.pc))
        return false;
    hotspot_restore_native(walker->stack, walker->place.fp, &walker->run->registers);
    walker->place = caller;
    return true;
}

static bool step_caller(Walker *walker) {
    Found found;
    if (!find(walker, walker->place, walker->callee, &found)) {
        add(walker, NULL);
        return false;
    }
    if (found.method)
        return step_interpreted(walker, &found);
    if (!found.blob)
        return step_call_stub(walker);
    return found.blob->method ? step_compiled(walker, &found)
                              : step_stub(walker, found.blob, &(Callers){0});
}

static void add_interpreter(Walker *walker) {
    add(walker, named_frame_new(IMAGE_INTERPRETED, HOTSPOT_IMAGE,
                                &(NamedCall){.name = "[Interpreter]"}, 1));
}

static bool step_interpreted_leaf(Walker *walker, const Leaf *leaf, const HotspotCodelet *codelet) {
    Callers callers = {0};
    hotspot_callers_of_interpreter(leaf, codelet, &callers);
    if (callers.count > 0) {
        const HotspotMethod *method =
            codelet->kind == CODELET_ENTRY
                ? hotspot_code_method(walker->code, leaf->registers[REG_METHOD])
                : NULL;
        if (method)
            add_interpreted(walker, method, 0);
        else
            add_interpreter(walker);
        /* The return address may lie where the caller's stack pointer was before. */
        walker->place.sp -= sizeof(Word);
        return choose(walker, &callers, CALLEE_JAVA, true);
    }
    /* A frame that is in the middle of a call is not the one that is running. */
    Found found;
    if ((codelet->kind != CODELET_CALL &&
         stack_word(walker->stack, walker->place.fp, SLOT_LAST_SP) != 0) ||
        !find_interpreted(walker, walker->place, &found)) {
        add_interpreter(walker);
        return false;
    }
    if (holds_bytecode(found.method, leaf->registers[REG_BYTECODE]))
        found.index = (int32_t)(leaf->registers[REG_BYTECODE] - found.method->bytecode);
    return step_interpreted(walker, &found);
}

static bool step_leaf(Walker *walker) {
    Leaf leaf = {walker->vm, walker->stack, walker->run->registers.value};
    Word pc = walker->place.pc;
    const HotspotCodelet *codelet = hotspot_codelet_at(walker->vm, pc);
    if (codelet)
        return step_interpreted_leaf(walker, &leaf, codelet);
    const HotspotBlob *blob = hotspot_code_blob(walker->code, pc);
    Presence presence = blob && pc >= blob->code && pc < blob->code_end
                            ? hotspot_leaf_presence(walker->code, blob, walker->run->noted)
                            : IN_DOUBT;
    walker->run->needs_promptness = presence != WAS_THERE;
    if (presence != WAS_THERE && presence != JUST_THERE) {
        add(walker, NULL);
        return false;
    }
    Callers callers = {0};
    if (!blob->method) {
        hotspot_callers_of_stub(&leaf, blob, &callers);
        return step_stub(walker, blob, &callers);
    }
    hotspot_callers_of_compiled(&leaf, blob, &callers);
    if (callers.count > 0) {
        add_shared(walker, hotspot_code_whole(walker->code, blob));
        return choose(walker, &callers, CALLEE_JAVA, true);
    }
    add_shared(walker, hotspot_code_site(walker->code, blob, pc, false).frame);
    return step_whole_frame(walker, blob);
}

void hotspot_walk(HotspotVm *vm, HotspotCode *code, HotspotRun *run) {
    Word *registers = run->registers.value;
    Walker walker = {.vm = vm,
                     .code = code,
                     .run = run,
                     .stack = &run->stack,
                     .place = {registers[REG_PC], registers[REG_SP], registers[REG_FP]},
                     .callee = CALLEE_NATIVE,
                     .failure = STACK_CUT_JIT};
    hotspot_code_turn_to(code, run->time);
    bool stepped = run->interrupted ? step_leaf(&walker) : step_caller(&walker);
    while (stepped && hotspot_heap_at(vm, walker.place.pc) && run->frames->len < run->max_frames) {
        walker.failure = STACK_CUT_JIT;
        stepped = step_caller(&walker);
    }
    run->end = !stepped                               ? walker.failure
               : hotspot_heap_at(vm, walker.place.pc) ? STACK_CUT_DEPTH_LIMIT
                                                      : STACK_WHOLE;
    registers[REG_PC] = walker.place.pc;
    registers[REG_SP] = walker.place.sp;
    registers[REG_FP] = walker.place.fp;
}
