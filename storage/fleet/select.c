/* A Profile from the fleet. ClickHouse sums over hosts and time; each distinct stack is named once,
 * here. */
#include <inttypes.h>

#include "common/error.h"
#include "storage/fleet/plan.h"

#define USUAL_EVENT "cpu-clock"
enum { MAX_SLOTS = 1 << 20 };

/* How long some host was sampling, in one bucket of the coarsest tier that is read. */
typedef struct {
    int64_t time;
    int64_t durations[N_FLEET_TIERS];
    Sampling sampling;
} Moment;

int fleet_info(Remote *server, StoreInfo *ret, GError **error) {
    StoreInfo info = {.live = true};
    g_auto(Reply) reply = {0};
    for (FleetTier tier = 0; tier < N_FLEET_TIERS; tier++) {
        int r =
            clickhouse_ask(server, NULL, &reply, error,
                           "SELECT min(start_ns), max(end_ns) FROM %s.buckets_%s GROUP BY event",
                           server->database, fleet_tier_name(tier));
        while (reply_has_row(&reply)) {
            int64_t start = (int64_t)(reply_number(&reply) & INT64_MAX);
            int64_t end = (int64_t)(reply_number(&reply) & INT64_MAX);
            info.history.start = info.history.end ? MIN(info.history.start, start) : start;
            info.history.end = MAX(info.history.end, end);
        }
        if (r < 0 || (r = reply_check(&reply, error)) < 0)
            return r;
    }
    *ret = info;
    return 0;
}

static bool has_event(const Profile *profile, StringId event) {
    for (guint i = 0; i < profile->events->len; i++)
        if (g_array_index(profile->events, StringId, i) == event)
            return true;
    return false;
}

static int choose_event(Plan *plan, Profile *profile, GError **error) {
    g_auto(Reply) reply = {0};
    StringId usual = profile_add_text(profile, USUAL_EVENT);
    for (FleetTier tier = 0; tier < N_FLEET_TIERS; tier++) {
        if (!plan->buckets[tier])
            continue;
        int r =
            clickhouse_ask(plan->server, plan->attachments, &reply, error,
                           "SELECT event FROM %s.buckets_%s WHERE %s GROUP BY event ORDER BY event",
                           plan->server->database, fleet_tier_name(tier), plan->scope[tier]->str);
        if (r < 0)
            return r;
        while (reply_has_row(&reply)) {
            StringId event = profile_add_text(profile, reply_text(&reply));
            if (!has_event(profile, event))
                g_array_insert_val(profile->events, event == usual ? 0 : profile->events->len,
                                   event);
        }
    }
    const char *asked = plan->selection->event;
    profile->event = asked                  ? profile_add_text(profile, asked)
                     : profile->events->len ? g_array_index(profile->events, StringId, 0)
                                            : usual;
    if (profile->events->len && !has_event(profile, profile->event))
        return fail(error, EINVAL, "the event '%s' was not sampled in this window", asked);
    plan_choose_event(plan, profile_text(profile, profile->event));
    return 0;
}

static void read_bucket(Reply *reply, FleetTier tier, Table *moments, Profile *profile) {
    int64_t time = (uint32_t)reply_number(reply) * SECOND;
    int64_t start = (int64_t)reply_number(reply), end = (int64_t)reply_number(reply);
    start = CLAMP(start, time, time + fleet_tier_period(tier));
    end = CLAMP(end, start, time + fleet_tier_period(tier));
    uint64_t duration = reply_number(reply), n_hosts = reply_number(reply);
    profile_add_span(profile, start, end);
    uint32_t number = table_intern(moments, &(Moment){.time = time - time % profile->resolution});
    table_at(moments, Moment, number)->durations[tier] +=
        (int64_t)(n_hosts == 1 ? duration & INT64_MAX >> 16
                               : MIN(duration, (uint64_t)(end - start)));

    profile->unit = reply_number(reply) % N_EVENT_UNITS;
    Sampling sampling = {(int64_t)(duration & INT64_MAX), .period = reply_number(reply)};
    uint32_t n_cpus = (uint32_t)reply_number(reply);
    profile->n_cpus = MAX(profile->n_cpus, n_cpus);
    profile->coverage.sampled_weight += reply_number(reply);
    profile->coverage.kernel_weight += reply_number(reply);
    profile->coverage.unfiltered_weight += reply_number(reply);
    profile->coverage.lost_weight += reply_number(reply);
    profile->coverage.lost_records += reply_number(reply);
    sampling.burst = (int64_t)reply_number(reply);
    sampling.slowed = (int64_t)reply_number(reply);
    sampling.sheddings = reply_number(reply);
    sampling.mean_period = reply_number(reply);
    sampling_add(&table_at(moments, Moment, number)->sampling, &sampling);
}

