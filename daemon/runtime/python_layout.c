#include "daemon/runtime/python_layout.h"

#include <errno.h>

#include "daemon/runtime/runtime.h"

enum { OLDEST = 9, FIRST_WITH_TABLE = 13, NEWEST = 14, MAX_THREADS = 2048, PTHREAD_WORDS = 160 };

/* From the headers of each release, for 64-bit machines. */
#define COMMON_FIELDS                                                                              \
    .thread_next = 8, .object_type = 8, .type_size = 32, .bytes_length = 16, .bytes_data = 32,     \
    .text_length = 16, .text_state = 32, .text_kind_shift = 2
#define FRAME_OBJECT_FIELDS                                                                        \
    .runtime_interpreters = 32, .interpreter_threads = 8, .thread_id = 176, .thread_frame = 24,    \
    .frame_previous = 24, .frame_code = 32, .frame_size = 112, .code_name = 112, .code_file = 104, \
    .code_lines = 120, .code_first_line = 40, .code_size = 176, .text_data = 48,                   \
    .text_wide_data = 72
#define BARE_FRAME_FIELDS                                                                          \
    .runtime_interpreters = 40, .thread_cframe = 56, .frame_position = 56, .frame_size = 72,       \
    .code_name = 128, .code_file = 112, .code_lines = 136

static const struct python_layout fixed_layouts[FIRST_WITH_TABLE - OLDEST] = {
    {COMMON_FIELDS, FRAME_OBJECT_FIELDS, .minor_version = 9, .calls = PYTHON_CALLS_BARE,
     .frame_position = 104, .frame_generator = 96, .frame_locals = 360, .generator_name = 56,
     .function_code = 16, .function_name = 104, .function_dict = 72, .function_size = 120},
    {COMMON_FIELDS, FRAME_OBJECT_FIELDS, .minor_version = 10, .calls = PYTHON_CALLS_CFRAME,
     .frame_position = 96, .thread_cframe = 48, .cframe_previous = 8, .frame_generator = 88,
     .frame_locals = 352, .generator_name = 48, .function_code = 48, .function_name = 40,
     .function_dict = 88, .function_size = 128},
    {COMMON_FIELDS, BARE_FRAME_FIELDS, .minor_version = 11, .calls = PYTHON_CALLS_FLAGGED,
     .interpreter_threads = 16, .thread_id = 152, .cframe_frame = 8, .cframe_previous = 16,
     .frame_previous = 48, .frame_code = 32, .frame_mark = 68, .code_first_line = 72,
     .code_size = 184, .text_data = 48, .text_wide_data = 72},
    {COMMON_FIELDS, BARE_FRAME_FIELDS, .minor_version = 12, .calls = PYTHON_CALLS_SHIM,
     .interpreter_threads = 72, .thread_id = 136, .frame_previous = 8, .frame_mark = 70,
     .code_first_line = 68, .code_size = 192, .text_data = 40, .text_wide_data = 56},
};

/* _PyRuntime starts with a table of offsets, whose own layout changes with each minor release. */
enum { TABLE_FREE_THREADED = 2, TABLE_WORDS = 81 };
#define FIELD(name) offsetof(struct python_layout, name)
static const struct {
    uint8_t field;
    uint8_t word[NEWEST - FIRST_WITH_TABLE + 1];
} table_fields[] = {
    {FIELD(runtime_interpreters), {5, 5}}, {FIELD(interpreter_next), {8, 8}},
    {FIELD(interpreter_threads), {9, 9}},  {FIELD(thread_next), {21, 24}},
    {FIELD(thread_frame), {23, 26}},       {FIELD(thread_id), {24, 27}},
    {FIELD(frame_previous), {29, 32}},     {FIELD(frame_code), {30, 33}},
    {FIELD(frame_position), {31, 34}},     {FIELD(frame_mark), {33, 36}},
    {FIELD(code_file), {35, 40}},          {FIELD(code_name), {37, 42}},
    {FIELD(code_lines), {38, 43}},         {FIELD(code_first_line), {39, 44}},
    {FIELD(code_size), {43, 48}},          {FIELD(object_type), {45, 51}},
    {FIELD(type_size), {47, 53}}, /* That of tp_name, which tp_basicsize follows. */
    {FIELD(bytes_length), {65, 75}},       {FIELD(bytes_data), {66, 76}},
    {FIELD(text_state), {68, 78}},         {FIELD(text_length), {69, 79}},
    {FIELD(text_data), {70, 80}},
};

static int read_table(uint32_t pid, unsigned minor_version, Word runtime,
                      struct python_layout *ret) {
    uint64_t table[TABLE_WORDS];
    if (!runtime_read(pid, runtime, table, sizeof(table)))
        return -ESRCH;
    if (memcmp(table, "xdebugpy", sizeof(*table)) != 0)
        return -ENOTSUP;
    *ret = (struct python_layout){.minor_version = minor_version, .calls = PYTHON_CALLS_SHIM};
    for (size_t i = 0; i < G_N_ELEMENTS(table_fields); i++) {
        uint64_t offset = table[table_fields[i].word[minor_version - FIRST_WITH_TABLE]];
        if (offset > UINT16_MAX)
            return -ENOTSUP;
        G_STRUCT_MEMBER(uint16_t, ret, table_fields[i].field) = offset;
    }
    ret->type_size += sizeof(Word);
    ret->text_wide_data = ret->text_data + 2 * sizeof(Word);
    ret->text_kind_shift = table[TABLE_FREE_THREADED] && minor_version >= 14 ? 8 : 2;
    ret->frame_size = ret->frame_mark + 1;
    return MAX(ret->code_lines, ret->frame_mark) + sizeof(Word) <= PYTHON_SCRATCH ? 0 : -ENOTSUP;
}

int python_layout_find(uint32_t pid, unsigned minor_version, Word runtime,
                       struct python_layout *ret) {
    if (minor_version < OLDEST || minor_version > NEWEST || !runtime)
        return -ENOTSUP;
    if (minor_version >= FIRST_WITH_TABLE)
        return read_table(pid, minor_version, runtime, ret);
    *ret = fixed_layouts[minor_version - OLDEST];
    return 0;
}

static Word read_word(uint32_t pid, Word address) {
    Word word;
    return runtime_read(pid, address, &word, sizeof(word)) ? word : 0;
}

int32_t python_find_slot(uint32_t pid, const struct python_layout *layout, Word runtime,
                         Word thread_pointer) {
    Word interpreter = read_word(pid, runtime + layout->runtime_interpreters);
    Word thread = read_word(pid, interpreter + layout->interpreter_threads);
    for (unsigned n = 0; thread && n < MAX_THREADS; n++) {
        Word id = read_word(pid, thread + layout->thread_id), words[PTHREAD_WORDS];
        if (thread_pointer - id < THREAD_RECORD_REACH &&
            runtime_read(pid, id, words, sizeof(words)))
            for (size_t i = 0; i < PTHREAD_WORDS; i++)
                if (words[i] == thread)
                    return (int32_t)(id + i * sizeof(Word) - thread_pointer);
        thread = read_word(pid, thread + layout->thread_next);
    }
    return 0;
}
