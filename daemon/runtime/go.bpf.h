/* Finds the bounds of a goroutine's stack, and that stack itself when the thread has left it. */
#pragma once

#include "daemon/runtime/notes.bpf.h"

/* The start of the runtime's g, which has not moved since its assembly first relied on it. */
struct go_g {
    __u64 low, high, guards[2], panic, defer, m, sp, pc;
};

enum {
    /* The place of m.curg differs between releases, but only it points to a g hereabouts. */
    GO_M_FIRST_CANDIDATE = 176,
    GO_M_CANDIDATES = 4,
    GO_TLS_CANDIDATES = 32,
    GO_TOP_MARGIN = 64,
    GO_THREAD_START_SIZE = 32 << 10,
    GO_UNSAVED_STACK = 16 << 10,
};

#ifdef __TARGET_ARCH_arm64
enum { GO_G_REGISTER = 28, GO_TLS_FIRST = 16, GO_TLS_STEP = 8 };
#else
enum { GO_G_REGISTER = 1, GO_TLS_FIRST = -8, GO_TLS_STEP = -8 };
#endif

struct go_search {
    struct reader reader;
    struct go_g g;
    __u64 address, g0;
};

/* Go code keeps it in a register; C code leaves it only among the thread's variables. */
static long search_for_g(__u32 turn, struct go_search *search) {
    const struct reader *reader = &search->reader;
    __u64 slot = reader->sample->thread_pointer + GO_TLS_FIRST + ((__s64)turn - 1) * GO_TLS_STEP;
    __u64 address = turn ? read_word(reader, slot) : reader->sample->registers[GO_G_REGISTER];
    if (read_user(&search->g, sizeof(search->g), address, reader->other) != 0 || !search->g.m)
        return LOOP_ON;
    search->g0 = read_word(reader, search->g.m);
    if (read_word(reader, search->g0 + __builtin_offsetof(struct go_g, m)) != search->g.m)
        return LOOP_ON;
    search->address = address;
    return LOOP_STOP;
}

static __always_inline bool find_current_goroutine(struct go_search *search) {
    __u64 m = search->g.m;
    for (int i = 0; i < GO_M_CANDIDATES; i++) {
        __u64 address = read_word(&search->reader, m + GO_M_FIRST_CANDIDATE + i * sizeof(__u64));
        if (address && address != search->g0 &&
            read_user(&search->g, sizeof(search->g), address, search->reader.other) == 0 &&
            search->g.m == m)
            return true;
    }
    return false;
}

/* Narrows the sample's stack. `ret` gets a size if another stack is to be sent. */
static __always_inline void find_go_stacks(const struct reader *reader, struct goroutine *ret) {
    struct bpf_sample *sample = reader->sample;
    struct go_search search = {.reader = *reader};
    bpf_loop(GO_TLS_CANDIDATES, search_for_g, &search, 0);
    if (!search.address)
        return;
    __u64 sp = sample->registers[PT_REGS_SP], top = search.g.high;
    bool is_within = sp >= search.g.low && sp < top;
    /* Calls into the vDSO borrow the system stack, and neither change g nor save its place. In C
     * code, the register may still hold the goroutine too. */
    bool is_borrowing = !is_within && search.address != search.g0;
    bool is_system = is_borrowing || search.address == search.g0;
    if (is_borrowing)
        top = read_word(reader, search.g0 + __builtin_offsetof(struct go_g, high));
    if (is_system)
        top += GO_TOP_MARGIN;
    /* A thread that C started has frames above those that Go knows of. */
    bool has_c_start = is_system && !(sample->flags & BPF_SAMPLE_CAPPED) &&
                       sample->stack_end - top < GO_THREAD_START_SIZE;
    if (!has_c_start && top - sp <= stack_limit) {
        sample->stack_end = top;
        sample->flags &= ~(BPF_SAMPLE_CAPPED | BPF_SAMPLE_TOP_UNKNOWN);
    }
    if (!is_system || (!is_borrowing && !find_current_goroutine(&search)))
        return;
    bool is_saved = search.g.sp >= search.g.low && search.g.sp < search.g.high;
    if (!is_saved && !is_borrowing)
        return;
    __u64 start = search.g.sp;
    if (is_borrowing) {
        start = search.g.high - search.g.low > GO_UNSAVED_STACK ? search.g.high - GO_UNSAVED_STACK
                                                                : search.g.low;
        start = is_saved && search.g.sp < start ? search.g.sp : start;
    }
    ret->pc = is_saved ? search.g.pc : 0;
    ret->sp = search.g.sp;
    ret->start = start;
    ret->size = search.g.high - ret->start;
    ret->capped = ret->size > GO_MAX_STACK;
    if (ret->capped)
        ret->size = GO_MAX_STACK;
}

static __always_inline void note_goroutine(const struct reader *reader,
                                           const struct goroutine *goroutine) {
    struct bpf_note *note = note_begin(reader, NOTE_GOROUTINE);
    if (!note)
        return;
    note->goroutine = *goroutine;
    note_send(reader, note);
    send_more(reader, goroutine->start, goroutine->size);
}
