/* The registers that unwinding follows, by their DWARF numbers. */
#pragma once

#include <elf.h>
#include <stdint.h>

/* PERF_REGISTERS selects what a perf sample carries; PERF_ORDER gives the number of each of those
 * in turn, and PT_REGS_ORDER of each word of the kernel's pt_regs. REG_NONE passes one over. */
#define REG_NONE 0xff

#if defined(__x86_64__)
#define ARCH_MACHINE EM_X86_64
enum { REG_AX = 0, REG_FP = 6, REG_SP = 7, REG_PC = 16, N_REGS = 17 };
#define PERF_REGISTERS 0xff01ffULL
#define PERF_ORDER 0, 3, 2, 1, 4, 5, REG_FP, REG_SP, REG_PC, 8, 9, 10, 11, 12, 13, 14, 15
#define PT_REGS_ORDER                                                                              \
    15, 14, 13, 12, REG_FP, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, REG_NONE, REG_PC, REG_NONE, REG_NONE,  \
        REG_SP
#define PT_REGS_IS_COMPAT(words) (((words)[17] & 0xffff) == 0x23)

#elif defined(__aarch64__)
#define ARCH_MACHINE EM_AARCH64
#define ARCH_HAS_LINK_REGISTER 1
enum { REG_FP = 29, REG_LR = 30, REG_SP = 31, REG_PC = 32, N_REGS = 33 };
#define PERF_REGISTERS 0x1ffffffffULL
#define PERF_ORDER                                                                                 \
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,  \
        26, 27, 28, REG_FP, REG_LR, REG_SP, REG_PC
#define PT_REGS_ORDER PERF_ORDER
#define PT_REGS_IS_COMPAT(words) (((words)[33] & 0x10) != 0)

#elif defined(__arm__)
#define ARCH_MACHINE EM_ARM
#define ARCH_HAS_LINK_REGISTER 1
enum { REG_FP = 11, REG_SP = 13, REG_LR = 14, REG_PC = 15, N_REGS = 16 };
#define PERF_REGISTERS 0xffffULL
#define PERF_ORDER 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, REG_FP, 12, REG_SP, REG_LR, REG_PC

#else
#error "profd unwinds x86-64, AArch64 and 32-bit ARM"
#endif

/* The profiled program has this program's word size; others are marked as cut. */
typedef uintptr_t Word;

typedef struct {
    Word value[N_REGS];
} Registers;
