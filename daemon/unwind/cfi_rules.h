/* Rules from .eh_frame or .debug_frame. */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

#include "daemon/unwind/rule.h"

/* False if `cfi` is NULL or has no row for the address. */
bool cfi_rule(Dwarf_CFI *cfi, uint64_t address, Rule *ret, uint64_t *ret_end);
