#include "profile/profile.h"

#include "common/clock.h"
#include "common/text.h"
#include "profile/wording.h"

/* Consecutive chunks are stamped from two clocks, so their ends may miss each other a little. */
#define SMALLEST_GAP (50 * MILLISECOND)

Profile *profile_new(void) {
    Profile *profile = g_new(Profile, 1);
    *profile = (Profile){
        .strings = string_pool_new(),
        .functions = TABLE_OF(ProfileFunction, full),
        .frames = TABLE_SET_OF(ProfileFrame),
        .nodes = TABLE_SET_OF(ProfileNode),
        .labels = TABLE_SET_OF(ProfileLabels),
        .samples = TABLE_OF(ProfileSample, count),
        .totals = TABLE_OF(ProfileTotal, self_count),
        .hosts = {.row_size = sizeof(ProfileHost), .key_size = sizeof(StringId)},
        .detail = DETAIL_STACKS,
        .period = 1,
        .events = g_array_new(FALSE, FALSE, sizeof(StringId)),
        .spans = g_array_new(FALSE, FALSE, sizeof(ProfileSpan)),
        .slot_durations = g_array_new(FALSE, TRUE, sizeof(int64_t)),
        .slot_samplings = g_array_new(FALSE, TRUE, sizeof(Sampling)),
    };
    return profile;
}

void profile_free(Profile *profile) {
    if (!profile)
        return;
    string_pool_free(profile->strings);
    table_clear(&profile->functions);
    table_clear(&profile->frames);
    table_clear(&profile->nodes);
    table_clear(&profile->labels);
    table_clear(&profile->samples);
    table_clear(&profile->totals);
    table_clear(&profile->hosts);
    g_array_unref(profile->events);
    g_array_unref(profile->spans);
    g_array_unref(profile->slot_durations);
    g_array_unref(profile->slot_samplings);
    g_free(profile);
}

uint32_t profile_add_node(Profile *profile, uint32_t parent, uint32_t frame) {
    return table_intern(&profile->nodes, &(ProfileNode){parent, frame});
}

void profile_add_sample(Profile *profile, const ProfileSample *sample) {
    uint32_t n_before = profile->samples.length;
    uint32_t number = table_intern(&profile->samples, sample);
    if (number < n_before) {
        profile_sample(profile, number)->count += sample->count;
        profile_sample(profile, number)->weight += sample->weight;
    }
    profile->count += sample->count;
    profile->weight += sample->weight;
    profile->coverage.end_weight[sample->end] += sample->weight;
}

void profile_add_total(Profile *profile, const ProfileTotal *total) {
    uint32_t n_before = profile->totals.length;
    uint32_t number = table_intern(&profile->totals, total);
    if (number < n_before) {
        ProfileTotal *sum = profile_total(profile, number);
        sum->self_count += total->self_count;
        sum->self_weight += total->self_weight;
        sum->total_count += total->total_count;
        sum->total_weight += total->total_weight;
    }
}

void spans_add(GArray *spans, int64_t start, int64_t end) {
    guint after = spans->len;
    while (after > 0 && g_array_index(spans, ProfileSpan, after - 1).start > end + SMALLEST_GAP)
        after--;
    ProfileSpan joined = {start, end};
    guint first = after;
    for (; first > 0; first--) {
        const ProfileSpan *span = &g_array_index(spans, ProfileSpan, first - 1);
        if (span->end + SMALLEST_GAP < start)
            break;
        joined = (ProfileSpan){MIN(joined.start, span->start), MAX(joined.end, span->end)};
    }
    g_array_remove_range(spans, first, after - first);
    g_array_insert_val(spans, first, joined);
}

void profile_add_span(Profile *profile, int64_t start, int64_t end) {
    GArray *spans = profile->spans;
    spans_add(spans, start, end);
    profile->window = (ProfileSpan){g_array_index(spans, ProfileSpan, 0).start,
                                    g_array_index(spans, ProfileSpan, spans->len - 1).end};
}

typedef struct {
    uint64_t count, weight;
} Amount;

/* What profile_sum_stacks() needs as it goes from one group of samples to the next. */
typedef struct {
    uint32_t *ancestor; /* By node: the nearest one above that counts towards a total. */
    Amount *below;      /* By node: what the group has there and underneath. */
    uint32_t *waiting;  /* By node: how many of its descendants are yet to add to `below`. */
    bool *outermost;    /* By node: whether no caller is the same function. */
} Summing;

