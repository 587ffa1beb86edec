#include "storage/summary.h"

const int64_t summary_lengths[N_SUMMARY_LENGTHS] = {HOUR,    4 * HOUR, DAY,     2 * DAY,
                                                    4 * DAY, 8 * DAY,  16 * DAY};

enum { HEAD_SHAPE, HEAD_TEXT, HEAD_SAMPLE, HEAD_MARKS };
enum {
    BODY_SHAPE,
    BODY_NAME,
    BODY_PLACE,
    BODY_TEXT,
    BODY_LINE,
    BODY_PROGRAM,
    BODY_COUNT,
    BODY_WEIGHT
};

/* What many functions have in common. */
typedef struct {
    StringId image, build_id, file;
    uint32_t kind, naming;
} Place;

bool summary_can_answer(const Selection *selection) {
    uint32_t fields = selection->by | selection_filtered_fields(selection);
    return !selection->by_chunk && !selection->function && !(fields & ~PROGRAM_FIELDS) &&
           (selection->detail == DETAIL_TOTALS ||
            (selection->detail == DETAIL_FUNCTIONS && !selection->full_names));
}

void summaries_invalidate(Db *db, int64_t start, int64_t end) {
    for (unsigned i = 0; i < N_SUMMARY_LENGTHS; i++) {
        int64_t length = summary_lengths[i], first = start - start % length;
        db_run(db, "DELETE FROM summaries WHERE length = ? AND start BETWEEN ? AND ?", length,
               first, end);
        for (int64_t at = first; at <= end && !db->failure; at += length)
            db_run(db, "INSERT OR IGNORE INTO unsummarized VALUES(?, ?)", length, at);
    }
}

static void write_head(const Profile *profile, Pack *out) {
    pack_number(out, HEAD_SHAPE, profile->events->len);
    for (guint i = 0; i < profile->events->len; i++)
        pack_text(out, HEAD_TEXT,
                  profile_text(profile, g_array_index(profile->events, StringId, i)));
    const ProfileCoverage *coverage = &profile->coverage;
    const uint64_t numbers[] = {
        profile->unit,
        profile->period,
        (uint64_t)profile->duration,
        profile->n_cpus,
        coverage->sampled_weight,
        coverage->kernel_weight,
        coverage->unfiltered_weight,
        coverage->lost_weight,
        coverage->lost_records,
        profile->spans->len,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        pack_number(out, HEAD_SHAPE, numbers[i]);
    const Sampling *sampling = &profile->sampling;
    pack_number(out, HEAD_MARKS, (uint64_t)sampling->burst);
    pack_number(out, HEAD_MARKS, (uint64_t)sampling->slowed);
    pack_number(out, HEAD_MARKS, sampling->sheddings);
    pack_number(out, HEAD_MARKS, MAX(sampling->mean_period, profile->period) - profile->period);
    pack_trim_zeros(out, HEAD_MARKS);
    for (guint i = 0; i < profile->spans->len; i++) {
        const ProfileSpan *span = &g_array_index(profile->spans, ProfileSpan, i);
        pack_number(out, HEAD_SHAPE, (uint64_t)span->start);
        pack_number(out, HEAD_SHAPE, (uint64_t)(span->end - span->start));
    }

    pack_number(out, HEAD_SHAPE, profile->labels.length);
    for (uint32_t i = 0; i < profile->labels.length; i++)
        for (Field field = 0; field < N_STORED_FIELDS; field++)
            pack_text(out, HEAD_TEXT, profile_label(profile, i, field));
    pack_number(out, HEAD_SHAPE, profile->samples.length);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        pack_number(out, HEAD_SAMPLE, sample->labels);
        pack_number(out, HEAD_SAMPLE, sample->end);
        pack_number(out, HEAD_SAMPLE, sample->count);
        pack_near(out, HEAD_SAMPLE, sample->weight, sample->count * profile->period);
    }
}

