#include "daemon/runtime/hotspot_code.h"

enum {
    MAP_WINDOW = 256,
    MAX_MAP_HOPS = 4096,
    MAX_BLOB_SIZE = 64 << 20,
    MAX_FRAME_WORDS = 1 << 17,
    MAX_INLINING = 128,
    POINTS_WINDOW = 4096,
    SCOPE_WINDOW = 512,
    SCOPE_HEAD = 15, /* Three numbers. */
    ENTRY_OVERHEAD = 64,
    N_MARKS = 16,
    MAX_BYTES = 16 << 20, /* Within a batch, which cannot forget. Past it, new code is unnamed. */
};
#define MARK_INTERVAL (100 * MILLISECOND)
/* A VM that has not unloaded a class for this long is taken not to do so as it ends. */
#define LONG_QUIET (10 * SECOND)

typedef struct {
    HotspotBlob blob;
    GHashTable *sites; /* Frames, by the offset of their point. */
} Entry;

/* By that time, the VM had compiled a method and loaded a class with those IDs. */
typedef struct {
    int64_t time;
    uint32_t compile_id;
    uint64_t class_id;
} Mark;

struct HotspotCode {
    HotspotVm *vm;
    GTree *blobs;        /* Of Entry; they do not overlap. */
    GHashTable *methods; /* By address. */
    GPtrArray *retired;  /* Entries that this batch may still refer to. */
    size_t bytes;
    int64_t now, sample_time;
    Mark highest, marks[N_MARKS]; /* Newest first. */
    Word n_unloaded, nmethod_name_at;
    int64_t quiet_since; /* No class has been unloaded since then. */
    HotspotSurvey survey;
    int64_t same_classes_since, same_code_since; /* What was checked since then still holds. */
};

static NamedCall call_of(const HotspotVm *vm, const HotspotMethod *method, int32_t index) {
    return (NamedCall){method->name, method->file, hotspot_method_line(vm, method, index),
                       method->start_line};
}

NamedFrame *hotspot_frame_of(const HotspotVm *vm, ImageKind kind, const HotspotMethod *method,
                             int32_t index) {
    NamedCall call = call_of(vm, method, index);
    return named_frame_new(kind, HOTSPOT_IMAGE, &call, 1);
}

static NamedFrame *frame_of_stub(const char *name) {
    g_autofree char *text =
        g_strdup_printf("[%s]", g_str_has_prefix(name, "StubRoutines") ? "StubRoutines" : name);
    return named_frame_new(IMAGE_JIT, HOTSPOT_IMAGE, &(NamedCall){.name = text}, 1);
}

static void entry_free(void *data) {
    Entry *entry = data;
    named_frame_unref(entry->blob.whole);
    g_clear_pointer(&entry->sites, g_hash_table_unref);
    g_free(entry);
}

/* Ranges that overlap are equal. */
static int compare_ranges(const void *a, const void *b, void *unused) {
    const HotspotBlob *first = a, *second = b;
    return (first->start >= second->end) - (first->end <= second->start);
}

HotspotCode *hotspot_code_new(HotspotVm *vm) {
    HotspotCode *code = g_new(HotspotCode, 1);
    *code = (HotspotCode){.vm = vm,
                          .blobs = g_tree_new_full(compare_ranges, NULL, NULL, entry_free),
                          .methods = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                          .retired = g_ptr_array_new_with_free_func(entry_free)};
    return code;
}

void hotspot_code_free(HotspotCode *code) {
    if (!code)
        return;
    g_tree_unref(code->blobs);
    g_hash_table_unref(code->methods);
    g_ptr_array_unref(code->retired);
    g_free(code);
}

static void note_unloading(HotspotCode *code, Word count) {
    if (code->vm->unloaded_at && count == code->n_unloaded)
        return;
    code->n_unloaded = count;
    code->quiet_since = clock_now(CLOCK_MONOTONIC);
}

static void look_for_unloading(HotspotCode *code) {
    Word count = UINTPTR_MAX;
    if (code->vm->unloaded_at)
        hotspot_read(code->vm, code->vm->unloaded_at, &count, sizeof(count));
    if (!code->vm->failure)
        note_unloading(code, count);
}

static void survey(HotspotCode *code) {
    HotspotSurvey before = code->survey, *now = &code->survey;
    if (hotspot_vm_survey(code->vm, now)) {
        note_unloading(code, now->n_unloaded);
    } else {
        *now = (HotspotSurvey){0};
        look_for_unloading(code);
    }
    if (!now->classes || now->classes != before.classes)
        code->same_classes_since = now->classes ? code->now : INT64_MAX;
    if (!now->code || now->code != before.code)
        code->same_code_since = now->code ? code->now : INT64_MAX;
}

