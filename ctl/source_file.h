/* Source text beside the shares of its lines. It is read here, with the caller's privileges. */
#pragma once

#include <jansson.h>

#include "ctl/command.h"

/* --source-dir and --tz. */
extern const Parameter source_options[];

typedef struct {
    char *text;     /* Printable. */
    double percent; /* Of the function; 0 for a line with no samples, a heading or a remark. */
} ListingLine;

#define LISTING_HEADING "  TOTAL    SELF   LINE"

/* The ListingLines for an answer of the annotate query. */
GArray *source_listing(const Invocation *invocation, const json_t *answer);
