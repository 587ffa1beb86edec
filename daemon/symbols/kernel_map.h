/* Which of the kernel's images an address is in: the kernel itself, a module or a BPF program.
 *
 * kallsyms is read once. BPF programs are followed by their events, and modules by the list in
 * /proc/modules. Only a sample in a module loaded since then has kallsyms read again. */
#pragma once

#include "common/messages.h"
#include "daemon/symbols/name_source.h"
#include "profile/chunk.h"

typedef struct KernelMap KernelMap;

typedef struct {
    uint64_t key;
    char *path, *build_id;
    uint64_t origin; /* The address of its offset 0. */
} KernelImage;

typedef struct {
    /* Opens /proc/kallsyms, /proc/modules or a file under /sys/module, with addresses shown. */
    int (*open)(void *userdata, const char *path);
    void *userdata;
    const char *sys; /* Where /sys is, for files that anyone may read. */
} KernelFiles;

KernelMap *kernel_map_new(KernelFiles files);
void kernel_map_free(KernelMap *map);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(KernelMap, kernel_map_free)

/* Reads kallsyms unless that is done, or was refused lately. False if the addresses are hidden. */
bool kernel_map_load(KernelMap *map);
/* Makes the next kernel_map_load() try again if they were. */
void kernel_map_retry(KernelMap *map);

void kernel_map_note(KernelMap *map, const KernelSymbolEvent *event, const char *name);

/* Lookups that follow are for samples from this span, and spans come in order. */
void kernel_map_begin(KernelMap *map, const ChunkSpan *span);
/* NULL if nothing was there, or different things were during the span. Valid for the span. */
const KernelImage *kernel_map_find(KernelMap *map, uint64_t address);
/* Finds the function at an offset, and its start as an offset. */
void kernel_map_describe(const KernelImage *image, uint64_t offset, Place *place);
