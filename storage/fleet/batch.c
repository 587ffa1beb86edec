#include "storage/fleet/batch.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/error.h"
#include "storage/fleet/clickhouse.h"

/* A process with fewer samples than this gives up its PID in the coarse tier. */
enum { MEMORY_SETS = 1 << 14, MEMORY_WAYS = 4, SAMPLES_TO_KEEP_PID = 10 };

typedef uint64_t Remembered[MEMORY_SETS][MEMORY_WAYS];
struct FleetMemory {
    Remembered stacks, frames;
};

/* An entry of a dictionary, for one week. */
typedef struct {
    uint64_t id, week;
    uint32_t number, order; /* Its node or frame, and what it is sorted by to compress well. */
} Entry;

typedef struct {
    const FleetOrigin *origin;
    const Profile *profile;
    FleetMemory *memory;
    uint64_t *frame_ids, *stack_ids;
    Table new_stacks, new_frames;
} Batch;

FleetMemory *fleet_memory_new(void) {
    return g_new0(FleetMemory, 1);
}

/* Each set is in the order of last use. */
static bool recall(Remembered sets, const Entry *entry, bool learn) {
    uint64_t key = entry->id ^ entry->week, *set = sets[entry->id % MEMORY_SETS];
    unsigned way = 0;
    while (way < MEMORY_WAYS - 1 && set[way] != key)
        way++;
    bool known = set[way] == key;
    if (known || learn) {
        memmove(set + 1, set, way * sizeof(*set));
        set[0] = key;
    }
    return known;
}

static void add_frame_content(GString *rows, const Profile *profile, uint32_t number) {
    const ProfileFrame *frame = profile_frame(profile, number);
    const ProfileFunction *function = profile_function(profile, frame->function);
    StringId texts[] = {function->name, function->full,  function->linkage,
                        frame->file,    function->image, function->build_id};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        row_add_text(rows, profile_text(profile, texts[i]));
    row_add_u8(rows, function->kind);
    row_add_u8(rows, function->naming);
    row_add_u32(rows, function->start_line);
    row_add_u32(rows, frame->line);
    row_add_u8(rows, frame->inlined);
}

static void identify(Batch *batch) {
    const Profile *profile = batch->profile;
    g_autoptr(GString) content = g_string_new(NULL);
    for (uint32_t i = 0; i < profile->frames.length; i++) {
        add_frame_content(g_string_truncate(content, 0), profile, i);
        batch->frame_ids[i] = XXH3_64bits(content->str, content->len);
    }
    for (uint32_t i = 0; i < profile->nodes.length; i++) {
        const ProfileNode *node = profile_node(profile, i);
        uint64_t caller = node->parent == PROFILE_NO_NODE ? 0 : batch->stack_ids[node->parent];
        uint64_t pair[] = {GUINT64_TO_LE(caller), GUINT64_TO_LE(batch->frame_ids[node->frame])};
        batch->stack_ids[i] = XXH3_64bits(pair, sizeof(pair));
    }
}

static int64_t slot_time(const Profile *profile, uint32_t slot) {
    return profile->origin + slot * profile->step;
}

/* Each node's place in a walk of the tree, in which neighbours share their callers. */
static uint32_t *walking_order(const Profile *profile) {
    uint32_t n_nodes = profile->nodes.length, next_root = 0;
    uint32_t *order = g_new(uint32_t, n_nodes);
    g_autofree uint32_t *span = g_new0(uint32_t, n_nodes);
    for (uint32_t i = n_nodes; i-- > 0;) {
        span[i]++;
        if (profile_node(profile, i)->parent != PROFILE_NO_NODE)
            span[profile_node(profile, i)->parent] += span[i];
    }
    /* From here on, a visited node's span is the next free place below it. */
    for (uint32_t i = 0; i < n_nodes; i++) {
        uint32_t parent = profile_node(profile, i)->parent;
        uint32_t *next = parent == PROFILE_NO_NODE ? &next_root : &span[parent];
        order[i] = *next;
        *next += span[i];
        span[i] = order[i] + 1;
    }
    return order;
}

static void find_new_entries(Batch *batch) {
    const Profile *profile = batch->profile;
    g_autofree uint32_t *order = walking_order(profile);
    g_autofree uint64_t *visited = g_new0(uint64_t, profile->nodes.length);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        uint32_t node = profile_sample(profile, i)->node;
        uint64_t week =
            slot_time(profile, profile_sample(profile, i)->slot) / FLEET_DICTIONARY_PERIOD;
        if (node == PROFILE_NO_NODE)
            continue;
        Entry stack = {batch->stack_ids[node], week, node, order[node]};
        if (recall(batch->memory->stacks, &stack, false))
            continue;
        table_intern(&batch->new_stacks, &stack);
        for (; node != PROFILE_NO_NODE && visited[node] != week + 1;
             node = profile_node(profile, node)->parent) {
            uint32_t number = profile_node(profile, node)->frame;
            Entry frame = {batch->frame_ids[number], week, number,
                           profile_frame(profile, number)->function};
            visited[node] = week + 1;
            if (!recall(batch->memory->frames, &frame, false))
                table_intern(&batch->new_frames, &frame);
        }
    }
}

