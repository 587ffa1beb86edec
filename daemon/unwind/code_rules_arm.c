/* 32-bit ARM code that no DWARF table covers. A frame that has made a call is undone by
 * .ARM.exidx. An interrupted one may be in a prologue or an epilogue, where that table is wrong, so
 * its code is followed: to a return, or to a call, where the table holds again.
 *
 * Only the instructions that make and undo frames matter. Whatever else is done to a register that
 * the caller needs is undone before the return. */
#include "daemon/unwind/code_rules.h"

#include "daemon/unwind/exidx.h"

enum { REG_IP = 12, PRESERVED = 0x0ff0, ALWAYS = 14, WIDEST_VOTE = 64 };

static uint32_t read_code(const CodeSearch *search, uint64_t offset, size_t width) {
    return code_read(search->file, search->size, offset, width);
}

/* libgcc's division routines have no entries. Their calls are followed by "pop {r1, r2, lr}" or
 * "ldr lr, [sp, #4]", which cannot be the start of another function. */
static bool starts_epilogue(const CodeSearch *search, uint64_t offset) {
    uint32_t word = read_code(search, offset, 4);
    return word == 0xe8bd4006 || word == 0xe59de004 || word == 0x4006e8bd || word == 0xe004f8dd;
}

static PathStep call(const CodeSearch *search, CodePath *path) {
    path_forget(path, REG_LR);
    if (starts_epilogue(search, path->offset))
        return PATH_GOES_ON;
    return exidx_unwind(search->context, path->offset - 1, path);
}

/* A jump through any other register may be a switch. */
static PathStep jump_through(CodePath *path, unsigned reg) {
    bool leaves = reg == REG_LR || reg == REG_IP || reg == REG_PC;
    return leaves ? path_return(path, REG_LR) : PATH_IS_LOST;
}

static PathStep move(CodePath *path, unsigned target, unsigned source, int32_t offset) {
    if (target == REG_PC)
        return source == REG_LR ? path_return(path, REG_LR) : PATH_IS_LOST;
    path_add(path, target, source, offset);
    return PATH_GOES_ON;
}

static PathStep overwrite(CodePath *path, unsigned target) {
    if (target == REG_SP)
        path_forget(path, REG_SP);
    return target == REG_PC ? PATH_IS_LOST : PATH_GOES_ON;
}

static PathStep push_or_pop(CodePath *path, bool is_pop, unsigned registers) {
    if (is_pop) {
        arm_pop(path, registers);
        return registers >> REG_PC ? path_return(path, REG_PC) : PATH_GOES_ON;
    }
    for (unsigned i = N_REGS; i-- > 0;) {
        if (!(registers >> i & 1))
            continue;
        path_transfer(path, false, i, -4);
        path_add(path, REG_SP, REG_SP, -4);
    }
    return PATH_GOES_ON;
}

/* ARM's encoding of ldm and stm, which is also Thumb's with the halves in order. */
static PathStep transfer_many(CodePath *path, uint32_t word) {
    unsigned form = word >> 16 & 0x1ff;
    if (form == 0x0bd || form == 0x12d)
        return push_or_pop(path, form == 0x0bd, word & 0xffff);
    return (word & 0x108000) == 0x108000 ? PATH_IS_LOST : PATH_GOES_ON;
}

typedef struct {
    bool is_load, adds_first, is_upward, writes_back;
    unsigned base, first, second, distance; /* second is REG_NONE for one word. */
} Access;

static PathStep transfer(CodePath *path, Access access) {
    bool jumps = access.is_load && access.first == REG_PC;
    if (access.base != REG_SP) /* A PLT entry loads its target through ip. */
        return !jumps                  ? PATH_GOES_ON
               : access.base == REG_IP ? path_return(path, REG_LR)
                                       : PATH_IS_LOST;
    int32_t offset = access.is_upward ? (int32_t)access.distance : -(int32_t)access.distance;
    path_transfer(path, access.is_load, access.first, access.adds_first ? offset : 0);
    if (access.second < REG_PC)
        path_transfer(path, access.is_load, access.second, (access.adds_first ? offset : 0) + 4);
    if (access.writes_back)
        path_add(path, REG_SP, REG_SP, offset);
    return jumps ? path_return(path, REG_PC) : PATH_GOES_ON;
}

