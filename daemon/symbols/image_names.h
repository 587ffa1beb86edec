/* All that the worker knows of one image's names. */
#pragma once

#include "daemon/symbols/inquiry.h"
#include "profile/chunk.h"

typedef struct ImageNames ImageNames;

/* Finds the image's files and indexes their functions. -ENOENT if there is no file to read, and
 * -ENOEXEC if it is damaged. */
int image_names_load(Inquiry *inquiry, ImageNames **ret);
void image_names_free(ImageNames *names);

/* Names every frame of the chunk, and returns NamesFindings. */
unsigned image_names_describe(ImageNames *names, Inquiry *inquiry, Chunk *chunk);
/* The same for a run of the chunk's frames, if that needs no file. */
bool image_names_recall(ImageNames *names, Chunk *chunk, uint32_t first, uint32_t end);
void image_names_settle(ImageNames *names, Inquiry *inquiry);

/* As of the last call. */
size_t image_names_bytes(const ImageNames *names);
bool image_names_is_unsettled(const ImageNames *names);
/* It was made without the image, and so is worth making again. */
bool image_names_is_makeshift(const ImageNames *names);

/* Whether DWARF can be found for the image, without indexing anything. */
bool image_has_debug_info(Inquiry *inquiry);
