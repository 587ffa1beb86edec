/* Rules from Go's table of frame sizes. */
#pragma once

#include "daemon/symbols/go_table.h"
#include "daemon/unwind/rule.h"

/* False if `table` is NULL or the address is not in Go code. */
bool go_rule(const GoTable *table, uint64_t address, Rule *ret, uint64_t *ret_end);
