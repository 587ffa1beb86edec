#include "daemon/runtime/hotspot_blob.h"

#include "daemon/runtime/hotspot_method.h"

enum {
    MAP_WINDOW = 256,
    MAX_MAP_HOPS = 4096,
    MAX_BLOB_SIZE = 64 << 20,
    MAX_FRAME_WORDS = 1 << 17,
    POINTS_WINDOW = 1024,
    SCOPE_WINDOW = 512,
    SCOPE_HEAD = 15, /* Three numbers. */
    USUAL_METADATA = 2048,
};

static Word find_block(HotspotVm *vm, Word address) {
    const HotspotHeap *heap = hotspot_heap_at(vm, address);
    if (!heap)
        return 0;
    uint8_t window[MAP_WINDOW];
    Word segment = (address - heap->start) >> heap->shift, first = segment + 1;
    for (unsigned hops = 0; hops < MAX_MAP_HOPS; hops++) {
        if (segment < first) {
            first = segment - MIN(segment, MAP_WINDOW - 1);
            if (!hotspot_read(vm, heap->map + first, window, segment - first + 1))
                return 0;
        }
        uint8_t back = window[segment - first];
        if (back == 0)
            return heap->start + (segment << heap->shift);
        if (back == HOTSPOT_MAP_FREE || back > segment)
            return 0;
        segment -= back;
    }
    return 0;
}

static BlobKind kind_of_blob(const char *name) {
    static const char *const dispatchers[] = {"vtable chunks", "I2C/C2I adapters",
                                              "MethodHandles adapters", "InlineCacheBuffer", NULL};
    if (strcmp(name, "nmethod") == 0)
        return BLOB_JAVA;
    if (strcmp(name, "native nmethod") == 0)
        return BLOB_NATIVE_WRAPPER;
    if (g_str_has_prefix(name, "slow_subtype_check"))
        return BLOB_SUBTYPE_CHECK;
    return g_strv_contains(dispatchers, name) ? BLOB_DISPATCH : BLOB_STUB;
}

static void decode_nmethod(const HotspotLayout *layout, const uint8_t *header, HotspotBlob *blob) {
    blob->method = hotspot_field(header, layout->nmethod_method, sizeof(Word));
    blob->entry = hotspot_field(header, layout->nmethod_entry, sizeof(Word));
    blob->compile_id = (uint32_t)hotspot_field(header, layout->nmethod_id, 4);
    if (blob->kind != BLOB_JAVA)
        return;
    blob->deopt[0] = hotspot_field(header, layout->nmethod_deopt, sizeof(Word));
    blob->deopt[1] = hotspot_field(header, layout->nmethod_deopt_mh, sizeof(Word));
    blob->original_pc = hotspot_field(header, layout->nmethod_original_pc, 4);
    blob->scopes = hotspot_field(header, layout->nmethod_scopes, sizeof(Word));
    blob->metadata = blob->start + hotspot_field(header, layout->nmethod_metadata, 4);
    blob->points = blob->start + hotspot_field(header, layout->nmethod_points, 4);
    blob->points_end = blob->start + hotspot_field(header, layout->nmethod_points_end, 4);
}

/* The header of the block and that of the blob in it. */
typedef uint8_t Headers[2 * HOTSPOT_MAX_HEADER];

/* A short stub may end where the heap's memory does, so a part of this is enough. */
static HotspotPiece piece_of_headers(const HotspotLayout *layout, Word start, Headers bytes) {
    return (HotspotPiece){start - layout->block_size, bytes,
                          layout->block_size + layout->nmethod_size};
}

static bool shows_blob(const HotspotLayout *layout, const Headers bytes, const HotspotBlob *blob) {
    const uint8_t *header = bytes + layout->block_size;
    return bytes[layout->block_used] &&
           hotspot_field(header, layout->blob_name, sizeof(Word)) == blob->name_at &&
           hotspot_field(header, layout->blob_length, 4) == blob->end - blob->start &&
           (!blob->method || hotspot_field(header, layout->nmethod_id, 4) == blob->compile_id);
}

