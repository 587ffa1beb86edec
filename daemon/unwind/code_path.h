/* Following ARM code of either width without running it. Each register's value is kept in terms of
 * the registers at the start, so that where the code returns, the state is the rule. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "daemon/unwind/rule.h"

enum { MAX_STORED = 32 };

/* A register's value at the start plus an offset, or the word that was at that address. */
typedef struct {
    enum { TERM_UNKNOWN, TERM_SUM, TERM_LOADED } kind;
    uint8_t base;
    int32_t offset;
} Term;

typedef struct {
    uint64_t offset; /* Of the next instruction, in the file. */
    Term value[N_REGS];
    struct {
        Term address, value;
    } stored[MAX_STORED];
    unsigned n_stored;
} CodePath;

typedef enum { PATH_GOES_ON, PATH_RETURNS, PATH_IS_LOST } PathStep;

typedef struct {
    const uint8_t *file;
    size_t size;
    const void *context;
    GArray *branches; /* Of CodePath: those not yet followed. */
} CodeSearch;

/* Applies the instruction at path->offset. One that returns leaves its target in REG_PC. */
typedef PathStep (*CodeDecoder)(CodeSearch *search, CodePath *path);

CodePath path_start(uint64_t offset);
void path_add(CodePath *path, unsigned target, unsigned source, int32_t offset);
void path_forget(CodePath *path, unsigned target);
/* Loads or stores at the stack pointer plus `offset`. */
void path_transfer(CodePath *path, bool is_load, unsigned reg, int32_t offset);
PathStep path_return(CodePath *path, unsigned through);
/* Leaves a copy that goes on at `offset`, to be followed if this path is lost. */
void path_branch(CodeSearch *search, const CodePath *path, uint64_t offset);

/* `preserved` has a bit for each register that the caller needs back. */
bool path_to_rule(const CodePath *path, uint64_t preserved, Rule *ret);
bool code_search(CodeSearch *search, CodeDecoder decode, CodePath *path);

/* Zero outside the file. */
uint32_t code_read(const uint8_t *file, size_t size, uint64_t offset, size_t width);

static inline int32_t sign_extend(uint32_t value, unsigned bits) {
    return (int32_t)(value << (32 - bits)) >> (32 - bits);
}
