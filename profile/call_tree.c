#include "profile/call_tree.h"

#include <stdlib.h>

CodeKind code_kind(const ProfileFunction *function) {
    switch (function->kind) {
    case IMAGE_KERNEL:
        return KIND_KERNEL;
    case IMAGE_JIT:
        return KIND_JIT;
    case IMAGE_INTERPRETED:
        return KIND_INTERPRETED;
    default:
        return function->naming < NAMING_SYMBOL ? KIND_UNNAMED : KIND_NATIVE;
    }
}

const char *code_kind_name(CodeKind kind) {
    static const char *const names[N_CODE_KINDS] = {
        "native", "kernel", "jit", "interpreted", "unnamed", "process", "truncated",
    };
    return names[kind];
}

static uint32_t add_symbol(CallTree *tree, const char *name, CodeKind kind) {
    return table_intern(&tree->symbols, &(CallSymbol){string_pool_add(tree->names, name), kind});
}

static uint32_t add_child(CallTree *tree, uint32_t parent, uint32_t symbol) {
    return table_intern(&tree->nodes, &(CallNode){.parent = parent, .symbol = symbol});
}

CallTree *call_tree_new(const char *root_name) {
    CallTree *tree = g_new(CallTree, 1);
    *tree = (CallTree){string_pool_new(), TABLE_SET_OF(CallSymbol), TABLE_OF(CallNode, total), {0}};
    add_child(tree, TABLE_NONE, add_symbol(tree, root_name, KIND_PROCESS));
    return tree;
}

void call_tree_free(CallTree *tree) {
    if (!tree)
        return;
    string_pool_free(tree->names);
    table_clear(&tree->symbols);
    table_clear(&tree->nodes);
    g_free(tree);
}

/* The symbol of each of the profile's functions. */
static uint32_t *add_functions(CallTree *tree, const Profile *profile) {
    uint32_t *symbols = g_new(uint32_t, profile->functions.length);
    for (uint32_t i = 0; i < profile->functions.length; i++) {
        const ProfileFunction *function = profile_function(profile, i);
        symbols[i] = add_symbol(tree, profile_text(profile, function->name), code_kind(function));
    }
    return symbols;
}

/* The symbols above a sample's stack, outermost first. Returns their number. */
static unsigned add_prefix(CallTree *tree, const Profile *profile, const ProfileSample *sample,
                           CallRoots roots, uint32_t ret[N_FIELDS + 1]) {
    unsigned n = 0;
    for (unsigned i = 0; i < roots.n_fields; i++) {
        const char *label = profile_label(profile, sample->labels, roots.fields[i]);
        if (*label)
            ret[n++] = add_symbol(tree, label, KIND_PROCESS);
    }
    if (stack_end_reason(sample->end)) {
        g_autofree char *name = g_strdup_printf("[truncated: %s]", stack_end_reason(sample->end));
        ret[n++] = add_symbol(tree, name, KIND_TRUNCATED);
    }
    return n;
}

static void add_sample(CallTree *tree, uint32_t node, const ProfileSample *sample, unsigned side) {
    tally_add(&call_node(tree, node)->total[side], (Tally){sample->weight, sample->count});
}

static void sum_upwards(CallTree *tree, unsigned side) {
    for (uint32_t i = tree->nodes.length - 1; i > CALL_ROOT; i--)
        tally_add(&call_node(tree, call_node(tree, i)->parent)->total[side],
                  call_node(tree, i)->total[side]);
}

/* Samples with the same labels and end form lists, so that each list can be taken in one go. */
typedef struct {
    uint32_t labels, end, first;
} SampleList;

static void note_periods(CallTree *tree, const Profile *profile, unsigned side) {
    tree->least_periods[side] = profile_mixes_rates(profile) ? profile->sampling.mean_period : 0;
}

