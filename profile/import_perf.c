/* The text of `perf script`. A sample is a header, then its frames from the leaf, one a line:
 *
 *     sqlite3 2125/2130 [001] 5021.406119:   10101010 cpu-clock:pppH:
 *             55d0c1a2b3c4 sqlite3VdbeExec+0x1f4 (/usr/bin/sqlite3)
 *
 * Without call graphs, the only frame follows the header on its line. */
#include <inttypes.h>
#include <xxhash.h>

#include "common/clock.h"
#include "profile/importer.h"

/* A comm may hold spaces and numbers, so it ends only where a time or an event is to follow. */
static const char header_pattern[] = "^\\s*(?<comm>\\S.{0,63}?)\\s+"
                                     "(?<pid>-?\\d{1,9})(?:/(?<tid>-?\\d{1,9}))?\\s+"
                                     "(?:\\[(?<cpu>-?\\d{1,4})\\]\\s+)?"
                                     "(?=\\d{1,10}\\.\\d+:|(?:\\d+\\s+)?[a-zA-Z]\\S*:(?:\\s|$))"
                                     "(?:(?<time>\\d{1,10}\\.\\d+):(?:\\s+|$))?"
                                     "(?:(?<period>\\d{1,18})(?:\\s+|$))?"
                                     "(?:(?<event>\\S+):(?:\\s+|$))?(?<rest>.*)$";
enum { COMM = 1, PID, TID, CPU, TIME, PERIOD, EVENT, REST, N_GROUPS };
enum { MAX_KNOWN_LINES = 1 << 17 };

typedef struct {
    Importer *importer;
    GRegex *header;
    bool in_sample;
    ChunkSample sample;
    GArray *frames;     /* Of the sample, from the leaf. */
    GPtrArray *inlined; /* Names that wait for their real function, innermost first. */
    uint64_t inlined_address;
    GHashTable *known_lines;      /* Most lines are repeated. Each gives a frame of this chunk. */
    char *own_frame;              /* What followed the header. */
    double first_time, last_time; /* Negative until one is seen. */
} Parser;

static GRegex *header_regex(void) {
    return g_regex_new(header_pattern, G_REGEX_RAW | G_REGEX_OPTIMIZE, 0, NULL);
}

/* The groups, empty where they did not match; or NULL. */
static GStrv match_header(const GRegex *regex, const char *line) {
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(regex, line, 0, &match))
        return NULL;
    g_auto(GStrv) groups = g_match_info_fetch_all(match);
    return g_strv_length(groups) == N_GROUPS && (*groups[TIME] || *groups[EVENT])
               ? g_steal_pointer(&groups)
               : NULL;
}

bool import_is_perf_header(const char *line) {
    g_autoptr(GRegex) regex = header_regex();
    g_auto(GStrv) groups = match_header(regex, line);
    return groups && !strchr(groups[COMM], ';');
}

/* Cuts " (...)" off the end, and returns what was inside; or NULL. */
static char *take_image(char *text) {
    size_t length = strlen(text);
    if (length == 0 || text[length - 1] != ')')
        return NULL;
    int open = 0;
    for (size_t at = length; at-- > 0;) {
        open += (text[at] == ')') - (text[at] == '(');
        if (open == 0 && at > 0 && text[at - 1] != ' ')
            return NULL;
        if (open == 0) {
            text[length - 1] = text[at ? at - 1 : 0] = '\0';
            return text + at + 1;
        }
    }
    return NULL;
}

static void add_frame(Parser *parser, ImportImage image, const char *name) {
    unsigned n = parser->inlined->len, n_sources = 0;
    g_autofree ImportSource *sources = g_new0(ImportSource, n + 1);
    if (name)
        sources[n_sources++].name = name;
    while (n-- > 0)
        sources[n_sources++].name = parser->inlined->pdata[n];
    if (n_sources == 0)
        return;
    uint32_t frame = importer_frame(parser->importer, image, sources, n_sources);
    g_array_append_val(parser->frames, frame);
    g_ptr_array_set_size(parser->inlined, 0);
}

