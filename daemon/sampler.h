/* The path from the kernel to the keeper, which the daemon and a one-shot recording share: it
 * drains the capture in batches and cuts time into buckets. */
#pragma once

#include "daemon/budgets.h"
#include "daemon/capture/capture.h"
#include "daemon/keeper_link.h"

typedef struct {
    sd_event *loop;
    const Config *const *config;
    const char *db;
    bool is_recording;
    Accounts accounts;
    void (*on_committed)(void *userdata); /* May be NULL. */
    void *userdata;
} SamplerSettings;

typedef struct {
    uint64_t samples, cut, lost, lost_records, throttlings;
    uint64_t bursts, slowdowns, sheddings;
    uint64_t kernel_cpu_time;
    unsigned survivors; /* Processes of the tree that outlasted the sampling. */
    uint64_t committed_bucket;
    int64_t closed_end; /* Of the last closed bucket, since the epoch. */
} SamplerCounts;

typedef struct Sampler Sampler;

/* Starts the keeper and the worker, without waiting for them. */
int sampler_new(const SamplerSettings *settings, Sampler **ret, GError **error);

/* Stops, stores everything, and frees it. Fails if something was not stored. */
int sampler_finish(Sampler *sampler, SamplerCounts *ret_counts, GError **error);

/* Replaces any capture that is running, unless the new one cannot be opened. What the settings
 * point to must last as long as the capture. */
int sampler_start(Sampler *sampler, const CaptureSettings *settings, GError **error);
/* For the capture that is running. Without them its rate is fixed. */
void sampler_set_budgets(Sampler *sampler, const BudgetSettings *settings);
const Budgets *sampler_budgets(const Sampler *sampler);
void sampler_stop(Sampler *sampler);
/* Stops, and leaves the capture for the caller to close, which waits for the kernel. */
Capture *sampler_let_go(Sampler *sampler);
/* NULL while it is stopped. */
const CaptureFacts *sampler_facts(const Sampler *sampler);

/* Closes the open bucket, if it is sampling. Gives the number of the last closed one. */
uint64_t sampler_flush(Sampler *sampler);

/* Reads a running process's mappings now, in case it does not last. */
void sampler_prepare_process(Sampler *sampler, uint32_t pid);

SamplerCounts sampler_counts(const Sampler *sampler);
KeeperLink *sampler_keeper(const Sampler *sampler);
