#include "storage/samples_table.h"

#include <math.h>

#include "storage/identity.h"
#include "storage/select.h"
#include "storage/stack_namer.h"

/* The fields come in their own order, from COLUMN_FIELD. */
enum {
    COLUMN_TIME,
    COLUMN_DURATION,
    COLUMN_EVENT,
    COLUMN_FIELD,
    COLUMN_FUNCTION = COLUMN_FIELD + N_STORED_FIELDS,
    COLUMN_STACK,
    COLUMN_TRUNCATED,
    COLUMN_COUNT,
    COLUMN_WEIGHT,
};

#define COLUMNS(integer, real, text)                                                               \
    "time" integer ", duration" real ", event" text ", pid" integer ", comm" text ", exe" text     \
    ", build_id" text ", user" text ", unit" text ", container" text ", pod" text                  \
    ", namespace" text ", started" real ", thread" text ", tid" integer ", cpu" integer            \
    ", function" text ", stack" text ", truncated" text ", count" integer ", weight" integer

const char *samples_table_columns(void) {
    return COLUMNS("", "", "");
}

typedef struct {
    Db *db;
    const Selection *within;
    SqlShape shape;
} Source;

/* What is added up before SQLite sees it. Grouping there costs a sort of every row. */
enum { MERGE_STACKS = 1, MERGE_BUCKETS = 2, MAX_MERGED_ROWS = 1 << 19 };

typedef struct {
    sqlite3_vtab base;
    Source source;
} SamplesTable;

typedef struct {
    sqlite3_vtab_cursor base;
    Db *db;
    const Selection *within;

    /* The conditions that were pushed down. SQLite checks each row again, so they may be loose. */
    int64_t earliest, latest; /* Of a bucket's start. */
    char *equal[COLUMN_FUNCTION];
    int merging;

    GArray *segments, *rows;
    guint next_segment, next_row, next_series, stack, end_stack;
    Segment *segment;
    Bucket *bucket, *part;
    const Series *series;
    bool has_stacks, has_expected, at_end;
    Identity identity;
    Profile *profile;
    StackNamer *namer;
    GString *folded;
} SamplesCursor;

static int table_connect(sqlite3 *sqlite, void *source, int n_arguments,
                         const char *const *arguments, sqlite3_vtab **ret, char **message) {
    int result =
        sqlite3_declare_vtab(sqlite, "CREATE TABLE x(" COLUMNS(" INTEGER", " REAL", " TEXT") ")");
    if (result != SQLITE_OK)
        return result;
    SamplesTable *table = g_new0(SamplesTable, 1);
    table->source = *(Source *)source;
    *ret = &table->base;
    return SQLITE_OK;
}

static int table_disconnect(sqlite3_vtab *table) {
    g_free(table);
    return SQLITE_OK;
}

static bool is_integer_field(Field field) {
    return field == FIELD_PID || field == FIELD_TID || field == FIELD_CPU;
}

