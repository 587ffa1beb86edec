/* Questions about profiles. One table of commands and parameters serves the command line, where a
 * parameter is --NAME VALUE, and HTTP, where it is /api/v1/COMMAND?NAME=VALUE.
 *
 *     query_new, query_set for each parameter, query_prepare,
 *     a flush of the sampler if query_needs_flush, query_run
 *
 * Queries share nothing, so each may run on a thread of its own. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum {
    FORMAT_JSON,
    FORMAT_TABLE,
    FORMAT_CSV,
    FORMAT_FOLDED,
    FORMAT_PPROF,
    FORMAT_SVG,
    FORMAT_HTML,
    FORMAT_SPEEDSCOPE,
    FORMAT_DB,
    N_FORMATS,
} Format;

typedef struct {
    const char *name, *content_type;
    const char *suffixes; /* Of file names, the usual one first, separated by spaces. */
} FormatInfo;
extern const FormatInfo query_formats[N_FORMATS];

/* The Format with that name, or the one that a file's name suggests; or -ENOENT. */
int format_parse(const char *name);
int format_of_path(const char *path);
/* "json, table or csv", from a bit for each. */
char *format_list(unsigned formats);
#define FORMAT_BIT(name) (1u << FORMAT_##name)

typedef enum {
    PARAMETER_TEXT,
    PARAMETER_FLAG, /* Over HTTP: empty, true, false, 1 or 0. */
    PARAMETER_INTEGER,
    PARAMETER_NUMBER,
    PARAMETER_TIME,
    PARAMETER_DURATION,
} ParameterType;

/* Lists of parameters end with one whose name is NULL. */
typedef struct {
    const char *name;
    const char *argument; /* "TIME"; NULL for a flag. */
    const char *help;
    ParameterType type;
    char letter; /* Its short option on the command line, or 0. */
    bool repeatable;
} Parameter;

const Parameter *parameter_find(const Parameter *parameters, const char *name);

typedef struct {
    const char *title;
    const Parameter *parameters;
    bool as_baseline; /* Each name has the prefix "base-". */
} ParameterGroup;

extern const Parameter query_window_parameters[], query_filter_parameters[];

typedef struct Query Query;
typedef struct QueryRun QueryRun;

typedef struct {
    const char *name, *summary;
    const char *examples;     /* Command lines, each ending in a newline. */
    ParameterGroup groups[8]; /* Up to one with no title. They include "format" and "tz". */
    const char *positional;   /* The parameter that the command line takes with no --NAME. */
    unsigned formats;         /* A bit for each Format. */
    Format http_format, terminal_format; /* The defaults. */
    int (*answer)(QueryRun *run, GError **error);
} QueryCommand;

/* Ends with NULL. */
extern const QueryCommand *const query_commands[];
const QueryCommand *query_command_find(const char *name);
const Parameter *query_command_parameter(const QueryCommand *command, const char *name);

/* -ENOENT for an unknown command. */
int query_new(const char *command, Query **ret, GError **error);
void query_free(Query *query);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Query, query_free)

/* Errors of these two are -EINVAL, and read "NAME: what is wrong". An empty value leaves a
 * parameter unset, as a form's empty field does. */
int query_set(Query *query, const char *name, const char *value, GError **error);
/* Checks the parameters together, and settles what "now", "5m" and "14:00" mean. */
int query_prepare(Query *query, int64_t now, GError **error);
/* The parameter that the last error of this query was about, or NULL. */
const char *query_bad_parameter(const Query *query);

/* Whether a window reaches the present, so that the sampler should commit what it has first. */
bool query_needs_flush(const Query *query);

/* For a scrape, in place of a window: the chunks numbered above `after`, up to and including
 * `through`. Call it before query_prepare(). */
void query_set_chunks(Query *query, int64_t after, int64_t through);

typedef struct {
    struct Remote *fleet; /* If it is not NULL, it is asked in place of `db`. */
    const char *db;
    int db_fd;               /* A finished recording, read if `db` is NULL. */
    const char *base_db;     /* diff's baseline; NULL for `db`. */
    const char *scratch_dir; /* Where backup makes its copy; NULL for memory. */
    int64_t deadline;        /* On CLOCK_MONOTONIC; 0 for none. */
    size_t max_memory;       /* In bytes; 0 for no limit. */
} QuerySource;

typedef struct {
    Format format;
    GBytes *body; /* NULL if the body is in `fd`. */
    int fd;       /* For backup: an unlinked file, at offset 0. Else -1. */
    /* Printable lines for stderr, such as the window covered. Empty for a format that has them in
     * its body. */
    GPtrArray *notes;
    int exit_status; /* 0, or QUERY_EXIT_REGRESSION. */
} Answer;

enum { QUERY_EXIT_REGRESSION = 3 }; /* diff --fail-above */

Answer *answer_new(Format format);
void answer_free(Answer *answer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Answer, answer_free)

/* An empty answer is a success, and says why it is empty. -EINVAL is the asker's mistake, which
 * query_bad_parameter() may name; -ETIMEDOUT is the deadline and -ENOMEM the memory limit. */
int query_run(Query *query, const QuerySource *source, Answer **ret, GError **error);

/* How the rest of an Answer travels over HTTP. A failure's body is
 * {"error": LINE, "parameter"?: NAME}. */
#define QUERY_NOTE_HEADER "Profd-Note" /* One for each note, percent-encoded. */
#define QUERY_EXIT_HEADER "Profd-Exit" /* Left out when it is 0. */