void call_tree_add(CallTree *tree, const Profile *profile, CallRoots roots, unsigned side) {
    note_periods(tree, profile, side);
    Table lists = TABLE_OF(SampleList, first);
    g_autofree uint32_t *next = g_new(uint32_t, profile->samples.length);
    for (uint32_t i = profile->samples.length; i-- > 0;) {
        const ProfileSample *sample = profile_sample(profile, i);
        uint32_t list =
            table_intern(&lists, &(SampleList){sample->labels, sample->end, TABLE_NONE});
        next[i] = table_at(&lists, SampleList, list)->first;
        table_at(&lists, SampleList, list)->first = i;
    }

    typedef struct {
        uint32_t list_plus_one, node;
    } Placed;
    g_autofree Placed *placed = g_new0(Placed, profile->nodes.length);
    g_autofree uint32_t *symbols = add_functions(tree, profile);
    g_autofree uint32_t *path = g_new(uint32_t, profile->nodes.length);
    for (uint32_t list = 0; list < lists.length; list++) {
        uint32_t first = table_at(&lists, SampleList, list)->first, prefix[N_FIELDS + 1];
        unsigned n_prefix =
            add_prefix(tree, profile, profile_sample(profile, first), roots, prefix);
        uint32_t top = CALL_ROOT;
        for (unsigned i = 0; i < n_prefix; i++)
            top = add_child(tree, top, prefix[i]);

        for (uint32_t i = first; i != TABLE_NONE; i = next[i]) {
            uint32_t at = profile_sample(profile, i)->node, depth = 0;
            for (; at != PROFILE_NO_NODE && placed[at].list_plus_one != list + 1;
                 at = profile_node(profile, at)->parent)
                path[depth++] = at;
            uint32_t node = at == PROFILE_NO_NODE ? top : placed[at].node;
            while (depth-- > 0) {
                node = add_child(tree, node, symbols[profile_node_function(profile, path[depth])]);
                placed[path[depth]] = (Placed){list + 1, node};
            }
            add_sample(tree, node, profile_sample(profile, i), side);
        }
    }
    table_clear(&lists);
    sum_upwards(tree, side);
}

void call_tree_add_callees(CallTree *tree, const Profile *profile, const bool *focus) {
    g_autofree uint32_t *symbols = add_functions(tree, profile);
    g_autofree uint32_t *placed = g_new(uint32_t, profile->nodes.length);
    for (uint32_t i = 0; i < profile->nodes.length; i++) {
        uint32_t caller = profile_node(profile, i)->parent;
        uint32_t function = profile_node_function(profile, i);
        uint32_t parent = caller == PROFILE_NO_NODE ? TABLE_NONE : placed[caller];
        if (parent == TABLE_NONE && focus[function])
            parent = CALL_ROOT;
        placed[i] = parent == TABLE_NONE ? TABLE_NONE : add_child(tree, parent, symbols[function]);
    }
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        if (sample->node != PROFILE_NO_NODE && placed[sample->node] != TABLE_NONE)
            add_sample(tree, placed[sample->node], sample, CALL_CURRENT);
    }
    sum_upwards(tree, CALL_CURRENT);
}

/* For each node, the outermost node in focus among it and its callers. */
static uint32_t *find_outermost(const Profile *profile, const bool *focus) {
    uint32_t *outermost = g_new(uint32_t, profile->nodes.length);
    for (uint32_t i = 0; i < profile->nodes.length; i++) {
        uint32_t caller = profile_node(profile, i)->parent;
        outermost[i] = caller == PROFILE_NO_NODE ? PROFILE_NO_NODE : outermost[caller];
        if (outermost[i] == PROFILE_NO_NODE && focus[profile_node_function(profile, i)])
            outermost[i] = i;
    }
    return outermost;
}

void call_tree_add_callers(CallTree *tree, const Profile *profile, CallRoots roots,
                           const bool *focus, uint64_t least_weight, unsigned side) {
    typedef struct {
        uint32_t sample, at, node;
    } Climber;
    note_periods(tree, profile, side);
    g_autofree uint32_t *symbols = add_functions(tree, profile);
    g_autofree uint32_t *outermost = focus ? find_outermost(profile, focus) : NULL;
    g_autofree Climber *climbers = g_new(Climber, profile->samples.length);
    uint32_t n_climbers = 0;
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        uint32_t at = profile_sample(profile, i)->node;
        if (focus && (at == PROFILE_NO_NODE || (at = outermost[at]) == PROFILE_NO_NODE))
            continue;
        climbers[n_climbers++] = (Climber){i, at, CALL_ROOT};
        add_sample(tree, CALL_ROOT, profile_sample(profile, i), side);
    }

    /* All climb one frame at a time, so a node's weight is known before it gets children. */
    while (n_climbers > 0) {
        uint32_t n_left = 0;
        for (uint32_t i = 0; i < n_climbers; i++) {
            Climber climber = climbers[i];
            const ProfileSample *sample = profile_sample(profile, climber.sample);
            if (call_node(tree, climber.node)->total[side].weight < least_weight)
                continue;
            if (climber.at != PROFILE_NO_NODE) {
                uint32_t symbol = symbols[profile_node_function(profile, climber.at)];
                climber.node = add_child(tree, climber.node, symbol);
                climber.at = profile_node(profile, climber.at)->parent;
                add_sample(tree, climber.node, sample, side);
                climbers[n_left++] = climber;
                continue;
            }
            uint32_t prefix[N_FIELDS + 1];
            for (unsigned n = add_prefix(tree, profile, sample, roots, prefix); n > 0; n--) {
                climber.node = add_child(tree, climber.node, prefix[n - 1]);
                add_sample(tree, climber.node, sample, side);
            }
        }
        n_climbers = n_left;
    }
}

