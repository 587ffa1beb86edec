/* Samples are taken to be Poisson. A set of stacks is tested with the likelihood ratio G of "its
 * rate changed" against "it did not". Many sets are tested, so each must pass a threshold that
 * shares out a fixed chance of a false alarm, in proportion to its samples.
 *
 * G also says where a change is: it is highest for the tightest set that holds all of it, since
 * unchanged callers dilute it and single callees hold only part. So one pass from the leaves picks
 * the subtrees with the greatest sum of G beyond their thresholds. A second pass tries each
 * function under all its callers together, which finds a slower malloc that no one stack shows. */
#include "profile/diff.h"

#include <math.h>

#define FALSE_ALARMS 0.01
/* Long windows make the slightest drift significant; less than this share is not worth a row. */
#define LEAST_CHANGE 0.02
/* A caller must explain this much more than one callee to be named in its place. */
#define CALLER_HANDICAP 1.25
/* One frame that explains nearly as much as several is named in their place. */
#define MERGING_BONUS 1.05
/* A callee with this share of a change is named in place of its caller. */
#define NEARLY_ALL 0.9
enum { MAX_SPREAD_CHANGES = 32, MAX_SPREAD_TRIES = 256 };

typedef struct {
    Tally sides[2];
} Pair;

typedef struct {
    double score;          /* Of the best explanation of this subtree. */
    uint32_t n_changes;    /* In that explanation. */
    uint32_t explained_by; /* The chosen node that is, or is above, this one; or TABLE_NONE. */
    uint32_t depth;
    uint32_t most_changed_child; /* CALL_ROOT if it has none. */
    uint32_t next_place;         /* The function's next outermost node, or TABLE_NONE. */
    bool whole, own;             /* It is best explained as a whole; its own code changed. */
    bool taken, above_taken;     /* By a change that is spread over callers. */
} Verdict;

typedef struct {
    uint32_t first_place, n_places, most_changed;
    Pair pair;
    double score;
} Spread;

typedef struct {
    const CallTree *tree;
    double base_scale;
    double tested; /* The samples of all the sets that are tested. */
    Tally *selves[2];
    Verdict *verdicts;
} Search;

static Pair total_of(const CallTree *tree, uint32_t node) {
    return (Pair){{call_node(tree, node)->total[0], call_node(tree, node)->total[1]}};
}

static Pair self_of(const Search *search, uint32_t node) {
    return (Pair){{search->selves[0][node], search->selves[1][node]}};
}

static double n_samples(Pair pair) {
    return (double)pair.sides[0].count + (double)pair.sides[1].count;
}

static double difference(Pair pair, double base_scale) {
    return (double)pair.sides[CALL_CURRENT].weight -
           (double)pair.sides[CALL_BASE].weight * base_scale;
}

static double change_at(const Search *search, uint32_t node) {
    return difference(total_of(search->tree, node), search->base_scale);
}

/* The scaled weight of one sample; that of the whole side for a set which has none. A burst adds
 * many samples but says nothing of the time around it, so none counts as lighter than the mean. */
static double sample_weight(const CallTree *tree, Pair pair, unsigned side, double base_scale) {
    Tally tally = pair.sides[side];
    if (!tally.count)
        tally = call_node(tree, CALL_ROOT)->total[side];
    if (!tally.count)
        tally = pair.sides[!side];
    double least = MAX((double)tree->least_periods[side], 1e-9);
    return MAX((double)tally.weight / (double)MAX(tally.count, 1), least) *
           (side == CALL_BASE ? base_scale : 1);
}

/* The samples that would be as noisy, were they all of that weight. */
static double effective_count(const CallTree *tree, Pair pair, unsigned side) {
    Tally tally = pair.sides[side];
    uint64_t least = tree->least_periods[side];
    return least ? MIN((double)tally.count, (double)tally.weight / (double)least)
                 : (double)tally.count;
}

