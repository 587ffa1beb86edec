#include "daemon/process/space.h"

enum { INITIAL_CAPACITY = 8 };

static Space *allocate(unsigned capacity, Origin *origin) {
    Space *space = g_malloc(sizeof(Space) + capacity * sizeof(Mapping));
    *space = (Space){.n_references = 1, .capacity = capacity, .origin = origin};
    return space;
}

Space *space_new(Origin *origin) {
    return allocate(INITIAL_CAPACITY, origin);
}

Space *space_ref(Space *space) {
    space->n_references++;
    return space;
}

void space_unref(Space *space) {
    if (!space || --space->n_references > 0)
        return;
    for (unsigned i = 0; i < space->length; i++)
        file_unref(space->mappings[i].file);
    origin_unref(space->origin);
    g_free(space);
}

static Space *copy_with_room(const Space *space, unsigned room) {
    unsigned capacity = MAX(INITIAL_CAPACITY, space->length + space->length / 2 + room);
    Space *copy = allocate(capacity, space->origin ? g_rc_box_acquire(space->origin) : NULL);
    for (copy->length = 0; copy->length < space->length; copy->length++) {
        copy->mappings[copy->length] = space->mappings[copy->length];
        file_ref(copy->mappings[copy->length].file);
    }
    return copy;
}

static unsigned first_ending_after(const Space *space, uint64_t address) {
    unsigned low = 0, high = space->length;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        if (space->mappings[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void space_map(Space **owner, const Mapping *mapping) {
    enum { MOST_ADDED = 2 }; /* The mapping, and the far part of one that it splits. */
    Space *space = *owner;
    unsigned first = first_ending_after(space, mapping->start), after = first;
    while (after < space->length && space->mappings[after].start < mapping->end)
        after++;
    /* A JIT announces the same pages each time that it makes them executable again. */
    const Mapping *old = &space->mappings[first];
    if (after == first + 1 && old->file == mapping->file && old->start <= mapping->start &&
        old->end >= mapping->end && old->offset - old->start == mapping->offset - mapping->start) {
        file_unref(mapping->file);
        return;
    }
    if (space->n_references > 1 || space->length + MOST_ADDED > space->capacity) {
        *owner = copy_with_room(space, MOST_ADDED);
        space_unref(space);
        space = *owner;
    }

    Mapping pieces[3];
    unsigned n_pieces = 0;
    if (first < after && space->mappings[first].start < mapping->start) {
        pieces[n_pieces] = space->mappings[first];
        pieces[n_pieces].end = mapping->start;
        file_ref(pieces[n_pieces++].file);
    }
    pieces[n_pieces++] = *mapping;
    if (first < after && space->mappings[after - 1].end > mapping->end) {
        pieces[n_pieces] = space->mappings[after - 1];
        pieces[n_pieces].offset += mapping->end - pieces[n_pieces].start;
        pieces[n_pieces].start = mapping->end;
        file_ref(pieces[n_pieces++].file);
    }
    for (unsigned i = first; i < after; i++)
        file_unref(space->mappings[i].file);
    memmove(space->mappings + first + n_pieces, space->mappings + after,
            (space->length - after) * sizeof(Mapping));
    memcpy(space->mappings + first, pieces, n_pieces * sizeof(Mapping));
    space->length += n_pieces - (after - first);
}

const Mapping *space_find(const Space *space, uint64_t address) {
    for (; space; space = space_beneath(space)) {
        unsigned i = first_ending_after(space, address);
        if (i < space->length && space->mappings[i].start <= address)
            return &space->mappings[i];
    }
    return NULL;
}

Origin *origin_new(uint32_t pid) {
    Origin *origin = g_rc_box_new0(Origin);
    origin->pid = pid;
    return origin;
}

static void origin_clear(gpointer data) {
    Origin *origin = data;
    space_unref(origin->space);
    file_unref(origin->exe);
}

void origin_unref(Origin *origin) {
    if (origin)
        g_rc_box_release_full(origin, origin_clear);
}
