#include "daemon/unwind/prefetch.h"

#include "daemon/unwind/step.h"

enum { REACH = 8 << 10, MAX_QUESTIONS = 16, REGION_BITS = 21, N_REGIONS = 2048 };

/* Which regions of memory may hold code. It turns away most words before any search. */
typedef struct {
    uint64_t bits[N_REGIONS / 64];
} Regions;

static void add_regions(Regions *regions, const Space *space) {
    for (const Mapping *mapping = space->mappings; mapping < space->mappings + space->length;
         mapping++) {
        uint64_t first = mapping->start >> REGION_BITS, last = (mapping->end - 1) >> REGION_BITS;
        for (uint64_t region = first;
             mapping->file->state == FILE_READY && region <= MIN(last, first + N_REGIONS); region++)
            regions->bits[region % N_REGIONS / 64] |= UINT64_C(1) << region % 64;
    }
}

static bool may_be_code(const Regions *regions, Word address) {
    Word region = address >> REGION_BITS;
    return regions->bits[region % N_REGIONS / 64] >> region % 64 & 1;
}

static bool ask_about(const Unwinder *unwinder, const Space *space, Word return_address) {
    const Mapping *mapping = space_find(space, return_address - 1);
    File *file = mapping ? mapping->file : NULL;
    uint64_t question;
    if (!file || file->state != FILE_READY || file->successor ||
        rules_find(unwinder->rules, file, return_address - mapping->start + mapping->offset, true,
                   &question) ||
        (question & RULE_ASK_CODE) || !files_still_readable(unwinder->files, file))
        return false;
    rules_add_question(unwinder->rules, file, question);
    return true;
}

void prefetch_rules(const Unwinder *unwinder, Walk *walk) {
    Word at = walk->sample.registers.value[REG_SP], value;
    if (at < walk->prefetched_to)
        return;
    Regions regions = {0};
    for (const Space *space = walk->space; space; space = space_beneath(space))
        add_regions(&regions, space);
    unsigned n_asked = 0;
    for (Word from = at; at - from < REACH && n_asked < MAX_QUESTIONS &&
                         stack_read(&walk->sample.stack, at, &value);
         at += sizeof(Word))
        if (may_be_code(&regions, code_address(value)))
            n_asked += ask_about(unwinder, walk->space, code_address(value));
    walk->prefetched_to = at;
}