/* The plan has two letters for each condition that is passed on: its column and its operator. */
static int table_plan(sqlite3_vtab *table, sqlite3_index_info *info) {
    g_autoptr(GString) plan = g_string_new(NULL);
    const Source *source = &((SamplesTable *)table)->source;
#define READS(one, other) (info->colUsed & (1u << (one) | 1u << (other)))
    if (source->shape.only_sums && !READS(COLUMN_FUNCTION, COLUMN_STACK) &&
        !source->within->function)
        info->idxNum |= MERGE_STACKS;
    if (source->shape.only_sums && !READS(COLUMN_TIME, COLUMN_DURATION))
        info->idxNum |= MERGE_BUCKETS;
#undef READS
    /* The scans of an OR must number their rows alike, and so must merge the same ones. */
    bool may_filter = !(info->idxNum && source->shape.has_or);
    info->estimatedCost = 1e9;
    for (int i = 0; i < info->nConstraint; i++) {
        int column = info->aConstraint[i].iColumn, op = info->aConstraint[i].op;
        char sign = op == SQLITE_INDEX_CONSTRAINT_EQ                                       ? '='
                    : op == SQLITE_INDEX_CONSTRAINT_GT || op == SQLITE_INDEX_CONSTRAINT_GE ? '>'
                    : op == SQLITE_INDEX_CONSTRAINT_LT || op == SQLITE_INDEX_CONSTRAINT_LE ? '<'
                                                                                           : 0;
        bool on_process = may_filter && sign == '=' && column >= COLUMN_EVENT &&
                          column < COLUMN_FUNCTION && column != COLUMN_FIELD + FIELD_STARTED &&
                          g_ascii_strcasecmp(sqlite3_vtab_collation(info, i), "BINARY") == 0;
        if (!info->aConstraint[i].usable || !(on_process || (column == COLUMN_TIME && sign)))
            continue;
        g_string_append_printf(plan, "%c%c", 'a' + column, sign);
        info->aConstraintUsage[i].argvIndex = (int)plan->len / 2;
        info->estimatedCost /= column == COLUMN_TIME ? 10 : 2;
    }
    info->idxStr = sqlite3_mprintf("%s", plan->str);
    info->needToFreeIdxStr = true;
    return info->idxStr ? SQLITE_OK : SQLITE_NOMEM;
}

static int cursor_open(sqlite3_vtab *table, sqlite3_vtab_cursor **ret) {
    const Source *source = &((SamplesTable *)table)->source;
    SamplesCursor *cursor = g_new0(SamplesCursor, 1);
    cursor->db = source->db;
    cursor->within = source->within;
    cursor->bucket = bucket_new();
    cursor->part = bucket_new();
    cursor->profile = profile_new();
    cursor->namer = stack_namer_new(cursor->db, cursor->profile, cursor->within);
    cursor->folded = g_string_new(NULL);
    *ret = &cursor->base;
    return SQLITE_OK;
}

static void forget_position(SamplesCursor *cursor) {
    for (size_t i = 0; i < G_N_ELEMENTS(cursor->equal); i++)
        g_clear_pointer(&cursor->equal[i], g_free);
    g_clear_pointer(&cursor->segments, g_array_unref);
    g_clear_pointer(&cursor->rows, g_array_unref);
    g_array_set_size(cursor->bucket->series, 0);
    cursor->next_segment = cursor->next_series = cursor->stack = cursor->end_stack = 0;
}

static int cursor_close(sqlite3_vtab_cursor *base) {
    SamplesCursor *cursor = (SamplesCursor *)base;
    forget_position(cursor);
    stack_namer_free(cursor->namer);
    profile_free(cursor->profile);
    segment_free(cursor->segment);
    bucket_free(cursor->bucket);
    bucket_free(cursor->part);
    g_string_free(cursor->folded, TRUE);
    g_free(cursor);
    return SQLITE_OK;
}

static bool next_segment(SamplesCursor *cursor) {
    while (cursor->next_segment < cursor->segments->len) {
        const SegmentRow *row = segment_row(cursor->segments, cursor->next_segment++);
        if (row->end < cursor->earliest || row->start > cursor->latest)
            continue;
        if (!cursor->segment || cursor->segment->id != row->id) {
            segment_free(cursor->segment);
            cursor->segment = segment_new(cursor->db, row->id);
            table_clear(&cursor->profile->nodes);
            stack_namer_use(cursor->namer, cursor->segment);
        }
        g_clear_pointer(&cursor->rows, g_array_unref);
        cursor->rows = select_buckets(cursor->db, cursor->within, row->id);
        cursor->next_row = 0;
        return !cursor->db->failure;
    }
    return false;
}

static bool passes(const char *wanted, const char *value) {
    return !wanted || g_str_equal(wanted, value);
}

