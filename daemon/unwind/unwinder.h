/* Walks a sample's stack as far as the files, mappings and rules at hand allow, asks for what it
 * lacks, and goes on from there when it is called again. */
#pragma once

#include "daemon/capture/sample.h"
#include "daemon/process/tracker.h"
#include "daemon/unwind/rules.h"

typedef struct {
    Files *files;
    Tracker *tracker;
    Rules *rules;
} Unwinder;

typedef struct {
    File *file;      /* Kept by the walk's space. */
    uint64_t offset; /* For a caller, that of the return address minus one. */
} UserFrame;

typedef struct {
    Sample sample; /* Its registers are those of the frame reached so far. */
    Process *process;
    Space *space; /* As it was at the sample's time. */
    bool interrupted;
    const File *opened; /* The last file that this walk asked to have opened. */
    GArray *frames;     /* Of UserFrame, innermost first. */
    StackEnd end;
} Walk;

/* True once the walk has ended, with `end` set. With `give_up` it always ends. */
bool unwind(const Unwinder *unwinder, Walk *walk, bool give_up);
