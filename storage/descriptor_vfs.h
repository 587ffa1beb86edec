#pragma once

#include "storage/database.h"

/* A database in a file that may have no name: with no locks, journal or WAL. The descriptor is
 * borrowed until db_free(). `path` is what messages call it. */
Db *db_open_descriptor(int fd, const char *path, int flags);
