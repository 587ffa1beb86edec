/* Queries, and a small history to put them to. */
#pragma once

#include "query/query.h"
#include "tests/fuzz/fuzz.h"

/* In the current directory. */
#define FUZZ_DB "fuzz.db"

/* Makes FUZZ_DB a history with every tier and table in use, and gives its bytes. */
GBytes *fuzz_make_history(void);
void fuzz_remove_db(void);

/* `request` is a command, then a line of NAME=VALUE for each parameter. Checks that the answer is
 * well formed, and gives its body; NULL if it was refused. */
GBytes *fuzz_ask(const char *request, QuerySource source);
/* One of a few requests that between them read all that is stored. */
const char *fuzz_request(unsigned number);
bool fuzz_is_answered(const char *request, QuerySource source);