static void note_ids(HotspotCode *code, uint32_t compile_id, uint64_t class_id) {
    Mark *highest = &code->highest;
    if (compile_id > highest->compile_id || class_id > highest->class_id)
        *highest = (Mark){clock_now(CLOCK_MONOTONIC), MAX(compile_id, highest->compile_id),
                          MAX(class_id, highest->class_id)};
}

void hotspot_code_begin(HotspotCode *code, int64_t now, size_t max_bytes) {
    g_ptr_array_set_size(code->retired, 0);
    if (code->bytes > max_bytes && !code->vm->failure) {
        g_tree_remove_all(code->blobs);
        g_hash_table_remove_all(code->methods);
        code->bytes = 0;
    }
    if (code->highest.time > code->marks[0].time && now - code->marks[0].time >= MARK_INTERVAL) {
        memmove(code->marks + 1, code->marks, (N_MARKS - 1) * sizeof(Mark));
        code->marks[0] = code->highest;
    }
    code->now = now;
    survey(code);
}

void hotspot_code_turn_to(HotspotCode *code, int64_t time) {
    code->sample_time = MIN(time, code->now);
}

/* IDs are given out in order, as methods are queued for compilation. Code that is older than some
 * which ran a second before is taken to have been in its place by then. */
static bool is_old(const HotspotCode *code, const HotspotBlob *blob, int64_t time) {
    for (const Mark *mark = code->marks; mark < code->marks + N_MARKS; mark++)
        if (mark->time <= time - SECOND && blob->compile_id <= mark->compile_id)
            return true;
    return false;
}

static bool is_quiet(const HotspotCode *code) {
    return code->quiet_since == 0 ||
           code->quiet_since + (code->vm->failure ? LONG_QUIET : 0) <= code->sample_time;
}

Presence hotspot_blob_presence(const HotspotCode *code, const HotspotBlob *blob) {
    int64_t time = code->sample_time;
    if (time <= blob->checked_at &&
        (time >= blob->found_at || (!blob->is_successor && is_old(code, blob, time))))
        return WAS_THERE;
    if (time < blob->found_at && blob->is_successor)
        return IN_DOUBT;
    if (!blob->method)
        return WAS_THERE;
    if (!is_quiet(code))
        return IN_DOUBT;
    bool is_near = time >= blob->found_at - HOTSPOT_REUSE_TIME &&
                   time <= blob->checked_at + HOTSPOT_REUSE_TIME;
    return is_near ? JUST_THERE : LIKELY_THERE;
}

Presence hotspot_leaf_presence(const HotspotCode *code, const HotspotBlob *blob,
                               struct java_code noted) {
    if (!noted.block || !blob->method)
        return hotspot_blob_presence(code, blob);
    return noted.block + code->vm->layout.block_size == blob->start &&
                   noted.compile_id == blob->compile_id
               ? WAS_THERE
               : IN_DOUBT;
}

bool hotspot_method_was_there(const HotspotCode *code, const HotspotMethod *method) {
    return code->sample_time >= method->there_since &&
           (code->sample_time <= method->checked_at || is_quiet(code));
}

/* No other method can have had its address since it was loaded, or since the last unloading. */
static int64_t there_since(const HotspotCode *code, const HotspotMethod *method) {
    int64_t since = code->quiet_since;
    for (const Mark *mark = code->marks; mark < code->marks + N_MARKS; mark++)
        if (method->class_id < mark->class_id)
            since = MIN(since, mark->time);
    return since;
}

const HotspotMethod *hotspot_code_method(HotspotCode *code, Word address) {
    void *key = GSIZE_TO_POINTER(address); /* NOLINT(performance-no-int-to-ptr) */
    HotspotMethod *known = g_hash_table_lookup(code->methods, key);
    if (known && known->checked_at >= MAX(code->sample_time, code->quiet_since))
        return known;
    if (known && (known->checked_at >= code->same_classes_since ||
                  hotspot_method_is_current(code->vm, known))) {
        known->checked_at = MAX(code->now, code->quiet_since);
        return known;
    }
    if (code->vm->failure)
        return known;
    if (code->bytes > MAX_BYTES)
        return NULL;
    Word n_unloaded = 0;
    HotspotMethod *method = address && address % sizeof(Word) == 0
                                ? hotspot_method_read(code->vm, address, &n_unloaded)
                                : NULL;
    if (!method)
        return NULL;
    note_unloading(code, n_unloaded);
    /* A class is counted some time before its memory is freed, perhaps during those reads. */
    if (code->now - code->quiet_since < LONG_QUIET &&
        !hotspot_method_is_current(code->vm, method)) {
        g_free(method);
        return NULL;
    }
    method->checked_at = code->now;
    method->there_since = there_since(code, method);
    note_ids(code, 0, method->class_id);
    code->bytes += method->size + ENTRY_OVERHEAD;
    g_hash_table_insert(code->methods, key, method);
    return method;
}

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

