#include "daemon/symbols/line_index.h"

#include <dwarf.h>

#include "common/string_pool.h"
#include "daemon/symbols/address_sort.h"
#include "daemon/symbols/unit_tree.h"
#include "profile/demangle.h"

/* An offset into the index's text. 0 is the empty string. */
typedef uint32_t Text;

typedef struct {
    Text name;
    uint32_t start_line : 31;
    uint32_t is_symbol : 1;
    uint32_t caller;
    Text call_file; /* With call_line, the place in the caller. */
    uint32_t call_line;
} Call;

/* A range's payload is its innermost call (counted from the unit's first, plus one), file and line.
 */
struct LineIndex {
    PackedRanges *ranges;
    GArray *calls;
    GString *text;
    StringPool *known_text; /* With the Text of each of its strings. */
    GArray *known_offsets;
};

typedef struct {
    LineIndex *index;
    const char *directory;
    Dwarf_Files *files;
    size_t n_files;
    Text *file_names;
    UnitTree tree;
    GHashTable *calls_by_origin;
    GString *scratch;
} UnitReader;

LineIndex *line_index_new(void) {
    LineIndex *index = g_new(LineIndex, 1);
    *index = (LineIndex){packed_ranges_new(), g_array_new(FALSE, FALSE, sizeof(Call)),
                         g_string_new_len("", 1), string_pool_new(),
                         g_array_new(FALSE, TRUE, sizeof(Text))};
    g_array_set_size(index->known_offsets, 1);
    return index;
}

void line_index_seal(LineIndex *index) {
    g_clear_pointer(&index->known_text, string_pool_free);
    g_clear_pointer(&index->known_offsets, g_array_unref);
}

void line_index_free(LineIndex *index) {
    line_index_seal(index);
    packed_ranges_free(index->ranges);
    g_array_unref(index->calls);
    g_string_free(index->text, TRUE);
    g_free(index);
}

size_t line_index_rest(LineIndex *index) {
    return packed_ranges_rest(index->ranges) + index->calls->len * sizeof(Call) +
           index->text->len * (index->known_text ? 2 : 1);
}

static Text add_text(LineIndex *index, const char *text) {
    StringId id = string_pool_add(index->known_text, text);
    if (id == index->known_offsets->len) {
        Text offset = index->text->len;
        g_array_append_val(index->known_offsets, offset);
        g_string_append_len(index->text, text, strlen(text) + 1);
    }
    return g_array_index(index->known_offsets, Text, id);
}

/* Without "." and inner "..", so that a header has one name whichever unit included it. */
static void append_tidily(GString *path, const char *more) {
    if (more[0] == '/')
        g_string_assign(path, "/");
    for (const char *part = more, *end; *part; part = *end ? end + 1 : end) {
        end = strchrnul(part, '/');
        size_t length = end - part;
        if (length == 0 || (length == 1 && part[0] == '.'))
            continue;
        const char *slash = strrchr(path->str, '/'), *last = slash ? slash + 1 : path->str;
        if (length == 2 && memcmp(part, "..", 2) == 0 && *last && !g_str_equal(last, "..")) {
            g_string_truncate(path, slash ? MAX(slash - path->str, 1) : 0);
            continue;
        }
        if (*last)
            g_string_append_c(path, '/');
        g_string_append_len(path, part, length);
    }
}

static Text file_name(UnitReader *reader, size_t number) {
    if (number >= reader->n_files)
        return 0;
    if (reader->file_names[number])
        return reader->file_names[number];
    const char *name = dwarf_filesrc(reader->files, number, NULL, NULL);
    if (!name || g_str_equal(name, "???"))
        return 0;
    /* libdw has already put the unit's directory before the files that are directly in it. */
    const char *directory = reader->directory;
    g_string_truncate(reader->scratch, 0);
    if (directory && !(g_str_has_prefix(name, directory) && name[strlen(directory)] == '/'))
        append_tidily(reader->scratch, directory);
    append_tidily(reader->scratch, name);
    return reader->file_names[number] = add_text(reader->index, reader->scratch->str);
}

static uint32_t number_of(Dwarf_Attribute *attribute) {
    Dwarf_Word number;
    return dwarf_formudata(attribute, &number) == 0 ? number : 0;
}

