#include "daemon/runtime/code_ranges.h"

#define range_at(layer, i) (&g_array_index((layer), CodeRange, (i)))

static uint64_t end_of(const CodeRange *range) {
    return range->start + range->size;
}

GPtrArray *code_ranges_new(void) {
    return g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
}

static void append_part(GArray *layer, const CodeRange *range, uint64_t from, uint64_t to) {
    from = MAX(from, range->start);
    to = MIN(to, end_of(range));
    if (from < to)
        g_array_append_vals(layer, &(CodeRange){from, to - from, range->is_successor, range->value},
                            1);
}

static GArray *overlay(const GArray *older, const GArray *newer) {
    GArray *out = g_array_sized_new(FALSE, FALSE, sizeof(CodeRange), older->len + newer->len);
    uint64_t gap_start = 0;
    for (unsigned i = 0, j = 0; j <= newer->len; j++) {
        uint64_t gap_end = j < newer->len ? range_at(newer, j)->start : UINT64_MAX;
        for (; i < older->len; i++) {
            append_part(out, range_at(older, i), gap_start, gap_end);
            if (end_of(range_at(older, i)) > gap_end)
                break;
        }
        if (j < newer->len) {
            g_array_append_vals(out, range_at(newer, j), 1);
            gap_start = end_of(range_at(newer, j));
        }
    }
    return out;
}

static void forget_oldest(GArray *layer) {
    uint32_t least = UINT32_MAX, most = 0, n_kept = 0;
    for (unsigned i = 0; i < layer->len; i++) {
        least = MIN(least, range_at(layer, i)->value);
        most = MAX(most, range_at(layer, i)->value);
    }
    for (unsigned i = 0; i < layer->len; i++)
        if (range_at(layer, i)->value > least + (most - least) / 4)
            *range_at(layer, n_kept++) = *range_at(layer, i);
    g_array_set_size(layer, n_kept);
}

static void merge_layers(GPtrArray *layers) {
    while (layers->len >= 2) {
        GArray *older = layers->pdata[layers->len - 2], *newer = layers->pdata[layers->len - 1];
        if (newer->len < older->len / 2)
            break;
        GArray *merged = overlay(older, newer);
        g_ptr_array_set_size(layers, (gint)layers->len - 2);
        g_ptr_array_add(layers, merged);
    }
    while (layers->len > 0 && ((GArray *)layers->pdata[0])->len >= CODE_RANGES_MAX)
        forget_oldest(layers->pdata[0]);
}

/* The last that overlaps those addresses, or NULL. */
static const CodeRange *find_in(const GArray *layer, uint64_t first, uint64_t last) {
    const CodeRange *range = range_at(layer, 0);
    if (layer->len == 0 || last < range->start || first >= end_of(range + layer->len - 1))
        return NULL;
    for (unsigned left = layer->len; left > 1; left -= left / 2)
        range += range[left / 2].start <= last ? left / 2 : 0;
    return first < end_of(range) ? range : NULL;
}

/* A compiler fills a few regions at once, each upwards. So a range goes at the end of the layer
 * that it follows most closely, among those that would not hide it. */
bool code_ranges_add(GPtrArray *layers, CodeRange range) {
    if (range.size == 0 || end_of(&range) < range.start)
        return false;
    GArray *best = NULL;
    uint64_t best_end = 0;
    range.is_successor = false;
    for (unsigned i = layers->len; i-- > 0 && !range.is_successor;) {
        GArray *layer = layers->pdata[i];
        uint64_t end = layer->len > 0 ? end_of(range_at(layer, layer->len - 1)) : 1;
        if (end > range.start) {
            range.is_successor = find_in(layer, range.start, end_of(&range) - 1) != NULL;
        } else if (end > best_end && layer->len < CODE_RANGES_MAX) {
            best = layer;
            best_end = end;
        }
    }
    if (!best) {
        merge_layers(layers);
        g_ptr_array_add(layers, best = g_array_new(FALSE, FALSE, sizeof(CodeRange)));
    }
    g_array_append_val(best, range);
    return range.is_successor;
}

const CodeRange *code_ranges_find(const GPtrArray *layers, uint64_t address) {
    const CodeRange *range = NULL;
    for (unsigned i = layers->len; i-- > 0 && !range;)
        range = find_in(layers->pdata[i], address, address);
    return range;
}
