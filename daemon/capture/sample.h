/* A sample as either capture delivers it. What it points to is valid only during the delivery. */
#pragma once

#include "daemon/unwind/stack.h"

enum {
    SAMPLE_NO_USER = 1 << 0,     /* A kernel thread, or a task that has let go of its memory. */
    SAMPLE_IN_EXEC = 1 << 1,     /* The registers may be those of the program being replaced. */
    SAMPLE_IN_SYSCALL = 1 << 2,  /* Perhaps in exec or exit: plain capture cannot tell. */
    SAMPLE_FOREIGN_ABI = 1 << 3, /* A 32-bit program on a 64-bit kernel. */
    SAMPLE_TOP_UNKNOWN = 1 << 4, /* On a coroutine's stack, or the like. */
    SAMPLE_NO_STACK =
        1 << 5,            /* Occurrences that were only counted; the PC is 0 or the last one's. */
    SAMPLE_CHAIN = 1 << 7, /* The "stack" is the 64-bit return addresses that the kernel found. */
    SAMPLE_KNOWN_RUNTIME = 1 << 8, /* The BPF program has been told of its program. */
};

typedef struct {
    int64_t time;    /* CLOCK_MONOTONIC */
    int64_t born_at; /* Of its process; 0 if that is not known. */
    uint64_t weight;
    uint64_t cgroup_id; /* 0 if it is not known. */
    uint32_t pid, tid;
    uint32_t uid; /* CHUNK_NO_UID if it is not known. */
    uint16_t cpu;
    uint8_t events; /* One bit each. */
    uint16_t flags;
    char thread[16]; /* Empty if it is not known. */
    uint32_t n_kernel_frames;
    const uint64_t *kernel_frames; /* Innermost first. */
    Registers registers;
    Stack stack;

    /* See daemon/runtime/notes_abi.h. All 0 if the capture cannot read runtimes. */
    uint64_t program, program_run, thread_pointer;
    const struct bpf_note *const *notes;
    uint32_t n_notes, perf_map_size;
} Sample;
