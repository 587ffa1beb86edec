/* Lines and inlined calls from DWARF.
 *
 * A unit is indexed when a frame first falls in it. Between bursts of work the source is settled:
 * it drops its files and keeps the index. Compressed sections would have to be inflated again for
 * each new unit, so small ones (such as libc's) are indexed whole before they go, and large ones
 * are reopened only so often that it takes a small share of the time. */
#pragma once

#include "daemon/symbols/name_source.h"

/* Takes `file` and what `origin` holds. Images that use the same trusted file share one source. */
NameSource *dwarf_names_new(Inquiry *inquiry, ElfFile *file, FileOrigin *origin);
