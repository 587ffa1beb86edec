#include "daemon/symbols/dwarf_names.h"

#include <dwarf.h>
#include <errno.h>

#include "common/clock.h"
#include "daemon/symbols/address_sort.h"
#include "daemon/symbols/debug_info.h"
#include "daemon/symbols/line_index.h"
#include "daemon/symbols/unit_tree.h"

enum {
    MAX_INDEXED_WHOLE = 32 << 20, /* Bytes of decompressed sections. */
    PARSED_BETWEEN_FORGETS = 1 << 20,
    REST_PER_RELOAD = 500, /* Times as long as loading took. */
    MOST_DOUBLINGS = 4, /* Of that rest, since each load finds fewer and colder units to index. */
};

typedef struct {
    uint64_t offset;
    IndexedUnit indexed;
    uint32_t size : 31;
    uint32_t is_indexed : 1;
} Unit;

typedef struct {
    NameSource source;
    unsigned n_users;
    FileOrigin origin;

    ElfFile *file; /* Until `info` takes it. */
    DebugInfo *info;
    size_t parsed;
    int64_t load_cost, reload_after;
    int n_doublings;
    bool unusable, missed; /* For good; for this request. */

    GArray *units;
    PackedRanges *unit_ranges;
    PackedRun unit_run;
    LineIndex *lines;
} DwarfNames;

static GList *all_sources;

static void unload(DwarfNames *names) {
    if (names->info) {
        int64_t rest = names->load_cost * REST_PER_RELOAD << names->n_doublings;
        names->n_doublings += names->n_doublings < MOST_DOUBLINGS;
        names->reload_after = clock_now(CLOCK_MONOTONIC) + rest;
    }
    g_clear_pointer(&names->file, elf_file_free);
    g_clear_pointer(&names->info, debug_info_free);
}

static uint32_t unit_size(Dwarf *dwarf, Dwarf_Die *die) {
    Dwarf_Off start = dwarf_dieoffset(die) - dwarf_cuoffset(die), next = start;
    dwarf_nextcu(dwarf, start, &next, NULL, NULL, NULL, NULL);
    return MIN(next - start, INT32_MAX);
}

/* From the units themselves, since clang leaves .debug_aranges out. */
static void list_units(DwarfNames *names) {
    Dwarf *dwarf = debug_info_dwarf(names->info);
    g_autoptr(GArray) ranges = g_array_new(FALSE, FALSE, sizeof(TreeRange));
    names->units = g_array_new(FALSE, FALSE, sizeof(Unit));
    Dwarf_Die die;
    uint8_t type;
    for (Dwarf_CU *cu = NULL; dwarf_get_units(dwarf, cu, &cu, NULL, &type, &die, NULL) == 0;) {
        if (type != DW_UT_compile && type != DW_UT_skeleton)
            continue;
        guint n_before = ranges->len;
        Dwarf_Addr base;
        TreeRange range = {.call = names->units->len};
        for (ptrdiff_t at = 0; (at = dwarf_ranges(&die, at, &base, &range.start, &range.end)) > 0;)
            if (range_is_linked(range.start, range.end))
                g_array_append_val(ranges, range);
        Unit unit = {.offset = dwarf_dieoffset(&die), .size = unit_size(dwarf, &die)};
        if (ranges->len > n_before)
            g_array_append_val(names->units, unit);
    }
    /* Of the units that claim one inline function, the first has the copy that the linker kept. */
    address_sort(ranges);
    for (guint i = 0; i < ranges->len; i++) {
        const TreeRange *range = &g_array_index(ranges, TreeRange, i);
        uint8_t payload[PACKED_NUMBER_MAX];
        packed_ranges_add(names->unit_ranges, range->start, range->end, payload,
                          packed_put(payload, range->call) - payload);
    }
    names->unit_run = packed_ranges_end_run(names->unit_ranges);
}

/* Other images give way if the sections do not fit beside theirs. */
static size_t make_room(const DwarfNames *names, size_t budget) {
    size_t held = 0;
    for (GList *item = all_sources; item; item = item->next) {
        DwarfNames *other = item->data;
        size_t bytes = other->info ? debug_info_bytes(other->info) : 0;
        if (held + bytes > budget / 4)
            unload(other);
        else
            held += bytes;
    }
    return budget - held;
}

