#include "daemon/symbols/functions.h"

#include "daemon/symbols/address_sort.h"
#include "daemon/symbols/packed_ranges.h"

enum { MAX_SYMBOL = 16 << 10, MAX_NESTING = 16 };

/* A range's payload is how far it is from its function's start, then the symbol if there is one. */
typedef struct {
    NameSource source;
    PackedRanges *ranges;
    PackedRun run;
} FunctionIndex;

/* Without its version, as in "memcpy@@GLIBC_2.14". */
static size_t name_length(const char *name) {
    return strchrnul(name, '@') - name;
}

bool function_is_better(const Function *one, const Function *other) {
    if (one->rank != other->rank || !one->name)
        return one->rank > other->rank;
    if (one->unsized != other->unsized)
        return other->unsized;
    size_t underscores = strspn(one->name, "_"), other_underscores = strspn(other->name, "_");
    if (underscores != other_underscores)
        return underscores < other_underscores;
    size_t length = name_length(one->name), other_length = name_length(other->name);
    return length != other_length ? length < other_length : strcmp(one->name, other->name) < 0;
}

/* Leaves one function at each address: the best name, with a size from any alias that has one. */
static void merge_aliases(GArray *functions) {
    Function *all = (Function *)functions->data;
    guint kept = 0;
    for (guint first = 0, next; first < functions->len; first = next) {
        Function best = all[first];
        uint32_t symbol_size = 0, unwind_size = 0;
        for (next = first; next < functions->len && all[next].start == best.start; next++) {
            uint32_t *size = all[next].name ? &symbol_size : &unwind_size;
            if (!all[next].unsized)
                *size = MAX(*size, all[next].size);
            if (next > first && function_is_better(&all[next], &best))
                best = all[next];
        }
        if (symbol_size || unwind_size) {
            best.size = symbol_size ? symbol_size : unwind_size;
            best.unsized = false;
        }
        if (best.size > 0 && best.start + best.size > best.start)
            all[kept++] = best;
    }
    g_array_set_size(functions, kept);
}

static void add_range(PackedRanges *ranges, const Function *function, uint64_t start,
                      uint64_t end) {
    uint8_t payload[PACKED_NUMBER_MAX + MAX_SYMBOL + sizeof("@plt")];
    char *at = (char *)packed_put(payload, start - function->start);
    if (function->name) {
        at = mempcpy(at, function->name, MIN(name_length(function->name), MAX_SYMBOL));
        at = stpcpy(at, function->rank == RANK_STUB ? "@plt" : "") + 1;
    }
    packed_ranges_add(ranges, start, end, payload, at - (char *)payload);
}

/* The functions that the address `done` is inside, outermost first. */
typedef struct {
    Function open[MAX_NESTING];
    unsigned depth;
    uint64_t done;
} Nest;

static void advance(Nest *nest, PackedRanges *ranges, uint64_t address) {
    for (; nest->depth > 0; nest->depth--) {
        const Function *inner = &nest->open[nest->depth - 1];
        uint64_t end = inner->start + inner->size, until = MIN(end, address);
        if (until > nest->done)
            add_range(ranges, inner, nest->done, until);
        nest->done = MAX(nest->done, until);
        if (end > address && !inner->unsized)
            break;
    }
    nest->done = address;
}

static void add_without_overlaps(PackedRanges *ranges, const GArray *functions) {
    Nest nest = {0};
    for (guint i = 0; i < functions->len; i++) {
        Function function = g_array_index(functions, Function, i);
        advance(&nest, ranges, function.start);
        if (nest.depth > 0) {
            const Function *outer = &nest.open[nest.depth - 1];
            /* A label or an unwind entry inside a known function is a part of it. */
            if (nest.depth == MAX_NESTING || (outer->name && (!function.name || function.unsized)))
                continue;
            if (function.unsized)
                function.size = MIN(function.size, outer->start + outer->size - function.start);
        }
        nest.open[nest.depth++] = function;
    }
    advance(&nest, ranges, UINT64_MAX);
}

static void describe(NameSource *source, Inquiry *inquiry, uint64_t address, Place *place) {
    FunctionIndex *index = (FunctionIndex *)source;
    PackedRange range;
    if (!packed_ranges_find(index->ranges, index->run, address, &range))
        return;
    place->has_start = true;
    place->function_start = range.start - packed_take(&range.payload);
    PlaceCall call = {.symbol = (const char *)range.payload.at};
    if (range.payload.left > 1)
        g_array_append_val(place->calls, call);
}

static size_t rest(NameSource *source, bool *ret_unsettled) {
    return packed_ranges_rest(((FunctionIndex *)source)->ranges);
}

static void free_index(NameSource *source) {
    packed_ranges_free(((FunctionIndex *)source)->ranges);
    g_free(source);
}

NameSource *functions_index(GArray *functions) {
    address_sort(functions);
    merge_aliases(functions);
    FunctionIndex *index = g_new(FunctionIndex, 1);
    index->source = (NameSource){
        .describe = describe, .rest = rest, .free = free_index, .self_contained = true};
    index->ranges = packed_ranges_new();
    add_without_overlaps(index->ranges, functions);
    index->run = packed_ranges_end_run(index->ranges);
    return &index->source;
}
