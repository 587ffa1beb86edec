/* Languages whose functions are not the machine's. A runtime is attached to a process when a stack
 * first shows a need for it. It then steps over frames of generated code, or rewrites the frames
 * that the native walk found. All of it runs on the sampler's loop, which never waits: a runtime
 * starts a job, says that the walk must wait, and is called again when any job has finished. */
#pragma once

#include "daemon/runtime/named_frame.h"
#include "daemon/unwind/unwinder.h"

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
} Runtime;

/* Takes the reference. Frames are added innermost first. */
void walk_add_named(Walk *walk, NamedFrame *frame);

/* All of it or nothing. It may block, so it is for a job's thread. */
bool runtime_read(uint32_t pid, Word address, void *into, size_t size);

/* The rest is for the unwinder and the tracker. */

RuntimeStep runtimes_step(const Unwinder *unwinder, Walk *walk, bool give_up);
void process_runtimes_free(ProcessRuntimes *runtimes);
