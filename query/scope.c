/* The parameters that say which samples a query is about: its window, filters and grouping. */
#include "common/clock.h"
#include "common/error.h"
#include "query/moment.h"
#include "query/request.h"

const Parameter query_window_parameters[] = {
    {"at", "TIME", "the minute that starts then: 14:00, 'yesterday 2pm', '2027-01-03 14:00'",
     PARAMETER_TIME, 0, false},
    {"duration", "DUR", "the window's length, such as 30s or 2h", PARAMETER_DURATION, 0, false},
    {"since", "TIME", "from then, or from an age such as 10m (default: 5m, or all of a recording)",
     PARAMETER_TIME, 0, false},
    {"until", "TIME", "up to then (default: now)", PARAMETER_TIME, 0, false},
    {0},
};

#define FILTER(name, argument, help)                                                               \
    { name, argument, help, PARAMETER_TEXT, 0, true }
const Parameter query_filter_parameters[] = {
    FILTER("pid", "PID", "a process, or a list such as 12,40-45"),
    FILTER("comm", "NAME", "a program's name; * and ? are wildcards here and below"),
    FILTER("exe", "PATH", "an executable's path or base name"),
    FILTER("build-id", "HEX", "the start of an executable's build ID"),
    FILTER("thread", "NAME", "a thread's name, or its ID in a recording"),
    FILTER("user", "USER", "a user's name or ID"),
    FILTER("unit", "UNIT", "a systemd unit"),
    FILTER("container", "NAME", "a container's name, or the start of its ID"),
    FILTER("pod", "NAME", "a Kubernetes pod"),
    FILTER("namespace", "NAME", "a Kubernetes namespace"),
    FILTER("host-name", "NAME", "a host of a fleet, or with !NAME all but that one"),
    FILTER("label", "K=V", "the hosts of a fleet with that label, or with K!=V without it"),
    FILTER("cpu", "LIST", "CPUs, such as 0,2-3; in recordings only"),
    {"function", "REGEX", "stacks that hold a matching function", PARAMETER_TEXT, 0, false},
    {"event", "NAME", "the event (default: the first, usually CPU time)", PARAMETER_TEXT, 0, false},
    {0},
};

static char *side_name(Side side, const char *name) {
    return g_strconcat(side == SIDE_BASE ? "base-" : "", name, NULL);
}

/* 1 if the parameter is given, else 0. */
static int read_moment(Query *query, const char *name, Moment *ret, GError **error) {
    const char *text = query_text(query, name);
    g_autoptr(GError) cause = NULL;
    if (text && moment_parse(text, query->now, query->zone, ret, &cause) < 0)
        return query_refuse(query, name, error, "%s", cause->message);
    return text != NULL;
}

/* At 14:30, "--since 14:00 --until 15:00" means today's 15:00, though that is not past yet. */
static void move_to_today(const Query *query, const char *name, Moment *until) {
    g_autofree char *text = g_strconcat("today ", query_text(query, name), NULL);
    moment_parse(text, query->now, query->zone, until, NULL);
}

int query_prepare_window(Query *query, Side side, GError **error) {
    g_autofree char *at_name = side_name(side, "at"), *since_name = side_name(side, "since");
    g_autofree char *until_name = side_name(side, "until");
    g_autofree char *duration_name = side_name(side, "duration");
    Moment at = {0}, since = {0}, until = {.time = query->now};
    int has_at = read_moment(query, at_name, &at, error);
    int has_since = has_at < 0 ? has_at : read_moment(query, since_name, &since, error);
    int has_until = has_since < 0 ? has_since : read_moment(query, until_name, &until, error);
    if (has_until < 0)
        return has_until;
    int64_t duration = query_duration(query, duration_name, 0);
    if (has_at && (has_since || has_until))
        return query_refuse(query, at_name, error, "it goes with %s, not with %s", duration_name,
                            has_since ? since_name : until_name);
    if (has_since && has_until && duration)
        return query_refuse(query, duration_name, error, "give two of %s, %s and %s, not all three",
                            since_name, until_name, duration_name);
    if (has_since && has_until && until.time <= since.time && until.clock_only)
        move_to_today(query, until_name, &until);
    if (has_since && has_until && until.time <= since.time) {
        g_autofree char *span = moment_format_span(since.time, until.time, query->zone);
        return query_refuse(query, until_name, error, "the window %s ends before it starts", span);
    }

    Window *window = &query->windows[side];
    *window = (Window){.given = has_at || has_since || has_until || duration};
    if (has_at) {
        window->start = at.time;
        window->end = at.time + (duration ?: query_duration(query, "duration", MINUTE));
    } else if (has_since) {
        window->start = since.time;
        window->end = duration ? since.time + duration : MAX(until.time, since.time + 1);
    } else {
        window->end =
            side == SIDE_BASE && !has_until ? query->windows[SIDE_MAIN].start : until.time;
        window->start = MAX(window->end - (duration ?: 5 * MINUTE), 0);
        window->open_start = !duration;
    }
    return 0;
}

