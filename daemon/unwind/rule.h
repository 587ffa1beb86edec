/* How to step from a frame to its caller, and how the sampler asks the worker for that. */
#pragma once

#include <stdint.h>

#include "daemon/unwind/arch.h"

typedef enum {
    RULE_NONE,          /* No table covers the address. */
    RULE_STEP,          /* The CFA is cfa_register + cfa_offset, or what the operations leave. */
    RULE_OUTERMOST,     /* The thread's first function. */
    RULE_FRAME_POINTER, /* Nothing is known of the code: try the frame pointer. */
    RULE_UNSUPPORTED,   /* A table covers it, in terms that cannot be followed. */
    N_RULE_KINDS,
} RuleKind;

enum {
    RULE_SIGNAL_FRAME = 1, /* The caller was interrupted, so its address is exact. */
    RULE_NEVER_CALLED = 2, /* Its own address is exact: something put it where a call would. */
    RULE_AFTER_CLONE = 4,  /* Outermost in the new thread, where the system call returned 0. */
    RULE_MAY_BE_EARLY = 8, /* Wrong for a task that is in the kernel: see code_may_be_early(). */
    RULE_IF_GENERATED_CALLER = 16, /* Unless it leads to generated code, try the frame pointer. */
    RULE_SWITCHES_STACK = 32,      /* Go: the caller may be on a goroutine's stack, */
    RULE_SAVES_GOROUTINE = 64,     /* at the place that the goroutine has on record. */
    RULE_PLACEHOLDER = 128,        /* The function was never called, and is not shown. */
};

typedef enum {
    SAVED_AT_CFA,      /* In memory at CFA + offset. */
    SAVED_AT_REGISTER, /* In memory at base + offset. */
    VALUE_OF_CFA,      /* CFA + offset itself. */
    VALUE_OF_REGISTER, /* base + offset itself. */
    N_RECOVERIES,
} Recovery;

/* Either how register `target` is recovered, or one DWARF operation of the CFA's expression, in
 * which every constant is DW_OP_consts and every register DW_OP_bregx. */
typedef struct {
    uint8_t how, target, base, unused;
    int32_t offset;
} RuleStep;

enum { RULE_MAX_OPERATIONS = 24, RULE_MAX_STEPS = N_REGS + RULE_MAX_OPERATIONS };

/* Registers that no step recovers keep their values, and the caller's stack pointer is the CFA. */
typedef struct {
    uint8_t kind, flags, cfa_register, n_recovered, n_operations, unused[3];
    int32_t cfa_offset;
    RuleStep steps[RULE_MAX_STEPS]; /* Recoveries, then operations. Only those are sent or kept. */
} Rule;

#define RULE_HEAD_SIZE offsetof(Rule, steps)
#define rule_size(rule)                                                                            \
    (RULE_HEAD_SIZE + ((size_t)(rule)->n_recovered + (rule)->n_operations) * sizeof(RuleStep))

/* Rules come for aligned windows of a file, each found by one hash lookup. libdw runs a function's
 * table from its start for every row, so a larger window costs more than the misses it saves. */
enum { RULE_WINDOW_BITS = 5, RULE_WINDOW_SIZE = 1 << RULE_WINDOW_BITS };

/* A question is a window's offset, or RULE_ASK_CODE and the offset at which a frame that no table
 * covers will go on; its code is then read. */
#define RULE_ASK_CODE (UINT64_C(1) << 63)
#define RULE_ASK_AFTER_CALL (UINT64_C(1) << 62)

typedef struct {
    uint64_t file_number, question;
} RulesQuestion;

/* The message's id is the file's number. Replies come in the order of the requests. */
typedef enum {
    RULES_OPEN = 1,     /* With a descriptor -> RulesIdentity */
    RULES_ADD_DEBUG,    /* With a descriptor; ignored if its build ID differs -> nothing in it */
    RULES_ASK,          /* RulesQuestions -> for each a uint32_t count, then that many rows */
    RULES_CLOSE,        /* Not answered. */
    RULES_FIND_SYMBOLS, /* NUL-terminated names -> RulesSymbols */
    RULES_NAME_CODE,    /* See daemon/runtime/code_list.h. The id is the list's number. */
    RULES_CLOSE_CODE,   /* Not answered. */
} RulesMessage;

/* A row is a uint16_t, its start within the window, and a Rule. It ends where the next starts. */

/* What in a file is of interest to the language runtimes. */
enum { TRAIT_PYTHON = 1, TRAIT_GO = 2, TRAIT_OTHER_GO = 4, TRAIT_GENERATED = 8 };

typedef struct {
    int32_t error;        /* ENOEXEC: not ELF. */
    uint32_t wants_debug; /* Its own tables are few, so those of a debug file would matter. */
    uint32_t traits, code_stamp;
    char build_id[132];
    char debuglink[256];
} RulesIdentity;

enum { RULES_MAX_SYMBOLS = 48, RULES_MAX_SEGMENTS = 4 };

typedef struct {
    uint64_t address, size; /* The file's own address; 0 if it has no such symbol. */
} RulesSymbol;

typedef struct {
    uint64_t address, end_offset, offset;
} RulesSegment;

typedef struct {
    RulesSymbol symbols[RULES_MAX_SYMBOLS];
    RulesSegment code[RULES_MAX_SEGMENTS];
} RulesSymbols;
