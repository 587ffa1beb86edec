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
