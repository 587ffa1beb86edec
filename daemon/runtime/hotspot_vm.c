#include "daemon/runtime/hotspot_vm.h"

#include <errno.h>
#include <sys/uio.h>
#include <xxhash.h>

enum {
    PAGE = HOTSPOT_PAGE,
    MAX_ENTRIES = 4096,
    MAX_ENTRY_SIZE = 128,
    MAX_CODELETS = 1024,
    NAME_SIZE = 64,
    N_CACHED_PAGES = 16,
};
#define MISSING ((Word)-1)

typedef struct {
    const char *type, *field; /* With no field, the size of the type. */
    size_t place;
    bool is_static;
} Wanted;

#define FIELD(member, type, field)                                                                 \
    { type, field, offsetof(HotspotLayout, member), false }
#define STATIC(member, type, field)                                                                \
    { type, field, offsetof(HotspotLayout, member), true }
#define SIZE(member, type) FIELD(member, type, NULL)

static const Wanted wanted[] = {
    STATIC(version_at, "Abstract_VM_Version", "_vm_major_version"),
    STATIC(heaps_at, "CodeCache", "_heaps"),
    STATIC(interpreter_at, "AbstractInterpreter", "_code"),
    STATIC(call_stub_return_at, "StubRoutines", "_call_stub_return_address"),
    STATIC(counters_at, "PerfMemory", "_start"),
    FIELD(counters_first, "PerfDataPrologue", "entry_offset"),
    FIELD(counter_length, "PerfDataEntry", "entry_length"),
    FIELD(counter_name, "PerfDataEntry", "name_offset"),
    FIELD(counter_value, "PerfDataEntry", "data_offset"),
    FIELD(array_length, "GrowableArrayBase", "_len"),
    FIELD(array_data, "GrowableArray<int>", "_data"),
    FIELD(heap_memory, "CodeHeap", "_memory"),
    FIELD(heap_map, "CodeHeap", "_segmap"),
    FIELD(heap_shift, "CodeHeap", "_log2_segment_size"),
    SIZE(heap_size, "CodeHeap"),
    FIELD(space_low, "VirtualSpace", "_low"),
    FIELD(space_limit, "VirtualSpace", "_high_boundary"),
    FIELD(block_used, "HeapBlock::Header", "_used"),
    SIZE(block_size, "HeapBlock"),
    FIELD(queue_buffer, "StubQueue", "_stub_buffer"),
    FIELD(queue_end, "StubQueue", "_queue_end"),
    FIELD(codelet_length, "InterpreterCodelet", "_size"),
    FIELD(codelet_description, "InterpreterCodelet", "_description"),
    SIZE(codelet_size, "InterpreterCodelet"),
    FIELD(blob_name, "CodeBlob", "_name"),
    FIELD(blob_length, "CodeBlob", "_size"),
    FIELD(blob_frame_complete, "CodeBlob", "_frame_complete_offset"),
    FIELD(blob_frame_words, "CodeBlob", "_frame_size"),
    FIELD(blob_code, "CodeBlob", "_code_begin"),
    FIELD(blob_code_end, "CodeBlob", "_code_end"),
    FIELD(nmethod_method, "CompiledMethod", "_method"),
    FIELD(nmethod_scopes, "CompiledMethod", "_scopes_data_begin"),
    FIELD(nmethod_deopt, "CompiledMethod", "_deopt_handler_begin"),
    FIELD(nmethod_deopt_mh, "CompiledMethod", "_deopt_mh_handler_begin"),
    FIELD(nmethod_original_pc, "nmethod", "_orig_pc_offset"),
    FIELD(nmethod_metadata, "nmethod", "_metadata_offset"),
    FIELD(nmethod_points, "nmethod", "_scopes_pcs_offset"),
    FIELD(nmethod_points_end, "nmethod", "_dependencies_offset"),
    FIELD(nmethod_entry, "nmethod", "_verified_entry_point"),
    FIELD(nmethod_id, "nmethod", "_compile_id"),
    SIZE(nmethod_size, "nmethod"),
    FIELD(point_pc, "PcDesc", "_pc_offset"),
    FIELD(point_scope, "PcDesc", "_scope_decode_offset"),
    SIZE(point_size, "PcDesc"),
    FIELD(method_const, "Method", "_constMethod"),
    FIELD(const_pool, "ConstMethod", "_constants"),
    FIELD(const_words, "ConstMethod", "_constMethod_size"),
    FIELD(const_flags, "ConstMethod", "_flags"),
    FIELD(const_flags, "ConstMethod", "_flags._flags"),
    FIELD(const_code_length, "ConstMethod", "_code_size"),
    FIELD(const_name, "ConstMethod", "_name_index"),
    SIZE(const_size, "ConstMethod"),
    FIELD(pool_holder, "ConstantPool", "_pool_holder"),
    FIELD(pool_source_file, "ConstantPool", "_source_file_name_index"),
    SIZE(pool_size, "ConstantPool"),
    FIELD(class_name, "Klass", "_name"),
    FIELD(class_flags, "Klass", "_access_flags"),
    FIELD(symbol_length, "Symbol", "_length"),
    FIELD(symbol_body, "Symbol", "_body"),
};

