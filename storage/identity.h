/* Who took a sample, as the text that filters are matched against and labels are made from. */
#pragma once

#include "storage/segment.h"

/* The fields that belong to a Program, rather than to one of its processes or threads. */
#define PROGRAM_FIELDS                                                                             \
    (FIELD_BIT(FIELD_COMM) | FIELD_BIT(FIELD_EXE) | FIELD_BIT(FIELD_BUILD_ID) |                    \
     FIELD_BIT(FIELD_USER) | FIELD_BIT(FIELD_UNIT) | FIELD_BIT(FIELD_CONTAINER) |                  \
     FIELD_BIT(FIELD_POD) | FIELD_BIT(FIELD_NAMESPACE))

/* It points into itself and into the segment, so it is not to be copied or kept. */
typedef struct {
    const char *values[N_STORED_FIELDS]; /* Empty if unknown. */
    const char *others[N_STORED_FIELDS]; /* The second spelling that selection_accepts() takes. */
    char digits[N_STORED_FIELDS][24];
} Identity;

/* Fills in at least the `fields`. */
void identity_of_actor(Identity *identity, const Segment *segment, uint32_t actor, uint16_t cpu,
                       uint32_t fields);
bool identity_is_selected(const Identity *identity, const Selection *selection);
