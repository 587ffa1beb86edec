#pragma once

#include "storage/database.h"
#include "storage/reader.h"

/* As store_reader_sql(), inside the caller's transaction. Failures other than the handler's are
 * left in `db`. */
int sql_run(Db *db, const char *sql, const Selection *within, SqlRowHandler *handler, void *data,
            GError **error);
