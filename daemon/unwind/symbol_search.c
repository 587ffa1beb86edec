#include "daemon/unwind/symbol_search.h"

static void search_table(Elf *elf, Elf_Scn *section, const GElf_Shdr *header, GHashTable *wanted) {
    Elf_Data *table = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; table && g_hash_table_size(wanted) && gelf_getsym(table, i, &symbol); i++) {
        const char *name = elf_strptr(elf, header->sh_link, symbol.st_name);
        RulesSymbol *found = name ? g_hash_table_lookup(wanted, name) : NULL;
        if (!found || symbol.st_shndx == SHN_UNDEF)
            continue;
        *found = (RulesSymbol){symbol.st_value, symbol.st_size};
        g_hash_table_remove(wanted, name);
    }
}

void symbol_search(const ElfFile *file, const char *names, size_t size, RulesSymbols *ret) {
    g_autoptr(GHashTable) wanted = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t at = 0, i = 0; at < size && i < RULES_MAX_SYMBOLS; at += strlen(names + at) + 1)
        g_hash_table_insert(wanted, (char *)names + at, &ret->symbols[i++]);
    static const char *const tables[] = {".dynsym", ".symtab"};
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        GElf_Shdr header;
        Elf_Scn *section = elf_file_section(file, tables[i], &header);
        if (section)
            search_table(elf_file_elf(file), section, &header, wanted);
    }
    const GArray *segments = elf_file_segments(file);
    for (unsigned i = 0, n = 0; i < segments->len && n < RULES_MAX_SEGMENTS; i++) {
        const ElfSegment *segment = &g_array_index(segments, ElfSegment, i);
        if (segment->executable)
            ret->code[n++] =
                (RulesSegment){segment->address, segment->offset + segment->size, segment->offset};
    }
}

bool symbol_search_is_python(const ElfFile *file) {
    /* Larger ones would cost every program time; from 3.11 on the section tells of those. */
    enum { MAX_NAMES_SIZE = 512 << 10 };
    static const char name[] = "PyEval_EvalCode";
    if (elf_file_section(file, ".PyRuntime", NULL))
        return true;
    GElf_Shdr header;
    Elf_Scn *section = elf_file_section(file, ".dynstr", &header);
    Elf_Data *names =
        section && header.sh_size <= MAX_NAMES_SIZE ? elf_getdata(section, NULL) : NULL;
    if (!names || !names->d_buf || !memmem(names->d_buf, names->d_size, name, sizeof(name)))
        return false;
    RulesSymbols found = {0};
    symbol_search(file, name, sizeof(name), &found);
    return found.symbols[0].size != 0;
}

/* mov edi, eax; call exit    or    mov rdi, rax; call pthread_exit */
bool symbol_search_is_musl_root(const ElfFile *file, Cursor code, uint64_t address) {
    static const char names[] = "exit\0pthread_exit\0__libc_start_main";
    bool is_thread = code.left > 0 && *code.at == 0x48;
    const uint8_t *bytes = cursor_take(&code, is_thread + 3);
    int32_t distance;
    if (elf_file_header(file)->e_machine != EM_X86_64 || !bytes ||
        memcmp(bytes + is_thread, "\x89\xc7\xe8", 3) != 0 || !cursor_read(&code, &distance))
        return false;
    RulesSymbols found = {0};
    symbol_search(file, names, sizeof(names), &found);
    return found.symbols[2].address && found.symbols[is_thread].address ==
                                           address + is_thread + 3 + sizeof(distance) + distance;
}
