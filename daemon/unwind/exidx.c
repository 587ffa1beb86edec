/* The format is that of the Exception Handling ABI for the Arm Architecture. */
#include "daemon/unwind/exidx.h"

enum { CANNOT_UNWIND = 1, ENTRY_SIZE = 8, FINISH = 0xb0 };
#define IS_COMPACT(word) ((word) >> 31)

/* Instructions are bytes, from the top of each word down. */
typedef struct {
    const ElfFile *file;
    uint32_t address;
    unsigned at, end;
} Program;

static uint32_t word_at(const ElfFile *file, uint32_t address) {
    size_t size = 0;
    uint64_t offset;
    const uint8_t *bytes = (const void *)elf_rawfile(elf_file_elf(file), &size);
    return elf_file_address_to_offset(file, address, &offset) ? code_read(bytes, size, offset, 4)
                                                              : 0;
}

static uint32_t relative_address_at(const ElfFile *file, uint32_t address) {
    return address + (uint32_t)sign_extend(word_at(file, address), 31);
}

/* The address of the last entry that starts at or before `address`, or 0. */
static uint32_t find_entry(const ElfFile *file, uint32_t address) {
    GElf_Phdr table;
    for (int i = 0; gelf_getphdr(elf_file_elf(file), i, &table); i++) {
        if (table.p_type != PT_ARM_EXIDX || table.p_filesz < ENTRY_SIZE)
            continue;
        uint32_t entry = table.p_vaddr;
        for (uint32_t left = table.p_filesz / ENTRY_SIZE; left > 1; left -= left / 2)
            if (relative_address_at(file, entry + left / 2 * ENTRY_SIZE) <= address)
                entry += left / 2 * ENTRY_SIZE;
        return relative_address_at(file, entry) <= address ? entry : 0;
    }
    return 0;
}

static bool find_program(const ElfFile *file, uint32_t address, Program *ret) {
    uint32_t entry = find_entry(file, address), at = entry + 4;
    if (entry == 0 || word_at(file, at) == CANNOT_UNWIND)
        return false;
    if (!IS_COMPACT(word_at(file, at)))
        at = relative_address_at(file, at);
    uint32_t head = word_at(file, at);
    unsigned personality = head >> 24 & 15;
    if (!IS_COMPACT(head)) /* A routine such as C++'s, whose data starts with the instructions. */
        *ret = (Program){file, at + 4, 1, 4 + 4 * (word_at(file, at + 4) >> 24)};
    else if (personality == 0)
        *ret = (Program){file, at, 1, 4};
    else
        *ret = (Program){file, at, 2, 4 + 4 * (head >> 16 & 0xff)};
    return head != 0 && (!IS_COMPACT(head) || personality <= 2);
}

static unsigned next_byte(Program *program) {
    unsigned at = program->at++;
    return at < program->end
               ? word_at(program->file, program->address + at / 4 * 4) >> (24 - at % 4 * 8) & 0xff
               : FINISH;
}

static int32_t next_uleb128(Program *program) {
    int32_t value = 0;
    for (unsigned shift = 0, byte = 0x80; (byte & 0x80) && shift < 28; shift += 7) {
        byte = next_byte(program);
        value |= (int32_t)(byte & 0x7f) << shift;
    }
    return value;
}

void arm_pop(CodePath *path, unsigned registers) {
    int32_t size = 0, sp_slot = -1;
    for (unsigned i = 0; i < N_REGS; i++) {
        if (!(registers >> i & 1))
            continue;
        if (i == REG_SP)
            sp_slot = size;
        else
            path_transfer(path, true, i, size);
        size += 4;
    }
    if (sp_slot >= 0)
        path_transfer(path, true, REG_SP, sp_slot);
    else
        path_add(path, REG_SP, REG_SP, size);
}

static bool execute(Program *program, unsigned op, CodePath *path) {
    int32_t skipped = 0;
    if (op < 0x80) {
        skipped = (op & 0x40 ? -4 : 4) * (int32_t)((op & 0x3f) + 1);
    } else if (op < 0x90) {
        unsigned registers = ((op & 15) << 8 | next_byte(program)) << 4;
        arm_pop(path, registers);
        return registers != 0;
    } else if (op < 0xa0) {
        path_add(path, REG_SP, op & 15, 0);
    } else if (op < FINISH) {
        arm_pop(path, ((2U << (op & 7)) - 1) << 4 | (op >> 3 & 1) << REG_LR);
    } else if (op == 0xb1) {
        arm_pop(path, next_byte(program) & 15);
    } else if (op == 0xb2) {
        skipped = 0x204 + 4 * next_uleb128(program);
    } else if (op == 0xb3 || op == 0xc8 || op == 0xc9) { /* Floating-point registers. */
        skipped = 8 * (int32_t)((next_byte(program) & 15) + 1) + (op == 0xb3 ? 4 : 0);
    } else if ((op & 0xf8) == 0xb8 || (op & 0xf8) == 0xd0) {
        skipped = 8 * (int32_t)((op & 7) + 1) + (op < 0xd0 ? 4 : 0);
    } else {
        return false;
    }
    path_add(path, REG_SP, REG_SP, skipped);
    return true;
}

PathStep exidx_unwind(const ElfFile *file, uint64_t offset, CodePath *path) {
    uint64_t address;
    Program program;
    if (!elf_file_offset_to_address(file, offset, &address) ||
        !find_program(file, address, &program))
        return PATH_IS_LOST;
    for (unsigned op; (op = next_byte(&program)) != FINISH;)
        if (!execute(&program, op, path))
            return PATH_IS_LOST;
    return path_return(path, path->value[REG_PC].kind == TERM_UNKNOWN ? REG_LR : REG_PC);
}
