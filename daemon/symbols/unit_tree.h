/* The functions of one compilation unit, and the calls inlined into them. */
#pragma once

#include <elfutils/libdw.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define NO_CALLER UINT32_MAX

/* A function that has code: a real one, or one inlined into its caller. */
typedef struct {
    Dwarf_Die die;
    uint32_t caller;
} TreeCall;

typedef struct {
    uint64_t start, end;
    uint32_t call;
} TreeRange;

typedef struct {
    GArray *calls;  /* Callers come first. */
    GArray *ranges; /* In the order of their calls. */
    GArray *scopes;
    uint64_t base;
    uint64_t discarded_end; /* Functions that the linker dropped claim the addresses below this. */
    bool has_scopes;
} UnitTree;

/* `base` is added to ranges that have no base address of their own. */
void unit_tree_read(UnitTree *tree, Dwarf_Die *unit, uint64_t base);
void unit_tree_clear(UnitTree *tree);

/* The name with its namespaces and classes, for a function that has no linkage name. */
void unit_tree_qualified_name(const UnitTree *tree, Dwarf_Die *function, GString *name);

/* Linkers give the code that they discard an address of 0, 1, or one of the highest. */
static inline bool range_is_linked(uint64_t start, uint64_t end) {
    return start > 1 && start < end && start != UINT32_MAX && start != UINT32_MAX - 1;
}
