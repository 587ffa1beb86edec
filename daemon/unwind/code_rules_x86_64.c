/* Every program has a little code with no table entry: _init, _fini, the C runtime's stubs, some
 * linkers' PLTs and the end of clone(). Each is often the first to touch its page, so together they
 * hold a few percent of the samples of short processes. Hand-written assembly may have none either.
 *
 * A frame-pointer step there would silently skip a caller. Instead the code is followed to a
 * return, counting what it pops on the way. An instruction that is not understood ends the attempt.
 */
#include "daemon/unwind/code_rules.h"

#include <glib.h>

#include "common/cursor.h"

enum { MAX_INSTRUCTIONS = 2000, MAX_BRANCHES = 64, MAX_PUSHED = 16 };
/* As instructions number registers. */
enum { CODE_SP = 4, CODE_BP = 5, NO_REGISTER = -1 };

static const uint8_t dwarf_number[16] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};

/* A register's value at the start, plus an offset. */
typedef struct {
    uint8_t base;
    int32_t offset;
} Place;

typedef struct {
    uint64_t offset;
    Place sp, bp;
    bool bp_known;
    bool after_call;
    uint16_t restored; /* Registers popped from slots that were filled before the start. */
    Place saved[16];
    Place pushed[MAX_PUSHED]; /* Slots filled since. */
    unsigned n_pushed;
} Path;

typedef struct {
    unsigned opcode; /* 0x0fXX for two-byte opcodes and 0x38XX or 0x3aXX for three. */
    uint8_t rex;
    int reg, rm; /* rm is NO_REGISTER for a memory operand. */
    bool rip_relative, is_at_bp;
    int64_t immediate;
} Instruction;

/* For each one-byte opcode. m: ModRM; b, z: an immediate of a byte, or of the operand's size; B, Z:
 * both; w: two bytes; .: neither; x: not followed. */
static const char one_byte_forms[] = "mmmmbzxxmmmmbzxx"
                                     "mmmmbzxxmmmmbzxx"
                                     "mmmmbzxxmmmmbzxx"
                                     "mmmmbzxxmmmmbzxx"
                                     "xxxxxxxxxxxxxxxx"
                                     "................"
                                     "xxxmxxxxzZbBxxxx"
                                     "bbbbbbbbbbbbbbbb"
                                     "BZxBmmmmmmmmxmxx"
                                     "....xx....xxxxxx"
                                     "xxxx....bz......"
                                     "bbbbbbbbzzzzzzzz"
                                     "BBw.xxBZx.xxxxxx"
                                     "mmmmxxxxxxxxxxxx"
                                     "xxxxxxxxzzxbxxxx"
                                     "xxxxx.mm..xx..mm";

static char form_of(unsigned opcode) {
    uint8_t low = opcode & 0xff;
    if (opcode <= 0xff)
        return one_byte_forms[opcode];
    if (opcode >> 8 != 0x0f)
        return opcode >> 8 == 0x3a ? 'B' : 'm';
    if (low >= 0x80 && low <= 0x8f)
        return 'z';
    if (low == 0x05 || low == 0xa2 || (low >= 0xc8 && low <= 0xcf))
        return '.';
    if ((low >= 0x70 && low <= 0x73) || low == 0xa4 || low == 0xac || low == 0xba || low == 0xc2 ||
        (low >= 0xc4 && low <= 0xc6))
        return 'B';
    bool plain = (low >= 0x10 && low <= 0x1f) || (low >= 0x28 && low <= 0x2f) ||
                 (low >= 0x40 && low <= 0x9f && low != 0x77) || low == 0xa3 || low == 0xa5 ||
                 (low >= 0xab && low != 0xb9 && low != 0xff);
    return plain ? 'm' : 'x';
}

static bool read_signed(Cursor *code, size_t size, int64_t *ret) {
    uint64_t bits = 0;
    if (!cursor_copy(code, &bits, size))
        return false;
    unsigned spare = 64 - 8 * size;
    *ret = size ? (int64_t)(bits << spare) >> spare : 0;
    return true;
}

static bool decode_operands(Cursor *code, Instruction *instruction) {
    uint8_t modrm, sib = 0;
    if (!cursor_read(code, &modrm))
        return false;
    unsigned mode = modrm >> 6, rm = modrm & 7;
    instruction->reg = ((modrm >> 3) & 7) | (instruction->rex & 4 ? 8 : 0);
    if (mode == 3) {
        instruction->rm = rm | (instruction->rex & 1 ? 8 : 0);
        return true;
    }
    if (rm == 4 && !cursor_read(code, &sib))
        return false;
    instruction->rip_relative = mode == 0 && rm == 5;
    bool is_long = mode == 2 || instruction->rip_relative || (mode == 0 && (sib & 7) == 5);
    int64_t displacement = 0;
    bool is_read = read_signed(code, is_long ? 4 : mode, &displacement);
    instruction->is_at_bp =
        mode == 1 && rm == CODE_BP && !(instruction->rex & 1) && displacement == 0;
    return is_read;
}