/* "ADDRESS symbol+0x12 (image)"; false if the text is no such thing. */
static bool parse_frame(Parser *parser, char *text) {
    text += strspn(text, " \t");
    size_t n_digits = strspn(text, "0123456789abcdef");
    if (n_digits == 0 || n_digits > 16 || (text[n_digits] && text[n_digits] != ' '))
        return false;
    uint64_t address = g_ascii_strtoull(text, NULL, 16);
    char *name = text + n_digits + strspn(text + n_digits, " ");
    const char *path = take_image(name);
    char *offset = g_strrstr(name, "+0x");
    if (offset && !offset[3 + strspn(offset + 3, "0123456789abcdef")])
        *offset = '\0';
    /* perf also calls a function inlined when DWARF and the symbol table name it differently. */
    if (address != parser->inlined_address)
        add_frame(parser, (ImportImage){0}, NULL);
    if (g_strcmp0(path, "inlined") == 0) {
        parser->inlined_address = address;
        g_ptr_array_add(parser->inlined, g_strdup(name));
        return true;
    }

    bool known_image = path && !g_str_equal(path, "[unknown]");
    bool kernel = known_image ? g_str_has_prefix(path, "[kernel") || strstr(path, "/vmlinux") ||
                                    g_str_has_suffix(path, ".ko") || strstr(path, ".ko.") ||
                                    (path[0] == '[' && address >> 63)
                              : address >> 63 && ~address > 4096;
    /* Addresses in the kernel are never stored. */
    bool named = *name && !g_str_equal(name, "[unknown]");
    g_autofree char *file = known_image && !kernel && !named ? g_path_get_basename(path) : NULL;
    g_autofree char *unnamed = file ? g_strdup_printf("%s+0x%" PRIx64, file, address) : NULL;
    add_frame(parser, (ImportImage){.path = known_image ? path : NULL, .kernel = kernel},
              named ? name : unnamed ?: "[unknown]");
    return true;
}

static bool take_frame(Parser *parser, char *line) {
    void *known;
    if (parser->inlined->len > 0)
        return parse_frame(parser, line);
    if (g_hash_table_lookup_extended(parser->known_lines, line, NULL, &known)) {
        g_array_append_vals(parser->frames, &(uint32_t){GPOINTER_TO_UINT(known)}, 1);
        return true;
    }
    g_autofree char *key = g_strdup(line);
    unsigned depth = parser->frames->len;
    bool is_frame = parse_frame(parser, line);
    if (parser->frames->len > depth && g_hash_table_size(parser->known_lines) < MAX_KNOWN_LINES)
        g_hash_table_insert(parser->known_lines, g_steal_pointer(&key),
                            GUINT_TO_POINTER(g_array_index(parser->frames, uint32_t, depth)));
    return is_frame;
}

static int end_sample(Parser *parser, GError **error) {
    if (!parser->in_sample)
        return 0;
    add_frame(parser, (ImportImage){0}, NULL);
    if (parser->frames->len == 0 && g_str_has_suffix(parser->own_frame, ")"))
        parse_frame(parser, parser->own_frame);
    add_frame(parser, (ImportImage){0}, NULL);
    for (unsigned i = parser->frames->len; i-- > 0;)
        parser->sample.node = chunk_add_node(parser->importer->chunk, parser->sample.node,
                                             g_array_index(parser->frames, uint32_t, i));
    g_array_set_size(parser->frames, 0);
    parser->in_sample = false;
    return importer_add_sample(parser->importer, parser->sample, 1, error);
}

/* Returns its number, and sets the sample's weight. */
static int find_event(Parser *parser, char *name, uint64_t period, GError **error) {
    Importer *importer = parser->importer;
    char *modifiers = strrchr(name, ':');
    if (modifiers && !modifiers[1 + strspn(modifiers + 1, "ukhIGHpPSDWe")])
        *modifiers = '\0';
    bool is_clock =
        !*name || g_str_has_prefix(name, "cpu-clock") || g_str_has_prefix(name, "task-clock");
    /* Cycles sampled at a known rate tell CPU time as well as a clock does. */
    bool is_time =
        is_clock || (strstr(name, "cycles") && (importer->options->frequency || !period));
    if (is_time && !(is_clock && period))
        period = importer_usual_period(importer);
    parser->sample.weight = period ?: 1;
    return importer_event(importer, is_time ? "cpu-clock" : name,
                          is_time ? UNIT_NANOSECONDS : UNIT_COUNT, 0, error);
}