static bool series_passes(SamplesCursor *cursor, const Bucket *bucket, const SeriesKey *key) {
    const char *event = bucket_event(bucket, key->event)->name;
    if (!passes(cursor->equal[COLUMN_EVENT], event) || !passes(cursor->within->event, event))
        return false;
    uint32_t fields = selection_filtered_fields(cursor->within);
    for (Field field = 0; field < N_STORED_FIELDS; field++)
        fields |= cursor->equal[COLUMN_FIELD + field] ? FIELD_BIT(field) : 0;
    fields |= segment_program(cursor->segment, segment_actor(cursor->segment, key->actor)->program)
                      ->texts[PROGRAM_USER]
                  ? 0
                  : FIELD_BIT(FIELD_USER);
    identity_of_actor(&cursor->identity, cursor->segment, key->actor, key->cpu, fields);
    for (Field field = 0; field < N_STORED_FIELDS; field++)
        if (!passes(cursor->equal[COLUMN_FIELD + field], cursor->identity.values[field]))
            return false;
    return identity_is_selected(&cursor->identity, cursor->within);
}

static void add_sum(Table *sums, SeriesKey key, BucketStack stack) {
    uint32_t number = table_intern(sums, &(BucketSample){key, stack.node, 0, 0, 0});
    table_at(sums, BucketSample, number)->count += stack.count;
    table_at(sums, BucketSample, number)->weight += stack.weight;
}

static void add_part(SamplesCursor *cursor, Table *sums) {
    Bucket *part = cursor->part;
    bool has_stacks = false;
    for (guint i = 0; i < part->series->len; i++) {
        const Series *series = bucket_series(part, i);
        if (series->n_stacks == 0 || !series_passes(cursor, part, &series->key))
            continue;
        if (cursor->merging & MERGE_STACKS) {
            add_sum(sums, series->key, (BucketStack){CHUNK_NO_NODE, series->count, series->weight});
            continue;
        }
        if (!has_stacks && !(has_stacks = bucket_load_stacks(part, cursor->segment)))
            return;
        for (uint32_t j = 0; j < series->n_stacks; j++)
            add_sum(sums, series->key, *bucket_stack(part, series->first_stack + j));
    }
}

static bool has_same_events(const Bucket *a, const Bucket *b) {
    bool same = a->events->len == b->events->len;
    for (guint i = 0; same && i < a->events->len; i++)
        same = g_str_equal(bucket_event(a, i)->name, bucket_event(b, i)->name);
    return same;
}

/* Leaves in `bucket` the sum of this one and perhaps of those that follow it in the segment. */
static bool load_merged(SamplesCursor *cursor, const BucketRow *row) {
    Bucket *sum = cursor->bucket, *part = cursor->part;
    if (!bucket_load_head(part, cursor->segment, row))
        return false;
    sum->row = part->row;
    sum->duration = part->duration;
    g_array_set_size(sum->events, 0);
    for (guint i = 0; i < part->events->len; i++)
        bucket_add_event(sum, bucket_event(part, i));

    Table sums = TABLE_OF(BucketSample, count);
    add_part(cursor, &sums);
    while (cursor->merging & MERGE_BUCKETS && cursor->next_row < cursor->rows->len &&
           sums.length < MAX_MERGED_ROWS && db_within_limits(cursor->db, table_bytes(&sums)) &&
           bucket_load_head(part, cursor->segment, bucket_row(cursor->rows, cursor->next_row)) &&
           has_same_events(sum, part)) {
        add_part(cursor, &sums);
        cursor->next_row++;
    }
    bucket_set_samples(sum, (BucketSample *)(void *)sums.rows, sums.length);
    table_clear(&sums);
    cursor->has_stacks = true;
    return !cursor->db->failure;
}

static bool next_bucket(SamplesCursor *cursor) {
    do {
        while (cursor->rows && cursor->next_row < cursor->rows->len) {
            const BucketRow *row = bucket_row(cursor->rows, cursor->next_row++);
            if (row->start < cursor->earliest || row->start > cursor->latest)
                continue;
            cursor->next_series = 0;
            cursor->has_stacks = cursor->has_expected = false;
            return cursor->merging ? load_merged(cursor, row)
                                   : bucket_load_head(cursor->bucket, cursor->segment, row);
        }
    } while (next_segment(cursor));
    return false;
}

