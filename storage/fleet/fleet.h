/* Many hosts' histories in ClickHouse.
 *
 * Hosts only insert, and every row has a key that a resend repeats: a ReplacingMergeTree, read with
 * FINAL, then counts it once. A materialized view would count each resend, so hosts make the coarse
 * tier themselves, from their own store. Stacks and frames are dictionaries keyed by content.
 *
 * A cell is one host's hour. It is the unit of sharding, and a query reads each cell from one tier.
 * All SQL here runs on ClickHouse 18.16 and on current versions. */
#pragma once

#include "common/clock.h"
#include "storage/fleet/remote.h"
#include "storage/reader.h"

typedef enum { FLEET_FINE, FLEET_COARSE, N_FLEET_TIERS } FleetTier;

static inline const char *fleet_tier_name(FleetTier tier) {
    return tier == FLEET_FINE ? "10s" : "1h";
}

static inline int64_t fleet_tier_period(FleetTier tier) {
    return tier == FLEET_FINE ? CHUNK_BUCKET_SECONDS * SECOND : HOUR;
}

/* A cell's number is its hour, counted from the epoch, above this many bits of its host's hash. */
#define FLEET_CELL_SHIFT 40
/* Dictionaries are kept by the week, so that retention can drop them whole. */
#define FLEET_DICTIONARY_PERIOD (7 * DAY)
/* The fields that a host knows about its samples. */
#define FLEET_PROCESS_FIELDS (FIELD_BIT(FIELD_TID) - 1)

/* The field's column, such as "build_id". */
const char *fleet_column(Field field);

typedef struct {
    const char *cluster; /* NULL for a single server. */
    int64_t retention[N_FLEET_TIERS];
} FleetLayout;

/* The retention that fleet_init() was last given, or else the usual one. */
int fleet_retention(Remote *server, int64_t ret[N_FLEET_TIERS], GError **error);

/* Creates what is missing and applies the retention; appends lines for the user to `report`. */
int fleet_init(Remote *server, const FleetLayout *layout, GString *report, GError **error);

/* These are as store_reader_info(), store_reader_select() and store_reader_sql(). Each fails if a
 * shard does not answer. */
int fleet_info(Remote *server, StoreInfo *ret, GError **error);
int fleet_select(Remote *server, const Selection *selection, ProfileSpan history, Profile **ret,
                 GError **error);
int fleet_sql(Remote *server, const char *sql, const Selection *within, SqlRowHandler *handler,
              void *data, GError **error);
