#include "daemon/symbols/kernel_module.h"

/* Where the rest of the code is put, out of the reach of any frame. */
#define ELSEWHERE UINT64_C(0x40000000)

GArray *kernel_module_layout(const ElfFile *file) {
    Elf *elf = elf_file_elf(file);
    size_t names;
    if (elf_file_header(file)->e_type != ET_REL || elf_getshdrstrndx(elf, &names) < 0)
        return NULL;
    GArray *layout = g_array_new(FALSE, TRUE, sizeof(uint64_t));
    uint64_t next = 0;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL;
         (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        const char *name = elf_strptr(elf, names, header.sh_name);
        if (!name || !(header.sh_flags & SHF_EXECINSTR) || g_str_has_prefix(name, ".init"))
            continue;
        /* The loader sizes these itself, so what follows them could be anywhere. */
        if (next && (g_str_equal(name, ".plt") || g_str_equal(name, ".text.ftrace_trampoline")))
            break;
        if (g_str_equal(name, ".text"))
            next = KERNEL_MODULE_ORIGIN;
        /* Some architectures load exit code with the init code, which is freed. */
        if (!next ||
            (g_str_has_prefix(name, ".exit") && elf_file_header(file)->e_machine == EM_ARM))
            continue;
        uint64_t alignment = MAX(header.sh_addralign, 1);
        next += (alignment - next % alignment) % alignment;
        g_array_set_size(layout, elf_ndxscn(section) + 1);
        g_array_index(layout, uint64_t, elf_ndxscn(section)) = next;
        next += header.sh_size;
    }
    return layout;
}

uint64_t kernel_module_section_address(const GArray *layout, size_t section) {
    return section < layout->len ? g_array_index(layout, uint64_t, section) : 0;
}

/* Debug sections need only absolute relocations. */
static size_t relocation_size(uint16_t machine, uint32_t type) {
    static const struct {
        uint16_t machine;
        uint32_t four_bytes, eight_bytes;
    } types[] = {
        {EM_X86_64, R_X86_64_32, R_X86_64_64},
        {EM_AARCH64, R_AARCH64_ABS32, R_AARCH64_ABS64},
        {EM_ARM, R_ARM_ABS32, UINT32_MAX},
        {EM_386, R_386_32, UINT32_MAX},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        if (types[i].machine == machine)
            return type == types[i].four_bytes ? 4 : type == types[i].eight_bytes ? 8 : 0;
    return 0;
}

static uint64_t symbol_value(Elf *elf, const GArray *layout, const GElf_Sym *symbol) {
    uint64_t base = kernel_module_section_address(layout, symbol->st_shndx);
    GElf_Shdr header;
    if (base == 0 && gelf_getshdr(elf_getscn(elf, symbol->st_shndx), &header) &&
        header.sh_flags & SHF_ALLOC)
        base = ELSEWHERE;
    return base + symbol->st_value;
}

static void apply(const ElfFile *file, const GArray *layout, Elf_Scn *section,
                  const GElf_Shdr *header, uint8_t *bytes, size_t total) {
    Elf *elf = elf_file_elf(file);
    Elf_Data *data = elf_getdata(section, NULL);
    Elf_Data *symbols = elf_getdata(elf_getscn(elf, header->sh_link), NULL);
    bool big_endian = elf_file_header(file)->e_ident[EI_DATA] == ELFDATA2MSB;
    GElf_Rela relocation;
    for (int i = 0; elf_relocation(data, i, &relocation); i++) {
        size_t size =
            relocation_size(elf_file_header(file)->e_machine, GELF_R_TYPE(relocation.r_info));
        GElf_Sym symbol;
        if (size == 0 || total < size || relocation.r_offset > total - size ||
            !gelf_getsym(symbols, GELF_R_SYM(relocation.r_info), &symbol))
            continue;
        uint8_t *hole = bytes + relocation.r_offset;
        uint64_t value = symbol_value(elf, layout, &symbol) +
                         (header->sh_type == SHT_REL ? elf_file_number(file, hole, size)
                                                     : (uint64_t)relocation.r_addend);
        for (size_t byte = 0; byte < size; byte++)
            hole[big_endian ? size - 1 - byte : byte] = value >> (8 * byte);
    }
}

GBytes *kernel_module_relocate(const ElfFile *file, const char *section_name, GBytes *contents) {
    g_autoptr(GArray) layout = kernel_module_layout(file);
    if (!layout)
        return contents;
    Elf *elf = elf_file_elf(file);
    size_t target = elf_ndxscn(elf_file_section(file, section_name, NULL)), size;
    uint8_t *bytes = g_bytes_unref_to_data(contents, &size);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_info == target &&
            (header.sh_type == SHT_RELA || header.sh_type == SHT_REL))
            apply(file, layout, section, &header, bytes, size);
    return g_bytes_new_take(bytes, size);
}
