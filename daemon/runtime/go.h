/* Go's frames are native ones, with rules and names from its own tables. What is left for the
 * sampler is to go from a thread's system stack to the goroutine that it works for. */
#pragma once

#include "daemon/runtime/runtime.h"

extern const Runtime go_runtime;

/* Sets the walk's `goroutine` from its sample's notes. */
void go_take_notes(Walk *walk);

/* At a frame whose rule has RULE_SWITCHES_STACK. True if the walk now stands in the goroutine;
 * otherwise the rule is to be followed. */
bool go_leave_system_stack(Walk *walk, const Rule *rule);
