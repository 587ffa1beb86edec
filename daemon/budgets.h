/* Takes the readings that the governor goes by, and keeps watch on profd's own memory. */
#pragma once

#include "daemon/governor.h"

typedef struct {
    GovernorSettings rate;
    int64_t memory; /* 0 for no budget. */
    int cgroup_fd;  /* Whose pressure counts; -1 for the machine's. */
} BudgetSettings;

/* The sampler, the keeper and their workers; 0 for one that is not running. Queries and snapshots
 * are not counted: they have limits of their own, and a lower rate would not make them cheaper. */
enum { N_BUDGETED = 4 };

typedef struct {
    pid_t pids[N_BUDGETED];
    int64_t bpf_time;    /* So far. */
    int64_t other_bytes; /* Rings and copies of files. */
} OwnParts;

typedef struct {
    Governor governor;
    int64_t memory_budget;
    int pressure_fd;

    int64_t observed_at, sampled_time, stalled_time;
    int64_t charged_at, bpf_time, cpu_times[N_BUDGETED];
    pid_t pids[N_BUDGETED];
    int64_t shed_at, shed_interval;
} Budgets;

/* `sampled_time` is the CPU time that all samples so far stand for. */
Budgets *budgets_new(const BudgetSettings *settings, int64_t now, const OwnParts *own,
                     int64_t sampled_time);
void budgets_free(Budgets *budgets);

/* These two may change the governor's rate. Called too soon after the last time, they do nothing.
 */
void budgets_observe(Budgets *budgets, int64_t now, int64_t sampled_time);
void budgets_charge(Budgets *budgets, int64_t now, const OwnParts *own);

/* The memory in use if caches should be emptied now, or else 0. */
int64_t budgets_check_memory(Budgets *budgets, int64_t now, const OwnParts *own);
