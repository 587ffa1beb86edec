/* profctl's commands. Each has a file of its own that defines a Command, and a line in the list in
 * ctl/commands.c. */
#pragma once

#include "query/query.h"

enum { EXIT_USAGE = 2 };

typedef struct Invocation Invocation;

typedef enum {
    SECTION_HISTORY,
    SECTION_ON_DEMAND,
    SECTION_CONTROL,
    SECTION_UPKEEP,
    N_SECTIONS,
} CommandSection;

/* Where a command can find profiles. */
enum { SOURCE_SOCKET = 1, SOURCE_HOST = 2, SOURCE_DB = 4, SOURCE_FLEET = 8 };
#define SOURCE_ONE_HOST (SOURCE_SOCKET | SOURCE_HOST | SOURCE_DB)
#define SOURCE_ANY (SOURCE_ONE_HOST | SOURCE_FLEET)

typedef struct {
    const char *name;
    const char *arguments; /* For the usage line: "PID", "[-- COMMAND...]"; NULL for none. */
    const char *summary;   /* One line. */
    const char *details;   /* Paragraphs for --help, or NULL. */
    const char *examples;  /* Command lines, each ending in a newline. */
    CommandSection section;
    unsigned sources; /* Those that --help lists. */
    /* Up to one with no title. A command may take output_options, query_window_parameters and
     * query_filter_parameters. Every command takes the options that say where profiles are. */
    ParameterGroup groups[10];
    unsigned min_arguments, max_arguments;
    bool runs_program; /* Options end at the first argument, as well as at "--". */
    /* Returns the exit status, or a negative errno with *error, which is printed as one line:
     * -EINVAL then exits with EXIT_USAGE, and anything else with 1. */
    int (*run)(const Invocation *invocation, GError **error);
} Command;

typedef struct {
    char *name;
    const char *value; /* "true" for a flag. */
} GivenOption;

struct Invocation {
    const Command *command;
    /* At most one of `host`, `db` and `fleet` is set. `socket` always is, if only to the default.
     */
    const char *socket, *host, *token_file, *db;
    const char *fleet, *fleet_credentials, *fleet_ca;
    GArray *options;  /* The command's own GivenOptions, in the order typed. */
    char **arguments; /* Ends with NULL. */
    unsigned n_arguments;
};

/* Ends with NULL. The commands of query/ are not listed here. */
extern const Command *const ctl_commands[];

/* --format and -o (whose name is "output"). */
extern const Parameter output_options[];

/* The option's value, or NULL if it was not given. */
const char *invocation_get(const Invocation *invocation, const char *name);
/* Every value of a repeatable option, in order; free with g_strfreev(). */
char **invocation_get_all(const Invocation *invocation, const char *name);
