/* Symbols as people read them: C++, and Rust in both its manglings. */
#pragma once

#include <glib.h>

/* Longer names end in "...". */
enum { NAME_MAX_LENGTH = 4096 };

/* Sets `name` to the function with its template arguments, but with no parameters, hash, ABI tags
 * or the suffix of a compiler's clone (".isra.0", ".cold"). */
void demangle_short(const char *symbol, GString *name);
/* With all of those. */
void demangle_full(const char *symbol, GString *name);
