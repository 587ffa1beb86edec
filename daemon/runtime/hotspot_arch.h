/* What depends on the processor: where a frame keeps things, and where the caller is while a frame
 * is being built or taken down. HotSpot records neither, so that is read from the instructions. */
#pragma once

#include "daemon/runtime/hotspot_code.h"
#include "daemon/unwind/stack.h"

/* In words from an interpreted frame's frame pointer. */
enum { SLOT_CALLER_SP = -1, SLOT_LAST_SP = -2, SLOT_METHOD = -3 };

#ifdef __aarch64__
enum { SLOT_BYTECODE = -9, REG_BYTECODE = 22, REG_METHOD = 12 };
#else
enum { SLOT_BYTECODE = -8, REG_BYTECODE = 13, REG_METHOD = 3 };
#endif

/* A frame that is waiting for a call to return. */
typedef struct {
    Word pc, sp, fp;
} Place;

/* Where a frame's caller may be, likeliest first. The walk checks each. */
typedef struct {
    unsigned count;
    Place places[8];
} Callers;

/* A thread that was interrupted in generated code. */
typedef struct {
    HotspotVm *vm;
    const Stack *stack;
    const Word *registers;
} Leaf;

/* 0 if it is not in the copy. */
static inline Word stack_word(const Stack *stack, Word address, int slot) {
    Word value = 0;
    stack_read(stack, address + (Word)slot * sizeof(Word), &value);
    return value;
}

/* Every whole frame ends with its caller's frame pointer and the return address. */
static inline Place place_above(const Stack *stack, Word frame_end) {
    Word pc = stack_word(stack, frame_end, -1);
#ifdef __aarch64__
    pc &= (UINT64_C(1) << 48) - 1; /* Above that is its signature, if it has one. */
#endif
    return (Place){pc, frame_end, stack_word(stack, frame_end, -2)};
}

static inline Place place_by_frame_pointer(const Stack *stack, Word fp) {
    return place_above(stack, fp + 2 * sizeof(Word));
}

static inline void callers_add(Callers *callers, Place place) {
    callers->places[callers->count++] = place;
}

bool hotspot_follows_call(HotspotVm *vm, Word pc);

/* Each adds no callers if the frame is whole. */
void hotspot_callers_of_compiled(const Leaf *leaf, const HotspotBlob *blob, Callers *callers);
void hotspot_callers_of_interpreter(const Leaf *leaf, const HotspotCodelet *codelet,
                                    Callers *callers);
/* Those that it has if it has no frame. */
void hotspot_callers_of_stub(const Leaf *leaf, const HotspotBlob *blob, Callers *callers);

/* The stub through which native code calls Java has saved its caller's registers below `fp`. */
void hotspot_restore_native(const Stack *stack, Word fp, Registers *registers);
