#include "daemon/symbols/debug_info.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <errno.h>

#include "common/cursor.h"
#include "daemon/symbols/debug_search.h"
#include "daemon/symbols/dwarf_view.h"
#include "daemon/symbols/kernel_module.h"

/* A file, and the sections that names come from. */
typedef struct {
    ElfFile *file;
    DwarfView *view;
} Part;

struct DebugInfo {
    const FileOrigin *origin;
    size_t budget, budget_left;
    Part main, shared, package;
    bool sought_package;
    Part split; /* The last unit's. It has no file if it is from the package. */
};

static void part_clear(Part *part) {
    g_clear_pointer(&part->view, dwarf_view_free);
    g_clear_pointer(&part->file, elf_file_free);
}

void debug_info_free(DebugInfo *info) {
    if (!info)
        return;
    part_clear(&info->split);
    part_clear(&info->package);
    part_clear(&info->main);
    part_clear(&info->shared);
    g_free(info);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DebugInfo, debug_info_free)

static const char *const whole_sections[] = {
    ".debug_info", ".debug_abbrev", ".debug_line",     ".debug_str",         ".debug_line_str",
    ".debug_addr", ".debug_ranges", ".debug_rnglists", ".debug_str_offsets", NULL};
static const char *const split_sections[] = {".debug_info.dwo",
                                             ".debug_abbrev.dwo",
                                             ".debug_str.dwo",
                                             ".debug_rnglists.dwo",
                                             ".debug_str_offsets.dwo",
                                             ".debug_cu_index",
                                             NULL};

static int read_sections(Part *part, const char *const *names, size_t *budget) {
    part->view = dwarf_view_new(elf_file_elf(part->file));
    for (const char *const *name = names; *name; name++) {
        GBytes *contents;
        int r = elf_file_read_section(part->file, *name, budget, &contents);
        if (r < 0 && r != -ENOENT)
            return r;
        if (r >= 0 && names == whole_sections)
            contents = kernel_module_relocate(part->file, *name, contents);
        if (r >= 0)
            dwarf_view_add(part->view, *name, contents);
    }
    return 0;
}

/* Without the shared file, inlined functions would have no names. */
static int load_shared(DebugInfo *info, Inquiry *inquiry) {
    Elf_Data *data =
        elf_rawdata(elf_file_section(info->main.file, ".gnu_debugaltlink", NULL), NULL);
    if (!data || !data->d_buf)
        return 0;
    Cursor link = {data->d_buf, MIN(data->d_size, 2 * PATH_MAX)};
    const char *path = cursor_string(&link);
    if (!path || link.left < 2)
        return -EBADMSG;
    g_autoptr(GString) build_id = g_string_new("");
    for (size_t i = 0; i < link.left; i++)
        g_string_append_printf(build_id, "%02x", link.at[i]);
    info->shared.file = debug_search_shared(inquiry, info->origin, path, build_id->str);
    if (!info->shared.file)
        return -ENOENT;
    int r = read_sections(&info->shared, whole_sections, &info->budget_left);
    /* It may have nothing but strings, which libdw would not take for DWARF. */
    if (r >= 0 && !dwarf_view_section(info->shared.view, ".debug_line"))
        dwarf_view_add(info->shared.view, ".debug_line", g_bytes_new_static("", 1));
    return r;
}

int debug_info_load(Inquiry *inquiry, ElfFile *file, const FileOrigin *origin, size_t budget,
                    DebugInfo **ret) {
    g_autoptr(DebugInfo) info = g_new(DebugInfo, 1);
    *info = (DebugInfo){
        .origin = origin, .budget = budget, .budget_left = budget, .main = {.file = file}};
    int r = load_shared(info, inquiry);
    if (r >= 0)
        r = read_sections(&info->main, whole_sections, &info->budget_left);
    if (r >= 0 && !debug_info_dwarf(info))
        r = -EBADMSG;
    if (r >= 0)
        *ret = g_steal_pointer(&info);
    return r;
}

size_t debug_info_bytes(const DebugInfo *info) {
    return info->budget - info->budget_left;
}

Dwarf *debug_info_dwarf(DebugInfo *info) {
    Dwarf *dwarf = dwarf_view_handle(info->main.view);
    Dwarf *shared = info->shared.view ? dwarf_view_handle(info->shared.view) : NULL;
    if (dwarf && shared)
        dwarf_setalt(dwarf, shared);
    return dwarf;
}

void debug_info_forget(DebugInfo *info) {
    part_clear(&info->split);
    dwarf_view_reset(info->main.view);
    if (info->shared.view)
        dwarf_view_reset(info->shared.view);
}

static void add_slice(DwarfView *view, const char *name, GBytes *whole, uint64_t offset,
                      uint64_t size) {
    size_t total = whole ? g_bytes_get_size(whole) : 0;
    if (offset < total)
        dwarf_view_add(view, name,
                       g_bytes_new_from_bytes(whole, offset, MIN(size, total - offset)));
}

/* A package (.dwp) joins the sections of many split units. Its index is a header, a hash table of
 * unit IDs and rows, a row that says which section each column is, and tables of offsets and sizes.
 */
