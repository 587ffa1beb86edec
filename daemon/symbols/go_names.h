/* Names, lines and inlined calls from Go's own table. */
#pragma once

#include "daemon/symbols/name_source.h"

/* Takes `file`, which may be NULL. NULL if it has no table that is understood. */
NameSource *go_names_new(ElfFile *file);
