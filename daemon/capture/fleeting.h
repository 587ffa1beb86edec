/* Most processes begin and end between two drains, start no other and are never sampled. A look
 * ahead through the rings finds those, and their records are then passed over. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { FLEETING_SLOTS = 8192 };

typedef struct {
    uint32_t round, pid;
    int64_t forked, exited; /* 0 until seen. */
    bool is_needed;
} FleetingSlot;

/* PIDs are given out in order, so they seldom share a slot. Two that do are both needed. */
typedef struct {
    uint32_t round;
    int64_t horizon;
    FleetingSlot slots[FLEETING_SLOTS];
} Fleeting;

/* Forgets all that was noted. Every record up to `horizon` is about to be read. */
void fleeting_begin(Fleeting *fleeting, int64_t horizon);

/* In any order. */
void fleeting_note_fork(Fleeting *fleeting, int64_t time, uint32_t pid, uint32_t parent_pid);
void fleeting_note_exit(Fleeting *fleeting, int64_t time, uint32_t pid);
void fleeting_note_needed(Fleeting *fleeting, uint32_t pid);

static inline bool fleeting_covers(const Fleeting *fleeting, uint32_t pid, int64_t time) {
    const FleetingSlot *slot = &fleeting->slots[pid % FLEETING_SLOTS];
    return slot->round == fleeting->round && slot->pid == pid && !slot->is_needed &&
           slot->forked != 0 && slot->forked <= time && time <= slot->exited;
}