static bool has_base(const Query *query, const char *name) {
    g_autofree char *base_name = side_name(SIDE_BASE, name);
    return query_text(query, base_name) != NULL;
}

bool query_has_filter(const Query *query, Side side) {
    for (const Parameter *filter = query_filter_parameters; filter->name; filter++)
        if (side == SIDE_BASE ? has_base(query, filter->name) : !!query_text(query, filter->name))
            return true;
    return false;
}

bool query_compares_programs(const Query *query) {
    return has_base(query, "pid") || has_base(query, "comm") || has_base(query, "exe");
}

static unsigned count_of(const char *text, const char *characters) {
    unsigned n = 0;
    for (; *text; text++)
        n += strchr(characters, *text) != NULL;
    return n;
}

/* A name pasted from an answer must find itself, though as a pattern libz.so+0x10 does not, and
 * main.(*T).Run is none at all. */
static int set_function(Selection *selection, const char *typed, GError **error) {
    bool could_be_name = count_of(typed, "([") == count_of(typed, ")]") && !strchr("*+?", *typed);
    int r = selection_set_function(selection, typed, could_be_name ? NULL : error);
    if (!could_be_name)
        return r;
    g_autofree char *valid = g_utf8_make_valid(typed, -1);
    g_autofree char *literal = g_regex_escape_string(valid, -1);
    g_autofree char *either = g_strconcat(literal, r < 0 ? NULL : "|", typed, NULL);
    return selection_set_function(selection, either, error);
}

static int apply_filter(Selection *selection, const char *name, const char *value, GError **error) {
    if (g_str_equal(name, "function"))
        return set_function(selection, value, error);
    if (g_str_equal(name, "event")) {
        selection->event = g_strdup(value);
        return 0;
    }
    Field field;
    int r = field_parse(g_str_equal(name, "host-name") ? "host" : name, &field, error);
    return r < 0 ? r : selection_add_filter(selection, field, value, error);
}

int query_prepare_filters(Query *query, Side side, GError **error) {
    static const char *const of_program[] = {"pid", "comm", "exe", NULL};
    int names = query_choice(query, "names", (const char *const[]){"short", "full", NULL}, error);
    if (names < 0)
        return names;
    selection_free(query->filters[side]);
    Selection *selection = query->filters[side] = selection_new();
    selection->full_names = names == 1;

    for (const Parameter *filter = query_filter_parameters; filter->name; filter++) {
        /* The baseline keeps the filters that it does not replace. */
        bool replaced = g_strv_contains(of_program, filter->name) ? query_compares_programs(query)
                                                                  : has_base(query, filter->name);
        g_autofree char *name = side_name(replaced ? side : SIDE_MAIN, filter->name);
        const GPtrArray *values = query_texts(query, name);
        g_autoptr(GError) cause = NULL;
        for (unsigned i = 0; values && i < values->len; i++)
            if (apply_filter(selection, filter->name, values->pdata[i], &cause) < 0)
                return query_refuse(query, name, error, "%s", cause->message);
    }
    return 0;
}

void grouping_add(Grouping *grouping, Field field) {
    if (!(grouping_bits(grouping) & FIELD_BIT(field)))
        grouping->fields[grouping->n_fields++] = field;
}

uint32_t grouping_bits(const Grouping *grouping) {
    uint32_t bits = 0;
    for (unsigned i = 0; i < grouping->n_fields; i++)
        bits |= FIELD_BIT(grouping->fields[i]);
    return bits;
}

int query_grouping(Query *query, const char *text, CodeLevel deepest, Grouping *ret,
                   GError **error) {
    static const char *const levels[] = {"", "function", "line", "image"};
    static const char *const listed[] = {"", "function, ", "", "function, line, image, "};
    g_autofree char *lower = g_ascii_strdown(text, -1);
    g_auto(GStrv) words = g_strsplit(lower, ",", 0);
    Grouping grouping = {0};
    for (char **word = words; *word; word++) {
        g_strstrip(*word);
        CodeLevel level = deepest;
        while (level > CODE_NONE && !g_str_equal(*word, levels[level]))
            level--;
        Field field = FIELD_PID;
        if (level && grouping.code)
            return query_refuse(query, "by", error, "give only one of function, line and image");
        if (level)
            grouping.code = level;
        else if (g_str_equal(*word, "process") || field_parse(*word, &field, NULL) == 0)
            grouping_add(&grouping, field);
        else
            return query_refuse(query, "by", error,
                                "'%s' is not one of %spid, comm, exe, build-id, thread, tid, user, "
                                "unit, container, pod, namespace, cpu, host or label",
                                *word, listed[deepest]);
    }
    /* A number alone tells a reader nothing. */
    if (grouping_bits(&grouping) & FIELD_BIT(FIELD_PID))
        grouping_add(&grouping, FIELD_COMM);
    if (grouping_bits(&grouping) & FIELD_BIT(FIELD_TID))
        grouping_add(&grouping, FIELD_THREAD);
    *ret = grouping;
    return 0;
}
