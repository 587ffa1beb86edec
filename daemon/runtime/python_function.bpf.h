/* Before 3.11 only a function knows its qualified name, and a frame knows only its code. But the
 * function is mostly on its caller's stack of values, or else in a class of its first argument. One
 * is taken only if its code is the frame's. */
#pragma once

#include "daemon/runtime/notes.bpf.h"

/* From the headers of 3.9 and 3.10, where they agree. */
enum {
    OLD_PYTHON_FRAME_VALUES = 64,
    OLD_PYTHON_CODE_N_LOCALS = 28,
    OLD_PYTHON_CODE_FLAGS = 36,
    OLD_PYTHON_CODE_CELL_ARGUMENTS = 96,
    OLD_PYTHON_NESTED = 0x10,
    OLD_PYTHON_CELL_VALUE = 16,
    OLD_PYTHON_TYPE_FLAGS = 168,
    OLD_PYTHON_METACLASS_BIT = 31,
    OLD_PYTHON_TYPE_DICT = 264,
    OLD_PYTHON_TYPE_BASES = 344,
    OLD_PYTHON_DICT_KEYS = 32,
    OLD_PYTHON_TUPLE_LENGTH = 16,
    OLD_PYTHON_TUPLE_ITEMS = 24,
    /* A bound, static or class method has its function here, and a property its first two. */
    OLD_PYTHON_WRAPPED = 16,
};
enum { PYTHON_MAX_CELLS = 8, PYTHON_MAX_VALUES = 24, PYTHON_MAX_CANDIDATES = 512 };

struct function_search {
    const struct reader *reader;
    const struct python_layout *layout;
    __u64 code, name, values, bases, other_bases;
    __u64 entry; /* In the dictionary of a class. */
    __u64 function;
    __u32 n_entries, n_bases_seen;
};

static __always_inline long try_function(struct function_search *search, __u64 object) {
    const struct reader *reader = search->reader;
    const struct python_layout *layout = search->layout;
    __u64 candidates[3] = {object};
    if (read_user(candidates + 1, 2 * sizeof(__u64), object + OLD_PYTHON_WRAPPED, reader->other))
        return LOOP_ON;
    for (int i = 0; i < 3; i++)
        if (read_word(reader, candidates[i] + layout->function_code) == search->code) {
            __u64 type = read_word(reader, candidates[i] + layout->object_type);
            if (read_word(reader, type + layout->type_size) != layout->function_size)
                return LOOP_ON;
            search->function = candidates[i];
            return LOOP_STOP;
        }
    return LOOP_ON;
}

static __always_inline long enter_next_class(struct function_search *search) {
    const struct reader *reader = search->reader;
    __u64 number = search->n_bases_seen++;
    /* The last is `object`. */
    if (number + 1 >= read_word(reader, search->bases + OLD_PYTHON_TUPLE_LENGTH)) {
        search->bases = search->other_bases;
        search->other_bases = search->n_bases_seen = 0;
        return search->bases ? LOOP_ON : LOOP_STOP;
    }
    __u64 type = read_word(reader, search->bases + OLD_PYTHON_TUPLE_ITEMS + number * sizeof(__u64));
    __u64 keys =
        read_word(reader, read_word(reader, type + OLD_PYTHON_TYPE_DICT) + OLD_PYTHON_DICT_KEYS);
    struct {
        __u64 n_references, n_slots, lookup, n_usable, n_entries;
    } head;
    if (read_user(&head, sizeof(head), keys, reader->other) != 0)
        return LOOP_STOP;
    search->entry = keys + sizeof(head) + head.n_slots * (head.n_slots <= 0xff ? 1 : 2);
    search->n_entries = head.n_entries;
    return LOOP_ON;
}

static long search_for_function(__u32 turn, struct function_search *search) {
    struct {
        __u64 hash, key, value;
    } entry;
    if (turn < PYTHON_MAX_VALUES) {
        entry.value = read_word(search->reader, search->values + turn * sizeof(__u64));
    } else if (search->n_entries == 0) {
        return enter_next_class(search);
    } else {
        read_user(&entry, sizeof(entry), search->entry, search->reader->other);
        search->entry += sizeof(entry);
        search->n_entries--;
        if (entry.key != search->name)
            return LOOP_ON;
    }
    return entry.value ? try_function(search, entry.value) : LOOP_ON;
}

/* One that an inner function uses has been moved to a cell, which follows the local variables. */
static __always_inline __u64 read_first_argument(const struct reader *reader, __u64 code,
                                                 __u64 locals) {
    __u64 value = read_word(reader, locals), numbers[PYTHON_MAX_CELLS];
    if (value || read_user(numbers, sizeof(numbers),
                           read_word(reader, code + OLD_PYTHON_CODE_CELL_ARGUMENTS), reader->other))
        return value;
    __u64 cell = (__u32)read_word(reader, code + OLD_PYTHON_CODE_N_LOCALS);
    for (int i = 0; i < PYTHON_MAX_CELLS && numbers[i] != 0; i++)
        cell++;
    return read_word(reader,
                     read_word(reader, locals + cell * sizeof(__u64)) + OLD_PYTHON_CELL_VALUE);
}

/* The address of the text, or 0. */
static __always_inline __u64 find_qualified_name(const struct reader *reader,
                                                 const struct python_layout *layout, __u64 frame,
                                                 __u64 name, bool is_nested) {
    __u64 code = read_word(reader, frame + layout->frame_code);
    __u64 generator = read_word(reader, frame + layout->frame_generator);
    if (generator)
        return read_word(reader, generator + layout->generator_name);
    __u64 caller = read_word(reader, frame + layout->frame_previous);
    __u64 self = read_first_argument(reader, code, frame + layout->frame_locals);
    __u64 type = read_word(reader, self + layout->object_type);
    struct function_search search = {reader,
                                     layout,
                                     code,
                                     name,
                                     read_word(reader, caller + OLD_PYTHON_FRAME_VALUES),
                                     read_word(reader, type + OLD_PYTHON_TYPE_BASES)};
    if (read_word(reader, type + OLD_PYTHON_TYPE_FLAGS) >> OLD_PYTHON_METACLASS_BIT & 1)
        search.other_bases = read_word(reader, self + OLD_PYTHON_TYPE_BASES);
    bpf_loop(PYTHON_MAX_CANDIDATES, search_for_function, &search, 0);
    /* functools.wraps() gives an inner function the name of another, and a dictionary. */
    if (!search.function ||
        (is_nested && read_word(reader, search.function + layout->function_dict)))
        return 0;
    return read_word(reader, search.function + layout->function_name);
}
