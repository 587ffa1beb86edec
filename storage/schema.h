/* The tables of the format, which docs/storage.md describes. */
#pragma once

#include "storage/database.h"

enum { SCHEMA_VERSION = 1, SCHEMA_PAGE_SIZE = 2048 };

#define DEFAULT_EVENT "cpu-clock"

typedef enum { TIER_10S, TIER_1M, TIER_1H, N_TIERS } Tier;

static inline int64_t tier_period(Tier tier) {
    return tier == TIER_10S ? 10 * SECOND : tier == TIER_1M ? MINUTE : HOUR;
}

/* A bucket's ID is its segment's, then a serial number; a segment's ID is its tier's, then a serial
 * number. The finest tier comes last, so that the daemon's commits append to their tables. */
enum { BUCKET_SERIAL_BITS = 16, SEGMENT_SERIAL_BITS = 32 };
#define FIRST_SEGMENT(tier) ((int64_t)(TIER_1H - (tier)) << SEGMENT_SERIAL_BITS)
#define LAST_SEGMENT(tier) (FIRST_SEGMENT(tier) + (INT64_C(1) << SEGMENT_SERIAL_BITS) - 1)
#define FIRST_BUCKET(segment) ((int64_t)(segment) << BUCKET_SERIAL_BITS)
#define LAST_BUCKET(segment) (FIRST_BUCKET((segment) + 1) - 1)

/* Looks at the file's header without SQLite's help, so that nothing is created beside a file that
 * is then refused. An empty file passes. Gives whether the header says that a WAL is in use. */
bool schema_check_header(Db *db);
/* Refuses any tables but exactly these, so a file cannot bring SQL of its own. */
bool schema_check(Db *db);
bool schema_is_empty(Db *db);
void schema_create(Db *db, bool recording);
/* Reads the whole file, looking for damage. */
void schema_check_contents(Db *db);