static void name_call(UnitReader *reader, Dwarf_Die *die, Call *call) {
    Dwarf_Attribute attribute;
    const char *symbol =
        dwarf_formstring(dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute));
    if (!symbol)
        symbol = dwarf_formstring(dwarf_attr_integrate(die, DW_AT_MIPS_linkage_name, &attribute));
    /* In C, a linkage name is an assembler alias such as __GI_memcpy. */
    call->is_symbol = symbol && (reader->tree.has_scopes || !dwarf_diename(die));
    if (!call->is_symbol) {
        unit_tree_qualified_name(&reader->tree, die, reader->scratch);
        g_string_truncate(reader->scratch, MIN(reader->scratch->len, NAME_MAX_LENGTH));
    }
    call->name = add_text(reader->index, call->is_symbol ? symbol : reader->scratch->str);
    call->start_line = number_of(dwarf_attr_integrate(die, DW_AT_decl_line, &attribute));
}

static void add_calls(UnitReader *reader) {
    GArray *calls = reader->index->calls;
    uint32_t first = calls->len;
    for (guint i = 0; i < reader->tree.calls->len; i++) {
        TreeCall *found = &g_array_index(reader->tree.calls, TreeCall, i);
        Dwarf_Attribute attribute;
        Dwarf_Die origin = found->die;
        if (found->caller != NO_CALLER)
            dwarf_formref_die(dwarf_attr(&found->die, DW_AT_abstract_origin, &attribute), &origin);
        Call call = {0};
        gpointer earlier;
        if (g_hash_table_lookup_extended(reader->calls_by_origin, origin.addr, NULL, &earlier)) {
            call = g_array_index(calls, Call, GPOINTER_TO_UINT(earlier));
        } else {
            name_call(reader, &found->die, &call);
            g_hash_table_insert(reader->calls_by_origin, origin.addr, GUINT_TO_POINTER(calls->len));
        }
        call.caller = found->caller == NO_CALLER ? NO_CALLER : first + found->caller;
        call.call_line = number_of(dwarf_attr(&found->die, DW_AT_call_line, &attribute));
        call.call_file = dwarf_attr(&found->die, DW_AT_call_file, &attribute)
                             ? file_name(reader, number_of(&attribute))
                             : 0;
        g_array_append_val(calls, call);
    }
}

/* An address at which the line or the call changes. */
typedef struct {
    uint64_t address;
    uint32_t call; /* Plus one. */
    Text file;
    uint32_t line;
    bool is_row; /* Otherwise its line is that of the edge before. */
} Edge;

static void add_rows(UnitReader *reader, Dwarf_Lines *lines, size_t n_lines, GArray *edges) {
    for (size_t i = 0; i < n_lines; i++) {
        Dwarf_Line *row = dwarf_onesrcline(lines, i);
        Edge edge = {.is_row = true};
        Dwarf_Files *files;
        size_t file;
        bool is_end = true;
        int line;
        dwarf_lineaddr(row, &edge.address);
        dwarf_lineendsequence(row, &is_end);
        if (!is_end && dwarf_line_file(row, &files, &file) == 0 && dwarf_lineno(row, &line) == 0) {
            edge.file = file_name(reader, file);
            /* libdw sorts the rows of discarded functions in among the true ones. */
            edge.line = edge.address < reader->tree.discarded_end ? 0 : line;
        }
        g_array_append_val(edges, edge);
    }
}

/* Leaves one edge at each address, with the last row that applies there. */
static void merge_edges(GArray *edges) {
    address_sort(edges);
    Edge *all = (Edge *)edges->data, row = {0};
    guint kept = 0;
    for (guint i = 0; i < edges->len; i++) {
        row = all[i].is_row ? all[i] : row;
        row.address = all[i].address;
        kept -= kept > 0 && all[kept - 1].address == row.address;
        all[kept++] = row;
    }
    g_array_set_size(edges, kept);
}

/* Callees come after their callers, and so paint over them. */
static void paint_calls(GArray *edges, const GArray *ranges) {
    Edge *all = (Edge *)edges->data;
    for (guint i = 0; i < ranges->len; i++) {
        const TreeRange *range = &g_array_index(ranges, TreeRange, i);
        guint low = 0, high = edges->len;
        while (low < high) {
            guint middle = low + (high - low) / 2;
            if (all[middle].address < range->start)
                low = middle + 1;
            else
                high = middle;
        }
        for (; low < edges->len && all[low].address < range->end; low++)
            all[low].call = range->call + 1;
    }
}

