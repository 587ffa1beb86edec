#pragma once

#include <glib.h>

/* Sorts an array whose elements begin with a uint64_t, by that number; equal ones keep their order.
 * A large library has hundreds of thousands of functions, on which qsort() takes longer than all
 * the rest of indexing it. */
void address_sort(GArray *array);