static int compare_entries(const void *a, const void *b) {
    const Entry *first = a, *second = b;
    return (first->order > second->order) - (first->order < second->order);
}

static int push_dictionary(Remote *server, Batch *batch, bool of_stacks, GError **error) {
    Table *entries = of_stacks ? &batch->new_stacks : &batch->new_frames;
    if (entries->length == 0)
        return 0;
    qsort(entries->rows, entries->length, sizeof(Entry), compare_entries);
    g_autoptr(GString) rows = g_string_new(NULL);
    g_autoptr(GArray) path = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    enum { LARGEST_INSERT = 2 << 20 };
    int r = 0;
    for (uint32_t i = 0; r >= 0 && i < entries->length; i++) {
        const Entry *entry = table_at(entries, Entry, i);
        row_add_u32(rows, (uint32_t)(entry->week * (FLEET_DICTIONARY_PERIOD / SECOND)));
        row_add_u64(rows, entry->id);
        if (of_stacks) {
            profile_stack(batch->profile, entry->number, path);
            row_add_length(rows, path->len);
            for (guint j = 0; j < path->len; j++)
                row_add_u64(rows, batch->frame_ids[g_array_index(path, uint32_t, j)]);
        } else {
            add_frame_content(rows, batch->profile, entry->number);
        }
        if (rows->len >= LARGEST_INSERT || i + 1 == entries->length) {
            r = clickhouse_insert(server, of_stacks ? "stacks" : "frames", rows, error);
            g_string_truncate(rows, 0);
        }
    }
    for (uint32_t i = 0; r >= 0 && i < entries->length; i++)
        recall(of_stacks ? batch->memory->stacks : batch->memory->frames,
               table_at(entries, Entry, i), true);
    return r;
}

static void add_origin(GString *rows, const Batch *batch, uint32_t slot) {
    const FleetOrigin *origin = batch->origin;
    int64_t time = slot_time(batch->profile, slot);
    uint64_t host = XXH3_64bits_withSeed(origin->host, strlen(origin->host), origin->source);
    row_add_u64(rows,
                (uint64_t)(time / HOUR) << FLEET_CELL_SHIFT | host >> (64 - FLEET_CELL_SHIFT));
    row_add_u32(rows, (uint32_t)(time / SECOND));
    row_add_text(rows, origin->host);
    row_add_text(rows, origin->labels);
    row_add_u64(rows, origin->last_chunk);
    row_add_text(rows, profile_text(batch->profile, batch->profile->event));
}

/* The profile's samples, with labels from `labels`; in the coarse tier, brief processes merge. */
static void merge_samples(const Batch *batch, Table *labels, Table *samples) {
    typedef struct {
        StringId pid, started;
        uint64_t count;
    } Process;
    const Profile *profile = batch->profile;
    Table processes = TABLE_OF(Process, count);
    g_autofree uint32_t *numbers = g_new(uint32_t, profile->labels.length);
    for (uint32_t i = 0; i < profile->labels.length; i++) {
        const StringId *values = profile_labels(profile, i)->values;
        numbers[i] =
            table_intern(&processes, &(Process){values[FIELD_PID], values[FIELD_STARTED], 0});
    }
    for (uint32_t i = 0; i < profile->samples.length; i++)
        table_at(&processes, Process, numbers[profile_sample(profile, i)->labels])->count +=
            profile_sample(profile, i)->count;
    for (uint32_t i = 0; i < profile->labels.length; i++) {
        ProfileLabels row = *profile_labels(profile, i);
        if (batch->origin->tier == FLEET_COARSE &&
            table_at(&processes, Process, numbers[i])->count < SAMPLES_TO_KEEP_PID)
            row.values[FIELD_PID] = row.values[FIELD_STARTED] = 0;
        numbers[i] = table_intern(labels, &row);
    }
    table_clear(&processes);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        uint32_t number =
            table_intern(samples, &(ProfileSample){sample->node, numbers[sample->labels],
                                                   sample->slot, sample->end, 0, 0});
        table_at(samples, ProfileSample, number)->count += sample->count;
        table_at(samples, ProfileSample, number)->weight += sample->weight;
    }
}

static int compare_series(const void *a, const void *b) {
    const ProfileSample *first = a, *second = b;
    return memcmp(&first->labels, &second->labels,
                  offsetof(ProfileSample, count) - offsetof(ProfileSample, labels));
}

