#include "storage/select.h"

#include "storage/summary.h"

enum { MAX_SLOTS = 1 << 20 };

typedef enum {
    PASS_ORDINARY,
    PASS_TOUCHING, /* For a window that is shorter than the buckets around it. */
    PASS_SUMMARY,
} Pass;

static bool is_recording(Db *db) {
    return db_number(db, "SELECT recording FROM state") != 0;
}

bool select_check_fields(Db *db, const Selection *selection) {
    uint32_t fields = selection->by | selection_filtered_fields(selection);
    if (!(fields & (FIELD_BIT(FIELD_CPU) | FIELD_BIT(FIELD_TID))) || is_recording(db))
        return !db->failure;
    return db_fail(db, EINVAL, "history keeps no %s: make a recording with 'profctl record'",
                   fields & FIELD_BIT(FIELD_CPU) ? "CPU numbers" : "thread IDs");
}

GArray *select_segments(Db *db, const Selection *selection) {
    if (selection->by_chunk)
        return segments_with_chunks(db, MIN(selection->after_chunk, INT64_MAX - 1) + 1,
                                    selection->last_chunk);
    return segments_in_window(db, selection->start, selection->end);
}

static bool holds(ProfileSpan span, int64_t time) {
    return span.start <= time && time < span.end;
}

GArray *select_buckets(Db *db, const Selection *selection, int64_t segment) {
    ProfileSpan window = selection->by_chunk ? (ProfileSpan){SELECTION_EARLIEST, SELECTION_LATEST}
                                             : (ProfileSpan){selection->start, selection->end};
    GArray *rows = buckets_in_window(db, segment, window.start, window.end);
    guint n = 0;
    for (guint i = 0; i < rows->len; i++) {
        const BucketRow *row = bucket_row(rows, i);
        if (selection->by_chunk ? row->number > MAX(selection->after_chunk, 0) &&
                                      row->number <= selection->last_chunk
                                : holds(window, bucket_middle(row)))
            *bucket_row(rows, n++) = *row;
    }
    return g_array_set_size(rows, n);
}

/* Reads the summaries that fit in `window`, the longest first, and lists what they leave out. */
static void read_summaries(Scan *scan, int level, ProfileSpan window, GArray *remainder) {
    if (window.start >= window.end)
        return;
    if (level < 0) {
        g_array_append_val(remainder, window);
        return;
    }
    int64_t length = summary_lengths[level];
    while (scan->profile->step % length == 0 && window.end - window.start >= length) {
        int64_t id, start;
        {
            g_autoptr(Rows) rows =
                db_query(scan->db,
                         "SELECT id, start FROM summaries WHERE length = ?"
                         " AND start BETWEEN ? AND ? AND event = ? ORDER BY start",
                         length, window.start, window.end - length);
            db_bind_text(scan->db, rows, 4, scan->event);
            if (!db_next(scan->db, rows))
                break;
            id = db_integer(rows, 0);
            start = db_time(scan->db, rows, 1);
        }
        if (!holds(window, start))
            break;
        read_summaries(scan, level - 1, (ProfileSpan){window.start, start}, remainder);
        summary_read(scan, id, start);
        window.start = start + length;
    }
    read_summaries(scan, level - 1, window, remainder);
}

static void read_window(Scan *scan, const SegmentRow *segment, ProfileSpan window, Pass pass) {
    if (segment->end < window.start || segment->start >= window.end)
        return;
    Selection part = *scan->selection;
    part.start = window.start;
    part.end = window.end;
    g_autoptr(GArray) rows = pass == PASS_TOUCHING ? buckets_in_window(scan->db, segment->id,
                                                                       window.start + 1, window.end)
                                                   : select_buckets(scan->db, &part, segment->id);
    for (guint i = 0; i < rows->len && !scan->db->failure; i++)
        scan_bucket(scan, segment->id, bucket_row(rows, i));
}

static ProfileSpan window_of(const Selection *selection) {
    if (selection->by_chunk)
        return (ProfileSpan){0, DB_LAST_TIME};
    return (ProfileSpan){CLAMP(selection->start, 0, DB_LAST_TIME),
                         CLAMP(selection->end, 0, DB_LAST_TIME)};
}

static void read_all(Scan *scan, const GArray *segments, Pass pass) {
    g_autoptr(GArray) windows = g_array_new(FALSE, FALSE, sizeof(ProfileSpan));
    bool summaries = pass != PASS_TOUCHING && summary_can_answer(scan->selection);
    read_summaries(scan, summaries ? N_SUMMARY_LENGTHS - 1 : -1, window_of(scan->selection),
                   windows);
    for (guint i = 0; i < segments->len && !scan->db->failure; i++) {
        for (guint j = 0; j < windows->len; j++)
            read_window(scan, segment_row(segments, i), g_array_index(windows, ProfileSpan, j),
                        pass);
        scan_end_segment(scan);
    }
}

static int64_t round_up(int64_t value, int64_t unit) {
    return (value + unit - 1) / unit * unit;
}

