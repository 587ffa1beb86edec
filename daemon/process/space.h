/* The executable mappings of a process at one moment. A fork and a waiting sample each just take a
 * reference; a space that is shared is copied before it is changed. */
#pragma once

#include "daemon/process/file.h"

typedef struct {
    uint64_t start, end, offset;
    File *file;
} Mapping;

typedef enum { ORIGIN_UNREAD, ORIGIN_READING, ORIGIN_READ, ORIGIN_LOST } OriginState;

typedef struct Space Space;

/* What a process had mapped before profd saw its records. It is read from /proc only if the process
 * or one that it forked is sampled. Counted by g_rc_box. */
typedef struct {
    OriginState state;
    uint32_t pid;
    int64_t ended; /* When that process exited or called exec; 0 until then. */
    int64_t reading_since;
    Space *space;
    File *exe;
} Origin;

struct Space {
    unsigned n_references;
    unsigned length, capacity;
    Origin *origin;     /* What lies beneath the mappings; NULL if they are all known. */
    Mapping mappings[]; /* By address. */
};

/* Takes the reference to `origin`. */
Space *space_new(Origin *origin);
Space *space_ref(Space *space);
void space_unref(Space *space);

/* Replaces whatever was in that range. Takes the reference to the file. */
void space_map(Space **space, const Mapping *mapping);

/* The mappings of its origin, if it has one and that has been read. */
static inline const Space *space_beneath(const Space *space) {
    return space->origin ? space->origin->space : NULL;
}

/* Looks in the origin too, if that has been read. */
const Mapping *space_find(const Space *space, uint64_t address);

Origin *origin_new(uint32_t pid);
void origin_unref(Origin *origin);
