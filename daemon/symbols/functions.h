/* Gathering the functions of an image from every table that has some, to make one source of names.
 */
#pragma once

#include "daemon/symbols/name_source.h"

/* Of two at one address, the higher is kept. */
typedef enum {
    RANK_NAMELESS, /* From an unwind table. */
    RANK_STUB,     /* Its name is that of the function it jumps to. */
    RANK_LABEL,
    RANK_LOCAL,
    RANK_OLD_VERSION,
    RANK_EXPORTED,
} FunctionRank;

typedef struct {
    uint64_t start;
    const char *name; /* Points into a file, which stays open until functions_index(). */
    uint32_t size;
    uint8_t rank;
    /* The table gave no size, so `size` is only the most that it can be; 0 if the table is one that
     * leaves functions out, since the next symbol is then no guide. */
    bool unsized;
} Function;

/* Which of two names for one address people know: "malloc" before "__libc_malloc". */
bool function_is_better(const Function *one, const Function *other);

/* Each of these appends to an array of Function. */
void functions_from_symbols(GArray *functions, const ElfFile *file);
void functions_from_unwind_tables(GArray *functions, const ElfFile *file);
/* After the symbols, which name the targets of indirect functions. */
void functions_from_plt(GArray *functions, const ElfFile *file);

/* Reorders the array. The result needs neither it nor the files. */
NameSource *functions_index(GArray *functions);

/* A symbol's address, or 0. */
uint64_t elf_symbol_address(const ElfFile *file, const char *name);
