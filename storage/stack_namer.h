/* Turns a segment's stacks of (image, offset) into a profile's stacks of named functions. */
#pragma once

#include "storage/segment.h"

typedef struct StackNamer StackNamer;

/* Both are borrowed. The selection gives the detail, the kind of names and the function filter. */
StackNamer *stack_namer_new(Db *db, Profile *profile, const Selection *selection);
void stack_namer_free(StackNamer *namer);

/* Moves on to another segment, or back to the same after the profile's nodes have been cleared. */
void stack_namer_use(StackNamer *namer, const Segment *segment);

/* Says that this stack will be asked for. Frames are named many at a time, in the pages' order. */
void stack_namer_expect(StackNamer *namer, uint32_t leaf);
/* The profile's node for an expected stack. */
uint32_t stack_namer_node(StackNamer *namer, uint32_t leaf);
/* Whether the stack of the profile's node passes the selection's function filter. */
bool stack_namer_selects(const StackNamer *namer, uint32_t node);
