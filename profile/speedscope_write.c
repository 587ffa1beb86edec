#include <inttypes.h>

#include "profile/formats.h"
#include "profile/wording.h"

static void append_frames(const CallTree *tree, GString *out) {
    for (uint32_t i = 0; i < tree->symbols.length; i++) {
        const CallSymbol *symbol = call_symbol(tree, i);
        g_autofree char *name = g_strconcat(string_pool_get(tree->names, symbol->name),
                                            symbol->kind == KIND_KERNEL ? "_[k]" : "", NULL);
        g_string_append(out, i ? ",{\"name\":" : "{\"name\":");
        wording_append_json(out, name);
        g_string_append_c(out, '}');
    }
}

void speedscope_write(const Profile *profile, CallRoots roots, const char *title, GString *out) {
    g_autoptr(CallTree) tree = call_tree_new("[no stack]");
    call_tree_add(tree, profile, roots, CALL_CURRENT);
    g_string_append(out, "{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\","
                         "\"exporter\":\"profd " PACKAGE_VERSION "\",\"shared\":{\"frames\":[");
    append_frames(tree, out);
    g_string_append(out, "]},\"profiles\":[{\"type\":\"sampled\",\"name\":");
    wording_append_json(out, title);
    g_string_append_printf(
        out, ",\"unit\":\"%s\",\"startValue\":0,\"endValue\":%" PRIu64 ",\"samples\":[",
        profile->unit == UNIT_COUNT ? "none" : "nanoseconds", profile->weight);

    g_autofree Tally *selves = call_tree_selves(tree, CALL_CURRENT);
    g_autoptr(GArray) visits = call_tree_visit(tree, (CallOrder){0});
    g_autoptr(GString) stack = g_string_new(NULL), weights = g_string_new(NULL);
    g_autofree size_t *lengths = g_new0(size_t, visits->len); /* Of `stack`, at each depth. */
    for (unsigned i = 0; i < visits->len; i++) {
        CallVisit visit = g_array_index(visits, CallVisit, i);
        g_string_truncate(stack, visit.depth ? lengths[visit.depth - 1] : 0);
        if (visit.depth > 1)
            g_string_append_c(stack, ',');
        wording_append_integer(stack, call_node(tree, visit.node)->symbol);
        lengths[visit.depth] = visit.depth ? stack->len : 0;
        if (selves[visit.node].weight == 0)
            continue;
        g_string_append(out, weights->len ? ",[" : "[");
        g_string_append_len(out, stack->str, (gssize)stack->len);
        g_string_append_c(out, ']');
        if (weights->len)
            g_string_append_c(weights, ',');
        wording_append_integer(weights, selves[visit.node].weight);
    }
    g_string_append(out, "],\"weights\":[");
    g_string_append(out, weights->str);
    g_string_append(out, "]}]}\n");
}
