#include "ctl/query_commands.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/error.h"
#include "ctl/ask.h"
#include "ctl/import.h"
#include "ctl/output_file.h"

/* One allocation, so that the Command's pointers into it need no freeing. */
typedef struct {
    Command command;
    Parameter output[4];
    char formats[128], arguments[32];
} Generated;

static const Parameter base_db_options[] = {
    {"base-db", "FILE", "the baseline's file", PARAMETER_TEXT, 0, false},
    {0},
};

/* NAME, VALUE, ..., NULL, of the options that the query command knows. */
static GPtrArray *collect_parameters(const Invocation *invocation, const QueryCommand *query) {
    GPtrArray *pairs = g_ptr_array_new();
    for (unsigned i = 0; i < invocation->options->len; i++) {
        const GivenOption *option = &g_array_index(invocation->options, GivenOption, i);
        if (query_command_parameter(query, option->name) && !g_str_equal(option->name, "format")) {
            g_ptr_array_add(pairs, option->name);
            g_ptr_array_add(pairs, (char *)option->value);
        }
    }
    if (query->positional && invocation->n_arguments > 0) {
        g_ptr_array_add(pairs, (char *)query->positional);
        g_ptr_array_add(pairs, invocation->arguments[0]);
    }
    g_ptr_array_add(pairs, NULL);
    return pairs;
}

static int choose_format(const Invocation *invocation, const QueryCommand *query, GError **error) {
    int format = ask_format(invocation, query->terminal_format, error);
    if (format < 0)
        return format;
    const char *path = invocation_get(invocation, "output");
    if (format == FORMAT_DB)
        return fail(error, EINVAL,
                    "%s writes no database; 'profctl backup FILE' copies the history", query->name);
    bool unreadable = format == FORMAT_PPROF || format == FORMAT_SVG || format == FORMAT_HTML;
    if (unreadable && !path && isatty(STDOUT_FILENO) && query->formats >> format & 1)
        return fail(error, EINVAL, "%s is not for a terminal; add -o profile.%s",
                    query_formats[format].name, query_formats[format].name);
    return format;
}

/* A daemon reads no file of the caller's, so its side of the comparison is fetched. */
static int fetch_window(const Invocation *invocation, ScratchDb **ret, GError **error) {
    g_autoptr(Answer) answer = NULL;
    const char *parameters[] = {
        "by",    "pid,comm,exe,build-id,started",
        "names", invocation_get(invocation, "names") ?: "short",
        "tz",    invocation_get(invocation, "tz") ?: "",
        NULL,
    };
    int r = ask(invocation, NULL, "export", FORMAT_PPROF, parameters, true, &answer, error);
    if (r < 0)
        return r;
    r = scratch_db_from_bytes(answer->body, ret, error);
    /* profd has said why it has no samples. */
    if (r == -ENODATA && answer->notes->len > 0) {
        g_clear_error(error);
        return fail(error, ENODATA, "%s", (char *)answer->notes->pdata[0]);
    }
    return r;
}

/* fetch_window() has applied the window and the filters. Those that mean something in another file
 * are left for the baseline. */
static void leave_to_baseline(const Invocation *invocation, GPtrArray *pairs, GStringChunk *names) {
    for (unsigned i = 0; pairs->pdata[i];) {
        const char *name = pairs->pdata[i];
        g_autofree char *base_name = g_strconcat("base-", name, NULL);
        bool is_filter = parameter_find(query_filter_parameters, name);
        if (is_filter && !g_str_equal(name, "pid") && !invocation_get(invocation, base_name)) {
            pairs->pdata[i] = g_string_chunk_insert(names, base_name);
        } else if (is_filter || parameter_find(query_window_parameters, name)) {
            g_ptr_array_remove_range(pairs, i, 2);
            continue;
        }
        i += 2;
    }
}