bool hotspot_blob_is_current(HotspotVm *vm, const HotspotBlob *blob) {
    Headers bytes = {0};
    HotspotPiece piece = piece_of_headers(&vm->layout, blob->start, bytes);
    hotspot_gather(vm, &piece, 1);
    return shows_blob(&vm->layout, bytes, blob);
}

bool hotspot_blob_read(HotspotVm *vm, Word address, HotspotBlob *ret,
                       char name[HOTSPOT_BLOB_NAME_SIZE], Word *ret_n_unloaded) {
    const HotspotLayout *layout = &vm->layout;
    Word block = find_block(vm, address), start = block + layout->block_size;
    if (!block)
        return false;
    Headers bytes = {0};
    const uint8_t *header = bytes + layout->block_size;
    HotspotPiece pieces[] = {piece_of_headers(layout, start, bytes),
                             {vm->unloaded_at, ret_n_unloaded, sizeof(Word)}};
    bool is_whole = hotspot_gather(vm, pieces, vm->unloaded_at ? 2 : 1);
    int32_t frame_complete = (int32_t)hotspot_field(header, layout->blob_frame_complete, 4);
    Word frame_words = hotspot_field(header, layout->blob_frame_words, 4);
    HotspotBlob blob = {.start = start,
                        .end = start + hotspot_field(header, layout->blob_length, 4),
                        .name_at = hotspot_field(header, layout->blob_name, sizeof(Word)),
                        .code = hotspot_field(header, layout->blob_code, sizeof(Word)),
                        .code_end = hotspot_field(header, layout->blob_code_end, sizeof(Word)),
                        .frame_size =
                            frame_words < MAX_FRAME_WORDS ? frame_words * sizeof(Word) : 0};
    blob.frame_start = blob.code + (Word)MAX(frame_complete, 0);
    g_strlcpy(name, "nmethod", HOTSPOT_BLOB_NAME_SIZE);
    if (!bytes[layout->block_used] || address < start || address >= blob.end ||
        blob.end - start > MAX_BLOB_SIZE || blob.code < start || blob.code_end > blob.end ||
        ((!blob.name_at || blob.name_at != vm->nmethod_name_at) &&
         !hotspot_read_text(vm, blob.name_at, name, HOTSPOT_BLOB_NAME_SIZE)))
        return false;
    blob.kind = kind_of_blob(name);
    if (blob.kind == BLOB_JAVA)
        vm->nmethod_name_at = blob.name_at;
    if (blob.kind == BLOB_JAVA || blob.kind == BLOB_NATIVE_WRAPPER) {
        decode_nmethod(layout, header, &blob);
        /* With no method, it has been retired, and its class may be gone. */
        if (!is_whole || !blob.method || blob.points > blob.points_end ||
            blob.points_end > blob.end)
            return false;
    }
    *ret = blob;
    return true;
}

static const uint8_t *held(const HotspotRecords *records, Word address, size_t size) {
    return address >= records->start && address <= records->end && size <= records->end - address
               ? records->bytes + (address - records->start)
               : NULL;
}

/* With the pieces before it, and then the blob's header, since its memory may be used again at any
 * moment. There is room in `pieces` for these two. */
static bool read_window(HotspotRecords *records, Word start, size_t size, HotspotPiece *pieces,
                        unsigned count) {
    const HotspotLayout *layout = &records->vm->layout;
    Headers bytes = {0};
    pieces[count] = (HotspotPiece){start, records->bytes, size};
    pieces[count + 1] = piece_of_headers(layout, records->blob->start, bytes);
    bool is_read =
        hotspot_gather(records->vm, pieces, count + 2) && shows_blob(layout, bytes, records->blob);
    records->start = start;
    records->end = is_read ? start + size : start;
    return is_read;
}

