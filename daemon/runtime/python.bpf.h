/* Reads the sampled thread's Python frames, which are gone a moment later. */
#pragma once

#include "daemon/runtime/python_function.bpf.h"

enum {
    PYTHON_MAX_NOTES = 4096 / PYTHON_FRAMES_PER_NOTE + 1,
    PYTHON_MAX_THREADS = 2048,
    PYTHON_SENT_BITS = 13,
    PYTHON_FIRST_SHIM_OWNER = 3,
};

__u32 python_epoch;
MAP(python_sent, ARRAY, __u32, __u64, 1 << PYTHON_SENT_BITS, 0);

struct python_walk {
    struct reader reader;
    const struct python_layout *layout;
    struct python_frames *out;
    __u64 frame, cframe;
    __u32 epoch, state, by_slot;
};

#define SCRATCH(walk, Type, offset) (*(Type *)scratch_at((walk)->out, (walk)->layout->offset))

static __always_inline void *scratch_at(struct python_frames *out, __u64 offset) {
    if (offset > PYTHON_SCRATCH - sizeof(__u64))
        offset = 0;
    barrier_var(offset);
    return out->scratch + offset;
}

/* Tells a string from another that has since been given its address. */
static __always_inline __u64 text_mark(const struct python_walk *walk, __u64 text) {
    struct {
        __u64 length, hash;
    } head = {0};
    read_user(&head, sizeof(head), text + walk->layout->text_length, walk->reader.other);
    if (head.hash != -1ULL)
        return head.hash;
    __u64 length = head.length;
    read_user(&head, sizeof(head), text + walk->layout->text_data + length - sizeof(head),
              walk->reader.other);
    return mix(mix(length, head.length), head.hash);
}

/* Of a text that is too long, the end is kept. */
static __always_inline bool copy_text(const struct python_walk *walk, __u64 text, __u8 *into,
                                      __u64 room, struct python_text *ret) {
    enum { WIDTH_MASK = 7, COMPACT = 8, ASCII = 16 };
    const struct python_layout *layout = walk->layout;
    __u64 state = read_word(&walk->reader, text + layout->text_state) >> layout->text_kind_shift;
    __u64 size = read_word(&walk->reader, text + layout->text_length) * (state & WIDTH_MASK);
    __u64 kept = size < room ? size : room;
    __u64 data = text + (state & ASCII ? layout->text_data : layout->text_wide_data);
    ret->width = state & WIDTH_MASK;
    ret->size = kept;
    return (state & COMPACT) && read_some(&walk->reader, into, room, kept, data + size - kept) == 0;
}

static __always_inline void send_function(const struct python_walk *walk, __u64 frame) {
    struct bpf_note *note = note_begin(&walk->reader, NOTE_PYTHON_FUNCTION);
    if (!note)
        return;
    struct function_search *search = (void *)note->bytes;
    search->name = SCRATCH(walk, __u64, code_name);
    search->sent.is_nested = (walk->out->scratch[OLD_PYTHON_CODE_FLAGS] & OLD_PYTHON_NESTED) != 0;
    __u64 name =
        find_qualified_name(&(struct function_seeker){&walk->reader, walk->layout, search}, frame);
    if (name && copy_text(walk, name, search->sent.name, PYTHON_MAX_NAME, &search->sent.name_text))
        note_send(&walk->reader, note);
    else
        bpf_ringbuf_discard(note, BPF_RB_NO_WAKEUP);
}