/* A chart takes the width of the terminal. */
static void fit_to_terminal(const Invocation *invocation, GPtrArray *pairs, GStringChunk *values) {
    enum { BESIDE_BARS = 52, FEWEST_POINTS = 24, MOST_POINTS = 120 };
    struct winsize size;
    if (invocation_get(invocation, "points") || invocation_get(invocation, "output") ||
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_col == 0)
        return;
    g_autofree char *points =
        g_strdup_printf("%d", CLAMP(size.ws_col - BESIDE_BARS, FEWEST_POINTS, MOST_POINTS));
    g_ptr_array_insert(pairs, 0, g_string_chunk_insert(values, points));
    g_ptr_array_insert(pairs, 0, "points");
}

static int run_query(const Invocation *invocation, GError **error) {
    const QueryCommand *query = query_command_find(invocation->command->name);
    const char *output = invocation_get(invocation, "output");
    const char *file = invocation->db, *base_file = invocation_get(invocation, "base-db");
    unsigned n_files = query->positional ? 0 : invocation->n_arguments;
    if ((n_files > 0 && base_file) || (n_files > 1 && file))
        return fail(error, EINVAL,
                    "give the files as arguments or as --base-db and --db, not both");
    base_file = n_files > 0 ? invocation->arguments[0] : base_file;
    file = n_files > 1 ? invocation->arguments[1] : file;
    if (is_same_file(output, file) || is_same_file(output, base_file))
        return fail(error, EINVAL, "-o: %s is the file being read", output);
    int format = choose_format(invocation, query, error);
    if (format < 0)
        return format;

    g_autoptr(GPtrArray) pairs = collect_parameters(invocation, query);
    g_autoptr(GStringChunk) texts = g_string_chunk_new(64);
    if (format == FORMAT_TABLE && query_command_parameter(query, "points"))
        fit_to_terminal(invocation, pairs, texts);
    g_autoptr(ScratchDb) db = NULL, base_db = NULL;
    int r = base_file ? scratch_db_open(base_file, &base_db, error) : 0;
    if (r >= 0 && file) {
        r = scratch_db_open(file, &db, error);
    } else if (r >= 0 && base_file) {
        r = fetch_window(invocation, &db, error);
        leave_to_baseline(invocation, pairs, texts);
    }
    g_autoptr(Answer) answer = NULL;
    if (r >= 0)
        r = ask_with_base(invocation, db ? db->path : NULL, base_db ? base_db->path : NULL,
                          query->name, format, (const char *const *)pairs->pdata, false, &answer,
                          error);
    /* A closed pipe ends the program while it writes, and must leave nothing behind. */
    g_clear_pointer(&db, scratch_db_free);
    g_clear_pointer(&base_db, scratch_db_free);
    return r < 0 ? r : ask_write(answer, output, error);
}

Command *command_for_query(const QueryCommand *query) {
    for (const Command *const *own = ctl_commands; *own; own++)
        if (g_str_equal((*own)->name, query->name))
            return NULL;
    Generated *generated = g_new0(Generated, 1);
    Command *command = &generated->command;
    *command = (Command){
        .name = query->name,
        .summary = query->summary,
        .examples = query->examples,
        .section = SECTION_HISTORY,
        .sources = SOURCE_ANY,
        .run = run_query,
    };
    if (query->positional) {
        g_snprintf(generated->arguments, sizeof generated->arguments, "[%s]",
                   query_command_parameter(query, query->positional)->argument);
        command->arguments = generated->arguments;
        command->max_arguments = 1;
    }

    g_autofree char *formats = format_list(query->formats);
    g_snprintf(generated->formats, sizeof generated->formats, "%s (default: %s)", formats,
               query_formats[query->terminal_format].name);
    generated->output[0] = output_options[0];
    generated->output[0].help = generated->formats;
    generated->output[1] = output_options[1];
    generated->output[2] = *query_command_parameter(query, "tz");
    generated->output[2].help = "the time zone (default: the local one)";

    ParameterGroup *group = command->groups;
    for (const ParameterGroup *from = query->groups; from[1].title; from++)
        *group++ = *from;
    if (group[-1].as_baseline) {
        *group = (ParameterGroup){group[-1].title, base_db_options, false};
        group++;
        command->arguments = "[BASELINE_FILE [FILE]]";
        command->max_arguments = 2;
    }
    *group = (ParameterGroup){"Output", generated->output, false};
    return command;
}
