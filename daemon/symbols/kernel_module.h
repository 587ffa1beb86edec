/* A kernel module is not linked until it is loaded: its sections have no addresses, and its DWARF
 * has holes where they belong. Its frames are stored as offsets from its .text. */
#pragma once

#include "daemon/symbols/elf_file.h"

/* The address given to .text. Not 0, which DWARF uses for code that was discarded. */
#define KERNEL_MODULE_ORIGIN UINT64_C(0x10000)

/* Places the code as the kernel's loader does. NULL for a file that is already linked. */
GArray *kernel_module_layout(const ElfFile *file);
/* 0 for a section whose place is not known. */
uint64_t kernel_module_section_address(const GArray *layout, size_t section);

/* Takes the contents of a debug section, and returns them with the holes filled. */
GBytes *kernel_module_relocate(const ElfFile *file, const char *section_name, GBytes *contents);