static bool decode_opcode(Cursor *code, Instruction *instruction, bool *ret_narrow) {
    static const uint8_t prefixes[] = {0x2e, 0x3e, 0x64, 0x65, 0x66, 0xf0, 0xf2, 0xf3};
    uint8_t byte, escape = 0;
    do {
        if (!cursor_read(code, &byte))
            return false;
        *ret_narrow |= byte == 0x66;
    } while (memchr(prefixes, byte, sizeof(prefixes)));
    if ((byte & 0xf0) == 0x40) {
        instruction->rex = byte;
        if (!cursor_read(code, &byte))
            return false;
    }
    while ((escape == 0 && byte == 0x0f) || (escape == 0x0f && (byte == 0x38 || byte == 0x3a))) {
        escape = byte;
        if (!cursor_read(code, &byte))
            return false;
    }
    instruction->opcode = (unsigned)escape << 8 | byte;
    return true;
}

static bool decode(Cursor *code, Instruction *ret) {
    *ret = (Instruction){.reg = NO_REGISTER, .rm = NO_REGISTER};
    bool narrow = false;
    if (!decode_opcode(code, ret, &narrow))
        return false;
    char form = form_of(ret->opcode);
    if (form == 'x' || (strchr("mBZ", form) && !decode_operands(code, ret)))
        return false;
    if ((ret->opcode == 0xf6 || ret->opcode == 0xf7) && (ret->reg & 7) < 2)
        form = ret->opcode == 0xf6 ? 'B' : 'Z';
    size_t size = g_ascii_tolower(form) == 'b' ? 1 : form == 'w' ? 2 : 0;
    if (g_ascii_tolower(form) == 'z')
        size = narrow && !(ret->rex & 8) && ret->opcode != 0xe8 ? 2 : 4;
    if ((ret->opcode & ~7U) == 0xb8 && (ret->rex & 8))
        size = 8;
    return read_signed(code, size, &ret->immediate);
}

static bool push(Path *path) {
    path->sp.offset -= 8;
    if (path->n_pushed == MAX_PUSHED)
        return false;
    path->pushed[path->n_pushed++] = path->sp;
    return true;
}

static bool was_pushed(const Path *path) {
    for (unsigned i = 0; i < path->n_pushed; i++)
        if (path->pushed[i].base == path->sp.base && path->pushed[i].offset == path->sp.offset)
            return true;
    return false;
}

static bool pop(Path *path, int target) {
    if (!was_pushed(path)) {
        path->restored |= 1U << target;
        path->saved[target] = path->sp;
    }
    path->bp_known &= target != CODE_BP;
    path->sp.offset += 8;
    return target != CODE_SP;
}

/* Follows an instruction that is no jump. False if the stack pointer is lost. */
static bool apply(Path *path, const Instruction *instruction) {
    unsigned opcode = instruction->opcode;
    int reg = instruction->reg, rm = instruction->rm;
    int embedded = (int)(opcode & 7) | (instruction->rex & 1 ? 8 : 0);
    if ((opcode & ~7U) == 0x50 || opcode == 0x68 || opcode == 0x6a ||
        (opcode == 0xff && (reg & 7) == 6))
        return push(path);
    if ((opcode & ~7U) == 0x58)
        return pop(path, embedded);
    if ((opcode == 0x81 || opcode == 0x83) && rm == CODE_SP && (reg == 0 || reg == 5)) {
        path->sp.offset += (int32_t)(reg == 0 ? instruction->immediate : -instruction->immediate);
        return llabs(instruction->immediate) < (1 << 19);
    }
    if (opcode == 0x89 && reg == CODE_SP && rm == CODE_BP) {
        path->bp = path->sp;
        return path->bp_known = true;
    }
    if (opcode == 0xc9 || (opcode == 0x89 && reg == CODE_BP && rm == CODE_SP)) {
        path->sp = path->bp;
        return path->bp_known && (opcode != 0xc9 || pop(path, CODE_BP));
    }
    /* Which operand is written is not worked out: any mention counts. */
    bool reg_extends_opcode = (opcode >= 0x80 && opcode <= 0x83) || opcode == 0x0fba ||
                              (opcode >= 0xc0 && opcode <= 0xff);
    if (reg_extends_opcode || opcode == 0x89)
        reg = NO_REGISTER;
    if ((opcode & ~0xfU) == 0xb0)
        rm = embedded;
    path->bp_known &= reg != CODE_BP && rm != CODE_BP;
    return reg != CODE_SP && rm != CODE_SP;
}

static bool finish(const Path *path, Rule *ret) {
    if (was_pushed(path) || (path->sp.base == CODE_SP && path->sp.offset < 0))
        return false;
    *ret = (Rule){.kind = RULE_STEP,
                  .cfa_register = dwarf_number[path->sp.base],
                  .cfa_offset = path->sp.offset + 8};
    for (int i = 0; i < 16; i++)
        if (path->restored & (1U << i))
            ret->steps[ret->n_recovered++] = (RuleStep){.how = SAVED_AT_REGISTER,
                                                        .target = dwarf_number[i],
                                                        .base = dwarf_number[path->saved[i].base],
                                                        .offset = path->saved[i].offset};
    ret->steps[ret->n_recovered++] =
        (RuleStep){.how = SAVED_AT_CFA, .target = REG_PC, .offset = -8};
    return true;
}

