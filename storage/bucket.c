#include "storage/bucket.h"

/* A weight is stored by its distance from count * period, which is nearly always 0. */
enum {
    HEAD_SHAPE,
    HEAD_ACTOR,
    HEAD_TAG,
    HEAD_STACKS,
    HEAD_COUNT,
    HEAD_WEIGHT,
    HEAD_CPU,
    HEAD_MARKS
};
/* A series' nodes descend from the dictionary's last, since new nodes are the commonest. */
enum { BODY_NODE, BODY_COUNT, BODY_WEIGHT };
enum { TAG_END_BITS = 5, ROW_OVERHEAD = 40 };
G_STATIC_ASSERT(N_STACK_ENDS <= 1 << TAG_END_BITS);

GArray *buckets_in_window(Db *db, int64_t segment, int64_t start, int64_t end) {
    GArray *list = g_array_new(FALSE, FALSE, sizeof(BucketRow));
    g_autoptr(Rows) rows =
        db_query(db,
                 "SELECT id, start, start + length, number, uptime FROM buckets"
                 " WHERE id BETWEEN ? AND ? AND start + length >= ? AND start < ? ORDER BY id",
                 FIRST_BUCKET(segment), LAST_BUCKET(segment), start, end);
    while (db_next(db, rows)) {
        BucketRow row = {db_integer(rows, 0), db_time(db, rows, 1), db_time(db, rows, 2),
                         db_integer(rows, 3), db_integer(rows, 4)};
        if (row.end < row.start || list->len > 1u << BUCKET_SERIAL_BITS)
            db_damaged(db, "a bucket is out of range");
        else
            g_array_append_val(list, row);
    }
    return list;
}

static void clear_event(void *event) {
    g_free((char *)((BucketEvent *)event)->name);
}

Bucket *bucket_new(void) {
    Bucket *bucket = g_new(Bucket, 1);
    *bucket = (Bucket){
        .spans = g_array_new(FALSE, FALSE, sizeof(ProfileSpan)),
        .events = g_array_new(FALSE, FALSE, sizeof(BucketEvent)),
        .series = g_array_new(FALSE, FALSE, sizeof(Series)),
        .stacks = g_array_new(FALSE, FALSE, sizeof(BucketStack)),
    };
    g_array_set_clear_func(bucket->events, clear_event);
    return bucket;
}

void bucket_free(Bucket *bucket) {
    if (!bucket)
        return;
    g_array_unref(bucket->spans);
    g_array_unref(bucket->events);
    g_array_unref(bucket->series);
    g_array_unref(bucket->stacks);
    g_free(bucket);
}

void bucket_add_event(Bucket *bucket, const BucketEvent *event) {
    BucketEvent copy = *event;
    copy.name = g_strdup(event->name);
    g_array_append_val(bucket->events, copy);
}

Sampling bucket_sampling(const Bucket *bucket, const BucketEvent *event) {
    return (Sampling){bucket->duration - event->absent,
                      bucket->burst,
                      bucket->slowed,
                      bucket->sheddings,
                      MAX(event->period, 1),
                      MAX(event->mean_period, 1)};
}

static bool resize(Db *db, GArray *array, uint32_t length) {
    if (!db_within_limits(db, (uint64_t)length * 2 * g_array_get_element_size(array)))
        return false;
    g_array_set_size(array, length);
    return true;
}

