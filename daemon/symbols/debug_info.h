/* An image's DWARF while it is being read: the files, and their sections decompressed. */
#pragma once

#include "daemon/symbols/inquiry.h"

typedef struct DebugInfo DebugInfo;

/* Takes `file`, even on failure. -EFBIG if the sections need more than `budget`. `origin` must
 * outlive the result. */
int debug_info_load(Inquiry *inquiry, ElfFile *file, const FileOrigin *origin, size_t budget,
                    DebugInfo **ret);
void debug_info_free(DebugInfo *info);

/* The memory that its sections take: 0 if they are only mapped. */
size_t debug_info_bytes(const DebugInfo *info);

/* NULL if it is damaged. */
Dwarf *debug_info_dwarf(DebugInfo *info);
/* libdw keeps all that it has ever parsed. This frees it, and ends every Dwarf_Die. */
void debug_info_forget(DebugInfo *info);

/* The unit that holds a skeleton's functions (-gsplit-dwarf), valid until the next call. It knows
 * nothing of its skeleton, so its base address reads as 0. */
bool debug_info_split_unit(DebugInfo *info, Inquiry *inquiry, Dwarf_Die *skeleton, Dwarf_Die *ret);
