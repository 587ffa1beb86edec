/* Walks a sample's stack as far as the files, mappings and rules at hand allow, asks for what it
 * lacks, and goes on from there when it is called again. */
#pragma once

#include "daemon/capture/sample.h"
#include "daemon/process/tracker.h"
#include "daemon/runtime/named_frame.h"
#include "daemon/runtime/notes_abi.h"
#include "daemon/unwind/rules.h"

typedef struct Runtimes Runtimes;
typedef struct PythonStack PythonStack;
typedef struct Goroutine Goroutine;

typedef struct {
    Files *files;
    Tracker *tracker;
    Rules *rules;
    Jobs *jobs;
    Runtimes *runtimes;
} Unwinder;

typedef struct {
    File *file;        /* Kept by the walk's space. */
    uint64_t offset;   /* For a caller, that of the return address minus one. */
    NamedFrame *named; /* Owned. A frame has either this or a file. */
    Word sp, pc;       /* The PC lies within the instruction. */
} UserFrame;

typedef struct {
    Sample sample; /* Its registers are those of the frame reached so far. */
    Process *process;
    Space *space; /* As it was at the sample's time. */
    bool interrupted;
    const File *opened; /* The last file that this walk asked to have opened. */
    GArray *frames;     /* Of UserFrame, innermost first. */
    StackEnd end;
    /* The second is set if the walk stopped for something that it has not asked for, because
     * nothing is lost by asking later. */
    bool may_be_put_off, is_put_off;
    Word prefetched_to;
    uint8_t *kept_stack; /* A g_rc_box, or NULL. */

    bool has_ended; /* All that is left is for the runtimes of `traits` to finish it. */
    unsigned traits;
    PythonStack *python;
    Goroutine *goroutine;
    struct java_code java_code;
    uint32_t code_batch; /* The perf map's batch that has its addresses, or 0. */
} Walk;

/* True once the walk has ended, with `end` set. With `give_up` it always ends. */
bool unwind(const Unwinder *unwinder, Walk *walk, bool give_up);

/* Makes the walk's stack outlast the delivery of its sample. Gives `kept_stack`, to be released
 * with the walk. */
uint8_t *walk_keep_stack(Walk *walk);

/* For runtimes. Each asks for what it is about, and is true while that is on its way. */
bool unwind_awaits_mappings(const Unwinder *unwinder, const Walk *walk);
bool unwind_awaits_file(const Unwinder *unwinder, Walk *walk, const Mapping *mapping, File *file);