static bool moves_vector_registers(CodePath *path, uint32_t word) {
    bool is_push = (word & 0x0fbf0e00) == 0x0d2d0a00, is_pop = (word & 0x0fbf0e00) == 0x0cbd0a00;
    if (is_push || is_pop)
        path_add(path, REG_SP, REG_SP, (is_push ? -4 : 4) * (int32_t)(word & 0xff));
    return is_push || is_pop;
}

static uint32_t rotate_right(uint32_t value, unsigned count) {
    return value >> count | value << (-count & 31);
}

static PathStep decode_arm(CodeSearch *search, CodePath *path) {
    uint32_t word = read_code(search, path->offset, 4);
    unsigned source = word >> 16 & 15, target = word >> 12 & 15, operation = word >> 21 & 15;
    bool before = word >> 24 & 1, upward = word >> 23 & 1, back = !before || (word >> 21 & 1);
    path->offset += 4;
    if (word >> 28 > ALWAYS)
        return word >> 25 == 0x7d ? call(search, path) : PATH_GOES_ON;
    if (word >> 28 != ALWAYS)
        path_branch(search, path, path->offset);
    if ((word & 0x0f000000) == 0x0b000000 || (word & 0x0ffffff0) == 0x012fff30)
        return call(search, path);
    if ((word & 0x0f000000) == 0x0a000000) {
        path->offset += 4 + (int64_t)sign_extend(word, 24) * 4;
        return PATH_GOES_ON;
    }
    if ((word & 0x0ffffff0) == 0x012fff10)
        return jump_through(path, word & 15);
    if ((word & 0x0e000000) == 0x08000000)
        return transfer_many(path, word);
    if (word == 0xe5bef008) /* The head of the PLT, which has pushed lr, enters the resolver. */
        return push_or_pop(path, true, 1 << REG_PC);
    if ((word & 0x0e400000) == 0x04000000)
        return transfer(path, (Access){word >> 20 & 1, before, upward, back, source, target,
                                       REG_NONE, word & 0xfff});
    if ((word & 0x0e5000d0) == 0x004000d0) /* ldrd, strd */
        return transfer(path, (Access){!(word & 0x20), before, upward, back, source, target,
                                       target + 1, (word >> 4 & 0xf0) | (word & 15)});
    if ((word & 0x0fef0ff0) == 0x01a00000)
        return move(path, target, word & 15, 0);
    if ((word & 0x0e000000) == 0x02000000 && (operation == 2 || operation == 4)) { /* sub, add */
        uint32_t amount = rotate_right(word & 0xff, word >> 7 & 30);
        return move(path, target, source, (int32_t)(operation == 2 ? -amount : amount));
    }
    if ((word & 0x0ff000f0) == 0x07f000f0) /* udf */
        return PATH_IS_LOST;
    bool computes = (word & 0x0c000000) == 0 && operation / 4 != 2;
    bool loads = (word & 0x0e500010) == 0x06100000;
    return !moves_vector_registers(path, word) && (computes || loads) ? overwrite(path, target)
                                                                      : PATH_GOES_ON;
}

static PathStep decode_wide_branch(CodeSearch *search, CodePath *path, uint32_t word) {
    uint32_t sign = word >> 26 & 1, j1 = word >> 13 & 1, j2 = word >> 11 & 1;
    uint32_t low = (word & 0x7ff) << 1;
    if (word & 0x4000)
        return call(search, path);
    if (word & 0x1000)
        path->offset += sign_extend(sign << 24 | (uint32_t)(j1 == sign) << 23 |
                                        (uint32_t)(j2 == sign) << 22 | (word >> 4 & 0x3ff000) | low,
                                    25);
    else if ((word >> 22 & 15) < ALWAYS)
        path_branch(
            search, path,
            path->offset +
                sign_extend(sign << 20 | j2 << 19 | j1 << 18 | (word >> 4 & 0x3f000) | low, 21));
    return PATH_GOES_ON;
}

static PathStep decode_wide_constant(CodePath *path, uint32_t word) {
    unsigned source = word >> 16 & 15, target = word >> 8 & 15, operation = word >> 21 & 31;
    uint32_t amount = (word >> 15 & 0x800) | (word >> 4 & 0x700) | (word & 0xff);
    bool is_plain = operation == 16 || operation == 21, adds = operation == 8 || operation == 16;
    if (target == REG_PC) /* A comparison. */
        return PATH_GOES_ON;
    if (!is_plain && ((!adds && operation != 13) || (amount > 0xff && amount < 0x400)))
        return overwrite(path, target);
    if (!is_plain && amount > 0xff)
        amount = rotate_right(0x80 | (amount & 0x7f), amount >> 7);
    return move(path, target, source, (int32_t)(adds ? amount : -amount));
}