static const uint8_t *read_header(HotspotVm *vm, Word start, Headers bytes) {
    const HotspotLayout *layout = &vm->layout;
    /* A short stub may end where the heap's memory does, so a part of this is enough. */
    memset(bytes, 0, sizeof(Headers));
    hotspot_read(vm, start - layout->block_size, bytes, layout->block_size + layout->nmethod_size);
    return bytes[layout->block_used] ? bytes + layout->block_size : NULL;
}

static bool is_current(HotspotVm *vm, const HotspotBlob *blob) {
    const HotspotLayout *layout = &vm->layout;
    Headers bytes;
    const uint8_t *header = read_header(vm, blob->start, bytes);
    return header && hotspot_field(header, layout->blob_name, sizeof(Word)) == blob->name_at &&
           hotspot_field(header, layout->blob_length, 4) == blob->end - blob->start &&
           (!blob->method || hotspot_field(header, layout->nmethod_id, 4) == blob->compile_id);
}

static bool read_blob(HotspotCode *code, Word address, HotspotBlob *ret) {
    HotspotVm *vm = code->vm;
    const HotspotLayout *layout = &vm->layout;
    Word block = find_block(vm, address), start = block + layout->block_size;
    Headers bytes;
    const uint8_t *header = block ? read_header(vm, start, bytes) : NULL;
    if (!header)
        return false;
    int32_t frame_complete = (int32_t)hotspot_field(header, layout->blob_frame_complete, 4);
    Word frame_words = hotspot_field(header, layout->blob_frame_words, 4);
    HotspotBlob blob = {.start = start,
                        .end = start + hotspot_field(header, layout->blob_length, 4),
                        .name_at = hotspot_field(header, layout->blob_name, sizeof(Word)),
                        .code = hotspot_field(header, layout->blob_code, sizeof(Word)),
                        .code_end = hotspot_field(header, layout->blob_code_end, sizeof(Word)),
                        .frame_size =
                            frame_words < MAX_FRAME_WORDS ? frame_words * sizeof(Word) : 0,
                        .found_at = clock_now(CLOCK_MONOTONIC),
                        .checked_at = code->now};
    blob.frame_start = blob.code + (Word)MAX(frame_complete, 0);
    char name[64] = "nmethod";
    if (address < start || address >= blob.end || blob.end - start > MAX_BLOB_SIZE ||
        blob.code < start || blob.code_end > blob.end ||
        ((!blob.name_at || blob.name_at != code->nmethod_name_at) &&
         !hotspot_read_text(vm, blob.name_at, name, sizeof(name))))
        return false;
    blob.kind = kind_of_blob(name);
    if (blob.kind == BLOB_JAVA)
        code->nmethod_name_at = blob.name_at;
    if (blob.kind == BLOB_JAVA || blob.kind == BLOB_NATIVE_WRAPPER) {
        decode_nmethod(layout, header, &blob);
        /* With no method, it has been retired, and its class may be gone. */
        if (!blob.method || blob.points > blob.points_end || blob.points_end > blob.end)
            return false;
        look_for_unloading(code);
    } else {
        blob.whole = frame_of_stub(name);
    }
    *ret = blob;
    return true;
}

static void retire(HotspotCode *code, Entry *entry) {
    g_tree_steal(code->blobs, entry);
    g_ptr_array_add(code->retired, entry);
}

const HotspotBlob *hotspot_code_blob(HotspotCode *code, Word address) {
    Entry *known = g_tree_lookup(code->blobs, &(HotspotBlob){.start = address, .end = address + 1});
    if (known && known->blob.checked_at >= code->sample_time)
        return &known->blob;
    if (known &&
        (known->blob.checked_at >= code->same_code_since || is_current(code->vm, &known->blob))) {
        known->blob.checked_at = code->now;
        return &known->blob;
    }
    if (code->vm->failure)
        return known ? &known->blob : NULL;
    HotspotBlob blob;
    if (code->bytes > MAX_BYTES || !read_blob(code, address, &blob))
        return NULL;
    for (Entry *old; (old = g_tree_lookup(code->blobs, &blob)); retire(code, old))
        blob.is_successor |= old->blob.checked_at > code->sample_time - SECOND;
    note_ids(code, blob.compile_id, 0);
    code->bytes += sizeof(Entry) + 2 * ENTRY_OVERHEAD;
    Entry *entry = g_memdup2(&(Entry){blob, NULL}, sizeof(Entry));
    g_tree_insert(code->blobs, entry, entry);
    return &entry->blob;
}

typedef struct {
    int32_t pc;     /* From the start of the code. It describes the instructions before it. */
    uint32_t scope; /* 0 for none. */
} Point;

