/* A host's profile as rows of the fleet's tables. */
#pragma once

#include "storage/fleet/fleet.h"

/* The stacks and frames that the server is known to have. It is of a fixed size, and forgets. */
typedef struct FleetMemory FleetMemory;
FleetMemory *fleet_memory_new(void); /* Free it with g_free(). */

/* Sending the same chunks again under the same origin replaces their rows. */
typedef struct {
    uint64_t source; /* Tells apart histories whose chunks have the same numbers. */
    const char *host, *labels;
    FleetTier tier;
    int64_t last_chunk;
} FleetOrigin;

/* The profile has DETAIL_LINES, FLEET_PROCESS_FIELDS and the tier's period as its step. */
int fleet_push(Remote *server, FleetMemory *memory, const FleetOrigin *origin,
               const Profile *profile, GError **error);