static int lay_out_slots(const Plan *plan, const Table *moments, Profile *profile, GError **error) {
    int64_t step = MIN(plan->selection->step, INT64_MAX / 4), unit = profile->resolution;
    if (step > 0) {
        ProfileSpan held = {MAX(plan->window.start, profile->history.start),
                            MIN(plan->window.end, profile->history.end)};
        if (moments->length > 0)
            held = (ProfileSpan){MIN(held.start, profile->window.start),
                                 MAX(held.end, profile->window.end)};
        profile->step = step = (step + unit - 1) / unit * unit;
        profile->origin = held.start - held.start % step;
        int64_t n_slots = MAX(held.end - 1 - profile->origin, 0) / step + 1;
        if (n_slots > MAX_SLOTS)
            return fail(error, E2BIG, "the window has more than %d steps: ask for a longer step",
                        MAX_SLOTS);
        profile_set_slots(profile, (uint32_t)n_slots);
    }
    for (uint32_t i = 0; i < moments->length; i++) {
        const Moment *moment = table_at(moments, Moment, i);
        int64_t duration = MAX(moment->durations[FLEET_FINE], moment->durations[FLEET_COARSE]);
        int64_t slot = step > 0 ? (moment->time - profile->origin) / step : -1;
        profile->duration += duration;
        sampling_add(&profile->sampling, &moment->sampling);
        if (slot >= 0 && slot < profile->n_slots) {
            g_array_index(profile->slot_durations, int64_t, slot) += duration;
            sampling_add(profile_slot_sampling(profile, slot), &moment->sampling);
        }
    }
    profile->period = MAX(profile->sampling.period, 1);
    return 0;
}

/* The duration is the time in which any host sampled, so a rate is the CPUs used by them all. */
static int read_time(const Plan *plan, Profile *profile, GError **error) {
    Table moments = TABLE_OF(Moment, durations);
    g_auto(Reply) reply = {0};
    profile->resolution =
        fleet_tier_period(plan->buckets[FLEET_COARSE] ? FLEET_COARSE : FLEET_FINE);
    int r = 0;
    for (FleetTier tier = 0; r >= 0 && tier < N_FLEET_TIERS; tier++) {
        if (!plan->buckets[tier])
            continue;
        r = clickhouse_ask(
            plan->server, plan->attachments, &reply, error,
            "SELECT toUInt64(toUInt32(time)), min(start_ns), max(end_ns), sum(duration),"
            " toUInt64(1 + (min(cell) != max(cell))), toUInt64(any(event_unit)), min(period),"
            " toUInt64(sum(cpus)), sum(sampled_weight), sum(kernel_weight), sum(all_weight),"
            " sum(lost_weight), sum(lost_records), sum(burst), sum(slowed), sum(sheddings),"
            " toUInt64(sum(toFloat64(duration) * mean_period) / greatest(sum(duration), 1))"
            " FROM %s WHERE %s GROUP BY time ORDER BY time",
            plan->buckets[tier], plan->scope[tier]->str);
        while (reply_has_row(&reply))
            read_bucket(&reply, tier, &moments, profile);
        r = r < 0 ? r : reply_check(&reply, error);
    }
    r = r < 0 ? r : lay_out_slots(plan, &moments, profile, error);
    table_clear(&moments);
    return r;
}

