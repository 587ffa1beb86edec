#include "daemon/runtime/hotspot_arch.h"

#ifdef __x86_64__

enum { REG_BX = 3, REG_CALLER_SP = 13, MAX_PROLOGUE = 128, MAX_ENTRY = 2048, AROUND = 48 };
enum { PUSH_RBP = 0x55, POP_RBP = 0x5d, RET = 0xc3, LEAVE = 0xc9, CALL = 0xe8, JMP = 0xe9 };

#define STARTS_WITH(at, bytes) (memcmp(at, bytes, sizeof(bytes) - 1) == 0)
#define FIND(from, size, bytes) ((const uint8_t *)memmem(from, size, bytes, sizeof(bytes) - 1))

/* To an offset, through a register, or through memory at an offset of 0, 1 or 4 bytes. */
bool hotspot_follows_call(HotspotVm *vm, Word pc) {
    uint8_t bytes[6];
    if (!hotspot_read(vm, pc - sizeof(bytes), bytes, sizeof(bytes)))
        return false;
    return bytes[1] == CALL || (bytes[4] == 0xff && (bytes[5] & 0x38) == 0x10) ||
           (bytes[3] == 0xff && (bytes[4] & 0xf8) == 0x50) ||
           (bytes[0] == 0xff && (bytes[1] == 0x15 || (bytes[1] & 0xf8) == 0x90));
}

/* With that many words pushed since the call, and the caller's frame pointer untouched. */
static Place beneath(const Leaf *leaf, Word n_words) {
    Word sp = leaf->registers[REG_SP] + (n_words + 1) * sizeof(Word);
    return (Place){stack_word(leaf->stack, sp, -1), sp, leaf->registers[REG_FP]};
}

/* One of:  [touch the stack;] push rbp; [mov rbp, rsp;] sub rsp, N
 *          sub rsp, N; mov [rsp + N - 8], rbp */
static void add_in_prologue(const Leaf *leaf, const HotspotBlob *blob, Callers *callers) {
    Word pc = leaf->registers[REG_PC], sp = leaf->registers[REG_SP];
    size_t done = MIN(pc - blob->entry, MAX_PROLOGUE);
    uint8_t bytes[MAX_PROLOGUE + 4] = {0};
    if (pc <= blob->entry || !hotspot_read(leaf->vm, pc - done, bytes, done + 4)) {
        callers_add(callers, beneath(leaf, 0));
    } else if (STARTS_WITH(bytes + done, "\x48\x89\x6c\x24") ||
               STARTS_WITH(bytes + done, "\x48\x89\xac\x24")) {
        callers_add(callers, beneath(leaf, blob->frame_size / sizeof(Word) - 1));
    } else if (FIND(bytes, done, "\x48\x83\xec") || FIND(bytes, done, "\x48\x81\xec")) {
        callers_add(callers, place_above(leaf->stack, sp + blob->frame_size));
    } else if (bytes[done - 1] == PUSH_RBP || FIND(bytes, done, "\x55\x48\x8b\xec")) {
        callers_add(callers, place_above(leaf->stack, sp + 2 * sizeof(Word)));
    } else {
        callers_add(callers, beneath(leaf, 0));
    }
}

/* A method ends:  add rsp, N; pop rbp; cmp rsp, [r15 + POLL]; ja SAFEPOINT; ret
 * and a wrapper:  leave; cmp [r15 + EXCEPTION], 0; jne THROW; ret */
static bool has_left_frame(const uint8_t *at) {
    return at[0] == RET || (at[0] == 0x0f && (at[1] == 0x87 || at[1] == 0x85) && at[6] == RET) ||
           (at[-1] == POP_RBP &&
            (STARTS_WITH(at, "\x49\x3b\xa7") || STARTS_WITH(at, "\x49\x3b\x67"))) ||
           (at[-1] == POP_RBP && at[0] == JMP && STARTS_WITH(at - 5, "\x48\x83\xc4")) ||
           (at[-1] == LEAVE &&
            (STARTS_WITH(at, "\x49\x81\x7f\x08") || STARTS_WITH(at, "\x49\x83\x7f\x08")));
}

