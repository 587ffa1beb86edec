#include "daemon/runtime/hotspot_arch.h"

#ifdef __aarch64__

enum { MAX_PROLOGUE = 32, MAX_EPILOGUE = 6, MAX_ENTRY = 512 };
#define RET 0xd65f03c0U
#define ADDRESS_BITS ((UINT64_C(1) << 48) - 1)

static bool is_stack_adjustment(uint32_t instruction, bool grows) {
    return (instruction & 0xff8003ffU) == (grows ? 0xd10003ffU : 0x910003ffU) ||
           (instruction & 0xffe0ffffU) == (grows ? 0xcb2063ffU : 0x8b2063ffU);
}

/* stp or ldp of fp and lr, relative to sp. */
static bool moves_record(uint32_t instruction, bool loads) {
    return (instruction & 0xfe407fffU) == (loads ? 0xa8407bfdU : 0xa8007bfdU);
}

static bool writes_back(uint32_t instruction) {
    return instruction & (1U << 23);
}

bool hotspot_follows_call(HotspotVm *vm, Word pc) {
    Word instruction = hotspot_read_number(vm, pc - 4, 4);
    return (instruction & 0xfc000000U) == 0x94000000U || (instruction & 0xfffffc1fU) == 0xd63f0000U;
}

static Place by_link_register(const Leaf *leaf, Word sp) {
    return (Place){leaf->registers[REG_LR] & ADDRESS_BITS, sp, leaf->registers[REG_FP]};
}

static Word callers_sp(const Leaf *leaf) {
    return leaf->registers[leaf->vm->version >= 21 ? 19 : 13];
}

/* One of:  sub sp, sp, N; stp fp, lr, [sp, N - 16]
 *          stp fp, lr, [sp, -16]!; [mov fp, sp;] sub sp, sp, N - 16 */
static void add_in_prologue(const Leaf *leaf, const HotspotBlob *blob, Callers *callers) {
    Word pc = leaf->registers[REG_PC], sp = leaf->registers[REG_SP], depth = 0;
    uint32_t done[MAX_PROLOGUE] = {0};
    bool has_record = false;
    if (pc > blob->entry)
        hotspot_read(leaf->vm, blob->entry, done, MIN(pc - blob->entry, sizeof(done)));
    for (unsigned i = 0; i < MAX_PROLOGUE; i++) {
        has_record |= moves_record(done[i], false);
        if (moves_record(done[i], false) && writes_back(done[i]))
            depth = 2 * sizeof(Word);
        else if (is_stack_adjustment(done[i], true))
            depth = blob->frame_size;
    }
    callers_add(callers, has_record ? place_above(leaf->stack, sp + depth)
                                    : by_link_register(leaf, sp + depth));
}

/* One of:  ldp fp, lr, [sp, N - 16]; add sp, sp, N; POLL; ret
 *          add sp, sp, N - 16; ldp fp, lr, [sp], 16; POLL; ret */
static void add_in_epilogue(const Leaf *leaf, Callers *callers) {
    Word sp = leaf->registers[REG_SP];
    uint32_t next[MAX_EPILOGUE] = {0};
    hotspot_read(leaf->vm, leaf->registers[REG_PC], next, sizeof(next));
    if (moves_record(next[0], true) && writes_back(next[0])) {
        callers_add(callers, place_above(leaf->stack, sp + 2 * sizeof(Word)));
        return;
    }
    for (unsigned i = 0; i < MAX_EPILOGUE; i++) {
        if (moves_record(next[i], true) || is_stack_adjustment(next[i], false) ||
            (next[i] & 0xfc000000U) == 0x14000000U)
            return;
        if (next[i] == RET) {
            callers_add(callers, by_link_register(leaf, sp));
            return;
        }
    }
}

void hotspot_callers_of_compiled(const Leaf *leaf, const HotspotBlob *blob, Callers *callers) {
    if (blob->frame_size == 0)
        callers_add(callers, by_link_register(leaf, leaf->registers[REG_SP]));
    else if (leaf->registers[REG_PC] < blob->frame_start)
        add_in_prologue(leaf, blob, callers);
    else
        add_in_epilogue(leaf, callers);
}

/* The frame pointer is the caller's until `add fp, sp, N`, and the caller's sp is saved after it.
 */
void hotspot_callers_of_interpreter(const Leaf *leaf, const HotspotCodelet *codelet,
                                    Callers *callers) {
    if (codelet->kind != CODELET_ENTRY)
        return;
    uint32_t done[MAX_ENTRY] = {0};
    hotspot_read(leaf->vm, codelet->start, done,
                 MIN(leaf->registers[REG_PC] - codelet->start, sizeof(done)));
    Place caller = by_link_register(leaf, callers_sp(leaf));
    for (unsigned i = 0; i < MAX_ENTRY; i++)
        if ((done[i] & 0xffc003ffU) == 0x910003fdU) {
            if (stack_word(leaf->stack, leaf->registers[REG_FP], SLOT_CALLER_SP) != caller.sp &&
                leaf->registers[REG_PC] - codelet->start < (i + MAX_PROLOGUE / 2) * 4)
                caller.fp = stack_word(leaf->stack, leaf->registers[REG_FP], 0);
            else
                return;
        }
    caller.sp = MAX(caller.sp, leaf->registers[REG_SP]); /* As in a whole frame's step. */
    callers_add(callers, caller);
}

void hotspot_callers_of_stub(const Leaf *leaf, const HotspotBlob *blob, Callers *callers) {
    Word sp = leaf->registers[REG_SP];
    callers_add(callers, by_link_register(leaf, sp));
    if (blob->kind == BLOB_DISPATCH)
        callers_add(callers, by_link_register(leaf, callers_sp(leaf)));
    else if (blob->kind == BLOB_SUBTYPE_CHECK)
        for (Word n_pairs = 1; n_pairs <= 3; n_pairs++)
            callers_add(callers, by_link_register(leaf, sp + n_pairs * 2 * sizeof(Word)));
}

void hotspot_restore_native(const Stack *stack, Word fp, Registers *registers) {
    for (int number = 19; number <= 28; number++)
        registers->value[number] = stack_word(stack, fp, 10 - number);
    registers->value[REG_LR] = 0;
}

#endif