static double likelihood_ratio(const CallTree *tree, Pair pair, double base_scale) {
    double weights[] = {sample_weight(tree, pair, 0, base_scale),
                        sample_weight(tree, pair, 1, base_scale)};
    double counts[] = {effective_count(tree, pair, 0), effective_count(tree, pair, 1)};
    double ratio = 0;
    for (unsigned side = 0; side < 2; side++) {
        double count = counts[side];
        double expected = (counts[0] + counts[1]) * weights[!side] / (weights[0] + weights[1]);
        ratio += count > 0 ? 2 * count * log(count / expected) : 0;
    }
    return ratio;
}

bool diff_stands_out(const CallTree *tree, uint32_t node, double base_scale) {
    return likelihood_ratio(tree, total_of(tree, node), base_scale) > 3 * 3;
}

/* How far the set is beyond its threshold, or 0. */
static double score(const Search *search, Pair pair) {
    if (n_samples(pair) < 3 || fabs(difference(pair, search->base_scale)) <
                                   LEAST_CHANGE * (double)pair.sides[CALL_CURRENT].weight)
        return 0;
    /* The quantile of chi-squared with one degree of freedom, for a small tail. */
    double surprise = log(MAX(search->tested / n_samples(pair), 1) / FALSE_ALARMS);
    double threshold = 2 * surprise - log(G_PI * surprise);
    return MAX(likelihood_ratio(search->tree, pair, search->base_scale) - threshold, 0);
}

static void choose_subtrees(Search *search) {
    const CallTree *tree = search->tree;
    /* A chain of calls with the same samples is one test. Each may be tested in both passes. */
    search->tested = n_samples(total_of(tree, CALL_ROOT));
    for (uint32_t i = CALL_ROOT + 1; i < tree->nodes.length; i++) {
        double n = n_samples(total_of(tree, i));
        search->tested += n < n_samples(total_of(tree, call_node(tree, i)->parent)) ? 2 * n : 0;
    }

    for (uint32_t i = tree->nodes.length; i-- > 0;) {
        Verdict *verdict = &search->verdicts[i];
        double own = score(search, self_of(search, i)), whole = score(search, total_of(tree, i));
        verdict->own = own > 0;
        verdict->score += own;
        verdict->n_changes += verdict->own;
        /* Programs are told apart even if all of them changed alike. */
        bool may_merge = i != CALL_ROOT;
        verdict->whole = verdict->n_changes > 1
                             ? may_merge && whole * MERGING_BONUS > verdict->score
                             : whole > verdict->score * CALLER_HANDICAP;
        if (verdict->whole) {
            verdict->score = whole;
            verdict->n_changes = 1;
        }
        if (i != CALL_ROOT) {
            Verdict *parent = &search->verdicts[call_node(tree, i)->parent];
            parent->score += verdict->score;
            parent->n_changes += verdict->n_changes;
            if (parent->most_changed_child == CALL_ROOT ||
                fabs(change_at(search, i)) > fabs(change_at(search, parent->most_changed_child)))
                parent->most_changed_child = i;
        }
    }
    for (uint32_t i = 0; i < tree->nodes.length; i++) {
        Verdict *verdict = &search->verdicts[i];
        const Verdict *above =
            i == CALL_ROOT ? NULL : &search->verdicts[call_node(tree, i)->parent];
        verdict->depth = above ? above->depth + 1 : 0;
        verdict->explained_by = above && above->explained_by != TABLE_NONE ? above->explained_by
                                : verdict->whole                           ? i
                                                                           : TABLE_NONE;
    }
}

