/* Which rows a Selection means: the tier to read each cell from, and conditions in SQL. */
#pragma once

#include "storage/fleet/clickhouse.h"
#include "storage/fleet/fleet.h"

typedef struct {
    Remote *server;
    const Selection *selection;
    ProfileSpan window;
    Attachments *attachments;
    /* Each is "TABLE FINAL", or NULL for a tier that has no part in the answer. */
    char *buckets[N_FLEET_TIERS], *series[N_FLEET_TIERS];
    /* For either table: the window and the hosts. */
    GString *scope[N_FLEET_TIERS];
    /* For series: the other filters but the event and the function, each after " AND". */
    GString *filters;
} Plan;

int plan_make(Remote *server, const Selection *selection, Plan *plan, GError **error);
/* Adds a condition on the event to the scope. */
void plan_choose_event(Plan *plan, const char *event);
void plan_clear(Plan *plan);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Plan, plan_clear)

typedef struct {
    uint64_t id;
    uint32_t node;        /* PROFILE_NO_NODE for a stack with no frames. */
    uint32_t is_selected; /* By the function filter. */
} FleetStack;

/* Fills in a table of FleetStacks that holds their IDs, and adds their nodes to the profile. */
int plan_name_stacks(const Plan *plan, Table *stacks, Profile *profile, GError **error);
