/* What changed between the two sides of a call tree, beyond sampling noise. */
#pragma once

#include "profile/call_tree.h"

typedef struct {
    uint32_t node; /* The frame that explains it; of several places, the one that changed most. */
    uint32_t n_places;    /* Above 1 if the function changed alike under many callers. */
    bool own_code;        /* The change is in the function itself, not in what it calls. */
    double current, base; /* Weights; the baseline's is scaled. */
    double noise;         /* Two standard errors of their difference. */
} Change;

/* `base_scale` makes the baseline's weights comparable: the ratio of the durations, for rates.
 * Returns Changes, the largest first. No sample is in two of them. */
GArray *diff_find_changes(const CallTree *tree, double base_scale);

/* Whether this node, looked at alone, changed by more than three standard errors. */
bool diff_stands_out(const CallTree *tree, uint32_t node, double base_scale);
