#pragma once

#include "storage/bucket.h"

/* As store_reader_chunk(), inside the caller's transaction. NULL after a failure. */
Chunk *read_chunk(Db *db, int64_t number);
