#include "storage/scan.h"

/* In `actor_labels`; otherwise the labels' number plus FIRST_LABELS. */
enum { LABELS_UNKNOWN, LABELS_REFUSED, FIRST_LABELS };

void scan_init(Scan *scan, Db *db, const Selection *selection, Profile *profile,
               const char *event) {
    *scan = (Scan){
        .db = db,
        .selection = selection,
        .profile = profile,
        .event = event,
        .bucket = bucket_new(),
        .actor_labels = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
        .stacks = TABLE_OF(ProfileSample, count),
        .latest_stack = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
    };
    if (selection->detail > DETAIL_TOTALS || selection->function)
        scan->namer = stack_namer_new(db, profile, selection);
}

void scan_clear(Scan *scan) {
    stack_namer_free(scan->namer);
    bucket_free(scan->bucket);
    segment_free(scan->segment);
    g_clear_pointer(&scan->actor_labels, g_array_unref);
    table_clear(&scan->stacks);
    g_clear_pointer(&scan->latest_stack, g_array_unref);
}

uint32_t scan_slot(const Scan *scan, int64_t time) {
    const Profile *profile = scan->profile;
    if (profile->step == 0 || time < profile->origin)
        return 0;
    return (uint32_t)MIN((time - profile->origin) / profile->step, (int64_t)profile->n_slots - 1);
}

void scan_list_event(Scan *scan, const char *name) {
    GArray *events = scan->profile->events;
    StringId id = profile_add_text(scan->profile, name);
    for (guint i = 0; i < events->len; i++)
        if (g_array_index(events, StringId, i) == id)
            return;
    if (events->len < BUCKET_MAX_EVENTS)
        g_array_append_val(events, id);
}

void scan_add_time(Scan *scan, uint32_t slot, EventUnit unit, Sampling sampling) {
    Profile *profile = scan->profile;
    sampling.duration = MIN(sampling.duration, DB_LAST_TIME - profile->duration);
    sampling_add(&profile->sampling, &sampling);
    profile->period = MAX(profile->sampling.period, 1);
    profile->unit = unit;
    profile->duration += sampling.duration;
    scan->found_event = true;
    if (profile->step) {
        g_array_index(profile->slot_durations, int64_t, slot) += sampling.duration;
        sampling_add(profile_slot_sampling(profile, slot), &sampling);
    }
}

uint32_t scan_labels(Scan *scan, const Identity *identity) {
    if (!identity_is_selected(identity, scan->selection))
        return TABLE_NONE;
    Profile *profile = scan->profile;
    ProfileLabels labels = {0};
    for (Field field = 0; field < N_STORED_FIELDS; field++)
        if (scan->selection->by & FIELD_BIT(field))
            labels.values[field] = profile_add_text(profile, identity->values[field]);
    if (scan->keep_spellings) {
        labels.values[SPELLING_OF_USER] = profile_add_text(profile, identity->others[FIELD_USER]);
        labels.values[SPELLING_OF_CONTAINER] =
            profile_add_text(profile, identity->others[FIELD_CONTAINER]);
    }
    return table_intern(&profile->labels, &labels);
}

static uint32_t labels_of_series(Scan *scan, const SeriesKey *key, uint32_t fields) {
    uint32_t *known = &g_array_index(scan->actor_labels, uint32_t, key->actor);
    if (*known == LABELS_UNKNOWN || fields & FIELD_BIT(FIELD_CPU)) {
        Identity identity;
        identity_of_actor(&identity, scan->segment, key->actor, key->cpu, fields);
        uint32_t labels = scan_labels(scan, &identity);
        *known = labels == TABLE_NONE ? LABELS_REFUSED : labels + FIRST_LABELS;
        scan->found_merged |= segment_actor(scan->segment, key->actor)->pid == ACTOR_MERGED;
    }
    return *known == LABELS_REFUSED ? TABLE_NONE : *known - FIRST_LABELS;
}

/* Sums over the segment first, so that each stack is named once. */
static void gather_stacks(Scan *scan, const Series *series, ProfileSample key) {
    for (uint32_t i = 0; i < series->n_stacks; i++) {
        const BucketStack *stack = bucket_stack(scan->bucket, series->first_stack + i);
        uint32_t *latest =
            &g_array_index(scan->latest_stack, uint32_t, (uint32_t)(stack->node + 1));
        ProfileSample *sum = *latest ? table_at(&scan->stacks, ProfileSample, *latest - 1) : NULL;
        if (!sum || sum->labels != key.labels || sum->slot != key.slot || sum->end != key.end) {
            key.node = stack->node;
            *latest = table_intern(&scan->stacks, &key) + 1;
            sum = table_at(&scan->stacks, ProfileSample, *latest - 1);
        }
        sum->count += stack->count;
        sum->weight += stack->weight;
    }
}

