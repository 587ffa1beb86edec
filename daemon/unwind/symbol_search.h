/* What the rules worker finds in a file for the language runtimes. */
#pragma once

#include "daemon/symbols/elf_file.h"
#include "daemon/unwind/rule.h"

/* Whether it has CPython's interpreter in it, of any version. */
bool symbol_search_is_python(const ElfFile *file);

/* `names` are NUL-terminated, one after another. */
void symbol_search(const ElfFile *file, const char *names, size_t size, RulesSymbols *ret);