/* For each symbol, its nodes that are not below another of its own. */
static Spread *gather_functions(Search *search) {
    const CallTree *tree = search->tree;
    g_autofree double *sizes = g_new(double, tree->nodes.length);
    for (uint32_t i = 0; i < tree->nodes.length; i++)
        sizes[i] = n_samples(total_of(tree, i));
    g_autoptr(GArray) visits = call_tree_visit(tree, (CallOrder){.sizes = sizes, .by_size = true});
    g_autofree uint32_t *path = g_new(uint32_t, visits->len);
    Spread *spreads = g_new0(Spread, tree->symbols.length);
    for (unsigned i = 0; i < visits->len; i++) {
        CallVisit visit = g_array_index(visits, CallVisit, i);
        path[visit.depth] = visit.node;
        Spread *spread = &spreads[call_node(tree, visit.node)->symbol];
        uint32_t last_depth = search->verdicts[spread->first_place].depth;
        if (call_kind(tree, visit.node) >= KIND_PROCESS ||
            (spread->n_places && last_depth < visit.depth &&
             path[last_depth] == spread->first_place))
            continue;
        Pair pair = total_of(tree, visit.node);
        if (!spread->n_places ||
            fabs(change_at(search, visit.node)) > fabs(change_at(search, spread->most_changed)))
            spread->most_changed = visit.node;
        search->verdicts[visit.node].next_place =
            spread->n_places++ ? spread->first_place : TABLE_NONE;
        spread->first_place = visit.node;
        tally_add(&spread->pair.sides[0], pair.sides[0]);
        tally_add(&spread->pair.sides[1], pair.sides[1]);
    }
    for (uint32_t i = 0; i < tree->symbols.length; i++)
        spreads[i].score = spreads[i].n_places > 1 ? score(search, spreads[i].pair) : 0;
    return spreads;
}

/* Whether the function explains its samples better than the changes that it would replace. */
static bool is_better(const Search *search, const Spread *spread) {
    g_autoptr(GHashTable) counted = g_hash_table_new(NULL, NULL);
    double rivals = 0;
    uint32_t n_rivals = 0;
    for (uint32_t at = spread->first_place; at != TABLE_NONE;
         at = search->verdicts[at].next_place) {
        const Verdict *verdict = &search->verdicts[at];
        if (verdict->taken || verdict->above_taken)
            return false;
        if (verdict->explained_by != TABLE_NONE)
            verdict = &search->verdicts[verdict->explained_by];
        if (verdict->n_changes && !verdict->above_taken &&
            g_hash_table_add(counted, (void *)verdict)) {
            rivals += verdict->score;
            n_rivals += verdict->n_changes;
        }
    }
    return n_rivals > 1 ? spread->score * MERGING_BONUS > rivals : spread->score > rivals;
}

static void take(Search *search, const Spread *spread) {
    const CallTree *tree = search->tree;
    for (uint32_t at = spread->first_place; at != TABLE_NONE;
         at = search->verdicts[at].next_place) {
        search->verdicts[at].taken = true;
        for (uint32_t up = call_node(tree, at)->parent;
             up != TABLE_NONE && !search->verdicts[up].above_taken;
             up = call_node(tree, up)->parent)
            search->verdicts[up].above_taken = true;
    }
    for (uint32_t i = CALL_ROOT + 1; i < tree->nodes.length; i++)
        search->verdicts[i].taken |= search->verdicts[call_node(tree, i)->parent].taken;
}

/* A callee of the function that explains about as much as it does, or else the function. */
static const Spread *deepest_equal(const Search *search, const Spread *spreads,
                                   const Spread *best) {
    const CallTree *tree = search->tree;
    const Spread *deepest = best;
    for (const Spread *other = spreads; other < spreads + tree->symbols.length; other++) {
        if (other->score * CALLER_HANDICAP < best->score)
            continue;
        uint32_t symbol = deepest - spreads, up = call_node(tree, other->most_changed)->parent;
        while (up != TABLE_NONE && call_node(tree, up)->symbol != symbol)
            up = call_node(tree, up)->parent;
        if (up != TABLE_NONE && is_better(search, other))
            deepest = other;
    }
    return deepest;
}

