/* Each distinct string once, under a small dense number. Number 0 is the empty string. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef uint32_t StringId;
typedef struct StringPool StringPool;

StringPool *string_pool_new(void);
void string_pool_free(StringPool *pool);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StringPool, string_pool_free)

/* NULL counts as the empty string. */
StringId string_pool_add(StringPool *pool, const char *text);
/* Valid as long as the pool. */
const char *string_pool_get(const StringPool *pool, StringId id);
uint32_t string_pool_length(const StringPool *pool);
