/* Reading /proc/kallsyms. */
#pragma once

#include "daemon/symbols/functions.h"

typedef struct {
    GStringChunk *names;
    /* From a module's name to an array of Function, unsized. The kernel itself is "". Code that it
     * made at run time is under "bpf" or a name that begins with "__builtin__". */
    GHashTable *owners;
    uint64_t text_start, text_end;
    uint64_t init_start, init_end; /* Freed after booting, but each idle stack begins there. */
} Kallsyms;

/* -EPERM if the addresses are hidden. */
int kallsyms_read(int fd, Kallsyms *ret);
void kallsyms_clear(Kallsyms *symbols);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Kallsyms, kallsyms_clear)

/* The build ID in a file of ELF notes, such as /sys/kernel/notes; empty if there is none. */
char *kernel_notes_build_id(const char *path);