static void lay_out_slots(Db *db, const Selection *selection, const GArray *segments,
                          Profile *profile) {
    bool recording = is_recording(db);
    ProfileSpan window = window_of(selection), stored = {DB_LAST_TIME, 0};
    profile->resolution = recording ? SECOND : tier_period(TIER_10S);
    for (guint i = 0; i < segments->len; i++) {
        const SegmentRow *segment = segment_row(segments, i);
        if (segment->end == window.start && segment->longest > 0)
            continue;
        /* A chunk may run a little over. */
        int64_t unit = recording ? SECOND : tier_period(segment->tier);
        int64_t resolution = round_up(MAX(segment->longest - unit / 2, 1), unit);
        profile->resolution = MAX(profile->resolution, resolution);
        stored = (ProfileSpan){MIN(stored.start, segment->start), MAX(stored.end, segment->end)};
    }
    if (selection->step <= 0)
        return;
    int64_t step = MIN(selection->step, DB_LAST_TIME / 2);
    profile->step = step = round_up(step, MIN(profile->resolution, DB_LAST_TIME / 2));
    int64_t start = stored.start <= stored.end ? MAX(window.start, stored.start) : window.start;
    profile->origin = start - start % step;
    int64_t n_slots = MAX(MIN(window.end, stored.end) - 1 - profile->origin, 0) / step + 1;
    if (n_slots > MAX_SLOTS) {
        db_fail(db, E2BIG, "the window has more than %d steps: ask for a longer step", MAX_SLOTS);
        return;
    }
    profile_set_slots(profile, (uint32_t)n_slots);
}

static Emptiness find_emptiness(const Scan *scan) {
    const Profile *profile = scan->profile;
    if (profile->samples.length > 0)
        return EMPTY_NOT;
    if (!scan->found_event)
        return profile->history.end == 0 ? EMPTY_NO_HISTORY : EMPTY_WINDOW;
    if (!scan->found_samples)
        return EMPTY_IDLE;
    return scan->found_merged && scan->selection->filters[FIELD_PID] ? EMPTY_MERGED
                                                                     : EMPTY_FILTERED;
}

static Profile *run_pass(Db *db, const Selection *selection, const GArray *segments,
                         const char *event, Pass pass) {
    g_autoptr(Profile) profile = profile_new();
    profile->detail = selection->detail;
    profile->by = selection->by;
    profile->event = profile_add_text(profile, event);
    profile->history = segments_extent(db);
    lay_out_slots(db, selection, segments, profile);
    g_auto(Scan) scan = {0};
    scan_init(&scan, db, selection, profile, event);
    scan.keep_spellings = pass == PASS_SUMMARY;
    if (!db->failure)
        read_all(&scan, segments, pass);
    profile->emptiness = find_emptiness(&scan);
    return db->failure ? NULL : g_steal_pointer(&profile);
}

static const char *default_event(const Selection *selection, const GArray *segments) {
    for (guint i = 0; i < segments->len; i++)
        if (selection->by_chunk || segment_row(segments, i)->end > selection->start)
            return segment_row(segments, i)->event;
    return segments->len > 0 ? segment_row(segments, 0)->event : DEFAULT_EVENT;
}

static void put_event_first(Profile *profile, const char *event) {
    StringId id = profile_add_text(profile, event);
    for (guint i = 1; i < profile->events->len; i++)
        if (g_array_index(profile->events, StringId, i) == id)
            g_array_prepend_val(g_array_remove_index(profile->events, i), id);
}

static void fail_for_event(Db *db, const Profile *profile) {
    g_autoptr(GString) names = g_string_new(NULL);
    for (guint i = 0; i < profile->events->len; i++)
        g_string_append_printf(names, "%s%s", i > 0 ? ", " : "",
                               profile_text(profile, g_array_index(profile->events, StringId, i)));
    db_fail(db, EINVAL, "the event '%s' was not sampled in this window, which has %s",
            profile_text(profile, profile->event), names->str);
}

Profile *select_profile(Db *db, const Selection *selection) {
    if (!select_check_fields(db, selection))
        return NULL;
    g_autoptr(GArray) segments = select_segments(db, selection);
    const char *usual = default_event(selection, segments);
    const char *event = selection->event ? selection->event : usual;
    Pass pass = PASS_ORDINARY;
    g_autoptr(Profile) profile = run_pass(db, selection, segments, event, pass);
    if (profile && profile->events->len == 0 && !selection->by_chunk && segments->len > 0) {
        profile_free(profile);
        profile = run_pass(db, selection, segments, event, pass = PASS_TOUCHING);
    }
    if (!profile)
        return NULL;
    put_event_first(profile, usual);
    if (profile->events->len == 0 || profile->spans->len > 0)
        return g_steal_pointer(&profile);
    if (selection->event) {
        fail_for_event(db, profile);
        return NULL;
    }
    event = profile_text(profile, g_array_index(profile->events, StringId, 0));
    return run_pass(db, selection, segments, event, pass);
}

Profile *select_for_summary(Db *db, int64_t start, int64_t length) {
    Selection selection = {
        .start = start, .end = start + length, .by = PROGRAM_FIELDS, .detail = DETAIL_FUNCTIONS};
    g_autoptr(GArray) segments = select_segments(db, &selection);
    return run_pass(db, &selection, segments, default_event(&selection, segments), PASS_SUMMARY);
}
