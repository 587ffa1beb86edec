#include "daemon/symbols/frame_writer.h"

#include "profile/demangle.h"

typedef struct {
    StringId symbol, name, full;
} Demangled;

FrameWriter frame_writer_new(Chunk *chunk) {
    return (FrameWriter){chunk, TABLE_OF(Demangled, name), g_string_new("")};
}

void frame_writer_clear(FrameWriter *writer) {
    table_clear(&writer->demangled);
    g_string_free(writer->text, TRUE);
}

static ChunkSource source_of(FrameWriter *writer, const PlaceCall *call) {
    Chunk *chunk = writer->chunk;
    ChunkSource source = {.file = chunk_add_text(chunk, call->file),
                          .line = call->line,
                          .start_line = call->start_line};
    if (!call->symbol) {
        source.name = chunk_add_text(chunk, call->name);
        return source;
    }
    Demangled sought = {.symbol = chunk_add_text(chunk, call->symbol)};
    uint32_t number = table_intern(&writer->demangled, &sought);
    Demangled *known = table_at(&writer->demangled, Demangled, number);
    if (!known->name) {
        demangle_short(call->symbol, writer->text);
        known->name = chunk_add_text(chunk, writer->text->str);
        demangle_full(call->symbol, writer->text);
        known->full = chunk_add_text(chunk, writer->text->str);
    }
    source.name = known->name;
    source.full = known->full == known->name ? 0 : known->full;
    source.linkage = known->symbol == known->name ? 0 : known->symbol;
    return source;
}

void frame_writer_name(FrameWriter *writer, uint32_t frame, const Place *place, Naming if_unnamed) {
    ChunkSource sources[FRAME_MAX_SOURCES];
    uint32_t n_sources = MIN(place->calls->len, FRAME_MAX_SOURCES);
    for (uint32_t i = 0; i < n_sources; i++)
        sources[i] = source_of(writer, &g_array_index(place->calls, PlaceCall, i));
    Naming naming = place->complete ? NAMING_DEBUG_INFO : n_sources ? NAMING_SYMBOL : if_unnamed;
    uint64_t start =
        place->has_start ? place->function_start : chunk_frame(writer->chunk, frame)->offset;
    chunk_name_frame(writer->chunk, frame, naming, start, sources, n_sources);
}