bool hotspot_gather(HotspotVm *vm, const HotspotPiece *pieces, unsigned count) {
    if (vm->failure)
        return false;
    struct iovec from[HOTSPOT_MAX_PIECES], into[HOTSPOT_MAX_PIECES];
    size_t size = 0;
    for (unsigned i = 0; i < count; i++) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        from[i] = (struct iovec){(void *)pieces[i].address, pieces[i].size};
        into[i] = (struct iovec){pieces[i].into, pieces[i].size};
        size += pieces[i].size;
    }
    ssize_t n = process_vm_readv(vm->pid, into, count, from, count, 0);
    if (n < 0 && (errno == ESRCH || errno == EPERM))
        vm->failure = -errno;
    return n == (ssize_t)size;
}

bool hotspot_read(HotspotVm *vm, Word address, void *into, size_t size) {
    return hotspot_gather(vm, &(HotspotPiece){address, into, size}, 1);
}

Word hotspot_read_number(HotspotVm *vm, Word address, size_t size) {
    Word value = 0;
    return hotspot_read(vm, address, &value, size) ? value : 0;
}

bool hotspot_read_text(HotspotVm *vm, Word address, char *into, size_t size) {
    memset(into, 0, size);
    return hotspot_read(vm, address, into, size - 1) || strlen(into) > 0;
}

/* The tables and their names are thousands of small items on a few dozen pages. */
typedef struct {
    HotspotVm *vm;
    struct {
        Word address;
        uint8_t bytes[PAGE + MAX_ENTRY_SIZE + 1];
    } pages[N_CACHED_PAGES];
} PageCache;

/* At least MAX_ENTRY_SIZE bytes and then a NUL. What cannot be read is zero. */
static const uint8_t *peek(PageCache *cache, Word address) {
    Word start = address - address % PAGE;
    __auto_type page = &cache->pages[address / PAGE % N_CACHED_PAGES];
    if (page->address != start) {
        page->address = start;
        memset(page->bytes, 0, sizeof(page->bytes));
        hotspot_read(cache->vm, start, page->bytes, PAGE + MAX_ENTRY_SIZE);
    }
    return page->bytes + address % PAGE;
}

static Word peek_word(PageCache *cache, Word address) {
    return hotspot_field(peek(cache, address), 0, sizeof(Word));
}

static Word *place_of(HotspotLayout *layout, const Wanted *item) {
    return (Word *)layout + item->place / sizeof(Word);
}

void hotspot_layout_move(HotspotLayout *layout, Word distance) {
    for (const Wanted *item = wanted; item < wanted + G_N_ELEMENTS(wanted); item++)
        *place_of(layout, item) += item->is_static ? distance : 0;
}

/* Both tables end with an entry that names no type. */
static void scan_table(PageCache *cache, const Word *values, bool of_types) {
    Word entry = values[of_types ? HOTSPOT_Types : HOTSPOT_Structs];
    Word stride = values[of_types ? HOTSPOT_TypeEntryArrayStride : HOTSPOT_StructEntryArrayStride];
    Word type_at =
        values[of_types ? HOTSPOT_TypeEntryTypeNameOffset : HOTSPOT_StructEntryTypeNameOffset];
    for (unsigned n = 0; n < MAX_ENTRIES; n++, entry += stride) {
        char type[NAME_SIZE];
        g_strlcpy(type, (const char *)peek(cache, peek_word(cache, entry + type_at)), sizeof(type));
        if (!*type)
            return;
        for (const Wanted *item = wanted; item < wanted + G_N_ELEMENTS(wanted); item++) {
            if (of_types != !item->field || strcmp(type, item->type) != 0)
                continue;
            Word field = peek_word(cache, entry + values[HOTSPOT_StructEntryFieldNameOffset]);
            if (item->field && strcmp((const char *)peek(cache, field), item->field) != 0)
                continue;
            Word value_at = values[of_types          ? HOTSPOT_TypeEntrySizeOffset
                                   : item->is_static ? HOTSPOT_StructEntryAddressOffset
                                                     : HOTSPOT_StructEntryOffsetOffset];
            *place_of(&cache->vm->layout, item) = peek_word(cache, entry + value_at);
        }
    }
}

