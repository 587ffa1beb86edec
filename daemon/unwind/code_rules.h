/* Rules from the instructions themselves, for code that no table covers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/unwind/rule.h"

/* The rule for a frame that will go on at `offset` of the file; false if its code does not tell. */
bool code_rule(const uint8_t *file, size_t size, uint64_t offset, bool after_call, Rule *ret);

bool code_follows_system_call(const uint8_t *file, size_t size, uint64_t offset);

/* On 32-bit ARM, a task's first floating-point instruction after a switch traps, and meanwhile the
 * kernel shows a later address. If that instruction moves the stack pointer, nothing in a sample
 * tells whether it has run. */
#ifdef __arm__
bool code_may_be_early(const uint8_t *file, size_t size, uint64_t offset);
#else
#define code_may_be_early(file, size, offset) ((void)(file), false)
#endif