static uint32_t positive(const char *digits) {
    return (uint32_t)MAX(g_ascii_strtoll(digits, NULL, 10), 0);
}

static int begin_sample(Parser *parser, char **header, GError **error) {
    Importer *importer = parser->importer;
    if (*header[TIME]) {
        double time = g_ascii_strtod(header[TIME], NULL);
        if (time * SECOND > (double)(INT64_MAX / 2))
            return importer_bad_line(importer, "has a time that is too large", error);
        if (parser->first_time < 0)
            parser->first_time = time;
        parser->last_time = MAX(parser->last_time, time);
        const Chunk *before = importer->chunk;
        importer_advance(importer, (int64_t)((time - parser->first_time) * SECOND));
        if (importer->chunk != before)
            g_hash_table_remove_all(parser->known_lines);
    }
    StringId comm = chunk_add_text(importer->chunk, header[COMM]);
    parser->sample = (ChunkSample){
        .process =
            importer_process(importer, (ChunkProcess){.pid = positive(header[PID]), .comm = comm}),
        .node = CHUNK_NO_NODE,
        .thread = comm,
        .tid = positive(*header[TID] ? header[TID] : header[PID]),
        .cpu = g_ascii_isdigit(*header[CPU]) ? positive(header[CPU]) : CHUNK_NO_CPU,
    };
    int event =
        find_event(parser, header[EVENT], g_ascii_strtoull(header[PERIOD], NULL, 10), error);
    if (event < 0)
        return event;
    parser->sample.event = event;
    g_free(parser->own_frame);
    parser->own_frame = g_strdup(header[REST]);
    parser->in_sample = true;
    return 0;
}

static int parse_line(Parser *parser, GError **error) {
    Importer *importer = parser->importer;
    char *line = importer->line->str;
    if (importer_is_blank(importer))
        return 0;
    /* Frames are indented with a tab, unless an editor changed it; headers never are. */
    g_auto(GStrv) header = *line == '\t' ? NULL : match_header(parser->header, line);
    if (header) {
        int r = end_sample(parser, error);
        return r < 0 || g_str_has_prefix(header[REST], "PERF_RECORD_")
                   ? r
                   : begin_sample(parser, header, error);
    }
    if (parser->frames->len + parser->inlined->len > IMPORT_MAX_DEPTH)
        return importer_bad_line(importer, "is in a stack with too many frames", error);
    /* With -F +srcline, a frame is followed by its source line, indented by two spaces. */
    bool is_source_line = g_str_has_prefix(line, "  ") && line[2] != ' ' && strpbrk(line, ":[");
    if (parser->in_sample && (take_frame(parser, line) || is_source_line))
        return 0;
    return importer_bad_line(importer, "is neither a sample nor a frame of 'perf script'", error);
}

static guint hash_line(const void *line) {
    return (guint)XXH3_64bits(line, strlen(line));
}

int import_perf(Importer *importer, GError **error) {
    g_autoptr(GRegex) header = header_regex();
    g_autoptr(GArray) frames = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    g_autoptr(GPtrArray) inlined = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) known_lines = g_hash_table_new_full(hash_line, g_str_equal, g_free, NULL);
    Parser parser = {.importer = importer,
                     .header = header,
                     .frames = frames,
                     .inlined = inlined,
                     .known_lines = known_lines,
                     .first_time = -1};
    int r = 1;
    while (r > 0 && (r = parse_line(&parser, error)) >= 0)
        r = importer_next_line(importer, error);
    if (r == 0)
        r = end_sample(&parser, error);
    g_free(parser.own_frame);

    /* The first sample stands for the period before it. */
    const ImportEvent *event = &importer->events[0];
    uint64_t period = event->count && event->unit == UNIT_NANOSECONDS ? event->weight / event->count
                                                                      : MICROSECOND;
    if (parser.first_time >= 0)
        importer->duration =
            (int64_t)((parser.last_time - parser.first_time) * SECOND) + (int64_t)MIN(period, DAY);
    return r;
}