static PathStep decode_wide_thumb(CodeSearch *search, CodePath *path, uint32_t word) {
    unsigned base = word >> 16 & 15, first = word >> 12 & 15, second = word >> 8 & 15;
    bool is_load = word >> 20 & 1;
    if ((word & 0xf8000000) == 0xf0000000)
        return word & 0x8000 ? decode_wide_branch(search, path, word)
                             : decode_wide_constant(path, word);
    if ((word & 0xfe400000) == 0xe8000000)
        return transfer_many(path, word);
    if ((word & 0xfff0ffe0) == 0xe8d0f000) /* tbb, tbh */
        return PATH_IS_LOST;
    if ((word & 0xfe400000) == 0xe8400000 && (word & 0x01200000)) /* ldrd, strd */
        return transfer(path, (Access){is_load, word >> 24 & 1, word >> 23 & 1, word >> 21 & 1,
                                       base, first, second, (word & 0xff) * 4});
    if ((word & 0xffe00000) == 0xf8c00000)
        return transfer(path,
                        (Access){is_load, true, true, false, base, first, REG_NONE, word & 0xfff});
    if ((word & 0xffe00800) == 0xf8400800)
        return transfer(path, (Access){is_load, word >> 10 & 1, word >> 9 & 1, word >> 8 & 1, base,
                                       first, REG_NONE, word & 0xff});
    if ((word & 0xfff00000) == 0xf8500000)
        return overwrite(path, first);
    if ((word & 0xfe000000) == 0xea000000 && second != REG_PC)
        return overwrite(path, second);
    if (word >> 28 == ALWAYS)
        moves_vector_registers(path, word);
    return PATH_GOES_ON;
}

static bool is_wide(uint32_t half) {
    return half >= 0xe800;
}

static void branch_past_if_block(CodeSearch *search, const CodePath *path, unsigned mask) {
    uint64_t end = path->offset;
    for (; mask & 15; mask <<= 1)
        end += is_wide(read_code(search, end, 2)) ? 4 : 2;
    path_branch(search, path, end);
}

/* libgcc divides by jumping into an unrolled loop: "adr rA, loop; add.w rN, rA, rN, lsl #4;
 * mov.w rA, #0; mov pc, rN". Every entry has the same frame, so the first stands for all. */
static PathStep enter_unrolled_loop(const CodeSearch *search, CodePath *path, unsigned reg) {
    uint64_t start = path->offset - 12;
    uint32_t adr = read_code(search, start, 2), base = adr >> 8 & 7;
    if ((adr & 0xf800) != 0xa000 ||
        read_code(search, start + 2, 4) != (0x1000eb00 | reg << 24 | reg << 16 | base) ||
        read_code(search, start + 6, 4) != (0xf04f | base << 24))
        return PATH_IS_LOST;
    path->offset = (start + 4) / 4 * 4 + (uint64_t)(adr & 0xff) * 4;
    return PATH_GOES_ON;
}

static PathStep decode_thumb(CodeSearch *search, CodePath *path) {
    uint64_t at = path->offset;
    uint32_t half = read_code(search, at, 2);
    path->offset += is_wide(half) ? 4 : 2;
    if (is_wide(half))
        return decode_wide_thumb(search, path, half << 16 | read_code(search, at + 2, 2));
    unsigned low = half >> 8 & 7, target = (half >> 4 & 8) | (half & 7), source = half >> 3 & 15;
    int32_t byte = (int32_t)(half & 0xff);
    bool is_second_form = half & 0x800;
    if ((half & 0xf600) == 0xb400)
        return push_or_pop(path, is_second_form,
                           byte | (half >> 8 & 1) << (is_second_form ? REG_PC : REG_LR));
    if ((half & 0xff00) == 0xb000)
        return move(path, REG_SP, REG_SP, (byte & 0x7f) * (byte & 0x80 ? -4 : 4));
    if ((half & 0xf800) == 0xa800)
        return move(path, low, REG_SP, byte * 4);
    if ((half & 0xf000) == 0x3000)
        return move(path, low, low, is_second_form ? -byte : byte);
    if ((half & 0xffc7) == 0x4687)
        return enter_unrolled_loop(search, path, source);
    if ((half & 0xff00) == 0x4600)
        return move(path, target, source, 0);
    if ((half & 0xff00) == 0x4400)
        return overwrite(path, target);
    if ((half & 0xff00) == 0x4700)
        return half & 0x80 ? call(search, path) : jump_through(path, source);
    if ((half & 0xff00) == 0xde00) /* udf */
        return PATH_IS_LOST;
    if ((half & 0xf000) == 0x9000 && low >= 4)
        path_transfer(path, is_second_form, low, byte * 4);
    else if ((half & 0xf500) == 0xb100) /* cbz */
        path_branch(search, path, at + 4 + ((half >> 3 & 0x40) | (half >> 2 & 0x3e)));
    else if ((half & 0xff00) == 0xbf00 && (half & 15))
        branch_past_if_block(search, path, half & 15);
    else if (half >= 0xd000 && half < 0xde00)
        path_branch(search, path, at + 4 + (int64_t)sign_extend(half, 8) * 2);
    else if (half >= 0xe000)
        path->offset = at + 4 + (int64_t)sign_extend(half, 11) * 2;
    return PATH_GOES_ON;
}