/* In a rollout each build has its hosts for a part of the window, so under a filter on builds a
 * host counts from its first matching bucket of an hour to its last. */
static int read_hosts(const Plan *plan, FleetTier tier, Profile *profile, GError **error) {
    g_auto(Reply) reply = {0};
    g_autofree char *sampled = g_strdup_printf(
        "SELECT cell, host, sum(duration) AS sampled FROM %s WHERE %s GROUP BY cell, host",
        plan->buckets[tier], plan->scope[tier]->str);
    int r = plan->selection->filters[FIELD_BUILD_ID]
                ? clickhouse_ask(plan->server, plan->attachments, &reply, error,
                                 "SELECT host, toUInt64(sum(least(sampled, ran))) FROM (%s) AS a"
                                 " ALL INNER JOIN (SELECT cell, host, toUInt64((max(toUInt32(time))"
                                 " - min(toUInt32(time))) * %" PRId64 " + %" PRId64 ") AS ran"
                                 " FROM %s WHERE %s%s GROUP BY cell, host) AS b USING (cell, host)"
                                 " GROUP BY host",
                                 sampled, SECOND, fleet_tier_period(tier), plan->series[tier],
                                 plan->scope[tier]->str, plan->filters->str)
                : clickhouse_ask(plan->server, plan->attachments, &reply, error,
                                 "SELECT host, sum(duration) FROM %s WHERE %s GROUP BY host",
                                 plan->buckets[tier], plan->scope[tier]->str);
    while (reply_has_row(&reply)) {
        ProfileHost host = {.name = profile_add_text(profile, reply_text(&reply))};
        uint32_t number = table_intern(&profile->hosts, &host);
        profile_host(profile, number)->duration += (int64_t)(reply_number(&reply) & INT64_MAX >> 6);
    }
    return r < 0 ? r : reply_check(&reply, error);
}

/* Each sample's `node` is a row of `stacks`, if that is not NULL. */
static int read_series(const Plan *plan, FleetTier tier, Profile *profile, Table *stacks,
                       GArray *samples, GError **error) {
    g_autoptr(GString) keys = g_string_new("toUInt64(ending)");
    for (Field field = 0; field < N_FIELDS; field++)
        if (profile->by & FIELD_BIT(field))
            g_string_append_printf(keys, ", %s", fleet_column(field));
    if (profile->step)
        g_string_append_printf(keys, ", toUInt64(intDiv(toUInt32(time), %" PRId64 "))",
                               profile->step / SECOND);
    g_string_append(keys, stacks ? ", stack" : "");
    g_auto(Reply) reply = {0};
    int r = clickhouse_ask(
        plan->server, plan->attachments, &reply, error,
        "SELECT %s, %s FROM %s%s WHERE %s%s GROUP BY %s", keys->str,
        stacks ? "sum(n), sum(w)" : "sum(arraySum(counts)), sum(arraySum(weights))",
        plan->series[tier], stacks ? " ARRAY JOIN stacks AS stack, counts AS n, weights AS w" : "",
        plan->scope[tier]->str, plan->filters->str, keys->str);
    while (reply_has_row(&reply)) {
        ProfileSample sample = {.node = PROFILE_NO_NODE,
                                .end = reply_number(&reply) % N_STACK_ENDS};
        ProfileLabels labels = {0};
        for (Field field = 0; field < N_FIELDS; field++)
            if (profile->by & FIELD_BIT(field))
                labels.values[field] = profile_add_text(profile, reply_text(&reply));
        sample.labels = table_intern(&profile->labels, &labels);
        uint64_t slot = profile->step ? reply_number(&reply) - profile->origin / profile->step : 0;
        sample.slot = (uint32_t)slot;
        if (stacks)
            sample.node =
                table_intern(stacks, &(FleetStack){reply_number(&reply), PROFILE_NO_NODE, 0});
        sample.count = reply_number(&reply);
        sample.weight = reply_number(&reply);
        /* Series may have arrived since the buckets were read. */
        if (slot < MAX(profile->n_slots, 1))
            g_array_append_val(samples, sample);
    }
    return r < 0 ? r : reply_check(&reply, error);
}