static bool next_series(SamplesCursor *cursor) {
    do {
        while (cursor->next_series < cursor->bucket->series->len) {
            const Series *series = bucket_series(cursor->bucket, cursor->next_series++);
            if (series->n_stacks == 0 || !series_passes(cursor, cursor->bucket, &series->key))
                continue;
            cursor->series = series;
            cursor->stack = series->first_stack;
            cursor->end_stack = series->first_stack + series->n_stacks;
            cursor->has_expected = false;
            if (!cursor->has_stacks)
                cursor->has_stacks = bucket_load_stacks(cursor->bucket, cursor->segment);
            return cursor->has_stacks;
        }
    } while (next_bucket(cursor));
    return false;
}

/* Names are looked up only if a column or the function filter needs them. */
static uint32_t named_node(SamplesCursor *cursor) {
    for (guint i = cursor->stack; !cursor->has_expected && i < cursor->end_stack; i++)
        stack_namer_expect(cursor->namer, bucket_stack(cursor->bucket, i)->node);
    cursor->has_expected = true;
    return stack_namer_node(cursor->namer, bucket_stack(cursor->bucket, cursor->stack)->node);
}

static int cursor_next(sqlite3_vtab_cursor *base) {
    SamplesCursor *cursor = (SamplesCursor *)base;
    do {
        cursor->at_end = ++cursor->stack >= cursor->end_stack && !next_series(cursor);
    } while (!cursor->at_end && cursor->within->function &&
             !stack_namer_selects(cursor->namer, named_node(cursor)));
    return cursor->db->failure ? SQLITE_ERROR : SQLITE_OK;
}

static void push_down(SamplesCursor *cursor, int column, char sign, sqlite3_value *value) {
    bool numeric = column == COLUMN_TIME ||
                   (column >= COLUMN_FIELD && is_integer_field(column - COLUMN_FIELD));
    int type = numeric ? sqlite3_value_numeric_type(value) : sqlite3_value_type(value);
    if (column != COLUMN_TIME) {
        if (type == (numeric ? SQLITE_INTEGER : SQLITE_TEXT) && !cursor->equal[column])
            cursor->equal[column] = g_strdup((const char *)sqlite3_value_text(value));
    } else if (type == SQLITE_INTEGER || type == SQLITE_FLOAT) {
        double seconds = CLAMP(sqlite3_value_double(value), -1, (double)DB_LAST_TIME / SECOND);
        int64_t time = (int64_t)floor(seconds) * SECOND;
        if (sign != '<')
            cursor->earliest = MAX(cursor->earliest, time);
        if (sign != '>')
            cursor->latest = MIN(cursor->latest, time + SECOND - 1);
    }
}

static int cursor_filter(sqlite3_vtab_cursor *base, int merging, const char *plan, int n_values,
                         sqlite3_value **values) {
    SamplesCursor *cursor = (SamplesCursor *)base;
    forget_position(cursor);
    cursor->merging = merging;
    cursor->earliest = 0;
    cursor->latest = DB_LAST_TIME;
    for (int i = 0; i < n_values; i++)
        push_down(cursor, plan[2 * i] - 'a', plan[2 * i + 1], values[i]);
    cursor->segments = select_segments(cursor->db, cursor->within);
    return cursor_next(base);
}

static int cursor_at_end(sqlite3_vtab_cursor *base) {
    return ((SamplesCursor *)base)->at_end;
}

static void give_text(sqlite3_context *context, const char *text) {
    if (text && *text)
        sqlite3_result_text(context, text, -1, SQLITE_TRANSIENT);
}