static void read_shape(Bucket *bucket, Db *db, Unpack *in) {
    uint64_t length = (uint64_t)(bucket->row.end - bucket->row.start);
    bucket->duration = (int64_t)unpack_near(in, HEAD_SHAPE, length);
    in->bad |= bucket->duration < 0 || bucket->duration > DB_LAST_TIME;
    bucket->n_cpus = (uint32_t)unpack_number(in, HEAD_SHAPE);
    bucket->lost_records = unpack_number(in, HEAD_SHAPE);
    bucket->burst = (int64_t)(unpack_optional(in, HEAD_MARKS) & DB_LAST_TIME);
    bucket->slowed = (int64_t)(unpack_optional(in, HEAD_MARKS) & DB_LAST_TIME);
    bucket->sheddings = unpack_optional(in, HEAD_MARKS);

    if (!resize(db, bucket->spans, unpack_count(in, HEAD_SHAPE, HEAD_SHAPE)))
        return;
    for (guint i = 0; i < bucket->spans->len; i++) {
        uint64_t before = unpack_below(in, HEAD_SHAPE, length + 1);
        uint64_t after = unpack_below(in, HEAD_SHAPE, length - before + 1);
        *bucket_span(bucket, i) =
            (ProfileSpan){bucket->row.start + (int64_t)before, bucket->row.end - (int64_t)after};
    }

    g_array_set_size(bucket->events, 0);
    for (unsigned n = unpack_below(in, HEAD_SHAPE, BUCKET_MAX_EVENTS + 1); n > 0; n--) {
        BucketEvent event = {.name = unpack_text(in, HEAD_SHAPE)};
        event.unit = unpack_below(in, HEAD_SHAPE, N_EVENT_UNITS);
        event.period = unpack_number(in, HEAD_SHAPE);
        event.lost_weight = unpack_number(in, HEAD_SHAPE);
        event.kernel_weight = unpack_number(in, HEAD_SHAPE);
        event.uncounted_weight = unpack_number(in, HEAD_SHAPE);
        event.absent = (int64_t)unpack_below(in, HEAD_SHAPE, (uint64_t)bucket->duration + 1);
        event.mean_period = event.period + unpack_optional(in, HEAD_MARKS);
        bucket_add_event(bucket, &event);
    }
}

static void read_series(Bucket *bucket, Segment *segment, Unpack *in) {
    if (!resize(segment->db, bucket->series, unpack_count(in, HEAD_SHAPE, HEAD_ACTOR)))
        return;
    uint64_t actor = 0;
    bucket->n_stacks = 0;
    for (guint i = 0; i < bucket->series->len; i++) {
        actor += unpack_number(in, HEAD_ACTOR);
        uint64_t tag = unpack_optional(in, HEAD_TAG);
        uint64_t event = tag >> TAG_END_BITS, end = tag & ((1 << TAG_END_BITS) - 1);
        if (actor >= segment->actors->len || event >= bucket->events->len || end >= N_STACK_ENDS) {
            in->bad = true;
            return;
        }
        Series *series = bucket_series(bucket, i);
        series->key = (SeriesKey){(uint32_t)actor, (uint16_t)(unpack_optional(in, HEAD_CPU) - 1),
                                  (uint8_t)event, (uint8_t)end};
        series->first_stack = bucket->n_stacks;
        series->n_stacks = unpack_below(in, HEAD_STACKS, PACK_MAX_SIZE - bucket->n_stacks);
        bucket->n_stacks += series->n_stacks;
        series->count = unpack_near(in, HEAD_COUNT, series->n_stacks);
        series->weight = pack_undo_near(unpack_optional(in, HEAD_WEIGHT),
                                        series->count * bucket_event(bucket, event)->period);
    }
}

static bool unpack_column(Db *db, const char *sql, int64_t id, Unpack *in) {
    g_autoptr(Rows) rows = db_query(db, sql, id);
    return db_next(db, rows) ? db_unpack(db, rows, 0, in) : db_damaged(db, "a bucket is missing");
}

bool bucket_load_head(Bucket *bucket, Segment *segment, const BucketRow *row) {
    Db *db = segment->db;
    g_auto(Unpack) in = {0};
    if (!segment_load_actors(segment, row->id) ||
        !unpack_column(db, "SELECT head FROM buckets WHERE id = ?", row->id, &in))
        return false;
    bucket->row = *row;
    read_shape(bucket, db, &in);
    if (!in.bad && !db->failure)
        read_series(bucket, segment, &in);
    return in.bad ? db_damaged(db, "a bucket makes no sense") : !db->failure;
}

