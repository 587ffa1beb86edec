/* A frame that the sampler names itself. It is known by a hash of its names, never by an address,
 * so every process and every compilation of a function shares one entry in the store. */
#pragma once

#include "profile/chunk.h"

typedef struct {
    const char *name;
    const char *file; /* May be NULL. */
    uint32_t line, start_line;
} NamedCall;

typedef struct NamedFrame NamedFrame;

/* `image` is a string constant such as "[python]". The calls, which are copied, are the real
 * function and then those inlined into it. With none the frame is unnamed, and doctor looks its
 * image up in query/advice.c: that is how a runtime says that its version is unknown, or that it
 * needs a flag. May be called on any thread. */
NamedFrame *named_frame_new(ImageKind kind, const char *image, const NamedCall *calls,
                            unsigned n_calls);
NamedFrame *named_frame_ref(NamedFrame *frame);
void named_frame_unref(NamedFrame *frame);
size_t named_frame_bytes(const NamedFrame *frame);

/* Its number in the chunk. */
uint32_t named_frame_add_to(const NamedFrame *frame, Chunk *chunk);