/* A sample lacks the status register, and a stripped file its mapping symbols. But most ARM words
 * start with the condition "always" and a common operation, and hardly any pair of Thumb's does. */
static bool is_thumb(const CodeSearch *search, uint64_t offset) {
    if (offset % 4 != 0)
        return true;
    int lead = 0;
    for (int64_t distance = 0; distance < WIDEST_VOTE && ABS(lead) < 3; distance++) {
        int64_t words = distance % 2 ? -(distance + 1) / 2 : distance / 2;
        uint32_t top = read_code(search, offset + 4 * words, 4) >> 24;
        lead += top >= 0xe0 && top <= 0xe5 ? 2 : top >> 4 != ALWAYS && top >> 4 > 1 ? -1 : 0;
    }
    return lead <= 0;
}

/* clone() calls a thread's function and then makes the system call exit. */
static bool ends_thread(const CodeSearch *search, uint64_t offset) {
    uint32_t first = read_code(search, offset, 4);
    return (first == 0x0701f04f && read_code(search, offset + 4, 2) == 0xdf00) ||
           (first == 0xe3a07001 && read_code(search, offset + 4, 4) == 0xef000000);
}

bool code_follows_system_call(const uint8_t *file, size_t size, uint64_t offset) {
    return code_read(file, size, offset - 2, 2) == 0xdf00 ||
           code_read(file, size, offset - 4, 4) == 0xef000000;
}

#ifdef __arm__
bool code_may_be_early(const uint8_t *file, size_t size, uint64_t offset) {
    CodePath unused = path_start(offset);
    uint32_t before = code_read(file, size, offset - 4, 4);
    uint32_t around = code_read(file, size, offset - 2, 4);
    return moves_vector_registers(&unused, before) ||
           moves_vector_registers(&unused, rotate_right(before, 16)) ||
           moves_vector_registers(&unused, rotate_right(around, 16));
}
#endif

bool code_rule(const uint8_t *file, size_t size, uint64_t offset, bool after_call, Rule *ret) {
    g_autoptr(GBytes) bytes = g_bytes_new_static(file, size);
    g_autoptr(ElfFile) elf = NULL;
    if (elf_file_open_bytes(bytes, &elf) < 0)
        return false;
    CodeSearch search = {.file = file, .size = size, .context = elf};
    if (after_call && ends_thread(&search, offset)) {
        *ret = (Rule){.kind = RULE_OUTERMOST};
        return true;
    }
    CodePath path = path_start(offset);
    if ((after_call && !starts_epilogue(&search, offset)) ||
        !code_search(&search, is_thumb(&search, offset) ? decode_thumb : decode_arm, &path)) {
        /* Code that never returns, or a switch: neither is a prologue or an epilogue. */
        path = path_start(offset);
        if (exidx_unwind(elf, offset - after_call, &path) != PATH_RETURNS)
            return false;
    }
    /* Only the C library's return from a signal has a saved stack pointer. */
    bool is_signal = path.value[REG_SP].kind == TERM_LOADED;
    path_to_rule(&path, is_signal ? UINT64_MAX : PRESERVED, ret);
    ret->flags = is_signal ? RULE_SIGNAL_FRAME : 0;
    return true;
}
