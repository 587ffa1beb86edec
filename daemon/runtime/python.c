#include "daemon/runtime/python.h"

#include <errno.h>

#include "daemon/runtime/python_codes.h"
#include "daemon/runtime/python_layout.h"

#define FIRST_RETRY (10 * MILLISECOND)
#define LAST_RETRY (10 * SECOND)

enum { RUNTIME, EVAL_LOOP, HEX_VERSION, SINCE_3_10, SINCE_3_9 };
static const char *const symbols[] = {
    "_PyRuntime", "_PyEval_EvalFrameDefault", "Py_Version", "PyIter_Send", "PyCMethod_New", NULL};

typedef struct {
    NamedFrame *named; /* NULL for a shim. */
    Word anchor;       /* As in python_frame, but an address. */
} PythonFrame;

struct PythonStack {
    GArray *frames; /* NULL if they could not be read. */
    bool is_whole, by_slot;
};

/* Counted by g_rc_box. */
typedef struct {
    const Unwinder *unwinder;
    Word runtime, eval_loop, eval_loop_size, version;
    unsigned minor_version; /* By its symbols, for releases that do not export their version. */
    bool is_unknown, is_studying;
    int64_t studied_at, retry_after;
} Python;

typedef struct {
    Python *python;
    Sample sample; /* Without what it points to. */
    struct bpf_runtime found;
    int result;
} Study;

static void python_frame_clear(gpointer frame) {
    named_frame_unref(((PythonFrame *)frame)->named);
}

void python_stack_free(PythonStack *stack) {
    if (stack && stack->frames)
        g_array_unref(stack->frames);
    g_free(stack);
}

static bool take_frames(PythonCodes *codes, const Sample *sample, const struct python_frames *sent,
                        GArray *frames) {
    for (unsigned i = 0; i < sent->count; i++) {
        const struct python_frame *frame = &sent->frames[i];
        NamedFrame *named = NULL;
        if (frame->code && !python_codes_name(codes, frame, &named))
            return false;
        PythonFrame taken = {named ? named_frame_ref(named) : NULL,
                             frame->anchor ? sample->stack.start + frame->anchor : 0};
        g_array_append_val(frames, taken);
    }
    return sent->state != PYTHON_BROKEN;
}

void python_take_notes(const Unwinder *unwinder, Walk *walk) {
    PythonCodes *codes = unwinder->runtimes->python_codes;
    const Sample *sample = &walk->sample;
    for (unsigned i = 0; i < sample->n_notes; i++)
        if (sample->notes[i]->kind == NOTE_PYTHON_CODE)
            python_codes_add(codes, sample, i);
    PythonStack *stack = walk->python = g_new0(PythonStack, 1);
    stack->frames = g_array_sized_new(FALSE, FALSE, sizeof(PythonFrame), PYTHON_FRAMES_PER_NOTE);
    g_array_set_clear_func(stack->frames, python_frame_clear);
    for (unsigned i = 0; i < sample->n_notes && stack->frames; i++) {
        const struct python_frames *sent = &sample->notes[i]->python_frames;
        if (sample->notes[i]->kind != NOTE_PYTHON_FRAMES)
            continue;
        stack->is_whole = sent->state == PYTHON_ENDED;
        stack->by_slot = sent->by_slot;
        if (!take_frames(codes, sample, sent, stack->frames))
            g_clear_pointer(&stack->frames, g_array_unref);
    }
    /* The native walk may be cut before it reaches the interpreter. */
    walk->traits |= stack->frames && stack->frames->len > 0 ? TRAIT_PYTHON : 0;
    uint32_t epoch = sample->notes[0]->python_frames.epoch;
    if (python_codes_end_epoch(codes, epoch))
        capture_set_python_epoch(*unwinder->runtimes->capture, epoch + 1);
}

bool python_can_wait(const Walk *walk) {
    return !walk->python || walk->python->by_slot;
}

static void study_on_thread(void *data) {
    Study *study = data;
    const Python *python = study->python;
    uint32_t tid = study->sample.tid;
    unsigned long version = 0;
    study->result = -ESRCH;
    if (python->version && !runtime_read(tid, python->version, &version, sizeof(version)))
        return;
    unsigned minor_version = version >> 24 == 3 ? version >> 16 & 0xff : python->minor_version;
    study->result = python_layout_find(tid, minor_version, python->runtime, &study->found.python);
    if (study->result == 0)
        study->found.python_slot = python_find_slot(tid, &study->found.python, python->runtime,
                                                    study->sample.thread_pointer);
}

static void on_studied(void *data) {
    g_autofree Study *study = data;
    Python *python = study->python;
    Capture *capture = *python->unwinder->runtimes->capture;
    python->is_studying = false;
    python->is_unknown = study->result == -ENOTSUP;
    if (study->result == 0) {
        capture_describe_runtime(capture, study->sample.program_run, &study->found, true);
        capture_describe_runtime(capture, study->sample.program, &study->found,
                                 study->found.python_slot != 0);
    }
    python->studied_at = clock_now(CLOCK_MONOTONIC);
    python->retry_after = CLAMP(python->retry_after * 4, FIRST_RETRY, LAST_RETRY);
    g_rc_box_release(python);
}

/* Tried again because the interpreter may have been starting, or the BPF program replaced. */
static void study_if_due(Python *python, const Sample *sample) {
    if (python->is_studying || sample->time < python->studied_at + python->retry_after)
        return;
    python->is_studying = true;
    Study study = {.python = g_rc_box_acquire(python),
                   .sample = *sample,
                   .found = {.python_runtime = python->runtime, .kind = BPF_RUNTIME_PYTHON}};
    jobs_submit(python->unwinder->jobs, study_on_thread, on_studied,
                g_memdup2(&study, sizeof(study)));
}

