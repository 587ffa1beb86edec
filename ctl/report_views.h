/* The screens of profctl report. Each is the answer to a query, so that a daemon's history and a
 * file are browsed alike. */
#pragma once

#include <jansson.h>

#include "ctl/command.h"

/* Up to VIEW_SOURCE, a row opens the next kind. */
typedef enum {
    VIEW_EVENTS,
    VIEW_PROCESSES,
    VIEW_THREADS,
    VIEW_IMAGES,
    VIEW_FUNCTIONS,
    VIEW_SOURCE,
    VIEW_CALLERS,
    VIEW_CALLEES,
} ViewKind;

typedef struct {
    const Invocation *invocation;
    const char *db; /* NULL for a daemon. */
} ReportSource;

typedef struct {
    char *text; /* Printable. */
    double percent;
    json_t *data;   /* Its part of the answer; NULL for "(all)" and for source lines. */
    unsigned depth; /* In a tree. */
    bool is_expanded;
} ViewRow;

typedef struct {
    ViewKind kind;
    json_t *scope;          /* Query parameters: an array of values for each name. */
    char *image, *function; /* What was chosen on the way here, or NULL. */
    char *path;             /* That way, for the title. */
    char *summary;
    const char *heading;
    json_t *answer;
    GArray *rows;
    int cursor, first_row, first_column;
} View;

/* The events, within the invocation's window and filters. */
int view_open_first(const ReportSource *source, View **ret, GError **error);
/* Another view of what `from` has under its cursor. -ENOENT if that takes a function and there is
 * none. */
int view_open(const ReportSource *source, const View *from, ViewKind kind, View **ret,
              GError **error);
const char *view_title(const View *view);
void view_free(View *view);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(View, view_free)

#define view_row(view, number) (&g_array_index((view)->rows, ViewRow, number))

/* In a tree: shows or hides the children of the row under the cursor. */
void view_toggle(View *view);
