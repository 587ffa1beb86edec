/* Finding the files that hold an image's debug information. A file is taken only if it proves that
 * it is from the same build. */
#pragma once

#include "daemon/symbols/inquiry.h"

bool elf_file_has_dwarf(const ElfFile *file);

/* The separate debug file, by build ID and then by debuglink, or NULL. `image` may be NULL. */
ElfFile *debug_search_separate(Inquiry *inquiry, const ElfFile *image, FileOrigin *ret_origin);

/* The symbols that Fedora and others compress into the image (MiniDebugInfo), or NULL. */
ElfFile *debug_search_embedded(const ElfFile *image);

/* The file into which dwz moved what several debug files share, or NULL. */
ElfFile *debug_search_shared(Inquiry *inquiry, const FileOrigin *debug_file, const char *path,
                             const char *build_id);

/* The .dwo or .dwp file at `path`, or else of that name beside the image, or NULL. */
ElfFile *debug_search_split(Inquiry *inquiry, const FileOrigin *debug_file, const char *path,
                            FileCheck check, const void *userdata);