/* One walk of the tree, which counts how often each function is on the current path. */
static void mark_outermost(const Profile *profile, bool *outermost) {
    uint32_t n_nodes = profile->nodes.length;
    g_autofree uint32_t *child = g_new(uint32_t, n_nodes), *sibling = g_new(uint32_t, n_nodes);
    g_autofree uint32_t *on_path = g_new0(uint32_t, profile->functions.length);
    uint32_t node = PROFILE_NO_NODE;
    for (uint32_t i = 0; i < n_nodes; i++) {
        uint32_t parent = profile_node(profile, i)->parent;
        uint32_t *head = parent == PROFILE_NO_NODE ? &node : &child[parent];
        child[i] = PROFILE_NO_NODE;
        sibling[i] = *head;
        *head = i;
    }
    while (node != PROFILE_NO_NODE) {
        outermost[node] = on_path[profile_node_function(profile, node)]++ == 0;
        uint32_t next = child[node];
        while (next == PROFILE_NO_NODE && node != PROFILE_NO_NODE) {
            on_path[profile_node_function(profile, node)]--;
            next = sibling[node];
            node = profile_node(profile, node)->parent;
        }
        node = next;
    }
}

/* Visits only the nodes that the group's samples reach, each once, from the leaves up. */
static void sum_group(Profile *profile, Summing *state, const ProfileSample *const *samples,
                      size_t n_samples) {
    for (size_t i = 0; i < n_samples; i++)
        for (uint32_t node = samples[i]->node; node != PROFILE_NO_NODE && !state->waiting[node]++;)
            node = state->ancestor[node];
    for (size_t i = 0; i < n_samples; i++) {
        const ProfileSample *sample = samples[i];
        ProfileTotal total = {profile_node_function(profile, sample->node), sample->labels,
                              sample->slot, .self_count = sample->count,
                              .self_weight = sample->weight};
        profile_add_total(profile, &total);
        total.self_count = total.self_weight = 0;
        Amount carried = {sample->count, sample->weight};
        for (uint32_t node = sample->node; node != PROFILE_NO_NODE; node = state->ancestor[node]) {
            Amount *below = &state->below[node];
            carried = (Amount){carried.count + below->count, carried.weight + below->weight};
            *below = --state->waiting[node] ? carried : (Amount){0};
            if (state->waiting[node])
                break;
            if (!state->outermost[node])
                continue;
            total.function = profile_node_function(profile, node);
            total.total_count = carried.count;
            total.total_weight = carried.weight;
            profile_add_total(profile, &total);
        }
    }
}

static int compare_groups(const void *left, const void *right) {
    const ProfileSample *a = *(const ProfileSample *const *)left;
    const ProfileSample *b = *(const ProfileSample *const *)right;
    if (a->slot != b->slot)
        return a->slot < b->slot ? -1 : 1;
    return (a->labels > b->labels) - (a->labels < b->labels);
}

void profile_sum_stacks(Profile *profile, const ProfileSample *stacks, uint32_t n_stacks) {
    uint32_t n_nodes = profile->nodes.length;
    g_autofree uint32_t *ancestor = g_new(uint32_t, n_nodes), *waiting = g_new0(uint32_t, n_nodes);
    g_autofree Amount *below = g_new0(Amount, n_nodes);
    g_autofree bool *outermost = g_new0(bool, n_nodes);
    mark_outermost(profile, outermost);
    for (uint32_t i = 0; i < n_nodes; i++) {
        uint32_t parent = profile_node(profile, i)->parent;
        ancestor[i] = parent == PROFILE_NO_NODE || outermost[parent] ? parent : ancestor[parent];
    }

    g_autoptr(GPtrArray) sorted = g_ptr_array_sized_new(n_stacks);
    for (uint32_t i = 0; i < n_stacks; i++)
        if (stacks[i].node != PROFILE_NO_NODE)
            g_ptr_array_add(sorted, (void *)&stacks[i]);
    if (profile->labels.length > 1 || profile->step)
        g_ptr_array_sort(sorted, compare_groups);

    Summing state = {ancestor, below, waiting, outermost};
    const ProfileSample *const *samples = (const ProfileSample *const *)sorted->pdata;
    for (guint first = 0, end = 0; first < sorted->len; first = end) {
        while (end < sorted->len && compare_groups(&samples[first], &samples[end]) == 0)
            end++;
        sum_group(profile, &state, samples + first, end - first);
    }
}