static void add_change(const Search *search, GArray *changes, Change change, Pair pair) {
    change.current = (double)pair.sides[CALL_CURRENT].weight;
    change.base = (double)pair.sides[CALL_BASE].weight * search->base_scale;
    change.noise =
        2 *
        sqrt(change.current * sample_weight(search->tree, pair, CALL_CURRENT, search->base_scale) +
             change.base * sample_weight(search->tree, pair, CALL_BASE, search->base_scale));
    g_array_append_val(changes, change);
}

static int compare_spreads(const void *a, const void *b) {
    double first = (*(Spread *const *)a)->score, second = (*(Spread *const *)b)->score;
    return (first < second) - (first > second);
}

/* All of a new program changes alike, so the test alone would name its outermost frame. */
static uint32_t descend(const Search *search, uint32_t top) {
    uint32_t node = top, child;
    while ((child = search->verdicts[node].most_changed_child) != CALL_ROOT &&
           change_at(search, child) / change_at(search, top) >= NEARLY_ALL)
        node = child;
    return node;
}

static void choose_functions(Search *search, GArray *changes) {
    g_autofree Spread *spreads = gather_functions(search);
    g_autoptr(GPtrArray) ranked = g_ptr_array_new();
    for (uint32_t i = 0; i < search->tree->symbols.length; i++)
        if (spreads[i].score > 0)
            g_ptr_array_add(ranked, &spreads[i]);
    g_ptr_array_sort(ranked, compare_spreads);
    for (unsigned i = 0;
         i < MIN(ranked->len, MAX_SPREAD_TRIES) && changes->len < MAX_SPREAD_CHANGES; i++) {
        if (!is_better(search, ranked->pdata[i]))
            continue;
        const Spread *spread = deepest_equal(search, spreads, ranked->pdata[i]);
        take(search, spread);
        /* Its other places may have next to no part in the change. */
        uint32_t callee = descend(search, spread->most_changed);
        if (callee != spread->most_changed &&
            change_at(search, callee) / difference(spread->pair, search->base_scale) >= NEARLY_ALL)
            add_change(search, changes, (Change){.node = callee, .n_places = 1},
                       total_of(search->tree, callee));
        else
            add_change(search, changes,
                       (Change){.node = spread->most_changed, .n_places = spread->n_places},
                       spread->pair);
    }
}

static int compare_changes(const void *a, const void *b) {
    const Change *first = a, *second = b;
    double sizes[] = {fabs(first->current - first->base), fabs(second->current - second->base)};
    return (sizes[0] < sizes[1]) - (sizes[0] > sizes[1]);
}

GArray *diff_find_changes(const CallTree *tree, double base_scale) {
    g_autofree Tally *current = call_tree_selves(tree, CALL_CURRENT);
    g_autofree Tally *base = call_tree_selves(tree, CALL_BASE);
    g_autofree Verdict *verdicts = g_new0(Verdict, tree->nodes.length);
    Search search = {tree, base_scale, 0, {current, base}, verdicts};
    GArray *changes = g_array_new(FALSE, FALSE, sizeof(Change));
    choose_subtrees(&search);
    choose_functions(&search, changes);

    /* A subtree that lost samples to a function is explained by its remaining parts. */
    g_autofree bool *covered = g_new0(bool, tree->nodes.length);
    for (uint32_t i = 0; i < tree->nodes.length; i++) {
        const Verdict *verdict = &verdicts[i];
        covered[i] = verdict->taken || (i != CALL_ROOT && covered[call_node(tree, i)->parent]);
        if (covered[i])
            continue;
        Change change = {.node = i, .n_places = 1};
        if (verdict->whole && !verdict->above_taken) {
            covered[i] = true;
            change.node = descend(&search, i);
            add_change(&search, changes, change, total_of(tree, change.node));
        } else if (verdict->own) {
            change.own_code = n_samples(self_of(&search, i)) < n_samples(total_of(tree, i));
            add_change(&search, changes, change, self_of(&search, i));
        }
    }
    g_array_sort(changes, compare_changes);
    return changes;
}
