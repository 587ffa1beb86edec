/* Puts what sources of names found into a chunk's frames, demangling each symbol once. */
#pragma once

#include "daemon/symbols/name_source.h"
#include "profile/chunk.h"

enum { FRAME_MAX_SOURCES = 256 };

typedef struct {
    Chunk *chunk;
    Table demangled;
    GString *text;
} FrameWriter;

FrameWriter frame_writer_new(Chunk *chunk);
void frame_writer_clear(FrameWriter *writer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FrameWriter, frame_writer_clear)

/* The place's function_start must be an offset by now. */
void frame_writer_name(FrameWriter *writer, uint32_t frame, const Place *place, Naming if_unnamed);
