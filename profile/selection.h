/* What a query asks for: a window, filters, grouping, and how much detail. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* What samples can be filtered and grouped by. */
typedef enum {
    FIELD_PID,
    FIELD_COMM,
    FIELD_EXE,
    FIELD_BUILD_ID, /* Of the executable. */
    FIELD_USER,
    FIELD_UNIT,
    FIELD_CONTAINER, /* Its name, or else its ID. */
    FIELD_POD,
    FIELD_NAMESPACE,
    FIELD_STARTED, /* When the process began or last called exec, in nanoseconds. */
    FIELD_THREAD,  /* The thread's name. */
    FIELD_TID,     /* This and the CPU are kept in recordings only. */
    FIELD_CPU,
    N_STORED_FIELDS, /* Those that follow are known only in a fleet. */
    FIELD_HOST = N_STORED_FIELDS,
    FIELD_LABEL, /* All of the host's: "region=eu,role=web". */
    N_FIELDS,
} Field;

#define FIELD_BIT(field) (1u << (field))

/* "pid", "build-id" and so on. */
const char *field_name(Field field);
/* Takes any letter case, and '_' for '-'. The error lists the fields. */
int field_parse(const char *name, Field *ret, GError **error);

/* Ask for the least that will do: each level reads much more than the one before. */
typedef enum {
    DETAIL_TOTALS,    /* Samples have no stacks: ps, and timelines by process. */
    DETAIL_FUNCTIONS, /* The same, and Profile.totals: top, and timelines by function. */
    DETAIL_STACKS,    /* Samples have stacks of functions; every line is 0. */
    DETAIL_LINES,     /* Frames have lines; overloads and different builds are kept apart. */
} Detail;

#define SELECTION_EARLIEST INT64_MIN
#define SELECTION_LATEST INT64_MAX

typedef struct {
    /* Half-open. A stored bucket counts, whole, if its middle is inside, so adjacent windows never
     * share samples. If no middle is inside, the buckets that the window touches count. */
    int64_t start, end;
    /* If `by_chunk`, the window is ignored: the chunks numbered (after_chunk, last_chunk]. */
    bool by_chunk;
    int64_t after_chunk, last_chunk;

    char *event;                  /* NULL for the first. */
    GPtrArray *filters[N_FIELDS]; /* NULL for none; set by selection_add_filter(). */
    GRegex *function;             /* Keeps stacks in which some function's name matches. */

    uint32_t by; /* FIELD_BIT() of each field that samples are to be labelled with. */
    /* The wanted length of a time slot, or 0 for a single slot. See Profile.step. */
    int64_t step;
    Detail detail;
    bool full_names; /* Functions are named with their parameters. */
} Selection;

/* All of the history, unfiltered, with DETAIL_STACKS. */
Selection *selection_new(void);
Selection *selection_copy(const Selection *selection);
void selection_free(Selection *selection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Selection, selection_free)

/* Fields intersect; several values for one field are alternatives. A value matches as it is or as
 * a pattern with * and ?, and also:
 *     pid, tid, cpu  a list such as "0,2-3"     comm, thread  cut to the kernel's 15 bytes
 *     exe            the base name              thread        a TID
 *     user           a UID                      unit          without ".service" or ".scope"
 *     build-id       its beginning              container     the beginning of its ID
 * A host that is given as !NAME is left out. A label is KEY=VALUE or KEY!=VALUE; labels with
 * different keys intersect. */
int selection_add_filter(Selection *selection, Field field, const char *value, GError **error);
int selection_set_function(Selection *selection, const char *regex, GError **error);

/* FIELD_BIT() of each field that has a filter. */
uint32_t selection_filtered_fields(const Selection *selection);

/* For the sources of profiles: does this value pass the field's filter? `other` is the field's
 * second spelling (UID, container ID or TID), or NULL. Numbers are given in decimal. */
bool selection_accepts(const Selection *selection, Field field, const char *value,
                       const char *other);
bool selection_accepts_function(const Selection *selection, const char *name);
