#include "profile/chunk.h"

Chunk *chunk_new(void) {
    Chunk *chunk = g_new(Chunk, 1);
    *chunk = (Chunk){
        .strings = string_pool_new(),
        .images = TABLE_OF(ChunkImage, kind),
        .frames = TABLE_OF(ChunkFrame, naming),
        .nodes = TABLE_SET_OF(ChunkNode),
        .processes = TABLE_OF(ChunkProcess, started),
        .events = TABLE_OF(ChunkEvent, unit),
        .samples = TABLE_OF(ChunkSample, count),
        .sources = g_array_new(FALSE, FALSE, sizeof(ChunkSource)),
    };
    return chunk;
}

void chunk_free(Chunk *chunk) {
    if (!chunk)
        return;
    string_pool_free(chunk->strings);
    table_clear(&chunk->images);
    table_clear(&chunk->frames);
    table_clear(&chunk->nodes);
    table_clear(&chunk->processes);
    table_clear(&chunk->events);
    table_clear(&chunk->samples);
    g_array_unref(chunk->sources);
    g_free(chunk);
}

uint32_t chunk_add_frame(Chunk *chunk, uint32_t image, uint64_t offset) {
    ChunkFrame frame = {.offset = offset, .image = image, .function_offset = offset};
    return table_intern(&chunk->frames, &frame);
}

uint32_t chunk_add_node(Chunk *chunk, uint32_t parent, uint32_t frame) {
    return table_intern(&chunk->nodes, &(ChunkNode){parent, frame});
}

void chunk_add_sample(Chunk *chunk, const ChunkSample *sample) {
    uint32_t n_before = chunk->samples.length;
    uint32_t number = table_intern(&chunk->samples, sample);
    if (number < n_before) {
        chunk_sample(chunk, number)->count += sample->count;
        chunk_sample(chunk, number)->weight += sample->weight;
    }
}

void chunk_name_frame(Chunk *chunk, uint32_t number, Naming naming, uint64_t function_offset,
                      const ChunkSource *sources, uint32_t n_sources) {
    ChunkFrame *frame = chunk_frame(chunk, number);
    frame->naming = naming;
    frame->function_offset = function_offset;
    frame->first_source = chunk->sources->len;
    frame->n_sources = n_sources;
    g_array_append_vals(chunk->sources, sources, n_sources);
}

const char *stack_end_reason(StackEnd end) {
    static const char *const reasons[N_STACK_ENDS] = {
        [STACK_CUT_SIZE_LIMIT] = "stack too large",
        [STACK_CUT_DEPTH_LIMIT] = "too many frames",
        [STACK_CUT_UNREADABLE] = "stack unreadable",
        [STACK_CUT_NO_UNWIND_INFO] = "no unwind info",
        [STACK_CUT_FILE_GONE] = "file gone",
        [STACK_CUT_BAD_FILE] = "bad file",
        [STACK_CUT_RULES_LATE] = "unwind info late",
        [STACK_CUT_NO_MAPPING] = "unknown mapping",
        [STACK_CUT_JIT] = "generated code",
        [STACK_CUT_FOREIGN_ABI] = "other architecture",
        [STACK_CUT_SWITCHED_STACK] = "switched stack",
        [STACK_CUT_BAD_FRAME] = "bad frame",
        [STACK_CUT_NOT_SAMPLED] = "stack not sampled",
        [STACK_CUT_IMPORTED] = "cut before import",
    };
    return end < N_STACK_ENDS ? reasons[end] : NULL;
}
