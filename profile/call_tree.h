/* Stacks merged by name, for flame graphs, callers and callees, and comparisons. A tree can hold
 * two profiles side by side. */
#pragma once

#include "profile/profile.h"

typedef enum {
    KIND_NATIVE,
    KIND_KERNEL,
    KIND_JIT,
    KIND_INTERPRETED,
    KIND_UNNAMED,
    KIND_PROCESS, /* The root, and labels such as a program's name. */
    KIND_TRUNCATED,
    N_CODE_KINDS,
} CodeKind;

CodeKind code_kind(const ProfileFunction *function);
const char *code_kind_name(CodeKind kind);

typedef struct {
    uint64_t weight, count;
} Tally;

static inline void tally_add(Tally *sum, Tally more) {
    sum->weight += more.weight;
    sum->count += more.count;
}

enum { CALL_ROOT = 0, CALL_CURRENT = 0, CALL_BASE = 1 };

typedef struct {
    StringId name;
    uint32_t kind;
} CallSymbol;

typedef struct {
    uint32_t parent; /* A lower number; TABLE_NONE for the root. */
    uint32_t symbol;
    Tally total[2]; /* For CALL_CURRENT and CALL_BASE. */
} CallNode;

typedef struct {
    StringPool *names;
    Table symbols, nodes;
    /* For each side: where rates are mixed, the mean period; a sample is as noisy as that. Else 0.
     */
    uint64_t least_periods[2];
} CallTree;

CallTree *call_tree_new(const char *root_name);
void call_tree_free(CallTree *tree);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CallTree, call_tree_free)

#define call_node(tree, number) table_at(&(tree)->nodes, CallNode, number)
#define call_symbol(tree, number) table_at(&(tree)->symbols, CallSymbol, number)
#define call_name(tree, node)                                                                      \
    string_pool_get((tree)->names, call_symbol(tree, call_node(tree, node)->symbol)->name)
#define call_kind(tree, node) ((CodeKind)call_symbol(tree, call_node(tree, node)->symbol)->kind)

/* The labels that stand above each stack as frames of their own. Empty ones are left out. */
typedef struct {
    const Field *fields;
    unsigned n_fields;
} CallRoots;

/* Each of these may be called once for each side of a tree. */
void call_tree_add(CallTree *tree, const Profile *profile, CallRoots roots, unsigned side);
/* `focus` has a flag for each of the profile's functions. In each stack, the outermost flagged
 * function is a child of the root, and below it are its callees. */
void call_tree_add_callees(CallTree *tree, const Profile *profile, const bool *focus);
/* The same with its callers below it; with no `focus`, each stack is turned over from its leaf.
 * Such trees share little, so a node lighter than `least_weight` gets no children. */
void call_tree_add_callers(CallTree *tree, const Profile *profile, CallRoots roots,
                           const bool *focus, uint64_t least_weight, unsigned side);

/* For each node, what is not in its children. */
Tally *call_tree_selves(const CallTree *tree, unsigned side);

typedef struct {
    uint32_t node, depth;
} CallVisit;

typedef struct {
    const double *sizes; /* For each node, none above its parent's; NULL for its current weight. */
    double least_size;
    uint32_t max_nodes; /* The largest are kept; 0 for no limit. */
    uint32_t max_depth; /* 0 for no limit. */
    bool by_size;       /* Siblings come largest first, not by name. */
} CallOrder;

/* The CallVisits of the root and of the nodes that are kept, each before its children. */
GArray *call_tree_visit(const CallTree *tree, CallOrder order);