/* The code object is in the scratch space. */
static __always_inline bool send_code(const struct python_walk *walk, __u64 frame, __u64 key) {
    const struct reader *reader = &walk->reader;
    const struct python_layout *layout = walk->layout;
    if (read_word(reader, SCRATCH(walk, __u64, object_type) + layout->type_size) !=
        layout->code_size)
        return false;
    if (layout->function_size)
        send_function(walk, frame);
    struct bpf_note *note = note_begin(reader, NOTE_PYTHON_CODE);
    if (!note)
        return false;
    struct python_code *code = &note->python_code;
    if (!copy_text(walk, SCRATCH(walk, __u64, code_name), code->name, PYTHON_MAX_NAME,
                   &code->name_text) ||
        !copy_text(walk, SCRATCH(walk, __u64, code_file), code->file, PYTHON_MAX_FILE,
                   &code->file_text)) {
        bpf_ringbuf_discard(note, BPF_RB_NO_WAKEUP);
        return false;
    }
    __u64 lines = SCRATCH(walk, __u64, code_lines);
    __u64 size = read_word(reader, lines + layout->bytes_length);
    size = size < PYTHON_MAX_LINES ? size : PYTHON_MAX_LINES;
    lines += layout->bytes_data;
    code->key = key;
    code->first_line = SCRATCH(walk, __u32, code_first_line);
    code->minor_version = layout->minor_version;
    code->lines_size = size;
    read_some(reader, code->lines, PYTHON_FIRST_LINES, size, lines);
    note_send(reader, note);
    return size <= PYTHON_FIRST_LINES ||
           send_more(reader, lines + PYTHON_FIRST_LINES, size - PYTHON_FIRST_LINES);
}

/* 0 if that is no code object. Addresses alone would not do: they are soon used again. */
static __always_inline __u64 identify_code(const struct python_walk *walk, __u64 frame,
                                           __u64 code) {
    struct python_memo *memo = &walk->out->codes[mix(0, code) >> (64 - PYTHON_MEMO_BITS)];
    struct python_memo *file = &walk->out->file;
    if (memo->address == code)
        return memo->value;
    if (read_some(&walk->reader, walk->out->scratch, PYTHON_SCRATCH, walk->layout->code_size,
                  code) != 0)
        return 0;
    const struct bpf_sample *sample = walk->reader.sample;
    __u64 key = mix(mix(sample->program_run, (__u64)walk->epoch << 32 | sample->pid), code);
    key = mix(mix(key, SCRATCH(walk, __u64, code_lines)), SCRATCH(walk, __u32, code_first_line));
    key = mix(key, text_mark(walk, SCRATCH(walk, __u64, code_name)));
    if (file->address != SCRATCH(walk, __u64, code_file)) {
        file->address = SCRATCH(walk, __u64, code_file);
        file->value = text_mark(walk, file->address);
    }
    key = mix(key, file->value) | 1;
    __u32 index = key >> (64 - PYTHON_SENT_BITS);
    __u64 *sent = bpf_map_lookup_elem(&python_sent, &index);
    if (!sent || (*sent != key && !send_code(walk, frame, key)))
        return 0;
    *sent = memo->value = key;
    memo->address = code;
    return key;
}

static long read_python_frame(__u32 turn, struct python_walk *walk) {
    const struct python_layout *layout = walk->layout;
    __u64 frame = walk->frame, index = turn;
    barrier_var(index);
    if (index >= PYTHON_FRAMES_PER_NOTE)
        return LOOP_STOP;
    struct python_frame *out = &walk->out->frames[index];
    walk->state = frame ? PYTHON_BROKEN : PYTHON_ENDED;
    if (!frame ||
        read_some(&walk->reader, walk->out->scratch, PYTHON_SCRATCH, layout->frame_size, frame))
        return LOOP_STOP;
    __u64 code = SCRATCH(walk, __u64, frame_code) & ~3ULL; /* The low bits are tags. */
    __u64 position = SCRATCH(walk, __u64, frame_position);
    __u8 mark = SCRATCH(walk, __u8, frame_mark);
    walk->frame = SCRATCH(walk, __u64, frame_previous);
    out->position = layout->calls < PYTHON_CALLS_FLAGGED
                        ? position
                        : (__s64)(position - code - layout->code_size) >> 1;
    out->anchor = out->code = 0;
    if (layout->calls == PYTHON_CALLS_CFRAME || (layout->calls == PYTHON_CALLS_FLAGGED && mark)) {
        out->anchor = walk->cframe - walk->reader.sample->stack_start;
        walk->cframe = read_word(&walk->reader, walk->cframe + layout->cframe_previous);
    }
    if (layout->calls == PYTHON_CALLS_SHIM && mark >= PYTHON_FIRST_SHIM_OWNER)
        out->anchor = frame - walk->reader.sample->stack_start;
    else if (!(out->code = identify_code(walk, frame, code)))
        return LOOP_STOP;
    walk->out->count++;
    walk->state = PYTHON_GOES_ON;
    return LOOP_ON;
}

