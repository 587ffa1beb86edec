/* Reading the notes that came with a sample. */
#pragma once

#include <glib.h>

#include "daemon/capture/sample.h"
#include "daemon/runtime/notes_abi.h"

/* Copies `size` bytes from the notes that continue note `number`. False if some are missing. */
static inline bool notes_copy_more(const Sample *sample, unsigned number, uint8_t *into,
                                   size_t size) {
    for (size_t at = 0; at < size; at += NOTE_BYTES) {
        if (++number >= sample->n_notes || sample->notes[number]->kind != NOTE_MORE)
            return false;
        memcpy(into + at, sample->notes[number]->bytes, MIN(size - at, NOTE_BYTES));
    }
    return true;
}
