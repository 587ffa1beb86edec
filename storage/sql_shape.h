/* What can be told of a user's statement from its words. When in doubt, the answers are false. */
#pragma once

#include <stdbool.h>

typedef struct {
    /* It gives the same answer if rows that differ only in `count`, `weight` and the columns that
     * it does not read are first added up. */
    bool only_sums;
    bool has_or;
} SqlShape;

SqlShape sql_shape(const char *sql);