static long send_python_frames(__u32 turn, struct python_walk *walk) {
    struct bpf_note *note = note_begin(&walk->reader, NOTE_PYTHON_FRAMES);
    if (!note)
        return LOOP_STOP;
    struct python_walk inner = *walk;
    inner.out = &note->python_frames;
    inner.out->count = 0;
    inner.out->file = (struct python_memo){0};
    __builtin_memset(inner.out->codes, 0, sizeof(inner.out->codes));
    bpf_loop(PYTHON_FRAMES_PER_NOTE, read_python_frame, &inner, 0);
    note->python_frames.epoch = walk->epoch;
    note->python_frames.by_slot = walk->by_slot;
    note->python_frames.state = inner.state;
    note_send(&walk->reader, note);
    walk->frame = inner.frame;
    walk->cframe = inner.cframe;
    return inner.state == PYTHON_GOES_ON ? LOOP_ON : LOOP_STOP;
}

/* False if that is not the sampled thread's state. */
static __always_inline bool enter_thread(struct python_walk *walk, __u64 thread) {
    const struct reader *reader = &walk->reader;
    const struct python_layout *layout = walk->layout;
    if (reader->sample->thread_pointer - read_word(reader, thread + layout->thread_id) >=
        THREAD_RECORD_REACH)
        return false;
    walk->cframe = layout->thread_cframe ? read_word(reader, thread + layout->thread_cframe) : 0;
    walk->frame = read_word(reader, layout->thread_frame ? thread + layout->thread_frame
                                                         : walk->cframe + layout->cframe_frame);
    return true;
}

struct python_search {
    struct python_walk walk;
    __u64 interpreter, thread;
};

static long search_threads(__u32 turn, struct python_search *search) {
    const struct reader *reader = &search->walk.reader;
    const struct python_layout *layout = search->walk.layout;
    if (search->thread) {
        enter_thread(&search->walk, search->thread);
        search->thread = read_word(reader, search->thread + layout->thread_next);
        return search->walk.frame ? LOOP_STOP : LOOP_ON;
    }
    if (!search->interpreter)
        return LOOP_STOP;
    search->thread = read_word(reader, search->interpreter + layout->interpreter_threads);
    search->interpreter = read_word(reader, search->interpreter + layout->interpreter_next);
    return LOOP_ON;
}

static __always_inline void note_python(const struct reader *reader,
                                        const struct bpf_runtime *runtime) {
    struct python_search search = {
        .walk = {.reader = *reader, .layout = &runtime->python, .epoch = python_epoch}};
    __u64 slot = reader->sample->thread_pointer + runtime->python_slot;
    search.walk.by_slot =
        runtime->python_slot && enter_thread(&search.walk, read_word(reader, slot));
    if (!search.walk.by_slot) {
        __u64 run = reader->sample->program_run;
        if (!(runtime = bpf_map_lookup_elem(&runtimes, &run)))
            return;
        search.walk.layout = &runtime->python;
        search.interpreter =
            read_word(reader, runtime->python_runtime + runtime->python.runtime_interpreters);
        bpf_loop(PYTHON_MAX_THREADS, search_threads, &search, 0);
    }
    bpf_loop(PYTHON_MAX_NOTES, send_python_frames, &search.walk, 0);
}
