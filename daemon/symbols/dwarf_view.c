#include "daemon/symbols/dwarf_view.h"

#include <gelf.h>
#include <stdbool.h>

struct DwarfView {
    Elf *elf; /* Exists only in memory; its sections point into `contents`. */
    GString *section_names;
    GHashTable *contents;
    Dwarf *dwarf;
    bool broken, sealed;
};

DwarfView *dwarf_view_new(Elf *model) {
    DwarfView *view = g_new0(DwarfView, 1);
    view->section_names = g_string_new_len("", 1);
    view->contents =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    view->elf = elf_clone(model, ELF_C_EMPTY);
    GElf_Ehdr header;
    /* libelf crashes when it adds a section to the clone of a file that has none. */
    view->broken = !view->elf || !elf_nextscn(model, NULL) || !gelf_getehdr(model, &header) ||
                   !gelf_newehdr(view->elf, gelf_getclass(model)) ||
                   !gelf_update_ehdr(view->elf, &header);
    return view;
}

void dwarf_view_free(DwarfView *view) {
    if (!view)
        return;
    dwarf_end(view->dwarf);
    elf_end(view->elf);
    g_string_free(view->section_names, TRUE);
    g_hash_table_unref(view->contents);
    g_free(view);
}

static Elf_Scn *add_section(DwarfView *view, GElf_Shdr header, const void *bytes) {
    Elf_Scn *section = view->broken ? NULL : elf_newscn(view->elf);
    Elf_Data *data = section ? elf_newdata(section) : NULL;
    view->broken = !data || !gelf_update_shdr(section, &header);
    if (view->broken)
        return NULL;
    data->d_buf = (void *)bytes;
    data->d_size = header.sh_size;
    return section;
}

void dwarf_view_add(DwarfView *view, const char *name, GBytes *contents) {
    GElf_Shdr header = {.sh_name = view->section_names->len,
                        .sh_type = SHT_PROGBITS,
                        .sh_size = g_bytes_get_size(contents)};
    /* libdw gives out a table's last string though it has no end. */
    const char *bytes = g_bytes_get_data(contents, NULL);
    if (g_str_has_suffix(name, "_str") || g_str_has_suffix(name, "_str.dwo"))
        while (header.sh_size > 0 && bytes[header.sh_size - 1] != '\0')
            header.sh_size--;
    g_string_append_len(view->section_names, name, strlen(name) + 1);
    add_section(view, header, bytes);
    g_hash_table_insert(view->contents, g_strdup(name), contents);
}

GBytes *dwarf_view_section(const DwarfView *view, const char *name) {
    return g_hash_table_lookup(view->contents, name);
}

static void seal(DwarfView *view) {
    view->sealed = true;
    GElf_Shdr names = {.sh_type = SHT_STRTAB, .sh_size = view->section_names->len};
    Elf_Scn *section = add_section(view, names, view->section_names->str);
    GElf_Ehdr header;
    if (section && gelf_getehdr(view->elf, &header)) {
        header.e_shstrndx = elf_ndxscn(section);
        view->broken = !gelf_update_ehdr(view->elf, &header);
    }
}

Dwarf *dwarf_view_handle(DwarfView *view) {
    if (!view->sealed)
        seal(view);
    if (!view->dwarf && !view->broken) {
        view->dwarf = dwarf_begin_elf(view->elf, DWARF_C_READ, NULL);
        view->broken = !view->dwarf;
    }
    return view->dwarf;
}

void dwarf_view_reset(DwarfView *view) {
    g_clear_pointer(&view->dwarf, dwarf_end);
}