/* The first point at `pc` or after it. They are sorted, and read a window at a time. */
static bool find_point(HotspotVm *vm, const HotspotBlob *blob, int32_t pc, Point *ret) {
    const HotspotLayout *layout = &vm->layout;
    size_t size = layout->point_size, low = 0, high = (blob->points_end - blob->points) / size;
    bool found = false;
    while (low < high) {
        uint8_t window[POINTS_WINDOW];
        size_t count = MIN(high - low, sizeof(window) / size), first = (low + high - count) / 2, i;
        if (!hotspot_read(vm, blob->points + first * size, window, count * size))
            return false;
        for (i = 0; i < count; i++) {
            Point point = {(int32_t)hotspot_field(window, i * size + layout->point_pc, 4),
                           (uint32_t)hotspot_field(window, i * size + layout->point_scope, 4)};
            if (point.pc >= pc) {
                *ret = point;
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
    }
    return found;
}

/* A scope starts with the place of its caller's scope, which is earlier, the number of its method
 * in the blob's metadata, and its bytecode index plus one. */
static NamedFrame *read_scopes(HotspotCode *code, const HotspotBlob *blob, uint32_t place) {
    HotspotVm *vm = code->vm;
    uint32_t numbers[MAX_INLINING], indexes[MAX_INLINING], first = UINT32_MAX;
    uint8_t window[SCOPE_WINDOW + SCOPE_HEAD];
    unsigned count = 0;
    for (uint32_t caller; place != 0; place = caller, count++) {
        if (count == 0 || place < first) {
            first = place - MIN(place, SCOPE_WINDOW);
            if (!hotspot_read(vm, blob->scopes + first, window, place - first + SCOPE_HEAD))
                return NULL;
        }
        Cursor cursor = {window + (place - first), SCOPE_HEAD};
        if (count == MAX_INLINING || !hotspot_take_number(vm, &cursor, &caller) ||
            !hotspot_take_number(vm, &cursor, &numbers[count]) ||
            !hotspot_take_number(vm, &cursor, &indexes[count]) || caller >= place)
            return NULL;
    }
    NamedCall calls[MAX_INLINING];
    for (unsigned i = 0; i < count; i++) {
        Word slot = blob->metadata + ((Word)numbers[count - 1 - i] - 1) * sizeof(Word);
        const HotspotMethod *method = hotspot_code_method(
            code, i == 0 ? blob->method : hotspot_read_number(vm, slot, sizeof(Word)));
        if (!method || !hotspot_method_was_there(code, method))
            return NULL;
        calls[i] = call_of(vm, method, (int32_t)(indexes[count - 1 - i] - 1));
    }
    /* Other code may have taken its place during those reads. */
    return is_current(vm, blob) ? named_frame_new(IMAGE_JIT, HOTSPOT_IMAGE, calls, count) : NULL;
}

/* Code may outlive its class, and then points to whatever has taken its methods' memory. */
NamedFrame *hotspot_code_whole(HotspotCode *code, const HotspotBlob *blob) {
    const HotspotMethod *method = blob->whole ? NULL : hotspot_code_method(code, blob->method);
    if (method && hotspot_method_was_there(code, method)) {
        ((Entry *)blob)->blob.whole = hotspot_frame_of(code->vm, IMAGE_JIT, method, 0);
        code->bytes += named_frame_bytes(blob->whole);
    }
    return blob->whole;
}

HotspotSite hotspot_code_site(HotspotCode *code, const HotspotBlob *blob, Word pc, bool is_return) {
    Entry *entry = (Entry *)blob;
    HotspotSite plain = {hotspot_code_whole(code, blob), false};
    if (blob->kind != BLOB_JAVA || pc < blob->frame_start)
        return plain;
    int32_t offset = (int32_t)(pc - blob->code) + !is_return;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    NamedFrame *frame =
        entry->sites ? g_hash_table_lookup(entry->sites, GINT_TO_POINTER(offset)) : NULL;
    if (frame)
        return (HotspotSite){frame, is_return};

    Point point;
    if (!find_point(code->vm, blob, offset, &point) || point.scope == 0)
        return plain;
    if (!entry->sites) {
        entry->sites = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)named_frame_unref);
        code->bytes += 4 * ENTRY_OVERHEAD;
    }
    void *key = GINT_TO_POINTER(point.pc); /* NOLINT(performance-no-int-to-ptr) */
    if (!(frame = g_hash_table_lookup(entry->sites, key))) {
        if (code->bytes > MAX_BYTES || !(frame = read_scopes(code, blob, point.scope)))
            return plain;
        code->bytes += named_frame_bytes(frame) + ENTRY_OVERHEAD;
        g_hash_table_insert(entry->sites, key, frame);
    }
    return (HotspotSite){frame, is_return && point.pc == offset};
}