static int read_layout(PageCache *cache, const Word *symbols) {
    HotspotVm *vm = cache->vm;
    Word values[N_HOTSPOT_SYMBOLS];
    for (unsigned i = 0; i < N_HOTSPOT_SYMBOLS; i++)
        values[i] = peek_word(cache, symbols[i]);
    if (!values[HOTSPOT_StructEntryArrayStride] || !values[HOTSPOT_TypeEntryArrayStride])
        return -EAGAIN;
    memset(&vm->layout, 0xff, sizeof(vm->layout));
    scan_table(cache, values, false);
    scan_table(cache, values, true);

    vm->version = (int)hotspot_read_number(vm, vm->layout.version_at, sizeof(int));
    if (vm->version != 17 && vm->version != 21)
        return -ENOTSUP;
    for (const Wanted *item = wanted; item < wanted + G_N_ELEMENTS(wanted); item++) {
        Word value = *place_of(&vm->layout, item);
        if (value == MISSING || (!item->is_static && value > HOTSPOT_MAX_HEADER - sizeof(Word)))
            return -ENOTSUP;
    }
    Word point_end = MAX(vm->layout.point_pc, vm->layout.point_scope) + sizeof(int32_t);
    return point_end <= vm->layout.point_size ? 0 : -ENOTSUP;
}

static int read_heaps(PageCache *cache) {
    HotspotVm *vm = cache->vm;
    const HotspotLayout *layout = &vm->layout;
    Word array = peek_word(cache, layout->heaps_at);
    uint32_t count = (uint32_t)peek_word(cache, array + layout->array_length);
    if (count == 0 || count > HOTSPOT_MAX_HEAPS)
        return -ENOTSUP;
    for (unsigned i = 0; i < count; i++) {
        Word heap =
            peek_word(cache, peek_word(cache, array + layout->array_data) + i * sizeof(Word));
        vm->heap_records[i] = heap;
        vm->heaps[i] =
            (HotspotHeap){peek_word(cache, heap + layout->heap_memory + layout->space_low),
                          peek_word(cache, heap + layout->heap_memory + layout->space_limit),
                          peek_word(cache, heap + layout->heap_map + layout->space_low),
                          (uint32_t)peek_word(cache, heap + layout->heap_shift)};
        if (vm->heaps[i].shift < 4 || vm->heaps[i].shift > 12)
            return -ENOTSUP;
    }
    vm->n_heaps = count;
    return 0;
}

static CodeletKind kind_of_codelet(const char *description) {
    if (g_str_has_prefix(description, "method entry point"))
        return CODELET_ENTRY;
    if (strstr(description, "invoke") || strstr(description, "return entry"))
        return CODELET_CALL;
    return strstr(description, "return") ? CODELET_RETURN : CODELET_BYTECODE;
}

/* The interpreter ends with the entries for deoptimised frames, so it is whole once it has them. */
static int read_codelets(PageCache *cache) {
    HotspotVm *vm = cache->vm;
    const HotspotLayout *layout = &vm->layout;
    Word queue = peek_word(cache, layout->interpreter_at);
    Word at = peek_word(cache, queue + layout->queue_buffer);
    Word end = at + (uint32_t)peek_word(cache, queue + layout->queue_end);
    g_autoptr(GArray) codelets = g_array_new(FALSE, FALSE, sizeof(HotspotCodelet));
    bool is_whole = false;
    while (at < end && codelets->len < MAX_CODELETS) {
        uint32_t length = (uint32_t)peek_word(cache, at + layout->codelet_length);
        const char *description =
            (const char *)peek(cache, peek_word(cache, at + layout->codelet_description));
        HotspotCodelet codelet = {at, at + length, kind_of_codelet(description)};
        is_whole |= g_str_has_prefix(description, "deoptimization entry");
        g_array_append_val(codelets, codelet);
        at += length;
    }
    if (!is_whole)
        return -EAGAIN;
    vm->codelets = g_steal_pointer(&codelets);
    return 0;
}

/* Among the counters that jstat shows. */
static Word find_counter(PageCache *cache, const char *name) {
    const HotspotLayout *layout = &cache->vm->layout;
    Word at = peek_word(cache, layout->counters_at);
    uint32_t step = (uint32_t)peek_word(cache, at + layout->counters_first);
    for (unsigned n = 0; step != 0 && n < MAX_ENTRIES; n++) {
        at += step;
        Word name_at = at + (uint32_t)peek_word(cache, at + layout->counter_name);
        if (strcmp((const char *)peek(cache, name_at), name) == 0)
            return at + (uint32_t)peek_word(cache, at + layout->counter_value);
        step = (uint32_t)peek_word(cache, at + layout->counter_length);
    }
    return 0;
}

