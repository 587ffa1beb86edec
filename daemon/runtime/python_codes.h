/* The code objects that the BPF program has sent. It sends each once in an epoch, so memory is
 * bounded by starting a new epoch and, one epoch later, dropping what the old one brought. */
#pragma once

#include "daemon/runtime/named_frame.h"
#include "daemon/runtime/notes.h"

typedef struct PythonCodes PythonCodes;

PythonCodes *python_codes_new(void);
void python_codes_free(PythonCodes *codes);

/* Takes in the sample's note of that number. */
void python_codes_add(PythonCodes *codes, const Sample *sample, unsigned number);

/* False if the code is not known. `ret` is borrowed, and NULL for code that is nobody's. */
bool python_codes_name(PythonCodes *codes, const struct python_frame *frame, NamedFrame **ret);

/* Given a sample's epoch: whether the next one is due. */
bool python_codes_end_epoch(PythonCodes *codes, uint32_t epoch);
