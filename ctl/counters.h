/* The kernel's own counts of events, for stat. */
#pragma once

#include "common/event.h"
#include "ctl/target.h"

typedef struct {
    const Event *event;
    GArray *fds;
    int twin;
    bool user_only; /* The caller may not count in the kernel. */
    bool can_scale; /* Time not running is time without a hardware counter. */
    uint64_t count; /* Set by counter_stop(), and scaled up if `share` is below 1. */
    double share;   /* Of the time, that it was counted. */
} Counter;

/* Whether a perf counter can follow this event for that target; the rest take a recording. */
bool counter_suits(const Event *event, const Target *target);

/* It counts from counter_start(), or for a command from each exec. */
int counter_open(const Event *event, const Target *target, Counter **ret, GError **error);
void counter_start(const Counter *counter, const Target *target);
void counter_stop(Counter *counter);
void counter_free(Counter *counter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Counter, counter_free)