void profile_sum_functions(Profile *profile) {
    if (profile->samples.length > 0)
        profile_sum_stacks(profile, profile_sample(profile, 0), profile->samples.length);
}

void profile_stack(const Profile *profile, uint32_t leaf, GArray *frames) {
    guint depth = 0;
    for (uint32_t node = leaf; node != PROFILE_NO_NODE; node = profile_node(profile, node)->parent)
        depth++;
    g_array_set_size(frames, depth);
    for (uint32_t node = leaf; node != PROFILE_NO_NODE; node = profile_node(profile, node)->parent)
        g_array_index(frames, uint32_t, --depth) = profile_node(profile, node)->frame;
}

static void append_name(GString *line, size_t start, const char *name) {
    if (line->len > start)
        g_string_append_c(line, ';');
    size_t plain = 0;
    while (name[plain] >= ' ' && name[plain] <= '~' && name[plain] != ';')
        plain++;
    g_string_append_len(line, name, (gssize)plain);
    if (name[plain]) {
        g_autofree char *rest = g_strdelimit(text_printable(name + plain), ";", ':');
        g_string_append(line, rest);
    }
}

void profile_append_folded(const Profile *profile, const char *comm, uint32_t node, StackEnd end,
                           GString *line) {
    size_t start = line->len;
    append_name(line, start, comm);
    if (stack_end_reason(end)) {
        append_name(line, start, "[truncated: ");
        g_string_append(g_string_append(line, stack_end_reason(end)), "]");
    }
    g_autoptr(GArray) frames = g_array_sized_new(FALSE, FALSE, sizeof(uint32_t), 64);
    profile_stack(profile, node, frames);
    for (guint i = 0; i < frames->len; i++) {
        const ProfileFrame *frame = profile_frame(profile, g_array_index(frames, uint32_t, i));
        const ProfileFunction *function = profile_function(profile, frame->function);
        append_name(line, start, profile_text(profile, function->name));
        if (function->kind == IMAGE_KERNEL)
            g_string_append(line, "_[k]");
    }
}

void sampling_add(Sampling *sum, const Sampling *more) {
    int64_t duration = MIN(more->duration, INT64_MAX - sum->duration);
    sum->sheddings += more->sheddings;
    if (!sum->period || (more->period && more->period < sum->period))
        sum->period = more->period;
    if (sum->duration == 0) {
        sum->mean_period = more->mean_period;
    } else if (more->mean_period != sum->mean_period) {
        double share = (double)duration / (double)(sum->duration + duration);
        double mean = (1 - share) * (double)sum->mean_period + share * (double)more->mean_period;
        sum->mean_period = (uint64_t)MIN(mean + 0.5, (double)INT64_MAX);
    }
    sum->duration += duration;
    sum->burst += CLAMP(more->burst, 0, duration);
    sum->slowed += CLAMP(more->slowed, 0, duration);
}

void profile_set_slots(Profile *profile, uint32_t n_slots) {
    profile->n_slots = n_slots;
    g_array_set_size(profile->slot_durations, n_slots);
    g_array_set_size(profile->slot_samplings, n_slots);
}

bool profile_mixes_rates(const Profile *profile) {
    /* Periods differ a little at one rate, to keep out of step with periodic work. */
    const double same_rate = 1.05;
    return profile_is_cpu_time(profile) &&
           (double)profile->sampling.mean_period > same_rate * (double)profile->period;
}

int64_t profile_host_time(const Profile *profile) {
    int64_t sum = 0;
    for (uint32_t i = 0; i < profile->hosts.length; i++)
        sum += profile_host(profile, i)->duration;
    return sum ?: profile->duration;
}

size_t profile_bytes(const Profile *profile) {
    return table_bytes(&profile->functions) + table_bytes(&profile->frames) +
           table_bytes(&profile->nodes) + table_bytes(&profile->labels) +
           table_bytes(&profile->samples) + table_bytes(&profile->totals);
}