static DwarfView *view_from_package(const Part *package, uint64_t unit_id) {
    enum { HEADER = 16, MAX_COLUMNS = 16 };
    GBytes *index = dwarf_view_section(package->view, ".debug_cu_index");
    size_t size = 0;
    const uint8_t *bytes = index ? g_bytes_get_data(index, &size) : NULL;
    if (size < HEADER)
        return NULL;
#define WORD(offset) elf_file_number(package->file, bytes + (offset), 4)
    bool version_5 = elf_file_number(package->file, bytes, 2) == 5;
    uint64_t n_columns = WORD(4), n_units = WORD(8), n_slots = WORD(12), row = 0;
    uint64_t columns = HEADER + 12 * n_slots, row_size = 4 * n_columns;
    if (n_columns > MAX_COLUMNS || columns + row_size * (2 * n_units + 1) > size)
        return NULL;
    for (uint64_t slot = 0; slot < n_slots && row == 0; slot++)
        if (elf_file_number(package->file, bytes + HEADER + 8 * slot, 8) == unit_id)
            row = WORD(HEADER + 8 * n_slots + 4 * slot);
    if (row == 0 || row > n_units)
        return NULL;

    const char *const sections[] = {[1] = ".debug_info.dwo",
                                    [3] = ".debug_abbrev.dwo",
                                    [6] = ".debug_str_offsets.dwo",
                                    [8] = version_5 ? ".debug_rnglists.dwo" : NULL};
    DwarfView *view = dwarf_view_new(elf_file_elf(package->file));
    for (uint64_t at = columns; at < columns + row_size; at += 4) {
        const char *name = WORD(at) < G_N_ELEMENTS(sections) ? sections[WORD(at)] : NULL;
        if (name)
            add_slice(view, name, dwarf_view_section(package->view, name),
                      WORD(at + row * row_size), WORD(at + (n_units + row) * row_size));
    }
#undef WORD
    add_slice(view, ".debug_str.dwo", dwarf_view_section(package->view, ".debug_str.dwo"), 0,
              UINT64_MAX);
    return view;
}

static uint64_t number_of(Dwarf_Die *die, unsigned name, unsigned old_name) {
    Dwarf_Attribute attribute;
    Dwarf_Word number = 0;
    if (dwarf_attr(die, name, &attribute) || dwarf_attr(die, old_name, &attribute))
        dwarf_formudata(&attribute, &number);
    return number;
}

static bool find_unit(DwarfView *view, uint64_t unit_id, Dwarf_Die *ret) {
    Dwarf *dwarf = dwarf_view_handle(view);
    uint64_t id;
    for (Dwarf_CU *unit = NULL;
         dwarf && dwarf_get_units(dwarf, unit, &unit, NULL, NULL, ret, NULL) == 0;)
        if (dwarf_cu_info(unit, NULL, NULL, NULL, NULL, &id, NULL, NULL) == 0 && id == unit_id)
            return true;
    return false;
}

static char *check_unit_id(const ElfFile *file, const void *unit_id) {
    Part part = {.file = (ElfFile *)file};
    size_t budget = G_MAXINT;
    Dwarf_Die unit;
    bool found = read_sections(&part, split_sections, &budget) >= 0 &&
                 find_unit(part.view, *(const uint64_t *)unit_id, &unit);
    dwarf_view_free(part.view);
    return found ? NULL : g_strdup("it is from another compilation");
}

static void seek_package(DebugInfo *info, Inquiry *inquiry) {
    info->sought_package = true;
    g_autofree char *path = g_strconcat(inquiry->path, ".dwp", NULL);
    info->package.file = debug_search_split(inquiry, info->origin, path, NULL, NULL);
    if (info->package.file && read_sections(&info->package, split_sections, &info->budget_left) < 0)
        part_clear(&info->package);
}

static void open_object(DebugInfo *info, Inquiry *inquiry, Dwarf_Die *skeleton, uint64_t unit_id) {
    Dwarf_Attribute attribute;
    const char *directory = dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute));
    const char *name = dwarf_formstring(dwarf_attr(skeleton, DW_AT_dwo_name, &attribute));
    if (!name && !(name = dwarf_formstring(dwarf_attr(skeleton, DW_AT_GNU_dwo_name, &attribute))))
        return;
    g_autofree char *path =
        g_build_filename(directory && name[0] != '/' ? directory : "", name, NULL);
    info->split.file = debug_search_split(inquiry, info->origin, path, check_unit_id, &unit_id);
    size_t budget = info->budget_left;
    if (info->split.file && read_sections(&info->split, split_sections, &budget) < 0)
        part_clear(&info->split);
}

bool debug_info_split_unit(DebugInfo *info, Inquiry *inquiry, Dwarf_Die *skeleton, Dwarf_Die *ret) {
    part_clear(&info->split);
    uint64_t unit_id;
    Dwarf_Half version;
    if (dwarf_cu_info(skeleton->cu, &version, NULL, NULL, NULL, &unit_id, NULL, NULL) != 0)
        return false;
    if (!info->sought_package)
        seek_package(info, inquiry);
    if (info->package.view)
        info->split.view = view_from_package(&info->package, unit_id);
    if (!info->split.view)
        open_object(info, inquiry, skeleton, unit_id);
    if (!info->split.view)
        return false;
    /* The unit's addresses stay in the linked file, from the offsets that the skeleton gives. */
    add_slice(info->split.view, ".debug_addr.dwo",
              dwarf_view_section(info->main.view, ".debug_addr"),
              number_of(skeleton, DW_AT_addr_base, DW_AT_GNU_addr_base), UINT64_MAX);
    if (version < 5)
        add_slice(info->split.view, ".debug_ranges.dwo",
                  dwarf_view_section(info->main.view, ".debug_ranges"),
                  number_of(skeleton, DW_AT_GNU_ranges_base, DW_AT_GNU_ranges_base), UINT64_MAX);
    return find_unit(info->split.view, unit_id, ret);
}
