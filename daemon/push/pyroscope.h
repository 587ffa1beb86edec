/* Pyroscope's push API: a pprof for each service, in JSON. */
#pragma once

#include "storage/fleet/batch.h"

typedef struct {
    const char *tenant; /* Or NULL. */
    /* Pyroscope would count a resend, so a retry passes over the requests that it has taken. */
    unsigned n_requests, n_accepted;
} Pyroscope;

#define PYROSCOPE_FIELDS                                                                           \
    (FIELD_BIT(FIELD_COMM) | FIELD_BIT(FIELD_EXE) | FIELD_BIT(FIELD_UNIT) |                        \
     FIELD_BIT(FIELD_CONTAINER) | FIELD_BIT(FIELD_POD) | FIELD_BIT(FIELD_NAMESPACE))

/* The profile has DETAIL_LINES and PYROSCOPE_FIELDS. -EBADMSG if some of it is refused for good. */
int pyroscope_push(Remote *server, Pyroscope *state, const FleetOrigin *origin,
                   const Profile *profile, GError **error);
