#include "daemon/runtime/python_codes.h"

#include "daemon/runtime/python_lines.h"

enum { EPOCH_BYTES = 768 << 10, MAX_BYTES = 8 * EPOCH_BYTES, ALLOCATION_OVERHEAD = 48 };

typedef struct {
    uint64_t key;
    PythonLineRun *runs; /* The name and the file follow them. */
    uint32_t n_runs, first_line;
} Code;

typedef struct {
    uint64_t code, line;
    NamedFrame *frame;
} Line;

typedef struct {
    Table codes, lines;
    size_t bytes;
} Generation;

struct PythonCodes {
    Generation generations[2]; /* The newer is first. */
    int64_t ended_epoch;
};

static Generation generation_new(void) {
    return (Generation){TABLE_OF(Code, runs), TABLE_OF(Line, frame), 0};
}

static void generation_clear(Generation *generation) {
    for (uint32_t i = 0; i < generation->codes.length; i++)
        g_free(table_at(&generation->codes, Code, i)->runs);
    for (uint32_t i = 0; i < generation->lines.length; i++)
        named_frame_unref(table_at(&generation->lines, Line, i)->frame);
    table_clear(&generation->codes);
    table_clear(&generation->lines);
}

PythonCodes *python_codes_new(void) {
    PythonCodes *codes = g_new(PythonCodes, 1);
    *codes = (PythonCodes){{generation_new(), generation_new()}, -1};
    return codes;
}

void python_codes_free(PythonCodes *codes) {
    generation_clear(&codes->generations[0]);
    generation_clear(&codes->generations[1]);
    g_free(codes);
}

static void append_text(GString *out, const uint8_t *bytes, struct python_text text) {
    enum { REPLACEMENT = 0xfffd };
    for (size_t at = 0; text.width > 0 && at + text.width <= text.size; at += text.width) {
        gunichar character = 0;
        memcpy(&character, bytes + at, MIN(text.width, sizeof(character)));
        if (character > 0 && character < 0x80)
            g_string_append_c(out, (char)character);
        else
            g_string_append_unichar(out, character && g_unichar_validate(character) ? character
                                                                                    : REPLACEMENT);
    }
    g_string_append_c(out, '\0');
}

/* Functions that share their code, such as those of named tuples, may each claim a class. */
static bool is_compilers_name(const char *qualified, const char *plain, bool is_nested) {
    const char *dot = strrchr(qualified, '.');
    return dot && g_str_equal(dot + 1, plain) &&
           is_nested == (strstr(qualified, ".<locals>.") != NULL);
}

static void append_name(GString *out, const struct python_code *code,
                        const struct bpf_note *before) {
    size_t start = out->len;
    append_text(out, code->name, code->name_text);
    if (before->kind != NOTE_PYTHON_FUNCTION)
        return;
    const struct python_function *function = &before->python_function;
    g_autoptr(GString) qualified = g_string_new(NULL);
    append_text(qualified, function->name, function->name_text);
    if (is_compilers_name(qualified->str, out->str + start, function->is_nested))
        g_string_append_len(g_string_truncate(out, start), qualified->str, (gssize)qualified->len);
}

void python_codes_add(PythonCodes *codes, const Sample *sample, unsigned number) {
    const struct python_code *sent = &sample->notes[number]->python_code;
    Generation *generation = &codes->generations[0];
    if (generation->bytes > MAX_BYTES || table_find(&generation->codes, &sent->key) != TABLE_NONE)
        return;
    size_t size = sent->lines_size, first = MIN(size, PYTHON_FIRST_LINES);
    g_autofree uint8_t *table = g_malloc(size + 1);
    memcpy(table, sent->lines, first);
    if (!notes_copy_more(sample, number, table + first, size - first))
        return;
    g_autoptr(GArray) runs =
        python_lines_decode(sent->minor_version, (Cursor){table, size}, sent->first_line);
    g_autoptr(GString) all =
        g_string_new_len(runs->data, (gssize)(runs->len * sizeof(PythonLineRun)));
    append_name(all, sent, sample->notes[number - (number > 0)]);
    append_text(all, sent->file, sent->file_text);
    table_intern(&generation->codes,
                 &(Code){sent->key, g_memdup2(all->str, all->len), runs->len, sent->first_line});
    generation->bytes += all->len + ALLOCATION_OVERHEAD;
}

static uint32_t line_at(const Code *code, int32_t position) {
    if (position < 0)
        return code->first_line;
    uint32_t low = 0, high = code->n_runs;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (code->runs[middle].end <= (uint32_t)position)
            low = middle + 1;
        else
            high = middle;
    }
    return low < code->n_runs ? code->runs[low].line : 0;
}

static NamedFrame *name_line(Generation *generation, const Code *code, uint32_t number) {
    uint32_t row = table_intern(&generation->lines, &(Line){code->key, number, NULL});
    Line *line = table_at(&generation->lines, Line, row);
    if (line->frame)
        return line->frame;
    const char *name = (const char *)(code->runs + code->n_runs), *file = name + strlen(name) + 1;
    /* From 3.13 on, the interpreter puts a frame of its own beneath that of __init__. */
    if (g_str_equal(file, "__init__"))
        return NULL;
    line->frame = named_frame_new(IMAGE_INTERPRETED, "[python]",
                                  &(NamedCall){name, file, number, code->first_line}, 1);
    generation->bytes += named_frame_bytes(line->frame) + ALLOCATION_OVERHEAD;
    return line->frame;
}

bool python_codes_name(PythonCodes *codes, const struct python_frame *frame, NamedFrame **ret) {
    for (size_t i = 0; i < G_N_ELEMENTS(codes->generations); i++) {
        Generation *generation = &codes->generations[i];
        uint32_t number = table_find(&generation->codes, &frame->code);
        if (number == TABLE_NONE)
            continue;
        const Code *code = table_at(&generation->codes, Code, number);
        *ret = name_line(generation, code, line_at(code, frame->position));
        return true;
    }
    return false;
}

bool python_codes_end_epoch(PythonCodes *codes, uint32_t epoch) {
    if (codes->generations[0].bytes < EPOCH_BYTES)
        return false;
    if (epoch != codes->ended_epoch) {
        generation_clear(&codes->generations[1]);
        codes->generations[1] = codes->generations[0];
        codes->generations[0] = generation_new();
        codes->ended_epoch = epoch;
    }
    return true;
}
