/* What the rules worker finds in a file for the language runtimes. */
#pragma once

#include "common/cursor.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/unwind/rule.h"

/* Whether it has CPython's interpreter in it, of any version. */
bool symbol_search_is_python(const ElfFile *file);

/* `names` are NUL-terminated, one after another. */
void symbol_search(const ElfFile *file, const char *names, size_t size, RulesSymbols *ret);

/* musl has no unwind tables, and the functions that call main() and a thread's function never
 * return. Whether `code`, at that return address, is the end of one of those. */
bool symbol_search_is_musl_root(const ElfFile *file, Cursor code, uint64_t address);
