/* For the rules worker: an index of a perf map or a jitdump file, which grows with the file. Names
 * stay in the file. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/channel.h"

/* The body of RULES_NAME_CODE is this, then CodeListQuestions; the first request for a list has
 * its descriptor. The reply is a CodeListReply, and if its state is CODE_LIST_READ, for each
 * question a CodeListAnswer. The first answer with each place is followed by its name, which ends
 * with a NUL. Times are those of samples. */
typedef struct {
    uint64_t is_jitdump;
} CodeListRequest;

typedef struct {
    uint64_t address;
    int64_t seen_at; /* The time of a sample that has it. */
    uint64_t size;   /* Of the file at the last such sample, or CODE_LIST_WHOLE. */
} CodeListQuestion;
#define CODE_LIST_WHOLE UINT32_MAX

typedef struct {
    int64_t since;     /* From then on, the address has surely had its name. */
    uint32_t place;    /* Of that name in the file; 0 if there is none. */
    uint32_t is_sized; /* So too for a sample at which the file was longer than `place`. */
} CodeListAnswer;

typedef enum {
    CODE_LIST_READ,
    CODE_LIST_BEHIND, /* So much was new that it must be asked again. */
    CODE_LIST_UNKNOWN,
} CodeListState;

typedef struct {
    uint32_t state;
    uint32_t seems_buffered; /* A dump that ends within a record, or where a block does. */
    int64_t newest_record;   /* The time of a dump's last record, or 0. */
} CodeListReply;

/* By the id of their requests. */
GHashTable *code_lists_new(void);
void code_lists_answer(GHashTable *lists, const Message *request, GByteArray *out);
