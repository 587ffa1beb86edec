#include "tests/fuzz/foreign_arch.h"

#include "daemon/unwind/code_rules.h"
#include "tests/fuzz/foreign_code.h"

bool FOREIGN(has_rule)(Cursor file, uint64_t offset, bool after_call) {
    Rule rule;
    code_follows_system_call(file.at, file.left, offset);
    if (!code_rule(file.at, file.left, offset, after_call, &rule))
        return false;
    g_assert(rule.kind < N_RULE_KINDS && rule.cfa_register < N_REGS && rule.n_recovered <= N_REGS);
    for (unsigned i = 0; i < rule.n_recovered; i++)
        g_assert(rule.steps[i].base < N_REGS && rule.steps[i].target < N_REGS);
    return true;
}
