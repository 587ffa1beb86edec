/* The tables that lead from a code object's instructions to its lines. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/cursor.h"

typedef struct {
    uint32_t end;  /* The run starts where the one before it ends. */
    uint32_t line; /* 0 for instructions that belong to none. */
} PythonLineRun;

/* Of PythonLineRun. Positions are bytes in 3.9, and instructions from 3.10 on. */
GArray *python_lines_decode(unsigned minor_version, Cursor table, uint32_t first_line);
