/* Walks one run of frames in a VM's generated code, up to the native code that called it. */
#pragma once

#include "daemon/runtime/hotspot_code.h"
#include "daemon/unwind/stack.h"
#include "profile/notices.h"

typedef struct {
    int64_t time;
    Stack stack;
    bool interrupted;
    struct java_code noted;
    unsigned max_frames;
    Registers registers; /* Afterwards, those of the native caller if `end` is STACK_WHOLE. */
    GPtrArray *frames;   /* Of NamedFrame, innermost first. */
    StackEnd end;
    bool needs_promptness; /* A frame was in doubt, or would have been if read later. */
} HotspotRun;

void hotspot_walk(HotspotVm *vm, HotspotCode *code, HotspotRun *run);
