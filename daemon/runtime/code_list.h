/* For the rules worker: an index of a perf map or a jitdump file, which grows with the file. Names
 * stay in the file. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/channel.h"

/* The body of RULES_NAME_CODE is this, then CodeListQuestions; the first request for a list has
 * its descriptor. The reply is a CodeListReply, and if its state is CODE_LIST_READ, a
 * CodeListAnswer for each entry that had an address between the two sizes, the older first. The
 * first answer with each place is followed by its name, which ends with a NUL. Times are those of
 * samples. */
typedef struct {
    uint64_t is_jitdump;
    uint32_t least_size, most_size; /* Of the file at those samples, or CODE_LIST_WHOLE. */
} CodeListRequest;
#define CODE_LIST_WHOLE UINT32_MAX

typedef struct {
    uint64_t address;
    int64_t seen_at; /* The time of a sample that has it. */
} CodeListQuestion;

typedef struct {
    uint32_t question;
    uint32_t place; /* Of its name in the file. */
    int64_t since;  /* By then, the entry was surely there. */
} CodeListAnswer;

typedef enum {
    CODE_LIST_READ,
    CODE_LIST_BEHIND, /* So much was new that it must be asked again. */
    CODE_LIST_UNKNOWN,
} CodeListState;

typedef struct {
    uint32_t state;
    uint16_t goes_by_size;   /* An entry held from the file's passing its place until the next. */
    uint16_t seems_buffered; /* A dump that ends within a record, or where a block does. */
    int64_t newest_record;   /* The time of a dump's last record, or 0. */
} CodeListReply;

/* By the id of their requests. */
GHashTable *code_lists_new(void);
void code_lists_answer(GHashTable *lists, const Message *request, GByteArray *out);