void hotspot_callers_of_compiled(const Leaf *leaf, const HotspotBlob *blob, Callers *callers) {
    Word pc = leaf->registers[REG_PC];
    uint8_t bytes[16] = {0};
    const uint8_t *at = bytes + 8;
    if (blob->frame_size == 0)
        callers_add(callers, beneath(leaf, 0));
    else if (pc < blob->frame_start)
        add_in_prologue(leaf, blob, callers);
    else if (hotspot_read(leaf->vm, pc - 8, bytes, sizeof(bytes)) && at[0] == POP_RBP)
        callers_add(callers, place_above(leaf->stack, leaf->registers[REG_SP] + 2 * sizeof(Word)));
    else if (has_left_frame(at))
        callers_add(callers, beneath(leaf, 0));
}

/* Arguments have been moved, and the return address is taken off the stack to make room for more.
 */
static void add_in_transit(const Leaf *leaf, Callers *callers) {
    const Word *registers = leaf->registers;
    callers_add(callers, (Place){beneath(leaf, 0).pc, registers[REG_CALLER_SP], registers[REG_FP]});
    callers_add(callers, (Place){registers[REG_AX], registers[REG_CALLER_SP], registers[REG_FP]});
}

/* The frame is begun with:  push rax; push rbp; mov rbp, rsp; push r13 */
static void add_in_entry(const Leaf *leaf, const HotspotCodelet *codelet, Callers *callers) {
    Word sp = leaf->registers[REG_SP], fp = leaf->registers[REG_FP];
    size_t done = MIN(leaf->registers[REG_PC] - codelet->start, MAX_ENTRY);
    uint8_t bytes[MAX_ENTRY + 3] = {0};
    hotspot_read(leaf->vm, codelet->start, bytes, done + 3);
    const uint8_t *begin = FIND(bytes, done + 3, "\x50\x55\x48\x8b\xec");
    if (!begin) {
        add_in_transit(leaf, callers);
        return;
    }
    Place caller = place_by_frame_pointer(leaf->stack, bytes + done == begin + 2 ? sp : fp);
    bool has_saved_sp = bytes + done > begin + 5;
    caller.sp =
        has_saved_sp ? stack_word(leaf->stack, fp, SLOT_CALLER_SP) : leaf->registers[REG_CALLER_SP];
    if (!has_saved_sp || sp > fp + SLOT_BYTECODE * (Word)sizeof(Word))
        callers_add(callers, caller);
}

/* The frame is ended with:  mov rbx, [rbp - 8]; leave; pop r13; mov rsp, rbx; ...; jmp r13 */
static void add_in_return(const Leaf *leaf, Callers *callers) {
    const Word *registers = leaf->registers;
    uint8_t bytes[AROUND + 2] = {0};
    hotspot_read(leaf->vm, registers[REG_PC] - AROUND, bytes, sizeof(bytes));
    const uint8_t *at = bytes + AROUND, *leave = FIND(bytes, sizeof(bytes), "\xc9\x41\x5d");
    if (leave && !FIND(leave, (size_t)(at - leave), "\x41\xff\xe5"))
        callers_add(callers,
                    (Place){at == leave + 1 ? beneath(leaf, 0).pc : registers[REG_BYTECODE],
                            registers[REG_BX], registers[REG_FP]});
}

void hotspot_callers_of_interpreter(const Leaf *leaf, const HotspotCodelet *codelet,
                                    Callers *callers) {
    if (codelet->kind == CODELET_ENTRY)
        add_in_entry(leaf, codelet, callers);
    else if (codelet->kind == CODELET_RETURN)
        add_in_return(leaf, callers);
}

void hotspot_callers_of_stub(const Leaf *leaf, const HotspotBlob *blob, Callers *callers) {
    if (blob->kind == BLOB_SUBTYPE_CHECK) {
        for (Word n_saved = 0; n_saved <= 4; n_saved++) {
            Place caller = beneath(leaf, n_saved);
            caller.sp += 2 * sizeof(Word);
            callers_add(callers, caller);
        }
        return;
    }
    callers_add(callers, beneath(leaf, 0));
    if (blob->kind == BLOB_DISPATCH)
        add_in_transit(leaf, callers);
    else if (hotspot_read_number(leaf->vm, leaf->registers[REG_PC] - 1, 1) == PUSH_RBP)
        callers_add(callers, beneath(leaf, 1));
}

void hotspot_restore_native(const Stack *stack, Word fp, Registers *registers) {
    static const uint8_t saved[] = {REG_BX, 12, 13, 14, 15};
    for (int i = 0; i < (int)sizeof(saved); i++)
        registers->value[saved[i]] = stack_word(stack, fp, -7 - i);
}

#endif
