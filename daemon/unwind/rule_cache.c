#include "daemon/unwind/rule_cache.h"

#include <glib.h>
#include <xxhash.h>

#include "common/table.h"

enum { MAX_BYTES = 12 << 20, BYTES_PER_RULE = 96, RECENT_BITS = 14 };

typedef struct {
    uint64_t image, question;
    uint32_t first_row, n_rows; /* No rows: asked, not yet answered. */
} Answer;

struct RuleCache {
    Table answers;
    GArray *rows;     /* Of uint32_t: a rule's number above the position at which it starts. */
    GPtrArray *rules; /* A few thousand distinct ones serve all programs. */
    GHashTable *numbers;
    RecentRule *recent;
};

static guint hash_rule(gconstpointer rule) {
    return (guint)XXH3_64bits(rule, rule_size((const Rule *)rule));
}

static gboolean rules_equal(gconstpointer a, gconstpointer b) {
    return memcmp(a, b, RULE_HEAD_SIZE) == 0 && memcmp(a, b, rule_size((const Rule *)a)) == 0;
}

RuleCache *rule_cache_new(void) {
    RuleCache *cache = g_new(RuleCache, 1);
    *cache =
        (RuleCache){TABLE_OF(Answer, first_row), g_array_new(FALSE, FALSE, sizeof(uint32_t)),
                    g_ptr_array_new_with_free_func(g_free),
                    g_hash_table_new(hash_rule, rules_equal), g_new0(RecentRule, 1 << RECENT_BITS)};
    return cache;
}

void rule_cache_clear(RuleCache *cache) {
    table_clear(&cache->answers);
    g_free(g_array_steal(cache->rows, NULL));
    g_hash_table_remove_all(cache->numbers);
    memset(cache->recent, 0, sizeof(RecentRule) << RECENT_BITS);
    g_ptr_array_set_size(cache->rules, 0);
}

void rule_cache_free(RuleCache *cache) {
    if (!cache)
        return;
    table_clear(&cache->answers);
    g_array_unref(cache->rows);
    g_hash_table_unref(cache->numbers);
    g_ptr_array_unref(cache->rules);
    g_free(cache->recent);
    g_free(cache);
}

size_t rule_cache_bytes(const RuleCache *cache) {
    return table_bytes(&cache->answers) + cache->rows->len * sizeof(uint32_t) +
           (size_t)cache->rules->len * BYTES_PER_RULE;
}

const Rule *rule_cache_find(const RuleCache *cache, uint64_t image, uint64_t question,
                            unsigned position) {
    uint32_t number = table_find(&cache->answers, &(Answer){.image = image, .question = question});
    const Answer *answer = number == TABLE_NONE ? NULL : table_at(&cache->answers, Answer, number);
    if (!answer || answer->n_rows == 0)
        return NULL;
    const uint32_t *row = &g_array_index(cache->rows, uint32_t, answer->first_row);
    for (uint32_t left = answer->n_rows; left > 1; left -= left / 2)
        if (row[left / 2] % RULE_WINDOW_SIZE <= position)
            row += left / 2;
    return g_ptr_array_index(cache->rules, *row >> RULE_WINDOW_BITS);
}

RecentRule *rule_cache_recent(RuleCache *cache, uint32_t key_number, uint32_t place) {
    uint64_t key = (uint64_t)key_number << 32 | place;
    return &cache->recent[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - RECENT_BITS)];
}

bool rule_cache_claim(RuleCache *cache, uint64_t image, uint64_t question) {
    uint32_t n_before = cache->answers.length;
    return table_intern(&cache->answers, &(Answer){.image = image, .question = question}) ==
           n_before;
}

static bool read_rule(Cursor *reply, Rule *rule) {
    if (!cursor_copy(reply, rule, RULE_HEAD_SIZE) || rule->kind >= N_RULE_KINDS ||
        rule->cfa_register >= N_REGS || rule->n_recovered > N_REGS ||
        rule->n_operations > RULE_MAX_OPERATIONS ||
        !cursor_copy(reply, rule->steps, rule_size(rule) - RULE_HEAD_SIZE))
        return false;
    for (unsigned i = 0; i < (unsigned)rule->n_recovered + rule->n_operations; i++) {
        const RuleStep *step = &rule->steps[i];
        if (step->base >= N_REGS || step->target >= N_REGS ||
            (i < rule->n_recovered && step->how >= N_RECOVERIES))
            return false;
    }
    return true;
}

static uint32_t intern_rule(RuleCache *cache, const Rule *rule) {
    gpointer number;
    if (!g_hash_table_lookup_extended(cache->numbers, rule, NULL, &number)) {
        Rule *copy = g_memdup2(rule, rule_size(rule));
        number = GUINT_TO_POINTER(cache->rules->len);
        g_ptr_array_add(cache->rules, copy);
        g_hash_table_insert(cache->numbers, copy, number);
    }
    return GPOINTER_TO_UINT(number);
}

bool rule_cache_add(RuleCache *cache, uint64_t image, uint64_t question, Cursor *reply) {
    if (rule_cache_bytes(cache) > MAX_BYTES)
        rule_cache_clear(cache);
    uint32_t n_rows, first_row = cache->rows->len;
    if (!cursor_read(reply, &n_rows) || n_rows == 0 || n_rows > RULE_WINDOW_SIZE)
        return false;
    for (uint32_t i = 0; i < n_rows; i++) {
        uint16_t start;
        Rule rule;
        if (!cursor_read(reply, &start) || start >= RULE_WINDOW_SIZE || !read_rule(reply, &rule))
            return false;
        uint32_t row = intern_rule(cache, &rule) << RULE_WINDOW_BITS | start;
        g_array_append_val(cache->rows, row);
    }
    Answer answer = {image, question, first_row, n_rows};
    uint32_t number = table_intern(&cache->answers, &answer);
    *table_at(&cache->answers, Answer, number) = answer;
    return true;
}