static void add_series(GString *rows, const Batch *batch) {
    Table labels = TABLE_SET_OF(ProfileLabels), merged = TABLE_OF(ProfileSample, count);
    merge_samples(batch, &labels, &merged);
    const ProfileSample *samples = (const ProfileSample *)(void *)merged.rows;
    if (merged.length > 0)
        qsort(merged.rows, merged.length, sizeof(ProfileSample), compare_series);
    for (uint32_t first = 0, end = 0, number = 0; first < merged.length; first = end) {
        while (end < merged.length && compare_series(&samples[first], &samples[end]) == 0)
            end++;
        add_origin(rows, batch, samples[first].slot);
        row_add_u32(rows, number++);
        const ProfileLabels *row = table_at(&labels, ProfileLabels, samples[first].labels);
        for (Field field = 0; FIELD_BIT(field) & FLEET_PROCESS_FIELDS; field++)
            row_add_text(rows, profile_text(batch->profile, row->values[field]));
        row_add_u8(rows, samples[first].end);
        row_add_length(rows, end - first);
        for (uint32_t i = first; i < end; i++)
            row_add_u64(rows,
                        samples[i].node == PROFILE_NO_NODE ? 0 : batch->stack_ids[samples[i].node]);
        row_add_length(rows, end - first);
        for (uint32_t i = first; i < end; i++)
            row_add_u32(rows, (uint32_t)MIN(samples[i].count, UINT32_MAX));
        row_add_length(rows, end - first);
        for (uint32_t i = first; i < end; i++)
            row_add_u64(rows, samples[i].weight);
    }
    table_clear(&labels);
    table_clear(&merged);
}

static ProfileSpan sampled_part(const Profile *profile, uint32_t slot) {
    int64_t start = slot_time(profile, slot), end = start + profile->step;
    ProfileSpan part = {end, start};
    for (guint i = 0; i < profile->spans->len; i++) {
        ProfileSpan span = g_array_index(profile->spans, ProfileSpan, i);
        if (span.end > start && span.start < end)
            part = (ProfileSpan){MIN(part.start, MAX(span.start, start)),
                                 MAX(part.end, MIN(span.end, end))};
    }
    return part.start < part.end ? part : (ProfileSpan){start, end};
}

/* Coverage is known for the batch as a whole, and shared among its slots. */
static void add_buckets(GString *rows, const Batch *batch) {
    const Profile *profile = batch->profile;
    const ProfileCoverage *coverage = &profile->coverage;
    uint64_t amounts[] = {coverage->sampled_weight, coverage->kernel_weight,
                          coverage->unfiltered_weight, coverage->lost_weight,
                          coverage->lost_records};
    int64_t time_left = profile->duration;
    for (uint32_t slot = 0; slot < profile->n_slots; slot++) {
        int64_t duration = g_array_index(profile->slot_durations, int64_t, slot);
        if (duration <= 0)
            continue;
        ProfileSpan span = sampled_part(profile, slot);
        const Sampling *sampling = profile_slot_sampling(profile, slot);
        add_origin(rows, batch, slot);
        row_add_u64(rows, span.start);
        row_add_u64(rows, span.end);
        row_add_u64(rows, duration);
        row_add_u8(rows, profile->unit);
        row_add_u64(rows, sampling->period);
        row_add_u32(rows, profile->n_cpus);
        for (size_t i = 0; i < G_N_ELEMENTS(amounts); i++) {
            uint64_t share =
                duration >= time_left
                    ? amounts[i]
                    : (uint64_t)((double)amounts[i] * (double)duration / (double)time_left);
            row_add_u64(rows, share);
            amounts[i] -= share;
        }
        row_add_u64(rows, sampling->burst);
        row_add_u64(rows, sampling->slowed);
        row_add_u64(rows, sampling->sheddings);
        row_add_u64(rows, sampling->mean_period);
        time_left -= duration;
    }
}

static int push_rows(Remote *server, const Batch *batch, const char *kind,
                     void (*add)(GString *rows, const Batch *batch), GError **error) {
    g_autofree char *table = g_strconcat(kind, "_", fleet_tier_name(batch->origin->tier), NULL);
    g_autoptr(GString) rows = g_string_new(NULL);
    add(rows, batch);
    return clickhouse_insert(server, table, rows, error);
}

int fleet_push(Remote *server, FleetMemory *memory, const FleetOrigin *origin,
               const Profile *profile, GError **error) {
    g_autofree uint64_t *frame_ids = g_new(uint64_t, profile->frames.length);
    g_autofree uint64_t *stack_ids = g_new(uint64_t, profile->nodes.length);
    Batch batch = {origin,
                   profile,
                   memory,
                   frame_ids,
                   stack_ids,
                   TABLE_OF(Entry, number),
                   TABLE_OF(Entry, number)};
    identify(&batch);
    find_new_entries(&batch);
    /* In this order, nothing that a query can find refers to what is not there yet. */
    int r = push_dictionary(server, &batch, false, error);
    if (r >= 0 && (r = push_dictionary(server, &batch, true, error)) >= 0 &&
        (r = push_rows(server, &batch, "series", add_series, error)) >= 0)
        r = push_rows(server, &batch, "buckets", add_buckets, error);
    if (r == -ENOENT)
        memset(memory, 0, sizeof(*memory));
    table_clear(&batch.new_stacks);
    table_clear(&batch.new_frames);
    return r;
}
