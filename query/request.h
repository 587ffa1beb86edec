/* A Query from the inside, for the commands. */
#pragma once

#include "profile/selection.h"
#include "query/query.h"

typedef enum { SIDE_MAIN, SIDE_BASE, N_SIDES } Side;

typedef struct {
    bool given;      /* Else the source decides: see run_selection(). */
    bool open_start; /* Only its end was given. */
    int64_t start, end;
} Window;

struct Query {
    const QueryCommand *command;
    GHashTable *values; /* From each name to a GPtrArray of its values. */
    char *bad_parameter;
    bool by_chunk;
    int64_t after_chunk, last_chunk;

    /* Set by query_prepare(). */
    int64_t now;
    GTimeZone *zone;
    Format format;
    Window windows[N_SIDES];
    Selection *filters[N_SIDES];
};

extern const Parameter query_output_parameters[];

/* As fail() with EINVAL, for a mistake in that parameter. */
#define query_refuse(query, name, error, ...)                                                      \
    (query_set_error((query), (name), (error), __VA_ARGS__), -EINVAL)
void query_set_error(Query *query, const char *name, GError **error, const char *format, ...)
    G_GNUC_PRINTF(4, 5);

/* query_set() has checked each value against its parameter's type. */
const char *query_text(const Query *query, const char *name);
const GPtrArray *query_texts(const Query *query, const char *name);
bool query_flag(const Query *query, const char *name);
/* For integers, numbers and durations. */
double query_number(const Query *query, const char *name, double fallback);
int64_t query_duration(const Query *query, const char *name, int64_t fallback);
/* The value's position among `choices`, which end with NULL; 0 if it is not given; or -EINVAL. */
int query_choice(Query *query, const char *name, const char *const *choices, GError **error);

/* Parts of query_prepare(). */
int query_prepare_window(Query *query, Side side, GError **error);
int query_prepare_filters(Query *query, Side side, GError **error);
/* Whether that side has a filter of its own. */
bool query_has_filter(const Query *query, Side side);
/* Whether the baseline names a process or program of its own. */
bool query_compares_programs(const Query *query);

/* What "by" names. */
typedef enum { CODE_NONE, CODE_FUNCTION, CODE_LINE, CODE_IMAGE } CodeLevel;
typedef struct {
    Field fields[N_FIELDS];
    unsigned n_fields;
    CodeLevel code;
} Grouping;

/* `text` is a list separated by commas; `deepest` is the last CodeLevel that may be in it. */
int query_grouping(Query *query, const char *text, CodeLevel deepest, Grouping *ret,
                   GError **error);
void grouping_add(Grouping *grouping, Field field);
uint32_t grouping_bits(const Grouping *grouping);
