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

/* True the first time only, so that each question is asked once. */
bool rule_cache_claim(RuleCache *cache, uint64_t image, uint64_t question);

/* Reads one answer from the worker's reply; false if it is malformed. */
bool rule_cache_add(RuleCache *cache, uint64_t image, uint64_t question, Cursor *reply);
