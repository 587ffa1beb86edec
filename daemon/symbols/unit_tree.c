#include "daemon/symbols/unit_tree.h"

#include <dwarf.h>

enum { MAX_DEPTH = 1024, MAX_REFERENCES = 8, MAX_QUALIFIERS = 32 };
#define NO_SCOPE UINT32_MAX

/* A namespace, class or function. DWARF has no links upwards, so these stand in for them. */
typedef struct {
    Dwarf_Die die;
    const void *last; /* Its last descendant that was visited. */
    uint32_t parent;
} Scope;

/* Returns the call's number, or NO_CALLER if it has no code. */
static uint32_t add_call(UnitTree *tree, Dwarf_Die *die, uint32_t caller) {
    guint n_before = tree->ranges->len;
    Dwarf_Addr base = 0, start, end;
    bool is_list = dwarf_hasattr(die, DW_AT_ranges);
    if (!is_list && !dwarf_hasattr(die, DW_AT_low_pc))
        return NO_CALLER;
    for (ptrdiff_t next = 0; (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;) {
        uint64_t shift = is_list && base == 0 ? tree->base : 0;
        TreeRange range = {start + shift, end + shift, tree->calls->len};
        if (range_is_linked(range.start, range.end))
            g_array_append_val(tree->ranges, range);
        else if (range.start == 0 && !is_list)
            tree->discarded_end = MAX(tree->discarded_end, range.end);
    }
    if (tree->ranges->len == n_before)
        return NO_CALLER;
    TreeCall call = {*die, caller};
    g_array_append_val(tree->calls, call);
    return tree->calls->len - 1;
}

/* Returns the last entry that it visited. */
static const void *walk(UnitTree *tree, Dwarf_Die *parent, uint32_t caller, uint32_t scope,
                        unsigned depth) {
    const void *last = parent->addr;
    Dwarf_Die die;
    if (depth > MAX_DEPTH || dwarf_child(parent, &die) != 0)
        return last;
    do {
        last = die.addr;
        uint32_t call = NO_CALLER;
        switch (dwarf_tag(&die)) {
        case DW_TAG_inlined_subroutine:
            if (caller != NO_CALLER && (call = add_call(tree, &die, caller)) != NO_CALLER)
                last = walk(tree, &die, call, scope, depth + 1);
            continue;
        case DW_TAG_lexical_block:
        case DW_TAG_try_block:
        case DW_TAG_catch_block:
            last = walk(tree, &die, caller, scope, depth + 1);
            continue;
        case DW_TAG_subprogram:
            if (dwarf_hasattr(&die, DW_AT_declaration))
                continue;
            call = add_call(tree, &die, NO_CALLER);
            break;
        case DW_TAG_structure_type:
        case DW_TAG_class_type:
        case DW_TAG_union_type:
            if (!tree->has_scopes)
                continue;
            break;
        case DW_TAG_namespace:
        case DW_TAG_module:
            break;
        default:
            continue;
        }
        uint32_t inner = tree->scopes->len;
        g_array_append_vals(tree->scopes, &(Scope){die, NULL, scope}, 1);
        last = walk(tree, &die, call, inner, depth + 1);
        g_array_index(tree->scopes, Scope, inner).last = last;
    } while (dwarf_siblingof(&die, &die) == 0);
    return last;
}

void unit_tree_read(UnitTree *tree, Dwarf_Die *unit, uint64_t base) {
    int language = dwarf_srclang(unit);
    *tree = (UnitTree){
        .calls = g_array_new(FALSE, FALSE, sizeof(TreeCall)),
        .ranges = g_array_new(FALSE, FALSE, sizeof(TreeRange)),
        .scopes = g_array_new(FALSE, FALSE, sizeof(Scope)),
        .base = base,
        .has_scopes = language != DW_LANG_C && language != DW_LANG_C89 && language != DW_LANG_C99 &&
                      language != DW_LANG_C11 && language != DW_LANG_Go,
    };
    walk(tree, unit, NO_CALLER, NO_SCOPE, 0);
}

void unit_tree_clear(UnitTree *tree) {
    g_array_unref(tree->calls);
    g_array_unref(tree->ranges);
    g_array_unref(tree->scopes);
}

static Dwarf_Die declaration_of(Dwarf_Die die) {
    Dwarf_Attribute link;
    for (int i = 0; i < MAX_REFERENCES; i++) {
        Dwarf_Die next;
        if ((!dwarf_attr(&die, DW_AT_abstract_origin, &link) &&
             !dwarf_attr(&die, DW_AT_specification, &link)) ||
            !dwarf_formref_die(&link, &next))
            break;
        die = next;
    }
    return die;
}

static const Scope *scope_around(const UnitTree *tree, const Dwarf_Die *die) {
    const Scope *scopes = (const Scope *)tree->scopes->data;
    uint32_t low = 0, high = tree->scopes->len;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if ((uintptr_t)scopes[middle].die.addr < (uintptr_t)die->addr)
            low = middle + 1;
        else
            high = middle;
    }
    for (uint32_t at = low - 1; at != NO_SCOPE; at = scopes[at].parent)
        if ((uintptr_t)die->addr <= (uintptr_t)scopes[at].last)
            return &scopes[at];
    return NULL;
}

void unit_tree_qualified_name(const UnitTree *tree, Dwarf_Die *function, GString *name) {
    const char *own = dwarf_diename(function);
    g_string_assign(name, own ? own : "");
    Dwarf_Die die = *function;
    for (int i = 0; own && tree->has_scopes && i < MAX_QUALIFIERS; i++) {
        die = declaration_of(die);
        const Scope *scope = scope_around(tree, &die);
        if (!scope)
            break;
        die = scope->die;
        const char *qualifier = dwarf_diename(&die);
        if (!qualifier)
            qualifier = dwarf_tag(&die) == DW_TAG_namespace         ? "(anonymous namespace)"
                        : g_str_has_prefix(name->str, "operator()") ? "{lambda}"
                                                                    : "{unnamed type}";
        g_string_prepend(g_string_prepend(name, "::"), qualifier);
    }
}