/* Leaves in `labels` the scan's for each of the summary's programs. Gives the period. */
static uint64_t read_head(Scan *scan, Unpack *in, uint32_t slot, GArray *labels) {
    Profile *profile = scan->profile;
    for (uint32_t n = unpack_count(in, HEAD_SHAPE, HEAD_TEXT); n > 0; n--)
        scan_list_event(scan, unpack_text(in, HEAD_TEXT));
    EventUnit unit = unpack_below(in, HEAD_SHAPE, N_EVENT_UNITS);
    uint64_t period = unpack_number(in, HEAD_SHAPE);
    Sampling sampling = {(int64_t)unpack_below(in, HEAD_SHAPE, DB_LAST_TIME + 1),
                         .period = MAX(period, 1)};
    sampling.burst = (int64_t)unpack_optional(in, HEAD_MARKS);
    sampling.slowed = (int64_t)unpack_optional(in, HEAD_MARKS);
    sampling.sheddings = unpack_optional(in, HEAD_MARKS);
    sampling.mean_period = period + unpack_optional(in, HEAD_MARKS);
    scan_add_time(scan, slot, unit, sampling);
    uint32_t n_cpus = (uint32_t)unpack_number(in, HEAD_SHAPE);
    profile->n_cpus = MAX(profile->n_cpus, n_cpus);
    profile->coverage.sampled_weight += unpack_number(in, HEAD_SHAPE);
    profile->coverage.kernel_weight += unpack_number(in, HEAD_SHAPE);
    profile->coverage.unfiltered_weight += unpack_number(in, HEAD_SHAPE);
    profile->coverage.lost_weight += unpack_number(in, HEAD_SHAPE);
    profile->coverage.lost_records += unpack_number(in, HEAD_SHAPE);
    for (uint32_t n = unpack_count(in, HEAD_SHAPE, HEAD_SHAPE); n > 0 && !in->bad; n--) {
        uint64_t start = unpack_below(in, HEAD_SHAPE, DB_LAST_TIME + 1);
        uint64_t end = start + unpack_below(in, HEAD_SHAPE, DB_LAST_TIME + 1 - start);
        profile_add_span(profile, (int64_t)start, (int64_t)end);
    }

    for (uint32_t n = unpack_count(in, HEAD_SHAPE, HEAD_TEXT); n > 0 && !in->bad; n--) {
        Identity identity;
        for (Field field = 0; field < N_STORED_FIELDS; field++) {
            identity.values[field] = unpack_text(in, HEAD_TEXT);
            identity.others[field] = "";
        }
        identity.others[FIELD_USER] = identity.values[SPELLING_OF_USER];
        identity.others[FIELD_CONTAINER] = identity.values[SPELLING_OF_CONTAINER];
        uint32_t number = scan_labels(scan, &identity);
        g_array_append_val(labels, number);
    }
    for (uint32_t n = unpack_count(in, HEAD_SHAPE, HEAD_SAMPLE); n > 0; n--) {
        uint32_t program = unpack_below(in, HEAD_SAMPLE, labels->len);
        ProfileSample sample = {.node = PROFILE_NO_NODE, .slot = slot};
        sample.end = unpack_below(in, HEAD_SAMPLE, N_STACK_ENDS);
        sample.count = unpack_number(in, HEAD_SAMPLE);
        sample.weight = unpack_near(in, HEAD_SAMPLE, sample.count * period);
        if (in->bad)
            break;
        scan->found_samples = true;
        sample.labels = g_array_index(labels, uint32_t, program);
        if (sample.labels != TABLE_NONE)
            profile_add_sample(scan->profile, &sample);
    }
    return period;
}

static int compare_totals(const void *left, const void *right) {
    const ProfileTotal *a = *(ProfileTotal *const *)left, *b = *(ProfileTotal *const *)right;
    if (a->function != b->function)
        return a->function < b->function ? -1 : 1;
    return (a->labels > b->labels) - (a->labels < b->labels);
}

/* A place is spelt out where it is first used. */
static void write_function(const Profile *profile, uint32_t number, Table *places, Pack *out) {
    const ProfileFunction *function = profile_function(profile, number);
    Place place = {function->image, function->build_id, function->file, function->kind,
                   function->naming};
    uint32_t n_before = places->length, index = table_intern(places, &place);
    pack_text(out, BODY_NAME, profile_text(profile, function->name));
    pack_number(out, BODY_LINE, function->start_line);
    pack_number(out, BODY_PLACE, n_before - index);
    if (index < n_before)
        return;
    pack_text(out, BODY_TEXT, profile_text(profile, place.image));
    pack_text(out, BODY_TEXT, profile_text(profile, place.build_id));
    pack_text(out, BODY_TEXT, profile_text(profile, place.file));
    pack_number(out, BODY_SHAPE, place.kind);
    pack_number(out, BODY_SHAPE, place.naming);
}

/* Each total begins with its program's number, doubled, plus one if a new function comes first. */
static void write_body(const Profile *profile, Pack *out) {
    g_autoptr(GPtrArray) totals = g_ptr_array_sized_new(profile->totals.length);
    for (uint32_t i = 0; i < profile->totals.length; i++)
        g_ptr_array_add(totals, profile_total(profile, i));
    g_ptr_array_sort(totals, compare_totals);
    Table places = TABLE_SET_OF(Place);
    pack_number(out, BODY_SHAPE, totals->len);
    for (guint i = 0, function = TABLE_NONE; i < totals->len; i++) {
        const ProfileTotal *total = totals->pdata[i];
        pack_number(out, BODY_PROGRAM,
                    (uint64_t)total->labels << 1 | (total->function != function));
        if (total->function != function)
            write_function(profile, function = total->function, &places, out);
        pack_number(out, BODY_COUNT, total->self_count);
        pack_number(out, BODY_COUNT, total->total_count - total->self_count);
        pack_near(out, BODY_WEIGHT, total->self_weight, total->self_count * profile->period);
        pack_near(out, BODY_WEIGHT, total->total_weight, total->total_count * profile->period);
    }
    table_clear(&places);
    pack_trim_zeros(out, BODY_LINE);
    pack_trim_zeros(out, BODY_WEIGHT);
}

