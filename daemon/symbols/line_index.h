/* The lines and inlined calls of compilation units, in a form that needs no DWARF. */
#pragma once

#include "daemon/symbols/name_source.h"
#include "daemon/symbols/packed_ranges.h"

typedef struct LineIndex LineIndex;

typedef struct {
    PackedRun run;
    uint32_t first_call;
} IndexedUnit;

LineIndex *line_index_new(void);
void line_index_free(LineIndex *index);

/* `unit` has the line table and `tree` the functions: the same, unless the unit is split. */
IndexedUnit line_index_add(LineIndex *index, Dwarf_Die *unit, Dwarf_Die *tree);
/* No more units will come: frees what only adding needs. */
void line_index_seal(LineIndex *index);

/* Keeps the name of the real function if the place has one. */
void line_index_describe(LineIndex *index, IndexedUnit unit, uint64_t address, Place *place);

/* As packed_ranges_rest(). */
size_t line_index_rest(LineIndex *index);
