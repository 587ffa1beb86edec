#include "daemon/capture/fleeting.h"

#include "common/clock.h"

/* A process runs on in the kernel after its exit record, and may yet be sampled there. */
#define LAST_BREATH (4 * MILLISECOND)

void fleeting_begin(Fleeting *fleeting, int64_t horizon) {
    fleeting->round++;
    fleeting->horizon = horizon;
}

static FleetingSlot *slot_of(Fleeting *fleeting, uint32_t pid) {
    FleetingSlot *slot = &fleeting->slots[pid % FLEETING_SLOTS];
    if (slot->round != fleeting->round)
        *slot = (FleetingSlot){.round = fleeting->round, .pid = pid};
    slot->is_needed |= slot->pid != pid;
    return slot;
}

void fleeting_note_needed(Fleeting *fleeting, uint32_t pid) {
    slot_of(fleeting, pid)->is_needed = true;
}

void fleeting_note_fork(Fleeting *fleeting, int64_t time, uint32_t pid, uint32_t parent_pid) {
    fleeting_note_needed(fleeting, parent_pid);
    FleetingSlot *slot = slot_of(fleeting, pid);
    slot->is_needed |= slot->forked != 0;
    slot->forked = time;
}

void fleeting_note_exit(Fleeting *fleeting, int64_t time, uint32_t pid) {
    FleetingSlot *slot = slot_of(fleeting, pid);
    slot->is_needed |= slot->exited != 0 || time > fleeting->horizon - LAST_BREATH;
    slot->exited = time;
}