/* All but its name, which need not be copied if filters refuse every program that ran it. */
static ProfileFunction read_function(Profile *profile, Unpack *in, GArray *places) {
    uint32_t start_line = (uint32_t)unpack_optional(in, BODY_LINE);
    uint32_t index = places->len - unpack_below(in, BODY_PLACE, (uint64_t)places->len + 1);
    if (index == places->len) {
        Place place = {.image = profile_add_text(profile, unpack_text(in, BODY_TEXT))};
        place.build_id = profile_add_text(profile, unpack_text(in, BODY_TEXT));
        place.file = profile_add_text(profile, unpack_text(in, BODY_TEXT));
        place.kind = unpack_below(in, BODY_SHAPE, N_IMAGE_KINDS);
        place.naming = unpack_below(in, BODY_SHAPE, N_NAMINGS);
        g_array_append_val(places, place);
    }
    const Place *place = &g_array_index(places, Place, index);
    return (ProfileFunction){.image = place->image,
                             .kind = place->kind,
                             .file = place->file,
                             .build_id = place->build_id,
                             .start_line = start_line,
                             .naming = place->naming};
}

/* Summaries list their functions in much the same order, so `guess` saves most of the hashing. */
static uint32_t add_function(Profile *profile, ProfileFunction function, const char *name,
                             uint32_t guess) {
    if (guess < profile->functions.length) {
        const ProfileFunction *known = profile_function(profile, guess);
        if (known->image == function.image && known->kind == function.kind &&
            g_str_equal(profile_text(profile, known->name), name))
            return guess;
    }
    function.name = profile_add_text(profile, name);
    return table_intern(&profile->functions, &function);
}

static void read_body(Scan *scan, Unpack *in, uint32_t slot, const GArray *labels,
                      uint64_t period) {
    enum { TOTALS_BETWEEN_CHECKS = 1 << 14 };
    Profile *profile = scan->profile;
    g_autoptr(GArray) places = g_array_new(FALSE, FALSE, sizeof(Place));
    ProfileFunction function = {0};
    const char *name = "";
    uint32_t previous = TABLE_NONE;
    ProfileTotal total = {.function = TABLE_NONE, .slot = slot};
    for (uint32_t n = unpack_count(in, BODY_SHAPE, BODY_PROGRAM); n > 0; n--) {
        uint64_t code = unpack_below(in, BODY_PROGRAM, (uint64_t)labels->len << 1);
        if (code & 1) {
            name = unpack_text(in, BODY_NAME);
            function = read_function(profile, in, places);
            total.function = TABLE_NONE;
        }
        total.self_count = unpack_number(in, BODY_COUNT);
        total.total_count = total.self_count + unpack_number(in, BODY_COUNT);
        total.self_weight =
            pack_undo_near(unpack_optional(in, BODY_WEIGHT), total.self_count * period);
        total.total_weight =
            pack_undo_near(unpack_optional(in, BODY_WEIGHT), total.total_count * period);
        if (in->bad || (n % TOTALS_BETWEEN_CHECKS == 0 &&
                        !db_within_limits(scan->db, profile_bytes(profile) + in->size)))
            return;
        total.labels = g_array_index(labels, uint32_t, code >> 1);
        if (total.labels == TABLE_NONE)
            continue;
        if (total.function == TABLE_NONE)
            total.function = previous = add_function(profile, function, name, previous + 1);
        profile_add_total(profile, &total);
        if (function.naming < NAMING_SYMBOL)
            profile->coverage.unnamed_weight += total.self_weight;
    }
}

void summary_read(Scan *scan, int64_t id, int64_t start) {
    Db *db = scan->db;
    bool with_functions = scan->selection->detail == DETAIL_FUNCTIONS;
    g_autoptr(Rows) rows =
        db_query(db,
                 with_functions ? "SELECT head, functions FROM summaries WHERE id = ?"
                                : "SELECT head FROM summaries WHERE id = ?",
                 id);
    g_auto(Unpack) in = {0};
    if (!db_within_limits(db, profile_bytes(scan->profile)) || !db_next(db, rows) ||
        !db_unpack(db, rows, 0, &in))
        return;
    uint32_t slot = scan_slot(scan, start);
    g_autoptr(GArray) labels = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    uint64_t period = read_head(scan, &in, slot, labels);
    if (!in.bad && with_functions && db_unpack(db, rows, 1, &in))
        read_body(scan, &in, slot, labels, period);
    if (in.bad)
        db_damaged(db, "a summary makes no sense");
}

void summary_store(Db *db, int64_t start, int64_t length, const Profile *profile) {
    g_auto(Pack) head = {0}, body = {0};
    write_head(profile, &head);
    write_body(profile, &body);
    if (pack_size(&head) > PACK_MAX_SIZE || pack_size(&body) > PACK_MAX_SIZE)
        return;
    Rows *insert = db_query(
        db, "REPLACE INTO summaries(length, start, event, head, functions) VALUES(?, ?, ?, ?, ?)",
        length, start);
    db_bind_text(db, insert, 3, profile_text(profile, profile->event));
    db_bind_pack(db, insert, 4, &head);
    db_bind_pack(db, insert, 5, &body);
    db_finish(db, insert);
}
