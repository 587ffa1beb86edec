/* CPython. The BPF program reads its frames; here it is told how, and they take the places of the
 * native frames that were running them. */
#pragma once

#include "daemon/runtime/runtime.h"

extern const Runtime python_runtime;

/* Sets the walk's `python` from its sample's notes. */
void python_take_notes(const Unwinder *unwinder, Walk *walk);
void python_stack_free(PythonStack *stack);
/* False if the process may have to be studied, which must be while it lives. */
bool python_can_wait(const Walk *walk);
