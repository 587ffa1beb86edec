/* The table by which Go's runtime walks and names its own stacks. Stripping leaves it in place. */
#pragma once

#include "daemon/symbols/elf_file.h"

typedef struct GoTable GoTable;

typedef struct {
    uint64_t start, end;
    const char *name;
    uint32_t start_line; /* 0 before Go 1.20. */
    bool is_outermost, writes_sp;
    uint64_t record; /* Its place in the table. */
} GoFunction;

typedef struct {
    const char *name, *file;
    uint32_t line, start_line;
} GoCall;

bool elf_file_is_go(const ElfFile *file);

/* Borrows the file. NULL unless Go 1.18 or later built it. */
GoTable *go_table_new(const ElfFile *file);
void go_table_free(GoTable *table);

bool go_table_function(const GoTable *table, uint64_t address, GoFunction *ret);

/* How far the stack pointer is from where it was at entry, and the address up to which that holds.
 * False for C code. */
bool go_table_frame_size(const GoTable *table, const GoFunction *function, uint64_t address,
                         int32_t *ret, uint64_t *ret_end);

/* Innermost first; the last is the function itself. Gives how many there are. */
unsigned go_table_calls(const GoTable *table, const GoFunction *function, uint64_t address,
                        GoCall *ret, unsigned room);