static void add_samples(const Selection *selection, const Table *stacks, GArray *samples,
                        Profile *profile) {
    guint n_kept = 0;
    for (guint i = 0; i < samples->len; i++) {
        ProfileSample sample = g_array_index(samples, ProfileSample, i);
        const FleetStack *stack = stacks->length ? table_at(stacks, FleetStack, sample.node) : NULL;
        if (stack && selection->function && !stack->is_selected)
            continue;
        sample.node = stack ? stack->node : PROFILE_NO_NODE;
        if (sample.node != PROFILE_NO_NODE &&
            profile_function(profile, profile_node_function(profile, sample.node))->naming <
                NAMING_SYMBOL)
            profile->coverage.unnamed_weight += sample.weight;
        g_array_index(samples, ProfileSample, n_kept++) = sample;
        if (selection->detail < DETAIL_STACKS)
            sample.node = PROFILE_NO_NODE;
        profile_add_sample(profile, &sample);
    }
    if (selection->detail == DETAIL_FUNCTIONS && n_kept > 0)
        profile_sum_stacks(profile, &g_array_index(samples, ProfileSample, 0), n_kept);
}

static int read_samples(const Plan *plan, Profile *profile, GError **error) {
    bool with_stacks = plan->selection->detail > DETAIL_TOTALS || plan->selection->function;
    Table stacks = TABLE_OF(FleetStack, node);
    g_autoptr(GArray) samples = g_array_new(FALSE, FALSE, sizeof(ProfileSample));
    int r = 0;
    for (FleetTier tier = 0; r >= 0 && tier < N_FLEET_TIERS; tier++)
        if (plan->series[tier] && (r = read_hosts(plan, tier, profile, error)) >= 0)
            r = read_series(plan, tier, profile, with_stacks ? &stacks : NULL, samples, error);
    if (r >= 0 && (r = plan_name_stacks(plan, &stacks, profile, error)) >= 0)
        add_samples(plan->selection, &stacks, samples, profile);
    table_clear(&stacks);
    return r;
}

static Emptiness find_emptiness(const Plan *plan, const Profile *profile) {
    const Selection *selection = plan->selection;
    if (profile->samples.length > 0)
        return EMPTY_NOT;
    if (profile->history.end == 0)
        return EMPTY_NO_HISTORY;
    if (profile->duration)
        return profile->coverage.unfiltered_weight ? EMPTY_FILTERED : EMPTY_IDLE;
    bool picks_hosts = selection->filters[FIELD_HOST] || selection->filters[FIELD_LABEL];
    return picks_hosts && (plan->buckets[FLEET_FINE] || plan->buckets[FLEET_COARSE])
               ? EMPTY_FILTERED
               : EMPTY_WINDOW;
}

int fleet_select(Remote *server, const Selection *selection, ProfileSpan history, Profile **ret,
                 GError **error) {
    g_autoptr(Profile) profile = profile_new();
    profile->detail = selection->detail;
    profile->by = selection->by;
    profile->history = history;
    g_auto(Plan) plan = {0};
    int r = plan_make(server, selection, &plan, error);
    if (r < 0 || (r = choose_event(&plan, profile, error)) < 0 ||
        (r = read_time(&plan, profile, error)) < 0 ||
        (profile->duration && (r = read_samples(&plan, profile, error)) < 0))
        return r;
    profile->emptiness = find_emptiness(&plan, profile);
    *ret = g_steal_pointer(&profile);
    return 0;
}
