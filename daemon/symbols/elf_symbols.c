/* Functions from .symtab and .dynsym. */
#include "daemon/symbols/functions.h"
#include "daemon/symbols/kernel_module.h"

enum { VERSION_HIDDEN = 0x8000 };

typedef struct {
    Elf_Data *symbols, *versions;
    const char *names;
    size_t names_size;
} SymbolSection;

static Elf_Scn *section_of_type(Elf *elf, uint32_t type, GElf_Shdr *ret_header) {
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, ret_header) && ret_header->sh_type == type)
            return section;
    return NULL;
}

static bool open_symbols(Elf *elf, uint32_t type, SymbolSection *ret) {
    GElf_Shdr header;
    Elf_Data *symbols = elf_getdata(section_of_type(elf, type, &header), NULL);
    Elf_Data *names = symbols ? elf_getdata(elf_getscn(elf, header.sh_link), NULL) : NULL;
    if (!names || !names->d_buf || !names->d_size ||
        ((const char *)names->d_buf)[names->d_size - 1] != '\0')
        return false;
    Elf_Scn *versions = type == SHT_DYNSYM ? section_of_type(elf, SHT_GNU_versym, &header) : NULL;
    *ret = (SymbolSection){symbols, elf_getdata(versions, NULL), names->d_buf, names->d_size};
    return true;
}

static const char *symbol_name(const SymbolSection *table, const GElf_Sym *symbol) {
    return symbol->st_name < table->names_size ? table->names + symbol->st_name : "";
}

/* ARM and RISC-V mark runs of code and data with "$x", "$d" and the like. mold has its own spelling
 * for stubs, which get the usual one later. */
static bool is_marker(const char *name) {
    return name[0] == '$' || (name[0] == '.' && name[1] == 'L') || strstr(name, "$plt");
}

static FunctionRank rank_of(const SymbolSection *table, int number, const GElf_Sym *symbol) {
    if (GELF_ST_TYPE(symbol->st_info) == STT_NOTYPE)
        return RANK_LABEL;
    if (GELF_ST_BIND(symbol->st_info) == STB_LOCAL)
        return RANK_LOCAL;
    GElf_Versym version;
    if (table->versions)
        return gelf_getversym(table->versions, number, &version) && version & VERSION_HIDDEN
                   ? RANK_OLD_VERSION
                   : RANK_EXPORTED;
    const char *at = strchr(symbol_name(table, symbol), '@');
    return at && at[1] != '@' ? RANK_OLD_VERSION : RANK_EXPORTED;
}

static void add_symbols(GArray *functions, const ElfFile *file, uint32_t section_type) {
    Elf *elf = elf_file_elf(file);
    SymbolSection table;
    if (!open_symbols(elf, section_type, &table))
        return;
    g_autoptr(GArray) placed = kernel_module_layout(file);
    GElf_Shdr section = {0};
    size_t section_number = SHN_UNDEF;
    GElf_Sym symbol;
    for (int i = 1; gelf_getsym(table.symbols, i, &symbol); i++) {
        int type = GELF_ST_TYPE(symbol.st_info);
        if ((type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE) ||
            symbol.st_shndx == SHN_UNDEF || symbol.st_name == 0)
            continue;
        if (symbol.st_shndx != section_number &&
            !gelf_getshdr(elf_getscn(elf, symbol.st_shndx), &section))
            section = (GElf_Shdr){0};
        section_number = symbol.st_shndx;
        const char *name = symbol_name(&table, &symbol);
        if (!(section.sh_flags & SHF_EXECINSTR) || (symbol.st_size == 0 && is_marker(name)))
            continue;

        uint64_t start = symbol.st_value;
        if (elf_file_header(file)->e_machine == EM_ARM)
            start &= ~UINT64_C(1); /* Set for Thumb code. */
        if (placed) {
            section.sh_addr = kernel_module_section_address(placed, section_number);
            start += section.sh_addr;
        }
        if (start - section.sh_addr >= section.sh_size || (placed && section.sh_addr == 0))
            continue;
        uint64_t room = section.sh_size - (start - section.sh_addr);
        uint64_t size = symbol.st_size ? symbol.st_size : section_type == SHT_SYMTAB ? room : 0;
        Function function = {start, name, MIN(MIN(size, room), UINT32_MAX),
                             rank_of(&table, i, &symbol), symbol.st_size == 0};
        g_array_append_val(functions, function);
    }
}

void functions_from_symbols(GArray *functions, const ElfFile *file) {
    add_symbols(functions, file, SHT_SYMTAB);
    add_symbols(functions, file, SHT_DYNSYM);
}

uint64_t elf_symbol_address(const ElfFile *file, const char *name) {
    SymbolSection table;
    GElf_Sym symbol;
    if (open_symbols(elf_file_elf(file), SHT_SYMTAB, &table))
        for (int i = 1; gelf_getsym(table.symbols, i, &symbol); i++)
            if (g_str_equal(symbol_name(&table, &symbol), name))
                return symbol.st_value;
    return 0;
}