/* After a call that never returns come padding and another function. */
static bool may_follow_call(const Instruction *instruction) {
    unsigned opcode = instruction->opcode;
    return opcode != 0x90 && opcode != 0x0f1f && opcode != 0x0f1e && (opcode & ~7U) != 0x50 &&
           !(instruction->rm == CODE_SP && instruction->reg == 5);
}

typedef struct {
    const uint8_t *file;
    size_t size;
    GHashTable *visited;
    Path branches[MAX_BRANCHES];
    unsigned n_branches;
    Rule if_tail_call;
} Search;

static bool visit(Search *search, uint64_t offset) {
    return offset < search->size && g_hash_table_size(search->visited) < MAX_INSTRUCTIONS &&
           g_hash_table_add(search->visited, GSIZE_TO_POINTER(offset));
}

/* The return address lies just above a frame record, so it is enough to see one made, or left by
 * `mov (%rbp),%rbp`. Further on, the count may be upset by a callee that pops its arguments. */
static bool finish_at_record(const Path *so_far, const uint8_t *end, const Instruction *instruction,
                             Rule *ret) {
    bool leaves = instruction->opcode == 0x8b && instruction->reg == CODE_BP &&
                  instruction->is_at_bp && so_far->bp_known;
    bool makes = instruction->opcode == 0x89 && so_far->offset >= 4 &&
                 memcmp(end - 4, "\x55\x48\x89\xe5", 4) == 0;
    if (!leaves && !makes)
        return false;
    Path path = *so_far;
    path.sp = leaves ? path.bp : path.sp;
    return pop(&path, CODE_BP) && finish(&path, ret);
}

static bool follow(Search *search, Path path, Rule *ret) {
    while (visit(search, path.offset)) {
        Cursor code = {search->file + path.offset, search->size - path.offset};
        Instruction instruction;
        if (!decode(&code, &instruction) || (path.after_call && !may_follow_call(&instruction)))
            return false;
        unsigned opcode = instruction.opcode;
        int extension = opcode == 0xff ? instruction.reg & 7 : -1;
        path.offset = code.at - search->file;
        if (finish_at_record(&path, code.at, &instruction, ret))
            return true;
        path.after_call = opcode == 0xe8 || extension == 2;
        /* A jump through the GOT, or after leaving a frame, is a tail call. Another may be a
         * switch. */
        if (opcode == 0xc3 || opcode == 0xc2 ||
            (extension == 4 && (instruction.rip_relative || path.restored & 1U << CODE_BP)))
            return finish(&path, ret);
        if (extension == 4) {
            if (instruction.rm != NO_REGISTER && search->if_tail_call.kind == RULE_NONE)
                finish(&path, &search->if_tail_call);
            return false;
        }
        if (opcode == 0xe9 || opcode == 0xeb) {
            path.offset += instruction.immediate;
        } else if ((opcode & ~0xfU) == 0x70 || (opcode & ~0xfU) == 0x0f80) {
            if (search->n_branches < MAX_BRANCHES) {
                search->branches[search->n_branches] = path;
                search->branches[search->n_branches++].offset += instruction.immediate;
            }
        } else if (!path.after_call && !apply(&path, &instruction)) {
            return false;
        }
    }
    return false;
}

static bool has_bytes(const uint8_t *file, size_t size, uint64_t offset, const char *bytes) {
    size_t length = strlen(bytes);
    return offset <= size && length <= size - offset && memcmp(file + offset, bytes, length) == 0;
}

bool code_follows_system_call(const uint8_t *file, size_t size, uint64_t offset) {
    return has_bytes(file, size, offset - 2, "\x0f\x05");
}

bool code_rule(const uint8_t *file, size_t size, uint64_t offset, bool after_call, Rule *ret) {
    g_autofree Search *search = g_new(Search, 1);
    g_autoptr(GHashTable) visited = search->visited = g_hash_table_new(NULL, NULL);
    search->n_branches = 0;
    search->if_tail_call.kind = RULE_NONE;
    search->file = file;
    search->size = size;
    search->branches[search->n_branches++] = (Path){.offset = offset,
                                                    .sp = {CODE_SP, 0},
                                                    .bp = {CODE_BP, 0},
                                                    .bp_known = true,
                                                    .after_call = after_call};
    while (search->n_branches > 0) {
        if (!follow(search, search->branches[--search->n_branches], ret))
            continue;
        if (has_bytes(file, size, offset - 2, "\x0f\x05\x48\x85\xc0")) /* syscall; test rax, rax */
            ret->flags |= RULE_AFTER_CLONE;
        return true;
    }
    if (after_call || search->if_tail_call.kind == RULE_NONE)
        return false;
    *ret = search->if_tail_call;
    ret->flags = RULE_IF_GENERATED_CALLER;
    return true;
}
