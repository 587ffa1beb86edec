#include "daemon/unwind/step.h"

#include <dwarf.h>

/* Further than this from the copy, an address is on another stack. */
enum { MAX_FRAME_SIZE = 16 << 20 };
/* Beneath the stack pointer; plain capture leaves it out. */
enum { RED_ZONE = 128 };

static StackEnd why_unreadable(const Stack *stack, Word address) {
    if (stack->start == stack->end || stack->start - address - 1 < RED_ZONE)
        return STACK_CUT_UNREADABLE;
    if (address < stack->end - sizeof(Word) || address - stack->start > MAX_FRAME_SIZE)
        return STACK_CUT_BAD_FRAME;
    return stack->capped ? STACK_CUT_SIZE_LIMIT : STACK_CUT_UNREADABLE;
}

static bool combine(uint8_t operation, Word a, Word b, Word *ret) {
    switch (operation) {
    case DW_OP_plus:
        *ret = a + b;
        return true;
    case DW_OP_minus:
        *ret = a - b;
        return true;
    case DW_OP_mul:
        *ret = a * b;
        return true;
    case DW_OP_and:
        *ret = a & b;
        return true;
    case DW_OP_or:
        *ret = a | b;
        return true;
    case DW_OP_shl:
        *ret = b < 8 * sizeof(Word) ? a << b : 0;
        return true;
    case DW_OP_ge:
        *ret = (intptr_t)a >= (intptr_t)b;
        return true;
    default:
        return false;
    }
}

static StackEnd evaluate_cfa(const Rule *rule, const Stack *stack, const Registers *registers,
                             Word *ret) {
    Word values[RULE_MAX_OPERATIONS] = {0};
    unsigned depth = 0;
    for (unsigned i = 0; i < rule->n_operations; i++) {
        const RuleStep *operation = &rule->steps[rule->n_recovered + i];
        Word number = (Word)(intptr_t)operation->offset;
        if (operation->how == DW_OP_consts) {
            values[depth++] = number;
        } else if (operation->how == DW_OP_bregx) {
            values[depth++] = registers->value[operation->base] + number;
        } else if (operation->how == DW_OP_plus_uconst && depth >= 1) {
            values[depth - 1] += number;
        } else if (operation->how == DW_OP_deref && depth >= 1) {
            if (!stack_read(stack, values[depth - 1], &values[depth - 1]))
                return why_unreadable(stack, values[depth - 1]);
        } else if (depth >= 2 && combine(operation->how, values[depth - 2], values[depth - 1],
                                         &values[depth - 2])) {
            depth--;
        } else {
            return STACK_CUT_NO_UNWIND_INFO;
        }
    }
    *ret = values[depth - 1];
    return STACK_WHOLE;
}

#ifdef __aarch64__
/* A frame record may lie anywhere in its frame, so a step by it leaves the stack pointer too low.
 * The link register, which has no meaning in a caller, then holds this. */
enum { SP_IS_INEXACT = 1 };

/* The caller's own record is where its rule says that it saved the frame pointer. */
static void correct_stack_pointer(const Rule *rule, Registers *registers) {
    for (const RuleStep *step = rule->steps; step < rule->steps + rule->n_recovered; step++) {
        bool is_from_sp = (step->how == SAVED_AT_CFA && rule->cfa_register == REG_SP) ||
                          (step->how == SAVED_AT_REGISTER && step->base == REG_SP);
        if (step->target == REG_FP && is_from_sp)
            registers->value[REG_SP] = registers->value[REG_FP] - step->offset -
                                       (step->how == SAVED_AT_CFA ? rule->cfa_offset : 0);
    }
}
#endif

StackEnd step_by_rule(const Rule *rule, const Stack *stack, bool interrupted,
                      Registers *registers) {
    const Word *old = registers->value;
#ifdef __aarch64__
    if (!interrupted && old[REG_LR] == SP_IS_INEXACT)
        correct_stack_pointer(rule, registers);
#endif
    Word cfa = old[rule->cfa_register] + (Word)(intptr_t)rule->cfa_offset;
    StackEnd end = rule->n_operations ? evaluate_cfa(rule, stack, registers, &cfa) : STACK_WHOLE;
    if (end != STACK_WHOLE)
        return end;

    Registers caller = *registers;
    caller.value[REG_SP] = cfa;
    caller.value[REG_PC] = 0;
    for (const RuleStep *step = rule->steps; step < rule->steps + rule->n_recovered; step++) {
        bool from_cfa = step->how == SAVED_AT_CFA || step->how == VALUE_OF_CFA;
        Word value = (from_cfa ? cfa : old[step->base]) + (Word)(intptr_t)step->offset;
        if (step->how == VALUE_OF_CFA || step->how == VALUE_OF_REGISTER)
            caller.value[step->target] = value;
        /* An epilogue's table may still list what it has popped; the register holds that again. */
        else if (!stack_read(stack, value, &caller.value[step->target]) &&
                 !(interrupted && step->target != REG_PC && value < old[REG_SP]))
            return why_unreadable(stack, value);
    }

    Word sp = caller.value[REG_SP];
    bool is_signal = rule->flags & RULE_SIGNAL_FRAME;
    if (!is_signal && (sp < old[REG_SP] || (sp == old[REG_SP] && !interrupted)))
        return STACK_CUT_BAD_FRAME;
    caller.value[REG_PC] = code_address(caller.value[REG_PC]);
#ifdef ARCH_HAS_LINK_REGISTER
    if (!is_signal)
        caller.value[REG_LR] = 0; /* The call overwrote it. */
#endif
    if (is_signal && (sp < old[REG_SP] || sp - old[REG_SP] > MAX_FRAME_SIZE ||
                      (sp >= stack->end && !stack->capped)))
        return STACK_CUT_SWITCHED_STACK;
    *registers = caller;
    return STACK_WHOLE;
}

StackEnd step_by_frame_pointer(const Stack *stack, StackEnd otherwise, Registers *registers) {
#ifdef __arm__
    /* Compilers, and ARM and Thumb code, each lay the record out differently. */
    return otherwise;
#else
    Word record = registers->value[REG_FP], caller_record, return_address;
    if (record < registers->value[REG_SP])
        return otherwise;
    if (!stack_read(stack, record, &caller_record) ||
        !stack_read(stack, record + sizeof(Word), &return_address))
        return why_unreadable(stack, record) == STACK_CUT_SIZE_LIMIT ? STACK_CUT_SIZE_LIMIT
                                                                     : otherwise;
    registers->value[REG_FP] = caller_record;
    registers->value[REG_SP] = record + 2 * sizeof(Word);
    registers->value[REG_PC] = code_address(return_address);
#ifdef __aarch64__
    registers->value[REG_LR] = SP_IS_INEXACT;
#endif
    return STACK_WHOLE;
#endif
}

StackEnd step_along_chain(const Stack *stack, StackEnd otherwise, Registers *registers) {
    Word return_address;
    if (!stack_read(stack, registers->value[REG_SP], &return_address))
        return otherwise;
    registers->value[REG_SP] += sizeof(uint64_t);
    registers->value[REG_PC] = code_address(return_address);
    return STACK_WHOLE;
}
