/* For the rules worker: an index of a perf map or a jitdump file, which grows with the file. Names
 * stay in the file. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/channel.h"

/* The body of RULES_NAME_CODE is this, then uint64_t addresses; the first request for a list has
 * its descriptor. The reply is a byte, a CodeListState, and if that is CODE_LIST_READ a
 * NUL-terminated name for each address, empty where there is none or it is in doubt. */
typedef struct {
    uint64_t is_jitdump;
} CodeListRequest;

typedef enum {
    CODE_LIST_READ,
    CODE_LIST_BEHIND, /* So much was new that it must be asked again. */
    CODE_LIST_UNKNOWN,
} CodeListState;

/* By the id of their requests. */
GHashTable *code_lists_new(void);
void code_lists_answer(GHashTable *lists, const Message *request, GByteArray *out);