/* The points are sorted, and spread about evenly over the code. */
bool hotspot_find_point(HotspotVm *vm, const HotspotBlob *blob, Word pc, HotspotRecords *records,
                        HotspotPoint *ret) {
    const HotspotLayout *layout = &vm->layout;
    HotspotPiece pieces[2];
    records->vm = vm;
    records->blob = blob;
    records->start = records->end = 0;
    /* The metadata, the scopes and the points lie together, and are mostly small. */
    Word all = blob->points_end - blob->metadata;
    if (all <= sizeof(records->bytes) && !read_window(records, blob->metadata, all, pieces, 0))
        return false;
    size_t size = layout->point_size, low = 0, high = (blob->points_end - blob->points) / size;
    size_t guess = (uint64_t)high * (pc - blob->code) / (blob->code_end - blob->code + 1);
    size_t reach = POINTS_WINDOW;
    bool found = false;
    for (; low < high; reach = sizeof(records->bytes)) {
        size_t count = MIN(high - low, reach / size), i;
        size_t first = CLAMP(guess, low + count / 2, high - (count + 1) / 2) - count / 2;
        Word at = blob->points + first * size;
        if (!held(records, at, count * size) && !read_window(records, at, count * size, pieces, 0))
            return false;
        const uint8_t *window = held(records, at, count * size);
        for (i = 0; i < count; i++) {
            int32_t offset = (int32_t)hotspot_field(window, i * size + layout->point_pc, 4);
            if (offset >= (int64_t)(pc - blob->code)) {
                *ret = (HotspotPoint){
                    blob->code + offset,
                    (uint32_t)hotspot_field(window, i * size + layout->point_scope, 4)};
                found = true;
                break;
            }
        }
        if (i == count)
            low = first + count;
        else if (i == 0)
            high = first;
        else
            break;
        guess = reach > POINTS_WINDOW ? (low + high) / 2 : i == 0 ? high : low;
    }
    return found;
}

/* A scope starts with the place of its caller's scope, which is earlier, the number of its method
 * in the blob's metadata, and its bytecode index plus one. */
unsigned hotspot_read_scopes(HotspotRecords *records, HotspotPoint point,
                             HotspotScope ret[HOTSPOT_MAX_INLINING]) {
    HotspotVm *vm = records->vm;
    const HotspotBlob *blob = records->blob;
    Word metadata[USUAL_METADATA / sizeof(Word)];
    size_t size = MIN(blob->scopes - blob->metadata, sizeof(metadata));
    HotspotPiece pieces[3] = {{blob->metadata, metadata, size}};
    bool has_metadata = held(records, blob->metadata, size);
    if (has_metadata)
        memcpy(metadata, held(records, blob->metadata, size), size);
    bool is_checked = true;
    unsigned count = 0;
    for (uint32_t place = point.scope, caller, number, index; place != 0; place = caller) {
        Word at = blob->scopes + place, before = MIN(place, SCOPE_WINDOW);
        if (!has_metadata || !held(records, at, SCOPE_HEAD)) {
            if (!read_window(records, at - before, before + SCOPE_HEAD, pieces, !has_metadata))
                return 0;
            has_metadata = is_checked = true;
        }
        Cursor cursor = {held(records, at, SCOPE_HEAD), SCOPE_HEAD};
        if (count == HOTSPOT_MAX_INLINING || !hotspot_take_number(vm, &cursor, &caller) ||
            !hotspot_take_number(vm, &cursor, &number) ||
            !hotspot_take_number(vm, &cursor, &index) || caller >= place)
            return 0;
        Word slot = (Word)number - 1, method = blob->method;
        if (caller != 0 && slot < size / sizeof(Word)) {
            method = metadata[slot];
        } else if (caller != 0) {
            method = hotspot_read_number(vm, blob->metadata + slot * sizeof(Word), sizeof(Word));
            is_checked = false;
        }
        ret[count++] = (HotspotScope){method, (int32_t)(index - 1)};
    }
    return is_checked || hotspot_blob_is_current(vm, blob) ? count : 0;
}
