#include "daemon/governor.h"

#include "common/clock.h"

enum { BURST_FACTOR = 10, JUMP_IN_DEVIATIONS = 4 };
#define LONGEST_BURST (5 * SECOND)
#define COOL_DOWN MINUTE
#define TREND_MEMORY MINUTE
#define FIRST_IMPRESSION (2 * SECOND)
#define LEAST_JUMP_IN_CPUS 0.5
#define LEAST_JUMP_IN_PRESSURE 0.3
#define LEAST_RELATIVE_JUMP 0.25

/* Reading a new program's symbols is dear whatever the rate, so the budget holds over this long. */
#define SAVINGS_PERIOD (2 * MINUTE)
/* As shares of the budget: what counts as near it, and what a new rate aims at. */
#define NEAR 0.9
#define AIM 0.7
#define LARGEST_STEP_DOWN 4.0
#define LARGEST_STEP_UP 2.0

static double most_savings(const Governor *governor) {
    return governor->settings.cpu_budget * (double)SAVINGS_PERIOD;
}

Governor governor_new(const GovernorSettings *settings) {
    Governor governor = {.settings = *settings, .frequency = settings->frequency};
    governor.savings = most_savings(&governor);
    return governor;
}

static double margin_of(const Trend *trend, double least) {
    return MAX(least,
               MAX(LEAST_RELATIVE_JUMP * trend->level, JUMP_IN_DEVIATIONS * trend->deviation));
}

static void follow(Trend *trend, double value, double share) {
    trend->deviation += share * (ABS(value - trend->level) - trend->deviation);
    trend->level += share * (value - trend->level);
}

static void end_burst(Governor *governor) {
    governor->kind = RATE_USUAL;
    governor->frequency = governor->settings.frequency;
    governor->cool_down = COOL_DOWN;
}

static void burst_if_jumped(Governor *governor, Load load) {
    Trend *use = &governor->use, *pressure = &governor->pressure;
    double use_margin = margin_of(use, LEAST_JUMP_IN_CPUS);
    double pressure_margin = margin_of(pressure, LEAST_JUMP_IN_PRESSURE);
    /* With little running, there is nothing for more samples to show. */
    bool is_pressed =
        load.pressure > pressure->level + pressure_margin && load.use >= LEAST_JUMP_IN_CPUS / 2;
    if (load.use <= use->level + use_margin && !is_pressed)
        return;
    use->calm = use->level + use_margin / 2;
    pressure->calm = pressure->level + pressure_margin / 2;
    governor->kind = RATE_BURST;
    governor->frequency = governor->settings.frequency * BURST_FACTOR;
    governor->in_burst = 0;
}

void governor_observe(Governor *governor, int64_t span, Load load) {
    governor->cool_down -= MIN(governor->cool_down, span);
    governor->in_burst += span;
    bool is_calm = load.use < governor->use.calm && load.pressure < governor->pressure.calm;
    if (governor->watched < FIRST_IMPRESSION) {
        governor->use.level = load.use;
        governor->pressure.level = load.pressure;
        governor->watched += span;
    } else if (governor->kind == RATE_BURST && (is_calm || governor->in_burst >= LONGEST_BURST)) {
        end_burst(governor);
    } else if (governor->kind == RATE_USUAL && governor->settings.may_burst &&
               governor->cool_down == 0 && !governor->is_short_of_memory &&
               governor->savings >= most_savings(governor) / 4) {
        burst_if_jumped(governor, load);
    }
    double share = (double)span / (double)(span + TREND_MEMORY);
    follow(&governor->use, load.use, share);
    follow(&governor->pressure, load.pressure, share);
}

void governor_charge(Governor *governor, int64_t span, int64_t own_cpu_time) {
    double allowed = governor->settings.cpu_budget * (double)span;
    if (allowed <= 0)
        return;
    double savings = governor->savings + NEAR * allowed - (double)own_cpu_time;
    governor->savings = CLAMP(savings, 0, most_savings(governor));
    if (governor->kind == RATE_BURST) {
        if (savings < 0)
            end_burst(governor);
        return;
    }
    /* As if all the cost were the rate's. What is not shows at the next step. */
    double factor = AIM * allowed / (double)MAX(own_cpu_time, 1);
    if (savings >= 0 && factor < 1)
        return;
    factor = CLAMP(factor, 1 / LARGEST_STEP_DOWN, LARGEST_STEP_UP);
    int64_t frequency = (int64_t)((double)governor->frequency * factor);
    governor->frequency = CLAMP(frequency, 1, governor->settings.frequency);
    governor->kind = governor->frequency < governor->settings.frequency ? RATE_SLOWED : RATE_USUAL;
}
