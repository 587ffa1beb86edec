#include "ctl/source_file.h"

#include <sys/stat.h>

#include "common/text.h"
#include "ctl/rows.h"

enum { MAX_SOURCE_SIZE = 64 << 20, CONTEXT_LINES = 3, LONGEST_SHOWN_GAP = 40, TAB_WIDTH = 8 };

const Parameter source_options[] = {
    {.name = "source-dir",
     .argument = "DIR",
     .repeatable = true,
     .help = "look here first for source files, by the longest end of their paths"},
    {.name = "names", .argument = "short|full", .help = "full adds parameter lists to C++ names"},
    {.name = "tz", .argument = "ZONE", .help = "the time zone (default: the local one)"},
    {0},
};

typedef struct {
    char *path;
    GPtrArray *lines;
    int64_t modified; /* Seconds since the epoch. */
} SourceFile;

static void source_file_free(SourceFile *file) {
    g_free(file->path);
    g_ptr_array_unref(file->lines);
    g_free(file);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SourceFile, source_file_free)

/* The path comes from debug information, which may name anything, so devices are never opened. */
static SourceFile *read_source(const char *path) {
    struct stat status;
    g_autofree char *text = NULL;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size == 0 ||
        status.st_size > MAX_SOURCE_SIZE || !g_file_get_contents(path, &text, NULL, NULL))
        return NULL;
    SourceFile *file = g_new(SourceFile, 1);
    *file = (SourceFile){g_strdup(path), g_ptr_array_new_with_free_func(g_free), status.st_mtime};
    for (const char *at = text_skip_bom(text); *at;) {
        const char *end = strchrnul(at, '\n');
        g_ptr_array_add(file->lines, g_strchomp(g_strndup(at, end - at)));
        at = end + (*end != '\0');
    }
    return file;
}

static SourceFile *find_source(char **directories, const char *path) {
    for (const char *tail = path; tail; tail = strchr(tail + 1, '/'))
        for (char **directory = directories; *directory; directory++) {
            g_autofree char *moved = g_build_filename(*directory, tail, NULL);
            SourceFile *file = read_source(moved);
            if (file)
                return file;
        }
    return read_source(path);
}

static void add_line(GArray *listing, double percent, const char *format, ...) G_GNUC_PRINTF(3, 4);
static void add_line(GArray *listing, double percent, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    ListingLine line = {g_strchomp(text_printable(raw)), percent};
    g_array_append_val(listing, line);
}

/* `row` is NULL for a line with no samples. */
static void add_source_line(GArray *listing, const SourceFile *file, int64_t number,
                            const json_t *row) {
    g_autoptr(GString) text = g_string_new(number ? NULL : "(no line)");
    bool has_text = file && number >= 1 && number <= file->lines->len;
    for (const char *at = has_text ? file->lines->pdata[number - 1] : ""; *at; at++)
        do
            g_string_append_c(text, *at == '\t' ? ' ' : *at);
        while (*at == '\t' && text->len % TAB_WIDTH != 0);
    if (row)
        add_line(listing, row_number(row, "percent"), "%6.1f%% %6.1f%% %6.0d  %s",
                 row_number(row, "percent"), row_number(row, "self_percent"), (int)number,
                 text->str);
    else
        add_line(listing, 0, "%22d  %s", (int)number, text->str);
}

static void add_plain_lines(GArray *listing, const SourceFile *file, int64_t first, int64_t last) {
    for (int64_t number = MAX(first, 1); file && number <= MIN(last, file->lines->len); number++)
        add_source_line(listing, file, number, NULL);
}

/* The rows [first, end) are of one function and file. */
static void add_file(GArray *listing, const json_t *rows, size_t first, size_t end,
                     char **directories, int64_t sampled_at) {
    const char *path = row_text(json_array_get(rows, first), "file");
    g_autoptr(SourceFile) file = *path ? find_source(directories, path) : NULL;
    if (!*path)
        add_line(listing, 0,
                 "No lines are known: build with -g, or see 'profctl doctor' for debug files.");
    else if (!file)
        add_line(listing, 0, "%s cannot be read; if its tree has moved, give --source-dir.", path);
    else
        add_line(listing, 0, "%s%s", file->path,
                 file->modified > sampled_at
                     ? " (modified since it was sampled; lines may have moved)"
                     : "");
    add_line(listing, 0, LISTING_HEADING);
    int64_t shown = 0;
    for (size_t i = first; i < end; i++) {
        const json_t *row = json_array_get(rows, i);
        int64_t number = (int64_t)row_number(row, "line"),
                start = (int64_t)row_number(row, "start_line");
        if (shown == 0)
            shown = (start && start <= number ? start : MAX(number - CONTEXT_LINES, 1)) - 1;
        if (file && number - shown > LONGEST_SHOWN_GAP) {
            add_plain_lines(listing, file, shown + 1, shown + CONTEXT_LINES);
            add_line(listing, 0, "%22s", "...");
            shown = number - CONTEXT_LINES - 1;
        }
        add_plain_lines(listing, file, shown + 1, number - 1);
        add_source_line(listing, file, shown = number, row);
    }
    if (shown > 0)
        add_plain_lines(listing, file, shown + 1, shown + CONTEXT_LINES);
}

static bool agree_on(const json_t *row, const json_t *other, const char *key) {
    return other && g_str_equal(row_text(row, key), row_text(other, key));
}

static bool in_same_function(const json_t *row, const json_t *other) {
    return agree_on(row, other, "function") && agree_on(row, other, "image");
}

static void listing_line_clear(void *line) {
    g_free(((ListingLine *)line)->text);
}

GArray *source_listing(const Invocation *invocation, const json_t *answer) {
    GArray *listing = g_array_new(FALSE, FALSE, sizeof(ListingLine));
    g_array_set_clear_func(listing, listing_line_clear);
    g_auto(GStrv) directories = invocation_get_all(invocation, "source-dir");
    g_autoptr(GDateTime) until =
        g_date_time_new_from_iso8601(row_text(json_object_get(answer, "window"), "until"), NULL);
    const json_t *rows = json_object_get(answer, "rows");
    if (*row_text(answer, "empty"))
        add_line(listing, 0, "%s", row_text(answer, "empty"));
    for (size_t first = 0, end; first < json_array_size(rows); first = end) {
        const json_t *row = json_array_get(rows, first);
        for (end = first + 1; in_same_function(row, json_array_get(rows, end)) &&
                              agree_on(row, json_array_get(rows, end), "file");)
            end++;
        if (first > 0)
            add_line(listing, 0, "%s", "");
        if (first == 0 || !in_same_function(row, json_array_get(rows, first - 1)))
            add_line(listing, 0, "%s%s%s: %.1f%% of the total", row_text(row, "function"),
                     *row_text(row, "image") ? " in " : "", row_text(row, "image"),
                     row_number(row, "function_percent"));
        add_file(listing, rows, first, end, directories,
                 until ? g_date_time_to_unix(until) : INT64_MAX);
    }
    return listing;
}
