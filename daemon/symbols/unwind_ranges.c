/* Where stripped functions begin and end, from the unwind tables that stripping leaves. */
#include <dwarf.h>

#include "common/cursor.h"
#include "daemon/symbols/functions.h"

enum { POINTER_FORMAT = 0x0f, POINTER_BASE = 0x70, EXIDX_CANNOT_UNWIND = 1, EXIDX_ENTRY = 8 };

static size_t pointer_size(const ElfFile *file, uint8_t encoding) {
    switch (encoding & POINTER_FORMAT) {
    case DW_EH_PE_absptr:
        return gelf_getclass(elf_file_elf(file)) == ELFCLASS32 ? 4 : 8;
    case DW_EH_PE_udata4:
    case DW_EH_PE_sdata4:
        return 4;
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return 8;
    default:
        return 0;
    }
}

/* How the entries that use this CIE encode their addresses. */
static uint8_t address_encoding(const ElfFile *file, const Dwarf_CIE *cie) {
    Cursor data = {cie->augmentation_data, cie->augmentation_data_size};
    uint8_t encoding = DW_EH_PE_absptr;
    if (cie->augmentation[0] != 'z')
        return encoding;
    for (const char *letter = cie->augmentation + 1; *letter; letter++) {
        if (strchr("RLP", *letter) && !cursor_read(&data, &encoding))
            return DW_EH_PE_omit;
        if (*letter == 'R')
            return encoding;
        if (*letter == 'P' && !cursor_take(&data, pointer_size(file, encoding)))
            return DW_EH_PE_omit;
    }
    return DW_EH_PE_absptr;
}

static void add_entry(GArray *functions, const ElfFile *file, const Dwarf_FDE *entry,
                      uint8_t encoding, uint64_t entry_address) {
    size_t size = pointer_size(file, encoding);
    if (size == 0 || (size_t)(entry->end - entry->start) < 2 * size)
        return;
    uint64_t start = elf_file_number(file, entry->start, size);
    uint64_t length = elf_file_number(file, entry->start + size, size);
    if ((encoding & POINTER_BASE) == DW_EH_PE_pcrel)
        start = entry_address + (size == 4 ? (uint64_t)(int32_t)start : start);
    Function function = {.start = start, .size = length, .rank = RANK_NAMELESS};
    if (length > 0 && length <= UINT32_MAX)
        g_array_append_val(functions, function);
}

static void add_eh_frame(GArray *functions, const ElfFile *file) {
    GElf_Shdr header;
    Elf_Data *data = elf_rawdata(elf_file_section(file, ".eh_frame", &header), NULL);
    if (!data || !data->d_buf)
        return;
    const unsigned char *ident = elf_file_header(file)->e_ident;
    Dwarf_Off known_cie = (Dwarf_Off)-1, after;
    uint8_t encoding = DW_EH_PE_omit;
    Dwarf_CFI_Entry entry, cie;
    for (Dwarf_Off at = 0, next; dwarf_next_cfi(ident, data, true, at, &next, &entry) == 0;
         at = next) {
        if (dwarf_cfi_cie_p(&entry))
            continue;
        if (entry.fde.CIE_pointer != known_cie) {
            known_cie = entry.fde.CIE_pointer;
            bool found = known_cie < data->d_size &&
                         dwarf_next_cfi(ident, data, true, known_cie, &after, &cie) == 0 &&
                         dwarf_cfi_cie_p(&cie);
            encoding = found ? address_encoding(file, &cie.cie) : DW_EH_PE_omit;
        }
        add_entry(functions, file, &entry.fde, encoding,
                  header.sh_addr + (entry.fde.start - (const uint8_t *)data->d_buf));
    }
}

static uint32_t exidx_start(const ElfFile *file, const uint8_t *table, uint32_t address,
                            size_t at) {
    uint32_t relative = elf_file_number(file, table + at, 4);
    return (address + at + (uint32_t)((int32_t)(relative << 1) >> 1)) & ~1U;
}

/* Each entry reaches to the next. */
static void add_arm_exidx(GArray *functions, const ElfFile *file) {
    GElf_Shdr header;
    Elf_Data *data = elf_rawdata(elf_file_section(file, ".ARM.exidx", &header), NULL);
    if (!data || !data->d_buf)
        return;
    const uint8_t *table = data->d_buf;
    for (size_t at = 0; at + 2 * EXIDX_ENTRY <= data->d_size; at += EXIDX_ENTRY) {
        uint32_t start = exidx_start(file, table, header.sh_addr, at);
        uint32_t end = exidx_start(file, table, header.sh_addr, at + EXIDX_ENTRY);
        Function function = {.start = start, .size = end - start, .rank = RANK_NAMELESS};
        if (end > start && elf_file_number(file, table + at + 4, 4) != EXIDX_CANNOT_UNWIND)
            g_array_append_val(functions, function);
    }
}

void functions_from_unwind_tables(GArray *functions, const ElfFile *file) {
    if (elf_file_header(file)->e_type == ET_REL)
        return;
    add_eh_frame(functions, file);
    add_arm_exidx(functions, file);
}
