/* On AArch64 the code without tables is the PLT, _init and _fini, and the vDSO with its return from
 * signals. Most of it has no frame record, so a frame-pointer step would skip the caller. The code
 * is followed to its return instead. Only the instructions that make and undo frames matter. */
#include "daemon/unwind/code_rules.h"

#include "daemon/unwind/code_path.h"

#define SYSTEM_CALL 0xd4000001U
#define SELECT_SIGRETURN 0xd2801168U      /* mov x8, #139 */
#define PUSH_FOR_RESOLVER 0xa9bf7bf0U     /* stp x16, x30, [sp, #-16]!, at the head of the PLT */
#define PRESERVED (UINT64_C(0x7ff) << 19) /* x19 to x29 */
/* In the kernel's rt_sigframe: siginfo, the head of ucontext, and the fault address come first. */
enum { SIGNAL_REGISTERS = 128 + 176 + 8 };

/* As the data of a load or store, register 31 is zero and not the stack pointer. */
static void transfer(CodePath *path, uint32_t word, unsigned reg, int32_t offset) {
    bool is_vector = word >> 26 & 1;
    if (!is_vector && reg != REG_SP)
        path_transfer(path, word >> 22 & 1, reg, offset);
}

static void access_stack(CodePath *path, uint32_t word) {
    enum { AFTER = 1, BEFORE = 3 };
    unsigned first = word & 31, writeback = 0;
    int32_t offset = 0;
    if ((word & 0x3a000000) == 0x28000000) { /* A pair. */
        unsigned size = word >> 30;
        offset = sign_extend(word >> 15, 7) * (4 << (word >> 26 & 1 ? size : size / 2));
        writeback = word >> 23 & 3;
        for (int i = 0; i < 2 && size == 2; i++)
            transfer(path, word, i ? word >> 10 & 31 : first,
                     (writeback == AFTER ? 0 : offset) + 8 * i);
    } else if ((word & 0x3b200000) == 0x38000000) {
        offset = sign_extend(word >> 12, 9);
        writeback = word >> 10 & 3;
        if ((word & 0xc0800000) == 0xc0000000)
            transfer(path, word, first, writeback == AFTER ? 0 : offset);
    } else if ((word & 0xff800000) == 0xf9000000) {
        transfer(path, word, first, (int32_t)(word >> 10 & 0xfff) * 8);
    }
    if (writeback == AFTER || writeback == BEFORE)
        path_add(path, REG_SP, REG_SP, offset);
}

/* What follows a call that never returns is padding or the next function's start. */
static bool may_follow_call(uint32_t word) {
    bool is_hint = (word & 0xfffff01f) == 0xd503201f;
    bool makes_frame = (word & 0xffc003e0) == 0xa98003e0 || (word & 0xff8003ff) == 0xd10003ff;
    return !is_hint && !makes_frame;
}

static PathStep decode(CodeSearch *search, CodePath *path) {
    uint64_t at = path->offset;
    uint32_t word = code_read(search->file, search->size, at, 4);
    unsigned target = word & 31, source = word >> 5 & 31;
    path->offset += 4;
    if ((word & 0xfc000000) == 0x94000000 || (word & 0xfffffc1f) == 0xd63f0000) { /* bl, blr */
        path_forget(path, REG_LR);
        if (!may_follow_call(code_read(search->file, search->size, path->offset, 4)))
            return PATH_IS_LOST;
    } else if ((word & 0xfffffc1f) == 0xd65f0000) { /* ret */
        return path_return(path, source);
    } else if ((word & 0xfffffbff) == 0xd65f0bff || (word & 0xffffffdf) == 0xd61f0200) {
        if (code_read(search->file, search->size, at - 16, 4) == PUSH_FOR_RESOLVER)
            path_add(path, REG_SP, REG_SP, 16);
        return path_return(path, REG_LR); /* retaa, retab, or a tail call through x16 or x17 */
    } else if ((word & 0xfe000000) == 0xd6000000 || (word & 0xffe00000) == 0xd4200000 ||
               word >> 16 == 0) { /* Another indirect jump, brk or udf. */
        return PATH_IS_LOST;
    } else if ((word & 0xfc000000) == 0x14000000) { /* b */
        path->offset = at + (int64_t)sign_extend(word, 26) * 4;
    } else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) {
        path_branch(search, path, at + (int64_t)sign_extend(word >> 5, 19) * 4); /* b.cond, cbz */
    } else if ((word & 0x7e000000) == 0x36000000) {
        path_branch(search, path, at + (int64_t)sign_extend(word >> 5, 14) * 4); /* tbz */
    } else if ((word & 0xbf800000) == 0x91000000) {                              /* add, sub */
        int32_t amount = (int32_t)(word >> 10 & 0xfff) << (word >> 22 & 1 ? 12 : 0);
        path_add(path, target, source, word >> 30 & 1 ? -amount : amount);
    } else if ((word & 0xbfe0001f) == 0x8b20001f || (word & 0xff80001f) == 0x9200001f) {
        path_forget(path, REG_SP); /* It is aligned, or moved by a register. */
    } else if ((word & 0x0a000000) == 0x08000000 && source == REG_SP) {
        access_stack(path, word);
    }
    return PATH_GOES_ON;
}

static bool signal_rule(Rule *ret) {
    CodePath path = path_start(0);
    for (unsigned i = 0; i < N_REGS; i++)
        path.value[i] = (Term){TERM_LOADED, REG_SP, SIGNAL_REGISTERS + 8 * (int32_t)i};
    path_to_rule(&path, UINT64_MAX, ret);
    ret->flags = RULE_SIGNAL_FRAME;
    return true;
}

bool code_follows_system_call(const uint8_t *file, size_t size, uint64_t offset) {
    return code_read(file, size, offset - 4, 4) == SYSTEM_CALL;
}

bool code_rule(const uint8_t *file, size_t size, uint64_t offset, bool after_call, Rule *ret) {
    for (uint64_t back = 0; back <= (after_call ? 0 : 8); back += 4)
        if (code_read(file, size, offset - back, 4) == SELECT_SIGRETURN &&
            code_read(file, size, offset - back + 4, 4) == SYSTEM_CALL)
            return signal_rule(ret);
    CodePath path = path_start(offset);
    if (after_call)
        path_forget(&path, REG_LR);
    return (!after_call || may_follow_call(code_read(file, size, offset, 4))) &&
           code_search(&(CodeSearch){.file = file, .size = size}, decode, &path) &&
           path_to_rule(&path, PRESERVED, ret);
}