static void give_field(SamplesCursor *cursor, sqlite3_context *context, Field field) {
    const SeriesKey *key = &cursor->series->key;
    const Actor *actor = segment_actor(cursor->segment, key->actor);
    if (field == FIELD_PID && actor->pid != ACTOR_MERGED)
        sqlite3_result_int64(context, actor->pid);
    else if (field == FIELD_TID && actor->tid > 0)
        sqlite3_result_int64(context, actor->tid);
    else if (field == FIELD_CPU && key->cpu != CHUNK_NO_CPU)
        sqlite3_result_int(context, key->cpu);
    else if (field == FIELD_STARTED && actor->started > 0)
        sqlite3_result_double(context, (double)actor->started / 1000);
    else
        give_text(context, cursor->identity.values[field]);
}

static void give_names(SamplesCursor *cursor, sqlite3_context *context, int column) {
    const Profile *profile = cursor->profile;
    uint32_t node = named_node(cursor);
    if (column == COLUMN_STACK) {
        profile_append_folded(profile, "", node, STACK_WHOLE, g_string_truncate(cursor->folded, 0));
        sqlite3_result_text(context, cursor->folded->str, (int)cursor->folded->len,
                            SQLITE_TRANSIENT);
    } else if (node != PROFILE_NO_NODE) {
        uint32_t function = profile_node_function(profile, node);
        give_text(context, profile_text(profile, profile_function(profile, function)->name));
    }
}

static int cursor_column(sqlite3_vtab_cursor *base, sqlite3_context *context, int column) {
    SamplesCursor *cursor = (SamplesCursor *)base;
    const Bucket *bucket = cursor->bucket;
    switch (column) {
    case COLUMN_TIME:
        sqlite3_result_int64(context, bucket->row.start / SECOND);
        break;
    case COLUMN_DURATION:
        sqlite3_result_double(context, (double)bucket->duration / SECOND);
        break;
    case COLUMN_EVENT:
        give_text(context, bucket_event(bucket, cursor->series->key.event)->name);
        break;
    case COLUMN_FUNCTION:
    case COLUMN_STACK:
        give_names(cursor, context, column);
        break;
    case COLUMN_TRUNCATED:
        give_text(context, stack_end_reason(cursor->series->key.end));
        break;
    case COLUMN_COUNT:
        sqlite3_result_int64(context, (int64_t)bucket_stack(bucket, cursor->stack)->count);
        break;
    case COLUMN_WEIGHT:
        sqlite3_result_int64(context, (int64_t)bucket_stack(bucket, cursor->stack)->weight);
        break;
    default:
        give_field(cursor, context, column - COLUMN_FIELD);
    }
    return cursor->db->failure ? SQLITE_ERROR : SQLITE_OK;
}

/* SQLite merges the scans of an OR by this, so it must be the same for a row in every scan. */
static int cursor_row_id(sqlite3_vtab_cursor *base, sqlite3_int64 *ret) {
    const SamplesCursor *cursor = (SamplesCursor *)base;
    enum { STACK_BITS = 28 };
    G_STATIC_ASSERT(PACK_MAX_SIZE <= 1 << STACK_BITS);
    uint64_t bucket = (uint64_t)cursor->next_segment << BUCKET_SERIAL_BITS | (cursor->next_row - 1);
    *ret = (sqlite3_int64)(bucket << STACK_BITS | cursor->stack);
    return SQLITE_OK;
}

int samples_table_register(sqlite3 *sqlite, Db *db, const Selection *within, SqlShape shape) {
    static const sqlite3_module module = {
        .xCreate = table_connect,
        .xConnect = table_connect,
        .xBestIndex = table_plan,
        .xDisconnect = table_disconnect,
        .xDestroy = table_disconnect,
        .xOpen = cursor_open,
        .xClose = cursor_close,
        .xFilter = cursor_filter,
        .xNext = cursor_next,
        .xEof = cursor_at_end,
        .xColumn = cursor_column,
        .xRowid = cursor_row_id,
    };
    int result = sqlite3_create_module_v2(
        sqlite, "profd", &module, g_memdup2(&(Source){db, within, shape}, sizeof(Source)), g_free);
    if (result != SQLITE_OK)
        return result;
    return sqlite3_exec(sqlite, "CREATE VIRTUAL TABLE samples USING profd", NULL, NULL, NULL);
}
