/* Rules from the instructions themselves, for code that no table covers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "daemon/unwind/rule.h"

/* The rule for a frame that will go on at `offset` of the file; false if its code does not tell. */
bool code_rule(const uint8_t *file, size_t size, uint64_t offset, bool after_call, Rule *ret);

bool code_follows_system_call(const uint8_t *file, size_t size, uint64_t offset);