/* Long windows spend most of their time here, so the streams' positions are kept in registers. */
static bool read_stacks(Unpack *in, uint32_t n_nodes, uint64_t period, BucketStack *stacks,
                        uint32_t n_stacks) {
    Cursor nodes = in->streams[BODY_NODE], counts = in->streams[BODY_COUNT];
    uint64_t above = n_nodes, down, count;
    for (uint32_t i = 0; i < n_stacks; i++) {
        if (!pack_take(&nodes, &down) || down > above || !pack_take(&counts, &count))
            return false;
        above -= down;
        stacks[i] = (BucketStack){(uint32_t)above - 1, count, count * period};
    }
    in->streams[BODY_NODE] = nodes;
    in->streams[BODY_COUNT] = counts;
    for (uint32_t i = 0; i < n_stacks && in->streams[BODY_WEIGHT].left > 0; i++)
        stacks[i].weight = unpack_near(in, BODY_WEIGHT, stacks[i].weight);
    return true;
}

bool bucket_load_stacks(Bucket *bucket, Segment *segment) {
    Db *db = segment->db;
    g_auto(Unpack) in = {0};
    if (!segment_load_stacks(segment, bucket->row.id) ||
        !unpack_column(db, "SELECT stacks FROM buckets WHERE id = ?", bucket->row.id, &in))
        return false;
    uint32_t n_nodes = unpack_below(&in, BODY_NODE, (uint64_t)segment->nodes->len + 1);
    in.bad |= bucket->n_stacks > in.streams[BODY_NODE].left;
    if (!in.bad && !resize(db, bucket->stacks, bucket->n_stacks))
        return false;
    for (guint i = 0; i < bucket->series->len && !in.bad; i++) {
        const Series *series = bucket_series(bucket, i);
        uint64_t period = bucket_event(bucket, series->key.event)->period;
        if (series->n_stacks > 0 &&
            !read_stacks(&in, n_nodes, period, bucket_stack(bucket, series->first_stack),
                         series->n_stacks))
            in.bad = true;
    }
    return !in.bad || db_damaged(db, "a bucket's stacks make no sense");
}

static uint64_t series_order(const SeriesKey *key) {
    return (uint64_t)key->actor << 32 | (uint64_t)key->cpu << 16 | (uint64_t)key->event << 8 |
           key->end;
}

static int compare_samples(const void *left, const void *right) {
    const BucketSample *a = left, *b = right;
    uint64_t a_order = series_order(&a->key), b_order = series_order(&b->key);
    if (a_order != b_order)
        return a_order < b_order ? -1 : 1;
    return (a->node + 1 < b->node + 1) - (a->node + 1 > b->node + 1);
}

void bucket_set_samples(Bucket *bucket, BucketSample *samples, uint32_t n_samples) {
    if (n_samples > 0)
        qsort(samples, n_samples, sizeof(*samples), compare_samples);
    g_array_set_size(bucket->series, 0);
    g_array_set_size(bucket->stacks, bucket->n_stacks = n_samples);
    for (uint32_t i = 0; i < n_samples; i++) {
        if (i == 0 || series_order(&samples[i].key) != series_order(&samples[i - 1].key))
            g_array_append_vals(bucket->series, &(Series){samples[i].key, i, 0, 0, 0}, 1);
        Series *series = bucket_series(bucket, bucket->series->len - 1);
        series->n_stacks++;
        series->count += samples[i].count;
        series->weight += samples[i].weight;
        *bucket_stack(bucket, i) =
            (BucketStack){samples[i].node, samples[i].count, samples[i].weight};
    }
}