static bool load(DwarfNames *names, Inquiry *inquiry, Place *place) {
    if (names->unusable || names->missed || !inquiry_enter(inquiry, STAGE_DWARF))
        return false;
    if (inquiry_is_out_of_time(inquiry) || (!names->info && inquiry->request.long_lived &&
                                            clock_now(CLOCK_MONOTONIC) < names->reload_after)) {
        place->postponed = true;
        return false;
    }
    if (names->info)
        return true;
    ElfFile *file =
        names->file ? g_steal_pointer(&names->file) : inquiry_reopen(inquiry, &names->origin);
    int64_t started = clock_now(CLOCK_THREAD_CPUTIME_ID);
    size_t budget = make_room(names, MIN(inquiry->request.debug_budget, SIZE_MAX));
    int r = file ? debug_info_load(inquiry, file, &names->origin, budget, &names->info) : -ENOENT;
    if (r < 0) {
        if (file)
            inquiry_refuse(inquiry,
                           r == -EFBIG
                               ? "its DWARF is too large to decompress here; try profctl symbolize"
                           : r == -ENOENT ? "the dwz file that it needs is missing"
                                          : "its DWARF is damaged");
        names->missed = true;
        names->unusable = file != NULL;
        return false;
    }
    int64_t cost = clock_now(CLOCK_THREAD_CPUTIME_ID) - started;
    names->load_cost = debug_info_bytes(names->info) > 0 ? cost : 0;
    if (!names->units)
        list_units(names);
    return true;
}

static void index_unit(DwarfNames *names, Inquiry *inquiry, Unit *unit) {
    /* Finding a unit again reads the header of each one before it, which a few units outweigh. */
    if (names->parsed > PARSED_BETWEEN_FORGETS + names->units->len * (size_t)256) {
        debug_info_forget(names->info);
        names->parsed = 0;
    }
    names->parsed += unit->size;
    unit->is_indexed = true;
    Dwarf *dwarf = debug_info_dwarf(names->info);
    Dwarf_Die die, split;
    uint8_t type;
    if (!dwarf || !dwarf_offdie(dwarf, unit->offset, &die) ||
        dwarf_cu_info(die.cu, NULL, &type, NULL, NULL, NULL, NULL, NULL) != 0)
        return;
    if (type != DW_UT_skeleton) {
        unit->indexed = line_index_add(names->lines, &die, &die);
    } else if (debug_info_split_unit(names->info, inquiry, &die, &split)) {
        /* Without the split unit, inlined code's lines would pass for its caller's. */
        names->parsed += unit_size(dwarf_cu_getdwarf(split.cu), &split);
        unit->indexed = line_index_add(names->lines, &die, &split);
    }
}

static void describe(NameSource *source, Inquiry *inquiry, uint64_t address, Place *place) {
    DwarfNames *names = (DwarfNames *)source;
    PackedRange range;
    if ((!names->units && !load(names, inquiry, place)) ||
        !packed_ranges_find(names->unit_ranges, names->unit_run, address, &range))
        return;
    Unit *unit = &g_array_index(names->units, Unit, packed_take(&range.payload));
    if (!unit->is_indexed && load(names, inquiry, place))
        index_unit(names, inquiry, unit);
    line_index_describe(names->lines, unit->indexed, address, place);
}

static size_t rest(NameSource *source, bool *ret_unsettled) {
    DwarfNames *names = (DwarfNames *)source;
    names->missed = false;
    *ret_unsettled |= names->file || names->info;
    size_t bytes = packed_ranges_rest(names->unit_ranges) + line_index_rest(names->lines) +
                   (names->units ? names->units->len * sizeof(Unit) : 0);
    return bytes / names->n_users;
}

static void settle(NameSource *source, Inquiry *inquiry) {
    DwarfNames *names = (DwarfNames *)source;
    size_t inflated = names->info ? debug_info_bytes(names->info) : 0;
    if (inquiry->request.long_lived && inquiry->has_room && inflated > 0 &&
        inflated <= MAX_INDEXED_WHOLE && inquiry_enter(inquiry, STAGE_DWARF)) {
        for (guint i = 0; i < names->units->len; i++)
            if (!g_array_index(names->units, Unit, i).is_indexed)
                index_unit(names, inquiry, &g_array_index(names->units, Unit, i));
        line_index_seal(names->lines);
        source->self_contained = true;
    }
    unload(names);
}

static void release(NameSource *source) {
    DwarfNames *names = (DwarfNames *)source;
    if (--names->n_users > 0)
        return;
    all_sources = g_list_remove(all_sources, names);
    unload(names);
    file_origin_clear(&names->origin);
    g_clear_pointer(&names->units, g_array_unref);
    packed_ranges_free(names->unit_ranges);
    line_index_free(names->lines);
    g_free(names);
}

NameSource *dwarf_names_new(Inquiry *inquiry, ElfFile *file, FileOrigin *origin) {
    for (GList *item = all_sources; item && file_origin_is_trusted(origin); item = item->next) {
        DwarfNames *known = item->data;
        if (!known->unusable && file_origin_is_trusted(&known->origin) &&
            g_str_equal(known->origin.identity, origin->identity)) {
            elf_file_free(file);
            file_origin_clear(origin);
            known->n_users++;
            return &known->source;
        }
    }
    DwarfNames *names = g_new(DwarfNames, 1);
    *names = (DwarfNames){.source = {describe, rest, settle, release, false, false},
                          .n_users = 1,
                          .origin = *origin,
                          .file = file,
                          .unit_ranges = packed_ranges_new(),
                          .lines = line_index_new()};
    *origin = (FileOrigin){0};
    all_sources = g_list_prepend(all_sources, names);
    return &names->source;
}
