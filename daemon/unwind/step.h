/* One step from a frame to its caller. */
#pragma once

#include "daemon/unwind/rule.h"
#include "daemon/unwind/stack.h"
#include "profile/chunk.h"

/* Each gives STACK_WHOLE after a good step, or else why the stack ends here. `interrupted`: the
 * frame was stopped at an instruction of its own, not at a call. */
StackEnd step_by_rule(const Rule *rule, const Stack *stack, bool interrupted, Registers *registers);

/* Gives `otherwise` if the register does not point at a frame record. */
StackEnd step_by_frame_pointer(const Stack *stack, StackEnd otherwise, Registers *registers);

/* For a "stack" that holds only the return addresses that the kernel found. */
StackEnd step_along_chain(const Stack *stack, StackEnd otherwise, Registers *registers);

/* The instruction that a return address stands for. */
static inline Word code_address(Word value) {
#if defined(__aarch64__)
    /* xpaclri removes a signature, however many bits it has, and is a no-op on older CPUs. */
    register Word link __asm__("x30") = value;
    __asm__("hint #7" : "+r"(link));
    return link;
#elif defined(__arm__)
    return value & ~(Word)1; /* The lowest bit selects Thumb. */
#else
    return value;
#endif
}
