#include "daemon/unwind/code_path.h"

#include <string.h>

enum { MAX_INSTRUCTIONS = 4000, MAX_BRANCHES = 64 };

CodePath path_start(uint64_t offset) {
    CodePath path = {.offset = offset};
    for (unsigned i = 0; i < N_REGS; i++)
        path.value[i] = (Term){TERM_SUM, i, 0};
    path_forget(&path, REG_PC);
    return path;
}

static Term add(Term term, int32_t offset) {
    if (offset != 0 &&
        (term.kind != TERM_SUM || __builtin_add_overflow(term.offset, offset, &term.offset)))
        term.kind = TERM_UNKNOWN;
    return term;
}

void path_add(CodePath *path, unsigned target, unsigned source, int32_t offset) {
    path->value[target] = add(path->value[source], offset);
}

void path_forget(CodePath *path, unsigned target) {
    path->value[target].kind = TERM_UNKNOWN;
}

void path_transfer(CodePath *path, bool is_load, unsigned reg, int32_t offset) {
    Term address = add(path->value[REG_SP], offset);
    unsigned slot = 0;
    while (slot < path->n_stored && (path->stored[slot].address.base != address.base ||
                                     path->stored[slot].address.offset != address.offset))
        slot++;
    if (address.kind != TERM_SUM || slot == MAX_STORED) {
        if (is_load)
            path_forget(path, reg);
    } else if (is_load) {
        path->value[reg] = slot < path->n_stored
                               ? path->stored[slot].value
                               : (Term){TERM_LOADED, address.base, address.offset};
    } else {
        path->stored[slot].address = address;
        path->stored[slot].value = path->value[reg];
        path->n_stored = MAX(path->n_stored, slot + 1);
    }
}

PathStep path_return(CodePath *path, unsigned through) {
    path_add(path, REG_PC, through, 0);
    return path->value[REG_PC].kind != TERM_UNKNOWN && path->value[REG_SP].kind != TERM_UNKNOWN
               ? PATH_RETURNS
               : PATH_IS_LOST;
}

void path_branch(CodeSearch *search, const CodePath *path, uint64_t offset) {
    if (search->branches->len == MAX_BRANCHES)
        return;
    g_array_append_vals(search->branches, path, 1);
    g_array_index(search->branches, CodePath, search->branches->len - 1).offset = offset;
}

bool path_to_rule(const CodePath *path, uint64_t preserved, Rule *ret) {
    Term sp = path->value[REG_SP];
    if (sp.kind == TERM_UNKNOWN || path->value[REG_PC].kind == TERM_UNKNOWN)
        return false;
    *ret = (Rule){.kind = RULE_STEP, .cfa_register = sp.base, .cfa_offset = sp.offset};
    preserved |= UINT64_C(1) << REG_PC | (uint64_t)(sp.kind == TERM_LOADED) << REG_SP;
    for (unsigned i = 0; i < N_REGS; i++) {
        Term term = path->value[i];
        bool is_unchanged = term.kind == TERM_SUM && term.base == i && term.offset == 0;
        if ((preserved >> i & 1) && term.kind != TERM_UNKNOWN && !is_unchanged)
            ret->steps[ret->n_recovered++] =
                (RuleStep){.how = term.kind == TERM_SUM ? VALUE_OF_REGISTER : SAVED_AT_REGISTER,
                           .target = i,
                           .base = term.base,
                           .offset = term.offset};
    }
    return true;
}

bool code_search(CodeSearch *search, CodeDecoder decode, CodePath *path) {
    g_autoptr(GArray) branches = search->branches = g_array_new(FALSE, FALSE, sizeof(CodePath));
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    while (g_hash_table_size(seen) < MAX_INSTRUCTIONS) {
        bool is_new =
            path->offset < search->size && g_hash_table_add(seen, GSIZE_TO_POINTER(path->offset));
        PathStep step = is_new ? decode(search, path) : PATH_IS_LOST;
        if (step == PATH_GOES_ON)
            continue;
        if (step == PATH_RETURNS || branches->len == 0)
            return step == PATH_RETURNS;
        *path = g_array_index(branches, CodePath, branches->len - 1);
        g_array_set_size(branches, branches->len - 1);
    }
    return false;
}

uint32_t code_read(const uint8_t *file, size_t size, uint64_t offset, size_t width) {
    uint32_t value = 0;
    if (offset <= size && width <= size - offset)
        memcpy(&value, file + offset, width);
    return value;
}
