/* Decides how fast the daemon samples: faster for a few seconds when CPU use or pressure jumps, and
 * slower when profd itself costs too much. It reads no clock and makes no system call. */
#pragma once

#include "profile/chunk.h"

typedef struct {
    int64_t frequency; /* The usual one. */
    bool may_burst;
    double cpu_budget; /* In CPUs; 0 for none. */
} GovernorSettings;

typedef struct {
    double use;      /* In CPUs. */
    double pressure; /* The share of the time in which some task waited for a CPU. */
} Load;

typedef struct {
    double level, deviation;
    double calm; /* During a burst: back below this, the jump is over. */
} Trend;

typedef struct {
    GovernorSettings settings;
    RateKind kind;
    int64_t frequency;
    bool is_short_of_memory; /* Set by its owner. */

    Trend use, pressure;
    int64_t watched;   /* For how long it has seen loads. */
    int64_t in_burst;  /* For how long this one has lasted, */
    int64_t cool_down; /* and what is left of the wait after the last. */
    double savings;    /* CPU time that the budget allowed lately and that was not used. */
} Governor;

Governor governor_new(const GovernorSettings *settings);

/* Each tells of the `span` since its last call, and may change `kind` and `frequency`. */
void governor_observe(Governor *governor, int64_t span, Load load);
void governor_charge(Governor *governor, int64_t span, int64_t own_cpu_time);
