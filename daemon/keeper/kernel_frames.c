#include "daemon/keeper/kernel_frames.h"

#include "daemon/symbols/address_sort.h"
#include "daemon/symbols/frame_writer.h"

/* Frames that cannot be placed become offset 0 of one of these, since their addresses would give
 * away where the kernel is. */
#define KEY_HIDDEN UINT64_C(0x68696464656e2121)
#define KEY_UNKNOWN UINT64_C(0x756e6b6e6f776e21)

typedef struct {
    uint64_t address;
    const KernelImage *image;
    uint32_t frame;
} KernelFrame;

static bool is_interrupt_work(const char *function) {
    static const char *const marks[] = {"softirq",     "_interrupt", "sysvec_",
                                        "irq_exit",    "handle_irq", "do_IRQ",
                                        "el1h_64_irq", "el1_irq",    "__irq_svc"};
    for (size_t i = 0; i < G_N_ELEMENTS(marks); i++)
        if (strstr(function, marks[i]))
            return true;
    return false;
}

typedef enum { WORK_UNKNOWN, WORK_IDLE, WORK_WAIT, WORK_INTERRUPT } Work;
enum { LEAST_WAITS = 20 };

/* No interrupt's work runs in such a function. */
static bool is_wait(const char *function) {
    return (strstr(function, "idle") || strstr(function, "halt")) && !strstr(function, "idle_cpu");
}

/* NULL if the frame is not the kernel's, or has no name. */
static const char *symbol_of(const ChunkFrame *frame, uint32_t kernel, KernelMap *map,
                             Place *place) {
    const KernelImage *image = frame->image == kernel ? kernel_map_find(map, frame->offset) : NULL;
    if (image)
        kernel_map_describe(image, frame->offset - image->origin, place);
    const PlaceCall *call =
        image && place->calls->len > 0 ? &g_array_index(place->calls, PlaceCall, 0) : NULL;
    return call ? call->symbol ?: call->name : NULL;
}

static bool shows_work(const Chunk *chunk, uint32_t node, uint32_t kernel, KernelMap *map,
                       uint8_t *work_by_frame, Place *place) {
    for (; node != CHUNK_NO_NODE; node = chunk_node(chunk, node)->parent) {
        uint32_t number = chunk_node(chunk, node)->frame;
        const ChunkFrame *frame = chunk_frame(chunk, number);
        if (work_by_frame[number] == WORK_UNKNOWN) {
            const char *symbol = symbol_of(frame, kernel, map, place);
            work_by_frame[number] = !symbol                     ? WORK_IDLE
                                    : is_interrupt_work(symbol) ? WORK_INTERRUPT
                                    : is_wait(symbol)           ? WORK_WAIT
                                                                : WORK_IDLE;
        }
        if (work_by_frame[number] == WORK_INTERRUPT)
            return true;
    }
    return false;
}

static Table take_table(Table *table) {
    Table taken = *table;
    *table = (Table){.row_size = taken.row_size, .key_size = taken.key_size};
    return taken;
}

static uint64_t drop_idle_loop(Chunk *chunk, uint32_t kernel, KernelMap *map, Place *place) {
    bool has_idle = false;
    for (uint32_t i = 0; i < chunk->processes.length; i++)
        has_idle |= chunk_process(chunk, i)->pid == 0;
    if (!has_idle)
        return 0;
    g_autofree uint8_t *work_by_frame = g_malloc0(chunk->frames.length + 1);
    Table samples = take_table(&chunk->samples);
    ChunkSample commonest = {.node = CHUNK_NO_NODE};
    for (uint32_t i = 0; i < samples.length; i++) {
        const ChunkSample *sample = table_at(&samples, ChunkSample, i);
        if (chunk_process(chunk, sample->process)->pid != 0 ||
            shows_work(chunk, sample->node, kernel, map, work_by_frame, place))
            chunk_add_sample(chunk, sample);
        else if (sample->count > commonest.count && sample->node != CHUNK_NO_NODE &&
                 work_by_frame[chunk_node(chunk, sample->node)->frame] == WORK_WAIT)
            commonest = *sample;
    }
    table_clear(&samples);
    return commonest.count >= LEAST_WAITS
               ? chunk_frame(chunk, chunk_node(chunk, commonest.node)->frame)->offset
               : 0;
}

/* Where profd hooks schedule() by a trampoline, a wait's stack may end in that.
 */
static void drop_own_trampoline(Chunk *chunk, uint32_t kernel, KernelMap *map, Place *place) {
    unsigned waits = 0;
    for (uint32_t i = 0; i < chunk->events.length; i++) {
        const char *name = chunk_text(chunk, chunk_event(chunk, i)->name);
        waits |= g_str_equal(name, "off-cpu") || g_str_equal(name, "wall") ? 1U << i % 32 : 0;
    }
    if (!waits)
        return;
    Table samples = take_table(&chunk->samples);
    for (uint32_t i = 0; i < samples.length; i++) {
        ChunkSample sample = *table_at(&samples, ChunkSample, i);
        const ChunkNode *leaf = sample.node != CHUNK_NO_NODE && (waits >> sample.event % 32 & 1)
                                    ? chunk_node(chunk, sample.node)
                                    : NULL;
        const char *symbol =
            leaf ? symbol_of(chunk_frame(chunk, leaf->frame), kernel, map, place) : NULL;
        if (symbol && g_str_has_prefix(symbol, "bpf_trampoline_"))
            sample.node = leaf->parent;
        chunk_add_sample(chunk, &sample);
    }
    table_clear(&samples);
}

