#include "daemon/runtime/go.h"

#include "daemon/runtime/notes.h"

struct Goroutine {
    Word pc, sp;
    Stack stack;
    uint8_t bytes[];
};

typedef struct {
    const Unwinder *unwinder;
    int64_t described_at;
} Go;

void go_take_notes(Walk *walk) {
    const struct goroutine *sent = &walk->sample.notes[0]->goroutine;
    Goroutine *goroutine = g_malloc(sizeof(Goroutine) + sent->size);
    *goroutine =
        (Goroutine){sent->pc,
                    sent->sp,
                    {sent->start, sent->start + sent->size, goroutine->bytes, NULL, sent->capped}};
    if (notes_copy_more(&walk->sample, 0, goroutine->bytes, sent->size))
        walk->goroutine = goroutine;
    else
        g_free(goroutine);
}

bool go_leave_system_stack(Walk *walk, const Rule *rule) {
    const Goroutine *goroutine = walk->goroutine;
    Word *registers = walk->sample.registers.value;
    if (!goroutine ||
        registers[REG_SP] - goroutine->stack.start < goroutine->stack.end - goroutine->stack.start)
        return false;
    if ((rule->flags & RULE_SAVES_GOROUTINE) && goroutine->pc) {
        walk->sample.stack = goroutine->stack;
        registers[REG_PC] = goroutine->pc;
        registers[REG_SP] = goroutine->sp;
        walk->interrupted = false;
        return true;
    }
    if (registers[REG_FP] >= goroutine->stack.start && registers[REG_FP] < goroutine->stack.end) {
        walk->sample.stack = goroutine->stack;
        registers[REG_SP] = registers[REG_FP];
    }
    return false;
}

static bool finish(void *state, Walk *walk, bool give_up) {
    Go *go = state;
    const Sample *sample = &walk->sample;
    if (walk->traits & TRAIT_OTHER_GO) {
        walk_add_notice(walk, NOTICE_GO_VERSION);
    } else if (sample->program && !(sample->flags & SAMPLE_KNOWN_RUNTIME) &&
               sample->time > go->described_at) {
        capture_describe_runtime(*go->unwinder->runtimes->capture, sample->program,
                                 &(struct bpf_runtime){.kind = BPF_RUNTIME_GO}, false);
        go->described_at = clock_now(CLOCK_MONOTONIC);
    }
    return true;
}

static void *attach(const RuntimeSighting *sighting) {
    return g_memdup2(&(Go){.unwinder = sighting->unwinder}, sizeof(Go));
}

const Runtime go_runtime = {
    .attach = attach, .detach = g_free, .traits = TRAIT_GO | TRAIT_OTHER_GO, .finish = finish};
