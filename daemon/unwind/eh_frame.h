/* A file's .eh_frame, as a handle whose lookups are binary searches and whose memory is bounded. */
#pragma once

#include "daemon/symbols/elf_file.h"

typedef struct {
    void *mapping;
    size_t size;
    Elf *without_sections;
    Dwarf_CFI *cfi;
    unsigned n_uses;
} EhFrame;

/* Borrows the descriptor. */
EhFrame eh_frame_open(int fd);
void eh_frame_close(EhFrame *frame);

/* Valid until the next call; NULL if the file has no such table. `file` is the same file. */
Dwarf_CFI *eh_frame_use(EhFrame *frame, const ElfFile *file);