static PackedRun pack_edges(PackedRanges *ranges, const GArray *edges) {
    const Edge *all = (const Edge *)edges->data;
    for (guint first = 0, next; first + 1 < edges->len; first = next) {
        const Edge *edge = &all[first];
        for (next = first + 1; next + 1 < edges->len && all[next].call == edge->call &&
                               all[next].file == edge->file && all[next].line == edge->line;)
            next++;
        uint8_t payload[3 * PACKED_NUMBER_MAX];
        uint8_t *end =
            packed_put(packed_put(packed_put(payload, edge->call), edge->file), edge->line);
        if (edge->call || edge->file)
            packed_ranges_add(ranges, edge->address, all[next].address, payload, end - payload);
    }
    return packed_ranges_end_run(ranges);
}

IndexedUnit line_index_add(LineIndex *index, Dwarf_Die *unit, Dwarf_Die *tree) {
    Dwarf_Attribute attribute;
    UnitReader reader = {
        .index = index,
        .directory = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute)),
    };
    Dwarf_Lines *lines;
    size_t n_lines;
    if (dwarf_getsrclines(unit, &lines, &n_lines) != 0 ||
        dwarf_getsrcfiles(unit, &reader.files, &reader.n_files) != 0)
        return (IndexedUnit){0};
    g_autofree Text *file_names = reader.file_names = g_new0(Text, reader.n_files);
    g_autoptr(GHashTable) origins = reader.calls_by_origin = g_hash_table_new(NULL, NULL);
    g_autoptr(GString) scratch = reader.scratch = g_string_new("");
    Dwarf_Addr base = 0;
    if (tree != unit)
        dwarf_formaddr(dwarf_attr(unit, DW_AT_low_pc, &attribute), &base);
    unit_tree_read(&reader.tree, tree, base);
    IndexedUnit indexed = {.first_call = index->calls->len};
    add_calls(&reader);

    const GArray *ranges = reader.tree.ranges;
    g_autoptr(GArray) edges =
        g_array_sized_new(FALSE, FALSE, sizeof(Edge), n_lines + 2 * ranges->len);
    add_rows(&reader, lines, n_lines, edges);
    for (guint i = 0; i < ranges->len; i++) {
        const TreeRange *range = &g_array_index(ranges, TreeRange, i);
        Edge ends[] = {{.address = range->start}, {.address = range->end}};
        g_array_append_vals(edges, ends, G_N_ELEMENTS(ends));
    }
    merge_edges(edges);
    paint_calls(edges, ranges);
    indexed.run = pack_edges(index->ranges, edges);
    unit_tree_clear(&reader.tree);
    return indexed;
}

void line_index_describe(LineIndex *index, IndexedUnit unit, uint64_t address, Place *place) {
    PackedRange range;
    if (!packed_ranges_find(index->ranges, unit.run, address, &range))
        return;
    uint32_t innermost = packed_take(&range.payload);
    Text file = packed_take(&range.payload);
    uint32_t line = packed_take(&range.payload);
    const char *text = index->text->str;
    PlaceCall real = {0};
    if (place->calls->len > 0)
        real = g_array_index(place->calls, PlaceCall, 0);
    g_array_set_size(place->calls, 0);

    for (uint32_t at = innermost ? unit.first_call + innermost - 1 : NO_CALLER; at != NO_CALLER;) {
        const Call *call = &g_array_index(index->calls, Call, at);
        PlaceCall step = {.file = text + file, .line = line, .start_line = call->start_line};
        *(call->is_symbol ? &step.symbol : &step.name) = call->name ? text + call->name : NULL;
        at = call->caller;
        if (at == NO_CALLER) {
            /* Its symbol names it, so that it reads the same with or without debug info. */
            real.symbol = real.symbol ? real.symbol : step.symbol;
            real.name = step.name;
            real.start_line = step.start_line;
            break;
        }
        if (call->name)
            g_array_prepend_val(place->calls, step);
        file = call->call_file;
        line = call->call_line;
    }
    real.file = text + file;
    real.line = line;
    place->complete = real.symbol || real.name;
    g_array_prepend_val(place->calls, real);
    if (!place->complete)
        g_array_set_size(place->calls, 0);
}
