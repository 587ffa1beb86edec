/* What the runtimes' parts of the BPF program share. Loops are bpf_loop() callbacks, which the
 * verifier goes through once rather than for each turn. */
#pragma once

#include "daemon/runtime/notes_abi.h"

const volatile bool reads_runtimes; /* The kernel has bpf_loop(): Linux 5.17. */
bool knows_runtimes;

MAP(runtimes, LRU_HASH, __u64, struct bpf_runtime, 512, 0);

enum { LOOP_ON, LOOP_STOP };

struct reader {
    struct task_struct *other; /* As for read_user(). */
    struct bpf_sample *sample;
};

/* 0 if it cannot be read. */
static __always_inline __u64 read_word(const struct reader *reader, __u64 address) {
    __u64 word = 0;
    read_user(&word, sizeof(word), address, reader->other);
    return word;
}

/* Of `size` bytes, as many as there is room for. */
static __always_inline long read_some(const struct reader *reader, void *into, __u64 room,
                                      __u64 size, __u64 address) {
    barrier_var(size); /* The verifier must see the bound on the very register that is passed. */
    if (size > room)
        size = room;
    barrier_var(size);
    return read_user(into, size, address, reader->other);
}

static __always_inline struct bpf_note *note_begin(const struct reader *reader, __u32 kind) {
    struct bpf_note *note = bpf_ringbuf_reserve(&ring, sizeof(*note), 0);
    if (note) {
        note->tag = reader->sample->tag;
        note->kind = kind;
    }
    return note;
}

static __always_inline void note_send(const struct reader *reader, struct bpf_note *note) {
    bpf_ringbuf_submit(note, BPF_RB_NO_WAKEUP);
    reader->sample->n_notes++;
}

struct long_copy {
    struct reader reader;
    __u64 address, end;
};

static long send_piece(__u32 index, struct long_copy *copy) {
    struct bpf_note *note = note_begin(&copy->reader, NOTE_MORE);
    if (!note)
        return LOOP_STOP;
    read_some(&copy->reader, note->bytes, NOTE_BYTES, copy->end - copy->address, copy->address);
    note_send(&copy->reader, note);
    copy->address += NOTE_BYTES;
    return LOOP_ON;
}

/* False if the ring is full. What cannot be read is sent as zeros. */
static __always_inline bool send_more(const struct reader *reader, __u64 address, __u64 size) {
    struct long_copy copy = {*reader, address, address + size};
    bpf_loop((size + NOTE_BYTES - 1) / NOTE_BYTES, send_piece, &copy, 0);
    return copy.address >= copy.end;
}

static __always_inline __u64 mix(__u64 hash, __u64 value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 32;
}

/* The user is part of the key, since what is kept under it was learnt from a process's memory. */
static __always_inline const struct bpf_runtime *find_runtime(struct task_struct *task,
                                                              struct bpf_sample *sample) {
    if (!reads_runtimes)
        return NULL;
    struct inode *file = task->mm->exe_file->f_inode;
    __u64 program =
        mix(mix(file->i_ino, file->i_size), (__u64)file->i_generation << 32 | sample->uid);
    sample->program = program;
    sample->program_run = mix(program, task->mm->start_stack);
    sample->thread_pointer = thread_pointer(task);
    return knows_runtimes ? bpf_map_lookup_elem(&runtimes, &program) : NULL;
}
