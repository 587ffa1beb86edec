/* The `samples` virtual table: one row for each stored stack of each series of each bucket. */
#pragma once

#include "profile/selection.h"
#include "storage/database.h"
#include "storage/sql_shape.h"

/* Gives SQLite's result. `db` and `within` are borrowed until the connection closes, and failures
 * in reading are left in `db`. */
int samples_table_register(sqlite3 *sqlite, Db *db, const Selection *within, SqlShape shape);

/* Their names, separated by commas. */
const char *samples_table_columns(void);