static uint32_t add_image(Chunk *chunk, uint64_t key, const char *path, const char *build_id) {
    uint32_t number = table_find(&chunk->images, &key);
    if (number != TABLE_NONE)
        return number;
    ChunkImage image = {.key = key,
                        .kind = IMAGE_KERNEL,
                        .path = chunk_add_text(chunk, path),
                        .build_id = chunk_add_text(chunk, build_id)};
    return table_intern(&chunk->images, &image);
}

/* After frames have merged. A run of frames that cannot be placed becomes one. */
static void renumber_stacks(Chunk *chunk, const uint32_t *new_frames, uint32_t unplaced) {
    Table nodes = take_table(&chunk->nodes), samples = take_table(&chunk->samples);
    g_autofree uint32_t *new_nodes = g_new(uint32_t, nodes.length);
    for (uint32_t i = 0; i < nodes.length; i++) {
        const ChunkNode *node = table_at(&nodes, ChunkNode, i);
        uint32_t parent = node->parent == CHUNK_NO_NODE ? CHUNK_NO_NODE : new_nodes[node->parent];
        uint32_t frame = new_frames[node->frame];
        bool repeats = frame == unplaced && parent != CHUNK_NO_NODE &&
                       new_frames[table_at(&nodes, ChunkNode, node->parent)->frame] == unplaced;
        new_nodes[i] = repeats ? parent : chunk_add_node(chunk, parent, frame);
    }
    for (uint32_t i = 0; i < samples.length; i++) {
        ChunkSample sample = *table_at(&samples, ChunkSample, i);
        if (sample.node != CHUNK_NO_NODE)
            sample.node = new_nodes[sample.node];
        chunk_add_sample(chunk, &sample);
    }
    table_clear(&nodes);
    table_clear(&samples);
}

typedef struct {
    uint64_t offset;
    uint32_t image, number;
} MovedFrame;

/* Only the kernel's frames can merge, so the others need no index. */
static uint32_t add_moved(Chunk *chunk, Table *moved, uint32_t image, uint64_t offset) {
    uint32_t row = table_intern(moved, &(MovedFrame){offset, image, chunk->frames.length});
    uint32_t number = table_at(moved, MovedFrame, row)->number;
    if (number == chunk->frames.length)
        table_append(&chunk->frames,
                     &(ChunkFrame){.offset = offset, .image = image, .function_offset = offset}, 1);
    return number;
}

/* Appends those that the store lacks to `unnamed`. */
static void move_frames(Chunk *chunk, uint32_t kernel, KernelMap *map, bool hidden,
                        StoreWriter *store, GArray *unnamed) {
    Table frames = take_table(&chunk->frames);
    Table moved = TABLE_OF(MovedFrame, number);
    g_autofree uint32_t *new_frames = g_new(uint32_t, frames.length);
    uint32_t unplaced = TABLE_NONE;
    for (uint32_t i = 0; i < frames.length; i++) {
        const ChunkFrame *frame = table_at(&frames, ChunkFrame, i);
        if (frame->image != kernel) {
            new_frames[i] = table_append(&chunk->frames, frame, 1);
            continue;
        }
        const KernelImage *image = kernel_map_find(map, frame->offset);
        if (!image) {
            uint32_t number = hidden ? add_image(chunk, KEY_HIDDEN, "[kernel]", "")
                                     : add_image(chunk, KEY_UNKNOWN, "[kernel code]", "");
            new_frames[i] = unplaced = add_moved(chunk, &moved, number, 0);
            chunk_name_frame(chunk, unplaced, hidden ? NAMING_HIDDEN : NAMING_STRIPPED, 0, NULL, 0);
            continue;
        }
        uint64_t offset = frame->offset - image->origin;
        new_frames[i] = add_moved(
            chunk, &moved, add_image(chunk, image->key, image->path, image->build_id), offset);
        if (store_writer_naming(store, image->key, offset) < NAMING_SYMBOL)
            g_array_append_vals(unnamed, &(KernelFrame){frame->offset, image, new_frames[i]}, 1);
    }
    if (chunk->frames.length != frames.length)
        renumber_stacks(chunk, new_frames, unplaced);
    table_clear(&frames);
    table_clear(&moved);
}

uint64_t kernel_frames_resolve(Chunk *chunk, KernelMap *map, StoreWriter *store) {
    uint32_t kernel = table_find(&chunk->images, &(uint64_t){IMAGE_KEY_KERNEL_ADDRESSES});
    bool hidden = kernel == TABLE_NONE || !kernel_map_load(map);
    kernel_map_begin(map, &chunk->span);
    g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(PlaceCall));
    Place place = {.calls = calls};
    uint64_t idle_address = drop_idle_loop(chunk, kernel, map, &place);
    if (kernel == TABLE_NONE)
        return 0;
    drop_own_trampoline(chunk, kernel, map, &place);

    g_autoptr(GArray) unnamed = g_array_new(FALSE, FALSE, sizeof(KernelFrame));
    move_frames(chunk, kernel, map, hidden, store, unnamed);
    address_sort(unnamed);
    g_auto(FrameWriter) writer = frame_writer_new(chunk);
    for (guint i = 0; i < unnamed->len; i++) {
        const KernelFrame *frame = &g_array_index(unnamed, KernelFrame, i);
        kernel_map_describe(frame->image, frame->address - frame->image->origin, &place);
        frame_writer_name(&writer, frame->frame, &place, NAMING_STRIPPED);
    }
    return idle_address;
}
