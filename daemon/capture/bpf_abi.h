/* What the BPF program and the sampler share. */
#pragma once

#include <linux/types.h>

#if defined(__TARGET_ARCH_arm64) || defined(__aarch64__)
enum { PT_REGS_WORDS = 34, PT_REGS_SP = 31, PT_REGS_PC = 32 };
#else
enum { PT_REGS_WORDS = 21, PT_REGS_SP = 19, PT_REGS_PC = 16 };
#endif

enum {
    BPF_PAGE_SIZE = 4096,
    BPF_MAX_PAGES = 257, /* The largest stack-size, which need not start at a page. */
    BPF_MAX_KERNEL_FRAMES = 127,
    BPF_MAX_EVENTS = 8,
    BPF_MAX_CPUS = 8192,
    BPF_MAX_PIDS = 1 << 22,
};

enum {
    BPF_SAMPLE_NO_USER = 1,
    BPF_SAMPLE_IN_EXEC = 2,
    BPF_SAMPLE_CAPPED = 4,
    BPF_SAMPLE_TOP_UNKNOWN = 8,
    BPF_SAMPLE_KNOWN_RUNTIME = 128,
    BPF_SAMPLE_NO_STACK = 16,
};

/* The ring holds these two kinds of record, told apart by their sizes. A sample comes before its
 * pages and is committed after them; other CPUs' records may lie between. A record's size must be a
 * constant, so pages let a stack of any length go straight to the ring, past its holes. */
struct bpf_sample {
    __u64 time, born_at, weight, cgroup_id;
    __u64 stack_start, stack_end;
    __u64 program, program_run, thread_pointer;
    __u32 pid, tid, uid;
    __u32 tag, perf_map_size;
    __u32 n_pages, n_notes, n_kernel_frames;
    __u32 n_hidden_frames; /* So many of the innermost are left out. */
    __u16 cpu;
    __u8 events; /* One bit each. */
    __u8 flags;
    char thread[16];
    __u64 registers[PT_REGS_WORDS];
    __u64 kernel_frames[BPF_MAX_KERNEL_FRAMES];
};

struct bpf_page {
    __u32 tag;
    __u32 index;               /* From the page that holds stack_start. */
    __u8 bytes[BPF_PAGE_SIZE]; /* Only what lies between stack_start and stack_end. */
};

/* Occurrences are counted for each thread, and a stack stands for those since the last one. */
struct bpf_tally_key {
    __u32 tid, event;
};

struct bpf_tally {
    __u64 unreported, gap;
    __u64 window_start, window_count, stride;
    __u64 last_time, last_pc; /* Of a uprobe, whose function is known without a stack. */
    __u32 pid, uid;
    char thread[16];
};