static bool is_interpreters(const UserFrame *frame) {
    return frame->file && (frame->file->traits & TRAIT_PYTHON);
}

/* 3.9 leaves no anchors, but has one call of the loop for each frame. They are paired from the
 * outside where that is known, since the innermost call may not have its frame yet. */
static void anchor_by_symbol(const Python *python, const Walk *walk, GArray *frames) {
    bool outwards = walk->end != STACK_WHOLE;
    for (unsigned i = 0, n = 0; i < walk->frames->len && n < frames->len; i++) {
        const UserFrame *native =
            &g_array_index(walk->frames, UserFrame, outwards ? i : walk->frames->len - 1 - i);
        if (!native->file || native->pc - python->eval_loop >= python->eval_loop_size)
            continue;
        n++;
        g_array_index(frames, PythonFrame, outwards ? n - 1 : frames->len - n).anchor = native->sp;
    }
}

typedef struct {
    GArray *out, *frames;
    unsigned n_taken; /* Of `frames`. */
    unsigned settled; /* The length of `out` after its last Python frame. */
} Merge;

/* What the interpreter itself does between one Python frame and the next only makes the call. */
static void drop_plumbing(Merge *merge) {
    UserFrame *out = (UserFrame *)(void *)merge->out->data;
    unsigned length = merge->settled;
    for (unsigned i = length; i < merge->out->len; i++)
        if (!is_interpreters(&out[i]))
            out[length++] = out[i];
    g_array_set_size(merge->out, length);
}

/* False if there were only shims up to `end`. */
static bool take_until(Merge *merge, unsigned end) {
    bool took = false;
    for (; merge->n_taken < end; merge->n_taken++) {
        PythonFrame *frame = &g_array_index(merge->frames, PythonFrame, merge->n_taken);
        if (!frame->named)
            continue;
        if (merge->settled)
            drop_plumbing(merge);
        g_array_append_vals(merge->out, &(UserFrame){.named = g_steal_pointer(&frame->named)}, 1);
        merge->settled = merge->out->len;
        took = true;
    }
    return took;
}

/* How many frames, from the innermost, belong to calls whose native frames lie below `limit`. */
static unsigned count_below(const Merge *merge, Word limit) {
    unsigned end = merge->n_taken;
    for (unsigned i = end; i < merge->frames->len; i++) {
        Word anchor = g_array_index(merge->frames, PythonFrame, i).anchor;
        if (anchor >= limit)
            break;
        end = anchor ? i + 1 : end;
    }
    return end;
}

static void merge_frames(Walk *walk, GArray *frames) {
    gsize n_native;
    g_autofree UserFrame *native = g_array_steal(walk->frames, &n_native);
    g_autoptr(GArray) out =
        g_array_sized_new(FALSE, FALSE, sizeof(UserFrame), n_native + frames->len);
    Merge merge = {out, frames, 0, 0};
    gsize last_own = n_native;
    for (gsize i = 0; i < n_native && walk->end == STACK_WHOLE; i++)
        last_own = is_interpreters(&native[i]) ? i : last_own;
    for (gsize i = 0; i < n_native; i++) {
        bool is_replaced = i + 1 < n_native && is_interpreters(&native[i]) &&
                           take_until(&merge, count_below(&merge, native[i + 1].sp));
        /* Frames whose calls are not on this stack, as under greenlet, still ran inside those. */
        if (i == last_own)
            take_until(&merge, frames->len);
        if (!is_replaced)
            g_array_append_val(out, native[i]);
    }
    take_until(&merge, frames->len);
    g_array_append_vals(walk->frames, out->data, out->len);
}

static bool finish(void *state, Walk *walk, bool give_up) {
    Python *python = state;
    const PythonStack *stack = walk->python;
    if (python->is_unknown) {
        walk_add_notice(walk, NOTICE_PYTHON_VERSION);
        return true;
    }
    if (!walk->sample.program) {
        walk_add_notice(walk, NOTICE_PYTHON_CAPTURE);
        return true;
    }
    if (!stack || !stack->by_slot)
        study_if_due(python, &walk->sample);
    if (!stack || !stack->frames)
        return true;
    if (python->minor_version == 9)
        anchor_by_symbol(python, walk, stack->frames);
    merge_frames(walk, stack->frames);
    if (!stack->is_whole) {
        /* The native frames further out are not the callers of the last one that was read. */
        unsigned length = walk->frames->len;
        while (length > 0 && !g_array_index(walk->frames, UserFrame, length - 1).named)
            length--;
        g_array_set_size(walk->frames, length);
        walk->end = STACK_CUT_DEPTH_LIMIT;
    }
    return true;
}

static bool claims(const File *file) {
    return file->traits & TRAIT_PYTHON;
}

static void *attach(const RuntimeSighting *sighting) {
    const Word *found = sighting->symbols;
    Python *python = g_rc_box_new(Python);
    *python = (Python){.unwinder = sighting->unwinder,
                       .runtime = found[RUNTIME],
                       .eval_loop = found[EVAL_LOOP],
                       .eval_loop_size = sighting->sizes[EVAL_LOOP],
                       .version = found[HEX_VERSION],
                       .minor_version = found[HEX_VERSION]  ? 0
                                        : found[SINCE_3_10] ? 10
                                                            : 9,
                       .is_unknown = !found[SINCE_3_9]};
    return python;
}

const Runtime python_runtime = {.claims = claims,
                                .symbols = symbols,
                                .attach = attach,
                                .detach = g_rc_box_release,
                                .traits = TRAIT_PYTHON,
                                .finish = finish};