static int attach(PageCache *cache, const Word *symbols) {
    HotspotVm *vm = cache->vm;
    int r = vm->version ? 0 : read_layout(cache, symbols);
    /* The version too is filled in only as the VM starts. */
    if (r == -ENOTSUP && vm->version == 0 && vm->layout.version_at != MISSING)
        return -EAGAIN;
    if (r < 0)
        return r;
    vm->call_stub_return = peek_word(cache, vm->layout.call_stub_return_at);
    if (!vm->call_stub_return)
        return -EAGAIN;
    vm->unloaded_at = find_counter(cache, "java.cls.unloadedClasses");
    vm->loaded_at = find_counter(cache, "java.cls.loadedClasses");
    r = read_heaps(cache);
    return r < 0 ? r : read_codelets(cache);
}

int hotspot_vm_attach(HotspotVm *vm, const Word symbols[N_HOTSPOT_SYMBOLS]) {
    g_autofree PageCache *cache = g_new0(PageCache, 1);
    cache->vm = vm;
    int r = attach(cache, symbols);
    return vm->failure ? vm->failure : r;
}

/* A class is counted before its methods can run, even one that only redefines another. Code is
 * counted just after it can, but by then it has changed its heap's record.
 *
 * No count of freed code is kept, so that of the methods in the heaps is taken from that of
 * compilations. The tables leave the former out; were it elsewhere, code would always seem freed.
 */
bool hotspot_vm_survey(HotspotVm *vm, HotspotSurvey *ret) {
    enum { METHOD_COUNT_FROM_END = 16 };
    if (!vm->unloaded_at || !vm->loaded_at)
        return false;
    vm->n_surveys++;
    /* The compilers start after the first Java code has run, if at all. */
    if (!vm->compiled_at && (vm->n_surveys & (vm->n_surveys - 1)) == 0) {
        g_autofree PageCache *cache = g_new0(PageCache, 1);
        cache->vm = vm;
        vm->compiled_at = find_counter(cache, "sun.ci.totalCompiles");
    }
    Word n_loaded, n_compiled;
    uint8_t records[HOTSPOT_MAX_HEAPS * HOTSPOT_MAX_HEADER];
    size_t size = vm->layout.heap_size;
    HotspotPiece pieces[HOTSPOT_MAX_PIECES] = {{vm->unloaded_at, &ret->n_unloaded, sizeof(Word)},
                                               {vm->loaded_at, &n_loaded, sizeof(Word)},
                                               {vm->compiled_at, &n_compiled, sizeof(Word)}};
    for (unsigned i = 0; i < vm->n_heaps; i++)
        pieces[3 + i] = (HotspotPiece){vm->heap_records[i], records + i * size, size};
    if (!hotspot_gather(vm, pieces, vm->compiled_at ? 3 + vm->n_heaps : 2))
        return false;
    ret->classes = (uint64_t)n_loaded + 1;
    ret->stubs = 0;
    if (!vm->compiled_at || size < METHOD_COUNT_FROM_END)
        return true;
    ret->stubs = XXH3_64bits_withSeed(records, vm->n_heaps * size, n_compiled);
    uint32_t n_freed = n_compiled;
    for (unsigned i = 1; i <= vm->n_heaps; i++)
        n_freed -= hotspot_field(records, i * size - METHOD_COUNT_FROM_END, 4);
    ret->balance = (int32_t)n_freed;
    return true;
}

void hotspot_vm_clear(HotspotVm *vm) {
    g_clear_pointer(&vm->codelets, g_array_unref);
}

const HotspotHeap *hotspot_heap_at(const HotspotVm *vm, Word address) {
    for (const HotspotHeap *heap = vm->heaps; heap < vm->heaps + vm->n_heaps; heap++)
        if (address >= heap->start && address < heap->end)
            return heap;
    return NULL;
}

static int compare_with_codelet(const void *key, const void *element) {
    Word address = *(const Word *)key;
    const HotspotCodelet *codelet = element;
    return (address >= codelet->end) - (address < codelet->start);
}

const HotspotCodelet *hotspot_codelet_at(const HotspotVm *vm, Word address) {
    return bsearch(&address, vm->codelets->data, vm->codelets->len, sizeof(HotspotCodelet),
                   compare_with_codelet);
}
