#include "daemon/unwind/cfi_rules.h"

#include <dwarf.h>
#include <glib.h>

static bool fits(Dwarf_Word number) {
    return (int64_t)number == (int32_t)number;
}

/* An operation that names a register: its number, or -1. */
static int register_operand(const Dwarf_Op *op, Dwarf_Word *ret_offset) {
    Dwarf_Word number = op->number;
    *ret_offset = 0;
    if (op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31) {
        number = op->atom - DW_OP_breg0;
        *ret_offset = op->number;
    } else if (op->atom == DW_OP_bregx) {
        *ret_offset = op->number2;
    } else if (op->atom >= DW_OP_reg0 && op->atom <= DW_OP_reg31) {
        number = op->atom - DW_OP_reg0;
    } else if (op->atom != DW_OP_regx) {
        return -1;
    }
    return number < N_REGS && fits(*ret_offset) ? (int)number : -1;
}

/* libdw describes a register as [CFA] [register] [+ constant] [is the value]. */
static bool translate_recovery(const Dwarf_Op *ops, size_t n_ops, RuleStep *step) {
    const Dwarf_Op *end = ops + n_ops;
    bool is_value = end[-1].atom == DW_OP_stack_value;
    end -= is_value;
    bool from_cfa = ops < end && ops->atom == DW_OP_call_frame_cfa;
    ops += from_cfa;
    Dwarf_Word offset = 0;
    int base = ops < end ? register_operand(ops, &offset) : -1;
    if (base >= 0) {
        is_value |=
            ops->atom == DW_OP_regx || (ops->atom >= DW_OP_reg0 && ops->atom <= DW_OP_reg31);
        ops++;
    }
    if (ops < end && ops->atom == DW_OP_plus_uconst)
        offset += (ops++)->number;
    if (base >= 0)
        step->how = is_value ? VALUE_OF_REGISTER : SAVED_AT_REGISTER;
    else
        step->how = is_value ? VALUE_OF_CFA : SAVED_AT_CFA;
    step->base = MAX(base, 0);
    step->offset = (int32_t)offset;
    return ops == end && (from_cfa || base >= 0) && fits(offset);
}

static bool translate_operation(const Dwarf_Op *op, RuleStep *step) {
    Dwarf_Word number = op->number;
    int base = register_operand(op, &number);
    *step = (RuleStep){.how = op->atom};
    if (base >= 0) {
        step->how = DW_OP_bregx;
        step->base = base;
    } else if (op->atom >= DW_OP_lit0 && op->atom <= DW_OP_lit31) {
        step->how = DW_OP_consts;
        number = op->atom - DW_OP_lit0;
    } else {
        if (op->atom >= DW_OP_const1u && op->atom <= DW_OP_consts)
            step->how = DW_OP_consts;
        number = op->number;
    }
    step->offset = (int32_t)number;
    return fits(number);
}

static RuleKind translate_registers(Dwarf_Frame *frame, int return_column, Rule *rule) {
    for (int target = 0; target < N_REGS; target++) {
        int column = target == REG_PC ? return_column : target;
        Dwarf_Op storage[3], *ops;
        size_t n_ops;
        if (dwarf_frame_register(frame, column, storage, &ops, &n_ops) < 0)
            return RULE_UNSUPPORTED;
        RuleStep step = {.target = target};
        if (n_ops == 0 && target != REG_PC)
            continue;
        if (n_ops == 0 && ops)
            return RULE_OUTERMOST;
        if (n_ops == 0 && (column == REG_PC || column >= N_REGS))
            return RULE_UNSUPPORTED;
        if (n_ops == 0)
            step = (RuleStep){.how = VALUE_OF_REGISTER, .target = target, .base = column};
        else if (!translate_recovery(ops, n_ops, &step))
            return RULE_UNSUPPORTED;
        if (target != REG_SP || step.how != VALUE_OF_CFA || step.offset != 0)
            rule->steps[rule->n_recovered++] = step;
    }
    return RULE_STEP;
}

/* On AArch64, the table of glibc's lazy resolver leaves out the 16 bytes that the PLT pushed. No
 * other function keeps its return address above its CFA. */
static void mend_resolver(Rule *rule) {
#ifdef __aarch64__
    const RuleStep *last = &rule->steps[MAX(rule->n_recovered, 1) - 1];
    if (!rule->flags && rule->n_recovered < N_REGS && last->target == REG_PC &&
        last->how == SAVED_AT_CFA && last->offset == 8)
        rule->steps[rule->n_recovered++] =
            (RuleStep){.how = VALUE_OF_CFA, .target = REG_SP, .offset = 16};
#endif
}

static RuleKind translate_cfa(Dwarf_Frame *frame, Rule *rule) {
    Dwarf_Op *ops;
    size_t n_ops;
    if (dwarf_frame_cfa(frame, &ops, &n_ops) < 0 || n_ops == 0 || n_ops > RULE_MAX_OPERATIONS)
        return RULE_UNSUPPORTED;
    RuleStep *steps = rule->steps + rule->n_recovered;
    for (size_t i = 0; i < n_ops; i++)
        if (!translate_operation(&ops[i], &steps[i]))
            return RULE_UNSUPPORTED;
    if (n_ops == 1 && steps->how == DW_OP_bregx) {
        rule->cfa_register = steps->base;
        rule->cfa_offset = steps->offset;
    } else {
        rule->n_operations = n_ops;
    }
    return RULE_STEP;
}

bool cfi_rule(Dwarf_CFI *cfi, uint64_t address, Rule *ret, uint64_t *ret_end) {
    g_autofree Dwarf_Frame *frame = NULL;
    if (!cfi || dwarf_cfi_addrframe(cfi, address, &frame) != 0)
        return false;
    /* The row's start is not asked for: libdw 0.188 gets it wrong after DW_CFA_restore_state. */
    Dwarf_Addr end;
    bool is_signal_frame;
    int return_column = dwarf_frame_info(frame, NULL, &end, &is_signal_frame);
    *ret = (Rule){.flags = is_signal_frame ? RULE_SIGNAL_FRAME : 0};
    ret->kind = translate_registers(frame, return_column, ret);
    mend_resolver(ret);
    if (ret->kind == RULE_STEP)
        ret->kind = translate_cfa(frame, ret);
    if (ret->kind != RULE_STEP)
        *ret = (Rule){.kind = ret->kind};
    *ret_end = end;
    return true;
}
