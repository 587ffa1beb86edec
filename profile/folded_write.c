#include "profile/formats.h"
#include "profile/wording.h"

typedef struct {
    const char *stack;
    uint64_t weight;
} Line;

static int compare_lines(const void *a, const void *b) {
    return strcmp(((const Line *)a)->stack, ((const Line *)b)->stack);
}

static void fold(const Profile *profile, const ProfileSample *sample, CallRoots roots,
                 GString *line, GString *part) {
    g_string_truncate(line, 0);
    for (unsigned i = 0; i <= roots.n_fields; i++) {
        g_string_truncate(part, 0);
        if (i < roots.n_fields)
            profile_append_folded(profile, profile_label(profile, sample->labels, roots.fields[i]),
                                  PROFILE_NO_NODE, STACK_WHOLE, part);
        else
            profile_append_folded(profile, "", sample->node, sample->end, part);
        if (line->len && part->len)
            g_string_append_c(line, ';');
        g_string_append_len(line, part->str, (gssize)part->len);
    }
    if (!line->len)
        g_string_append(line, "[no stack]");
}

void folded_write(const Profile *profile, CallRoots roots, GString *out) {
    g_autoptr(GStringChunk) texts = g_string_chunk_new(1 << 20);
    g_autoptr(GArray) lines = g_array_new(FALSE, FALSE, sizeof(Line));
    g_autoptr(GString) text = g_string_new(NULL), part = g_string_new(NULL);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        fold(profile, sample, roots, text, part);
        Line line = {g_string_chunk_insert_len(texts, text->str, (gssize)text->len),
                     sample->weight};
        g_array_append_val(lines, line);
    }
    g_array_sort(lines, compare_lines);

    /* What rounding leaves over is carried to the next line, so that the counts keep their sum. */
    uint64_t weight = 0, carried = profile->period / 2;
    for (unsigned i = 0; i < lines->len; i++) {
        const Line *line = &g_array_index(lines, Line, i);
        weight += line->weight;
        if (i + 1 < lines->len && compare_lines(line, line + 1) == 0)
            continue;
        uint64_t count = (weight + carried) / profile->period;
        carried = (weight + carried) % profile->period;
        weight = 0;
        if (count == 0)
            continue;
        g_string_append(out, line->stack);
        g_string_append_c(out, ' ');
        wording_append_integer(out, count);
        g_string_append_c(out, '\n');
    }
}