/* Gives the weight of all the event's samples. */
static uint64_t gather_series(Scan *scan, uint32_t event, uint32_t slot) {
    Bucket *bucket = scan->bucket;
    uint32_t fields = scan->selection->by | selection_filtered_fields(scan->selection);
    g_array_set_size(scan->actor_labels, scan->segment->actors->len);
    bool has_stacks = false;
    uint64_t weight = 0;
    for (guint i = 0; i < bucket->series->len; i++) {
        const Series *series = bucket_series(bucket, i);
        if (series->key.event != event)
            continue;
        scan->found_samples = true;
        weight += series->weight;
        ProfileSample sample = {PROFILE_NO_NODE,
                                labels_of_series(scan, &series->key, fields),
                                slot,
                                series->key.end,
                                0,
                                0};
        if (sample.labels == TABLE_NONE)
            continue;
        if (!scan->namer) {
            sample.count = series->count;
            sample.weight = series->weight;
            profile_add_sample(scan->profile, &sample);
            continue;
        }
        if (!has_stacks) {
            if (!bucket_load_stacks(bucket, scan->segment))
                break;
            g_array_set_size(scan->latest_stack, scan->segment->nodes->len + 1);
            has_stacks = true;
        }
        gather_stacks(scan, series, sample);
    }
    return weight;
}

void scan_bucket(Scan *scan, int64_t segment, const BucketRow *row) {
    if (!scan->segment)
        scan->segment = segment_new(scan->db, segment);
    Bucket *bucket = scan->bucket;
    Profile *profile = scan->profile;
    if (!db_within_limits(scan->db, profile_bytes(profile) + table_bytes(&scan->stacks)) ||
        !bucket_load_head(bucket, scan->segment, row))
        return;
    uint32_t slot = scan_slot(scan, bucket_middle(row));
    bool found = false;
    for (guint i = 0; i < bucket->events->len; i++) {
        const BucketEvent *event = bucket_event(bucket, i);
        scan_list_event(scan, event->name);
        if (found || !g_str_equal(event->name, scan->event))
            continue;
        found = true;
        scan_add_time(scan, slot, event->unit, bucket_sampling(bucket, event));
        uint64_t weight = gather_series(scan, i, slot);
        ProfileCoverage *coverage = &profile->coverage;
        coverage->unfiltered_weight += weight;
        coverage->sampled_weight += weight - event->uncounted_weight;
        coverage->kernel_weight += event->kernel_weight;
        coverage->lost_weight += event->lost_weight;
        coverage->lost_records += bucket->lost_records;
    }
    for (guint i = 0; found && i < bucket->spans->len; i++)
        profile_add_span(profile, bucket_span(bucket, i)->start, bucket_span(bucket, i)->end);
    profile->n_cpus = MAX(profile->n_cpus, bucket->n_cpus);
}

static void name_stacks(Scan *scan, ProfileSample *stacks, uint32_t n_stacks) {
    Profile *profile = scan->profile;
    Detail detail = scan->selection->detail;
    stack_namer_use(scan->namer, scan->segment);
    for (uint32_t i = 0; i < n_stacks; i++)
        stack_namer_expect(scan->namer, stacks[i].node);

    /* Below DETAIL_STACKS, the selected stacks are kept here until their functions are summed. */
    uint32_t n_kept = 0;
    for (uint32_t i = 0; i < n_stacks && !scan->db->failure; i++) {
        ProfileSample sample = stacks[i];
        sample.node = stack_namer_node(scan->namer, sample.node);
        if (!stack_namer_selects(scan->namer, sample.node))
            continue;
        if (sample.node != PROFILE_NO_NODE &&
            profile_function(profile, profile_node_function(profile, sample.node))->naming <
                NAMING_SYMBOL)
            profile->coverage.unnamed_weight += sample.weight;
        stacks[n_kept++] = sample;
        if (detail < DETAIL_STACKS)
            sample.node = PROFILE_NO_NODE;
        profile_add_sample(profile, &sample);
    }
    if (detail == DETAIL_FUNCTIONS && !scan->db->failure)
        profile_sum_stacks(profile, stacks, n_kept);
    if (detail < DETAIL_STACKS)
        table_clear(&profile->nodes);
}

void scan_end_segment(Scan *scan) {
    /* Named stacks that are only summed need not all be in memory at once. Shared callers are named
     * again for each batch, so batches are small only where memory is short: in the keeper. */
    enum { MEMORY_PER_STACK_OF_BATCH = 64 << 10 };
    uint32_t n_stacks = scan->stacks.length, batch = n_stacks;
    if (scan->selection->detail < DETAIL_STACKS)
        batch = (uint32_t)MIN(scan->db->memory_limit / MEMORY_PER_STACK_OF_BATCH + 1024, batch);
    for (uint32_t i = 0; i < n_stacks && !scan->db->failure; i += batch)
        name_stacks(scan, table_at(&scan->stacks, ProfileSample, i), MIN(batch, n_stacks - i));
    table_clear(&scan->stacks);
    g_array_set_size(scan->latest_stack, 0);
    g_array_set_size(scan->actor_labels, 0);
    g_clear_pointer(&scan->segment, segment_free);
    db_within_limits(scan->db, profile_bytes(scan->profile));
}
