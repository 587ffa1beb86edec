#include "tests/fuzz/java_walk.h"

#include "daemon/runtime/hotspot_walk.h"
#include "tests/fuzz/fuzz.h"

enum { N_WALKS = 5 };

bool java_stack_is_whole(HotspotVm *vm, Stack stack, Cursor state) {
    uint8_t choice = fuzz_byte(&state);
    stack.capped = choice & 2;
    HotspotRun run = {.stack = stack, .interrupted = choice & 1, .max_frames = 64};
    Word *registers = run.registers.value, pc = 0, sp = 0, fp = 0;
    cursor_read(&state, &pc);
    cursor_read(&state, &sp);
    cursor_read(&state, &fp);
    cursor_copy(&state, registers, MIN(state.left, sizeof(run.registers)));
    cursor_read(&state, &run.noted);
    registers[REG_PC] = pc, registers[REG_SP] = sp, registers[REG_FP] = fp;
    if (!hotspot_heap_at(vm, pc))
        return false;

    HotspotCode *code = hotspot_code_new(vm);
    bool is_whole = false;
    /* Each meets what those before have remembered. */
    for (unsigned i = 0; i < N_WALKS; i++) {
        HotspotRun again = run;
        again.time = clock_now(CLOCK_MONOTONIC);
        again.frames = g_ptr_array_new_with_free_func((GDestroyNotify)named_frame_unref);
        hotspot_code_begin(code, clock_now(CLOCK_MONOTONIC), choice & 4 ? 0 : 1 << 20);
        hotspot_walk(vm, code, &again);
        is_whole |= again.end == STACK_WHOLE && again.frames->len > 2;
        g_ptr_array_unref(again.frames);
        surroundings.uptime += choice & 8 ? MINUTE : 0;
    }
    hotspot_code_free(code);
    return is_whole;
}