static void write_shape(const Bucket *bucket, Pack *head) {
    pack_near(head, HEAD_SHAPE, (uint64_t)bucket->duration,
              (uint64_t)(bucket->row.end - bucket->row.start));
    pack_number(head, HEAD_SHAPE, bucket->n_cpus);
    pack_number(head, HEAD_SHAPE, bucket->lost_records);
    pack_number(head, HEAD_MARKS, (uint64_t)bucket->burst);
    pack_number(head, HEAD_MARKS, (uint64_t)bucket->slowed);
    pack_number(head, HEAD_MARKS, bucket->sheddings);
    pack_number(head, HEAD_SHAPE, bucket->spans->len);
    for (guint i = 0; i < bucket->spans->len; i++) {
        pack_number(head, HEAD_SHAPE,
                    (uint64_t)(bucket_span(bucket, i)->start - bucket->row.start));
        pack_number(head, HEAD_SHAPE, (uint64_t)(bucket->row.end - bucket_span(bucket, i)->end));
    }
    pack_number(head, HEAD_SHAPE, bucket->events->len);
    for (guint i = 0; i < bucket->events->len; i++) {
        const BucketEvent *event = bucket_event(bucket, i);
        pack_text(head, HEAD_SHAPE, event->name);
        pack_number(head, HEAD_SHAPE, event->unit);
        pack_number(head, HEAD_SHAPE, event->period);
        pack_number(head, HEAD_SHAPE, event->lost_weight);
        pack_number(head, HEAD_SHAPE, event->kernel_weight);
        pack_number(head, HEAD_SHAPE, event->uncounted_weight);
        pack_number(head, HEAD_SHAPE, (uint64_t)event->absent);
        pack_number(head, HEAD_MARKS, MAX(event->mean_period, event->period) - event->period);
    }
    pack_trim_zeros(head, HEAD_MARKS);
}

/* Writes the series that begins with `samples`, and gives how many of them it has. */
static uint32_t write_series(const Bucket *bucket, const BucketSample *samples, uint32_t n_samples,
                             uint32_t n_nodes, Pack *head, Pack *body) {
    const SeriesKey *key = &samples->key;
    uint64_t period = bucket_event(bucket, key->event)->period, count = 0, weight = 0;
    uint32_t n = 0;
    for (uint32_t above = n_nodes;
         n < n_samples && series_order(&samples[n].key) == series_order(key); n++) {
        pack_number(body, BODY_NODE, above - (samples[n].node + 1));
        above = samples[n].node + 1;
        pack_number(body, BODY_COUNT, samples[n].count);
        pack_near(body, BODY_WEIGHT, samples[n].weight, samples[n].count * period);
        count += samples[n].count;
        weight += samples[n].weight;
    }
    pack_number(head, HEAD_TAG, (uint64_t)key->event << TAG_END_BITS | key->end);
    pack_number(head, HEAD_CPU, (uint16_t)(key->cpu + 1));
    pack_number(head, HEAD_STACKS, n);
    pack_near(head, HEAD_COUNT, count, n);
    pack_near(head, HEAD_WEIGHT, weight, count * period);
    return n;
}

size_t bucket_store(const Bucket *bucket, Db *db, BucketSample *samples, uint32_t n_samples,
                    uint32_t n_nodes) {
    if (n_samples > 0)
        qsort(samples, n_samples, sizeof(*samples), compare_samples);
    g_auto(Pack) head = {0}, body = {0};
    write_shape(bucket, &head);
    pack_number(&body, BODY_NODE, n_nodes);
    uint32_t n_series = 0;
    for (uint32_t i = 0, actor = 0; i < n_samples; n_series++) {
        pack_number(&head, HEAD_ACTOR, samples[i].key.actor - actor);
        actor = samples[i].key.actor;
        i += write_series(bucket, samples + i, n_samples - i, n_nodes, &head, &body);
    }
    pack_number(&head, HEAD_SHAPE, n_series);
    pack_trim_zeros(&head, HEAD_TAG);
    pack_trim_zeros(&head, HEAD_CPU);
    pack_trim_zeros(&head, HEAD_WEIGHT);
    pack_trim_zeros(&body, BODY_WEIGHT);

    const BucketRow *row = &bucket->row;
    Rows *insert = db_query(db, "INSERT INTO buckets VALUES(?, ?, ?, ?, ?, ?, ?)", row->id,
                            row->start, row->end - row->start, row->number, row->uptime);
    size_t bytes = db_bind_pack(db, insert, 6, &head) + db_bind_pack(db, insert, 7, &body);
    db_finish(db, insert);
    return bytes + ROW_OVERHEAD;
}
