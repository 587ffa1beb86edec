/* Folded stacks: "comm;root;...;leaf COUNT". */
#include <math.h>

#include "profile/importer.h"

/* Cuts the count off the line. */
static int take_weight(Importer *importer, uint64_t period, uint64_t *ret, GError **error) {
    GString *line = importer->line;
    size_t at = line->len;
    while (at > 0 && !g_ascii_isspace(line->str[at - 1]))
        at--;
    const char *text = line->str + at;
    while (at > 0 && g_ascii_isspace(line->str[at - 1]))
        at--;
    char *end;
    double count = g_ascii_strtod(text, &end);
    if (at == 0 || !g_ascii_isdigit(*text) || *end || strpbrk(text, "xX"))
        return importer_bad_line(importer, "is not a stack and a count, as in 'main;work 12'",
                                 error);
    bool whole = !text[strspn(text, G_CSET_DIGITS)];
    *ret = count * (double)period >= (double)IMPORT_MAX_WEIGHT ? UINT64_MAX
           : whole ? g_ascii_strtoull(text, NULL, 10) * period
                   : (uint64_t)llround(count * (double)period);
    g_string_truncate(line, at);
    return 0;
}

/* `frames` remembers the frame of each name, since most of the work is on names seen before. */
static uint32_t find_frame(Importer *importer, GHashTable *frames, char *name) {
    void *known;
    if (g_hash_table_lookup_extended(frames, name, NULL, &known))
        return GPOINTER_TO_UINT(known);
    char *key = g_strdup(name);
    bool kernel = g_str_has_suffix(name, "_[k]") && !g_str_equal(name, "_[k]");
    if (kernel)
        name[strlen(name) - strlen("_[k]")] = '\0';
    uint32_t frame =
        importer_frame(importer, (ImportImage){.kernel = kernel}, &(ImportSource){.name = name}, 1);
    g_hash_table_insert(frames, key, GUINT_TO_POINTER(frame));
    return frame;
}

static int parse_line(Importer *importer, GHashTable *frames, uint64_t period, GError **error) {
    Chunk *chunk = importer->chunk;
    ChunkSample sample = {.node = CHUNK_NO_NODE, .cpu = CHUNK_NO_CPU};
    int r = take_weight(importer, period, &sample.weight, error);
    if (r < 0)
        return r;
    char *rest = importer->line->str + strspn(importer->line->str, " \t");
    sample.thread = chunk_add_text(chunk, strsep(&rest, ";"));
    sample.process = importer_process(importer, (ChunkProcess){.comm = sample.thread});
    for (unsigned depth = 0; rest; depth++) {
        char *name = strsep(&rest, ";");
        if (depth == IMPORT_MAX_DEPTH)
            return importer_bad_line(importer, "has too many frames", error);
        if (depth > 0 || !importer_is_cut_marker(name, &sample.end))
            sample.node = chunk_add_node(chunk, sample.node, find_frame(importer, frames, name));
    }
    return importer_add_sample(importer, sample, MAX(sample.weight / period, 1), error);
}

int import_folded(Importer *importer, GError **error) {
    uint64_t period = importer_usual_period(importer);
    importer_event(importer, "cpu-clock", UNIT_NANOSECONDS, period, NULL);
    g_autoptr(GHashTable) frames = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    int r = 1;
    for (; r > 0; r = importer_next_line(importer, error))
        if (!importer_is_blank(importer) && (r = parse_line(importer, frames, period, error)) < 0)
            break;
    return r;
}
