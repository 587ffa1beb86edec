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

/* It lies in the note, for want of room on the stack. */
struct function_search {
    struct python_function sent;
    __u64 code, name, values, bases, other_bases, function;
    __u64 next_entry, n_bases_seen;
    struct {
        __u64 n_references, n_slots, lookup, n_usable, n_entries;
    } keys; /* Of the dictionary of a class. */
    struct {
        __u64 hash, key, value;
    } entry;
    __u64 wrapped[2], cell_arguments[PYTHON_MAX_CELLS];
};

struct function_seeker {
    const struct reader *reader;
    const struct python_layout *layout;
    struct function_search *search;
};

static __always_inline bool try_function(const struct function_seeker *seeker, __u64 object) {
    const struct reader *reader = seeker->reader;
    const struct python_layout *layout = seeker->layout;
    if (read_word(reader, object + layout->function_code) != seeker->search->code ||
        read_word(reader, read_word(reader, object + layout->object_type) + layout->type_size) !=
            layout->function_size)
        return false;
    seeker->search->function = object;
    return true;
}

static __always_inline long enter_next_class(const struct reader *reader,
                                             struct function_search *search) {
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
    if (read_user(&search->keys, sizeof(search->keys), keys, reader->other) != 0)
        return LOOP_STOP;
    __u64 n_slots = search->keys.n_slots;
    search->next_entry = keys + sizeof(search->keys) + n_slots * (n_slots <= 0xff ? 1 : 2);
    return LOOP_ON;
}

static long search_for_function(__u32 turn, struct function_seeker *seeker) {
    const struct reader *reader = seeker->reader;
    struct function_search *search = seeker->search;
    if (turn < PYTHON_MAX_VALUES) {
        search->entry.value = read_word(reader, search->values + turn * sizeof(__u64));
    } else if (search->keys.n_entries == 0) {
        return enter_next_class(reader, search);
    } else {
        read_user(&search->entry, sizeof(search->entry), search->next_entry, reader->other);
        search->next_entry += sizeof(search->entry);
        search->keys.n_entries--;
        if (search->entry.key != search->name)
            return LOOP_ON;
    }
    if (!search->entry.value ||
        read_user(search->wrapped, sizeof(search->wrapped),
                  search->entry.value + OLD_PYTHON_WRAPPED, reader->other) != 0)
        return LOOP_ON;
    return try_function(seeker, search->entry.value) || try_function(seeker, search->wrapped[0]) ||
                   try_function(seeker, search->wrapped[1])
               ? LOOP_STOP
               : LOOP_ON;
}

/* One that an inner function uses has been moved to a cell, which follows the local variables. */
static __always_inline __u64 read_first_argument(const struct reader *reader,
                                                 struct function_search *search, __u64 locals) {
    __u64 value = read_word(reader, locals);
    if (value ||
        read_user(search->cell_arguments, sizeof(search->cell_arguments),
                  read_word(reader, search->code + OLD_PYTHON_CODE_CELL_ARGUMENTS), reader->other))
        return value;
    __u64 cell = (__u32)read_word(reader, search->code + OLD_PYTHON_CODE_N_LOCALS);
    for (int i = 0; i < PYTHON_MAX_CELLS && search->cell_arguments[i] != 0; i++)
        cell++;
    return read_word(reader,
                     read_word(reader, locals + cell * sizeof(__u64)) + OLD_PYTHON_CELL_VALUE);
}

/* The address of the text, or 0. The search has its `name` and `sent.is_nested`. */
static __always_inline __u64 find_qualified_name(struct function_seeker *seeker, __u64 frame) {
    const struct reader *reader = seeker->reader;
    const struct python_layout *layout = seeker->layout;
    struct function_search *search = seeker->search;
    __u64 generator = read_word(reader, frame + layout->frame_generator);
    if (generator)
        return read_word(reader, generator + layout->generator_name);
    search->function = search->n_bases_seen = search->keys.n_entries = 0;
    search->code = read_word(reader, frame + layout->frame_code);
    search->values = read_word(reader, read_word(reader, frame + layout->frame_previous) +
                                           OLD_PYTHON_FRAME_VALUES);
    __u64 self = read_first_argument(reader, search, frame + layout->frame_locals);
    __u64 type = read_word(reader, self + layout->object_type);
    search->bases = read_word(reader, type + OLD_PYTHON_TYPE_BASES);
    search->other_bases =
        read_word(reader, type + OLD_PYTHON_TYPE_FLAGS) >> OLD_PYTHON_METACLASS_BIT & 1
            ? read_word(reader, self + OLD_PYTHON_TYPE_BASES)
            : 0;
    bpf_loop(PYTHON_MAX_CANDIDATES, search_for_function, seeker, 0);
    /* functools.wraps() gives an inner function the name of another, and a dictionary. */
    if (!search->function ||
        (search->sent.is_nested && read_word(reader, search->function + layout->function_dict)))
        return 0;
    return read_word(reader, search->function + layout->function_name);
}
