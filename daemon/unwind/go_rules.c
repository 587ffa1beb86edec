#include "daemon/unwind/go_rules.h"

static void add_step(Rule *rule, Recovery how, uint8_t target, uint8_t base, int32_t offset) {
    rule->steps[rule->n_recovered++] = (RuleStep){how, target, base, 0, offset};
}

static Rule rule_for_frame(int32_t size) {
    const int32_t word = sizeof(Word);
    Rule rule = {.kind = RULE_STEP, .cfa_register = REG_SP, .cfa_offset = size};
#ifdef ARCH_HAS_LINK_REGISTER
    if (size == 0)
        add_step(&rule, VALUE_OF_REGISTER, REG_PC, REG_LR, 0);
    else
        add_step(&rule, SAVED_AT_REGISTER, REG_PC, REG_SP, 0);
    (void)word;
#else
    rule.cfa_offset += word;
    add_step(&rule, SAVED_AT_CFA, REG_PC, 0, -word);
    if (size > 0)
        add_step(&rule, SAVED_AT_CFA, REG_FP, 0, -2 * word);
#endif
    return rule;
}

/* On AArch64 the record lies just below the frame, so only its size tells where the caller's is. */
static Rule rule_by_frame_pointer(int32_t size) {
#ifdef __aarch64__
    Rule rule = {.kind = RULE_STEP, .cfa_register = REG_FP, .cfa_offset = size + 8};
    add_step(&rule, SAVED_AT_REGISTER, REG_FP, REG_FP, 0);
    add_step(&rule, SAVED_AT_REGISTER, REG_PC, REG_FP, 8);
    return rule;
#else
    return (Rule){.kind = RULE_FRAME_POINTER};
#endif
}

static bool is_named(const GoFunction *function, const char *name) {
    return g_str_has_prefix(function->name, "runtime.") &&
           g_str_equal(function->name + strlen("runtime."), name);
}

/* A function that sets the stack pointer has no rule that holds throughout. Each of these is what
 * holds when there is no goroutine to go back to. */
static void allow_for_switch(const GoFunction *function, int32_t size, Rule *rule) {
    /* The scheduler and the growing of stacks never return to their callers. */
    if (is_named(function, "mcall")) {
        *rule = (Rule){.kind = RULE_OUTERMOST};
    } else if (is_named(function, "morestack")) {
        *rule = (Rule){.kind = RULE_OUTERMOST, .flags = RULE_SWITCHES_STACK | RULE_SAVES_GOROUTINE};
    } else if (is_named(function, "systemstack") || is_named(function, "asmcgocall")) {
        rule->flags = RULE_SWITCHES_STACK | RULE_SAVES_GOROUTINE;
    } else if (size > 0 && !is_named(function, "cgocallback")) { /* That one forges a frame. */
        *rule = rule_by_frame_pointer(size);
        rule->flags = RULE_SWITCHES_STACK;
    }
}

bool go_rule(const GoTable *table, uint64_t address, Rule *ret, uint64_t *ret_end) {
    GoFunction function;
    int32_t size;
    if (!table || !go_table_function(table, address, &function))
        return false;
    /* Before Go 1.21 a goroutine is saved at that function's very start, and a return address is
     * looked up by the byte before it. */
    GoFunction next;
    if (address + 1 == function.end && go_table_function(table, function.end, &next) &&
        is_named(&next, "systemstack_switch"))
        function = next;
    if (!go_table_frame_size(table, &function, MAX(address, function.start), &size, ret_end)) {
        /* Padding, which other tables need not be opened for. */
        *ret = (Rule){.kind = RULE_NONE};
        bool is_padding = go_table_frame_size(table, &function, function.start, &size, ret_end);
        *ret_end = function.end - 1;
        return is_padding;
    }
    *ret_end = address < function.start ? function.start : MIN(*ret_end, function.end - 1);
    *ret = rule_for_frame(size);
    if (function.is_outermost)
        *ret = (Rule){.kind = RULE_OUTERMOST};
    else if (function.writes_sp)
        allow_for_switch(&function, size, ret);
    else if (is_named(&function, "asyncPreempt"))
        ret->flags = RULE_SIGNAL_FRAME;
    else if (is_named(&function, "systemstack_switch"))
        ret->flags = RULE_PLACEHOLDER;
    return true;
}
