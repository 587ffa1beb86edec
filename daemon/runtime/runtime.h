/* Languages whose functions are not the machine's. A runtime is attached to a process when a stack
 * first shows a need for it. It then steps over frames of generated code, or rewrites the frames
 * that the native walk found. All of it runs on the sampler's loop, which never waits: a runtime
 * starts a job, says that the walk must wait, and is called again when any job has finished. */
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/runtime/named_frame.h"
#include "daemon/unwind/unwinder.h"
#include "profile/notices.h"

/* What the runtimes keep for all processes together. */
struct Runtimes {
    Capture *const *capture; /* The sampler's, which is NULL while it is paused. */
    struct PythonCodes *python_codes;
    GPtrArray *busy_maps; /* Perf maps that have questions or answers. */
    uint32_t n_maps;
    bool is_between_ticks; /* The sampler woke only for HotSpot's sake, so questions can wait. */
};

/* What a runtime gets when it is attached. Valid during that call, but for the unwinder. */
typedef struct {
    const Unwinder *unwinder;
    const Walk *walk;
    File *file;          /* The one that it claimed; NULL if it claims none. */
    const Word *symbols; /* Addresses in this process, in the order asked for; 0 if missing. */
    const Word *sizes;
} RuntimeSighting;

typedef enum {
    RUNTIME_PASS,    /* Not its code, and nothing was changed: the next runtime is asked. */
    RUNTIME_WAIT,    /* Nothing was changed; ask again later. Never with `give_up`. */
    RUNTIME_STEPPED, /* It added frames, and set the registers and `interrupted` for the caller. */
    RUNTIME_ENDED,   /* It set the walk's `end`. */
} RuntimeStep;

/* Any of the functions but `attach` may be NULL. */
typedef struct {
    /* Whether this mapped file, which may not have been opened yet, is the runtime's. With NULL it
     * is attached to every process that runs generated code. */
    bool (*claims)(const File *file);
    const char *const *symbols; /* To look up in that file; ends with NULL. */

    /* Gives its state for the process, or NULL to have no more to do with it. A forked child is
     * attached anew. The state may be detached while a job runs: count references to it. */
    void *(*attach)(const RuntimeSighting *sighting);
    void (*detach)(void *state);

    /* The walk's PC is in generated code. */
    RuntimeStep (*step)(void *state, Walk *walk, bool give_up);
    /* Whether a walk that may yet come to its generated code can be put off for seconds. */
    bool (*can_wait)(const void *state, const Walk *walk);

    /* The native walk has ended, and passed through a file with one of these traits. False, though
     * never with `give_up`, if nothing was changed and it must be asked again later. */
    unsigned traits;
    bool (*finish)(void *state, Walk *walk, bool give_up);
} Runtime;

/* Takes the reference. Frames are added innermost first. */
void walk_add_named(Walk *walk, NamedFrame *frame);

/* Adds one of profile/notices.h as the outermost frame. */
void walk_add_notice(Walk *walk, const char *notice);

/* All of it or nothing. It may block, so it is for a job's thread. */
bool runtime_read(uint32_t pid, Word address, void *into, size_t size);

/* The rest is for the unwinder and the tracker. */

Runtimes *runtimes_new(Capture *const *capture);
void runtimes_free(Runtimes *shared);

/* While the sample is being delivered. What the walk gets, runtimes_drop_notes() frees. */
void runtimes_take_notes(const Unwinder *unwinder, Walk *walk);
/* And its kept stack. */
void runtimes_drop_notes(Walk *walk);
RuntimeStep runtimes_step(const Unwinder *unwinder, Walk *walk, bool give_up);
/* False if the walk must wait. */
bool runtimes_finish(const Unwinder *unwinder, Walk *walk, bool give_up);
/* Whether the rest of the walk, done up to a bucket later, would find the same. */
bool runtimes_can_wait(const Walk *walk, bool has_generated_code);
void runtimes_send_questions(Runtimes *shared);
void process_runtimes_free(ProcessRuntimes *runtimes);
