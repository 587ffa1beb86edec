/* The worker's answers, by (image, question). Memory follows hot code; at its budget the cache
 * starts again from nothing. */
#pragma once

#include <stdbool.h>

#include "common/cursor.h"
#include "daemon/unwind/rule.h"

typedef struct RuleCache RuleCache;

RuleCache *rule_cache_new(void);
void rule_cache_free(RuleCache *cache);
void rule_cache_clear(RuleCache *cache);
size_t rule_cache_bytes(const RuleCache *cache);

/* The rule at `position` within the answer, valid until the cache is cleared; or NULL. */
const Rule *rule_cache_find(const RuleCache *cache, uint64_t image, uint64_t question,
                            unsigned position);

/* The rules of the very addresses that were last looked up, in one read of memory where an answer
 * takes four: batches come a second apart, and find the CPU's caches cold. */
typedef struct {
    uint32_t key_number;
    uint32_t place; /* Whatever tells the lookups in a file apart. */
    const Rule *rule;
} RecentRule;
/* Where that lookup is, if anywhere; the caller may fill it in. */
RecentRule *rule_cache_recent(RuleCache *cache, uint32_t key_number, uint32_t place);

/* True the first time only, so that each question is asked once. */
bool rule_cache_claim(RuleCache *cache, uint64_t image, uint64_t question);

/* Reads one answer from the worker's reply; false if it is malformed. */
bool rule_cache_add(RuleCache *cache, uint64_t image, uint64_t question, Cursor *reply);
