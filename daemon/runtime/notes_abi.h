/* What the BPF program is told of language runtimes, and the notes that it adds to their samples.
 */
#pragma once

#include <linux/types.h>

enum { BPF_RUNTIME_PYTHON = 1, BPF_RUNTIME_GO, BPF_RUNTIME_HOTSPOT };

/* How the frames of one call of the interpreter's loop are told from those of the next. */
enum {
    PYTHON_CALLS_BARE,    /* 3.9: a call for each frame. */
    PYTHON_CALLS_CFRAME,  /* 3.10: the same, each with a record on the C stack. */
    PYTHON_CALLS_FLAGGED, /* 3.11: such a record, and a flag in the call's first frame. */
    PYTHON_CALLS_SHIM,    /* A frame that runs no code and itself lies on the C stack. */
};

/* Offsets in the interpreter's structures. */
struct python_layout {
    __u16 runtime_interpreters, interpreter_next, interpreter_threads;
    __u16 thread_next, thread_id, thread_frame, thread_cframe, cframe_frame, cframe_previous;
    __u16 frame_previous, frame_code, frame_position, frame_mark, frame_size;
    __u16 code_name, code_file, code_lines, code_first_line, code_size;
    __u16 object_type, type_size, bytes_length, bytes_data;
    __u16 text_length, text_state, text_kind_shift, text_data, text_wide_data;
    __u16 minor_version, calls;
    /* Only before 3.11. The names are the qualified ones. */
    __u16 frame_generator, frame_locals, generator_name;
    __u16 function_code, function_name, function_dict, function_size;
};

enum { HOTSPOT_MAX_HEAPS = 3, HOTSPOT_MAP_FREE = 0xff };

/* A part of a VM's code cache. */
struct hotspot_heap {
    __u64 start, end;
    __u64 map;   /* For each segment, a byte: how far to go back towards its block's start. */
    __u64 shift; /* Of a segment's size. */
};

/* Kept under hotspot_key(). */
struct hotspot_code_cache {
    struct hotspot_heap heaps[HOTSPOT_MAX_HEAPS];
    __u64 compile_id; /* Its offset in a block. */
};

static inline __u64 hotspot_key(__u64 program_run, __u32 pid) {
    return program_run ^ pid;
}

/* Kept under a sample's `program`, so that a process is understood from its first sample; and for
 * Python also under its `program_run`, with an address that holds for that run and its forks. */
struct bpf_runtime {
    __u64 python_runtime;
    __u32 kind;
    __s32 python_slot; /* From the thread pointer to where the thread's state is kept, or 0. */
    union {
        struct python_layout python;
        struct hotspot_code_cache hotspot;
    };
};

/* The descriptor through which a process writes its perf map. Kept at its PID modulo the count. */
enum { BPF_PERF_MAPS = 1024 };
struct bpf_perf_map {
    __u32 pid, fd;
    __u64 inode;
};

enum {
    NOTE_PYTHON_FRAMES,
    NOTE_PYTHON_FUNCTION,
    NOTE_PYTHON_CODE,
    NOTE_GOROUTINE,
    NOTE_JAVA_CODE,
    NOTE_MORE, /* Further bytes of the note before it. */
};

enum {
    NOTE_BYTES = 1008,
    PYTHON_FRAMES_PER_NOTE = 42,
    PYTHON_MEMO_BITS = 3,
    PYTHON_MAX_NAME = 200,
    PYTHON_MAX_FILE = 384,
    PYTHON_FIRST_LINES = 400,
    PYTHON_MAX_LINES = 48 << 10,
    PYTHON_SCRATCH = 176,
    GO_MAX_STACK = 128 << 10,
    /* pthread_t is the thread pointer, or the start of a structure that ends there. */
    THREAD_RECORD_REACH = 4096,
};

enum { PYTHON_GOES_ON, PYTHON_ENDED, PYTHON_BROKEN };

struct python_frame {
    __u64 code;     /* The key of a python_code; 0 for a shim. */
    __s32 position; /* Of the instruction, in the units of the version's line table. */
    __u32 anchor;   /* If it ends a call: an address in that call's frame, from stack_start. */
};

/* What was worked out for an object earlier in the same sample. */
struct python_memo {
    __u64 address, value;
};

struct python_frames {
    __u32 epoch, count, state, by_slot;
    struct python_frame frames[PYTHON_FRAMES_PER_NOTE]; /* Innermost first. */
    __u8 scratch[PYTHON_SCRATCH];
    struct python_memo file, codes[1 << PYTHON_MEMO_BITS];
};

struct python_text {
    __u16 size;
    __u16 width; /* Of a character. */
};

/* Sent when a code object is first seen in an epoch, since it may be gone by the time that the
 * sample is read. */
struct python_code {
    __u64 key;
    __u32 first_line;
    __u16 minor_version, lines_size;
    struct python_text name_text, file_text;
    __u8 name[PYTHON_MAX_NAME], file[PYTHON_MAX_FILE], lines[PYTHON_FIRST_LINES];
};

/* Before 3.11, this may come just before a python_code: the qualified name of a function that has
 * that code. The program may have changed it. */
struct python_function {
    struct python_text name_text;
    __u32 is_nested;
    __u8 name[PYTHON_MAX_NAME];
};

/* The goroutine for which a thread works on its system stack. Its stack's bytes follow. */
struct goroutine {
    __u64 pc, sp; /* Where it stopped; the PC is 0 if it did not say. */
    __u64 start, size, capped;
};

/* The block of the code cache that holds the PC, or 0. Only a method's has a compile ID. */
struct java_code {
    __u64 block, compile_id;
};

/* A third kind of record in the ring, which follows a sample's pages. */
struct bpf_note {
    __u32 tag, kind;
    union {
        struct python_frames python_frames;
        struct python_function python_function;
        struct python_code python_code;
        struct goroutine goroutine;
        struct java_code java_code;
        __u8 bytes[NOTE_BYTES];
    };
};