Tally *call_tree_selves(const CallTree *tree, unsigned side) {
    Tally *selves = g_new0(Tally, tree->nodes.length);
    for (uint32_t i = 0; i < tree->nodes.length; i++) {
        const CallNode *node = call_node(tree, i);
        selves[i] = node->total[side];
        if (i != CALL_ROOT) {
            selves[node->parent].weight -= node->total[side].weight;
            selves[node->parent].count -= node->total[side].count;
        }
    }
    return selves;
}

typedef struct {
    const CallTree *tree;
    CallOrder order;
} Sorting;

static double node_size(const Sorting *sorting, uint32_t node) {
    return sorting->order.sizes
               ? sorting->order.sizes[node]
               : (double)call_node(sorting->tree, node)->total[CALL_CURRENT].weight;
}

/* Among equals a parent comes first, so a cut anywhere in this order leaves a tree. */
static int compare_sizes(const void *a, const void *b, void *sorting) {
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    double difference = node_size(sorting, second) - node_size(sorting, first);
    return difference != 0 ? (difference > 0) - (difference < 0)
                           : (first > second) - (first < second);
}

static int compare_siblings(const void *a, const void *b, void *data) {
    const Sorting *sorting = data;
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    if (sorting->order.by_size && node_size(sorting, first) != node_size(sorting, second))
        return compare_sizes(a, b, data);
    return strcmp(call_name(sorting->tree, first), call_name(sorting->tree, second))
               ?: (int)call_kind(sorting->tree, first) - (int)call_kind(sorting->tree, second);
}

GArray *call_tree_visit(const CallTree *tree, CallOrder order) {
    Sorting sorting = {tree, order};
    uint32_t n_nodes = tree->nodes.length, n_kept = 0;
    g_autofree uint32_t *kept = g_new(uint32_t, n_nodes);
    for (uint32_t i = CALL_ROOT + 1; i < n_nodes; i++)
        if (node_size(&sorting, i) > 0 && node_size(&sorting, i) >= order.least_size)
            kept[n_kept++] = i;
    if (order.max_nodes && n_kept >= order.max_nodes) {
        qsort_r(kept, n_kept, sizeof *kept, compare_sizes, &sorting);
        n_kept = order.max_nodes - 1;
    }

    /* The children of node i are children[starts[i]] up to children[starts[i + 1]]. */
    g_autofree uint32_t *starts = g_new0(uint32_t, (size_t)n_nodes + 1);
    g_autofree uint32_t *children = g_new(uint32_t, n_nodes);
    for (uint32_t i = 0; i < n_kept; i++)
        starts[call_node(tree, kept[i])->parent]++;
    for (uint32_t i = 0; i < n_nodes; i++)
        starts[i + 1] += starts[i];
    for (uint32_t i = 0; i < n_kept; i++)
        children[--starts[call_node(tree, kept[i])->parent]] = kept[i];

    GArray *visits = g_array_sized_new(FALSE, FALSE, sizeof(CallVisit), n_kept + 1);
    g_autofree CallVisit *pending = g_new(CallVisit, (size_t)n_kept + 1);
    uint32_t n_pending = 0;
    pending[n_pending++] = (CallVisit){CALL_ROOT, 0};
    while (n_pending > 0) {
        CallVisit visit = pending[--n_pending];
        g_array_append_val(visits, visit);
        if (order.max_depth && visit.depth == order.max_depth)
            continue;
        uint32_t *own = children + starts[visit.node];
        uint32_t n_own = starts[visit.node + 1] - starts[visit.node];
        if (n_own > 1)
            qsort_r(own, n_own, sizeof *own, compare_siblings, &sorting);
        while (n_own-- > 0)
            pending[n_pending++] = (CallVisit){own[n_own], visit.depth + 1};
    }
    return visits;
}
