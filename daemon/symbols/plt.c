/* Names for the stubs through which a program calls other files. Linkers lay them out in different
 * orders, so each stub is decoded: it jumps through a slot, and the slot's relocation has the name.
 */
#include "common/table.h"
#include "daemon/symbols/functions.h"

typedef struct {
    uint64_t address;
    const char *name;
} Slot;

/* Sets the slot through which the code at `address` jumps, if it is the jump of a stub. */
typedef bool (*StubDecoder)(const ElfFile *file, const uint8_t *code, size_t size, uint64_t address,
                            uint64_t *ret_slot);

/* jmp *SLOT(%rip) */
static bool decode_x86_64(const ElfFile *file, const uint8_t *code, size_t size, uint64_t address,
                          uint64_t *ret_slot) {
    if (size < 6 || code[0] != 0xff || code[1] != 0x25)
        return false;
    *ret_slot = address + 6 + (uint64_t)(int32_t)elf_file_number(file, code + 2, 4);
    return true;
}

/* adrp x16, PAGE; ldr x17, [x16, #OFFSET] */
static bool decode_aarch64(const ElfFile *file, const uint8_t *code, size_t size, uint64_t address,
                           uint64_t *ret_slot) {
    if (size < 8)
        return false;
    uint32_t adrp = elf_file_number(file, code, 4), ldr = elf_file_number(file, code + 4, 4);
    if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211)
        return false;
    int32_t pages = (int32_t)((((adrp >> 5) & 0x7ffff) << 2 | ((adrp >> 29) & 3)) << 11) >> 11;
    *ret_slot = (address & ~UINT64_C(0xfff)) + (uint64_t)pages * 4096 + ((ldr >> 10) & 0xfff) * 8;
    return true;
}

/* add ip, pc, #HIGH; add ip, ip, #MIDDLE; ldr pc, [ip, #LOW]! */
static bool decode_arm(const ElfFile *file, const uint8_t *code, size_t size, uint64_t address,
                       uint64_t *ret_slot) {
    if (size < 12)
        return false;
    uint32_t high = elf_file_number(file, code, 4) ^ 0xe28fc600;
    uint32_t middle = elf_file_number(file, code + 4, 4) ^ 0xe28cca00;
    uint32_t low = elf_file_number(file, code + 8, 4) ^ 0xe5bcf000;
    *ret_slot = (uint32_t)(address + 8 + (high << 20) + (middle << 12) + low);
    return high <= 0xff && middle <= 0xff && low <= 0xfff;
}

typedef struct {
    uint16_t machine;
    StubDecoder decode;
    uint8_t step;
    uint8_t stub_size; /* 0 if stubs are cells of one size, with the jump anywhere inside. */
    uint32_t jump_slot, global_data, indirect; /* Types of relocation. */
} Architecture;

static const Architecture architectures[] = {
    {EM_X86_64, decode_x86_64, 1, 0, R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT, R_X86_64_IRELATIVE},
    {EM_AARCH64, decode_aarch64, 4, 16, R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT,
     R_AARCH64_IRELATIVE},
    {EM_ARM, decode_arm, 4, 12, R_ARM_JUMP_SLOT, R_ARM_GLOB_DAT, R_ARM_IRELATIVE},
};

/* An indirect function's slot is relocated with the address of the function that chooses it. */
static const char *name_at(const GArray *functions, uint64_t address) {
    const Function *best = NULL;
    for (guint i = 0; i < functions->len; i++) {
        const Function *function = &g_array_index(functions, Function, i);
        if (function->start == address && function->name &&
            (!best || function_is_better(function, best)))
            best = function;
    }
    return best ? best->name : NULL;
}

static void add_slots(Table *slots, const GArray *functions, Elf *elf, Elf_Scn *section,
                      const Architecture *architecture) {
    enum { MAX_INDIRECT = 512 };
    GElf_Shdr header, symbols_header = {0};
    if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_ALLOC) ||
        (header.sh_type != SHT_RELA && header.sh_type != SHT_REL))
        return;
    Elf_Scn *symbols = elf_getscn(elf, header.sh_link);
    gelf_getshdr(symbols, &symbols_header);
    Elf_Data *data = elf_getdata(section, NULL), *symbol_data = elf_getdata(symbols, NULL);
    GElf_Rela relocation;
    for (int i = 0, n_indirect = 0; elf_relocation(data, i, &relocation); i++) {
        uint32_t type = GELF_R_TYPE(relocation.r_info);
        Slot slot = {.address = relocation.r_offset};
        GElf_Sym symbol;
        if (type == architecture->indirect && n_indirect++ < MAX_INDIRECT)
            slot.name = name_at(functions, relocation.r_addend);
        else if ((type == architecture->jump_slot || type == architecture->global_data) &&
                 gelf_getsym(symbol_data, GELF_R_SYM(relocation.r_info), &symbol))
            slot.name = elf_strptr(elf, symbols_header.sh_link, symbol.st_name);
        if (slot.name && *slot.name)
            table_intern(slots, &slot);
    }
}

static void add_stubs(GArray *functions, const ElfFile *file, const char *section_name,
                      const Architecture *architecture, const Table *slots) {
    GElf_Shdr header;
    Elf_Data *data = elf_rawdata(elf_file_section(file, section_name, &header), NULL);
    if (!data || !data->d_buf)
        return;
    const uint8_t *code = data->d_buf;
    /* A bare jump and its padding take 8 bytes; anything before the jump makes that 16. */
    bool bare = data->d_size >= 8 && code[0] == 0xff && code[1] == 0x25 && code[6] != 0x68;
    uint32_t size = architecture->stub_size ? architecture->stub_size : bare ? 8 : 16;
    for (size_t at = 0; at < data->d_size; at += architecture->step) {
        uint64_t address;
        if (!architecture->decode(file, code + at, data->d_size - at, header.sh_addr + at,
                                  &address))
            continue;
        uint32_t slot = table_find(slots, &address);
        if (slot == TABLE_NONE)
            continue;
        Function stub = {header.sh_addr + (architecture->stub_size ? at : at - at % size),
                         table_at(slots, Slot, slot)->name, size, RANK_STUB, false};
        g_array_append_val(functions, stub);
    }
}

void functions_from_plt(GArray *functions, const ElfFile *file) {
    static const char *const sections[] = {".plt", ".plt.sec", ".plt.got", ".iplt"};
    const Architecture *architecture = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(architectures); i++)
        if (architectures[i].machine == elf_file_header(file)->e_machine)
            architecture = &architectures[i];
    if (!architecture)
        return;
    Elf *elf = elf_file_elf(file);
    Table slots = {.row_size = sizeof(Slot), .key_size = sizeof(uint64_t)};
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        add_slots(&slots, functions, elf, section, architecture);
    for (size_t i = 0; i < G_N_ELEMENTS(sections); i++)
        add_stubs(functions, file, sections[i], architecture, &slots);
    table_clear(&slots);
}
