#include <inttypes.h>
#include <math.h>

#include "common/text.h"
#include "profile/diff.h"
#include "profile/formats.h"
#include "profile/wording.h"

enum { WIDTH = 1200, MARGIN = 10, ROW = 17, LINE = 18 };
#define LETTER_WIDTH 7.25 /* Of a 12 px monospace font. */
#define NARROWEST 0.05    /* In pixels; zooming in still shows a box this narrow. */

static const char script[] = {
#include "profile/flame_svg.js.inc"
    0};

/* In a differential graph each stack is as wide as the larger of its two sides, so that code which
 * went away can be seen too. */
static double *measure(const Flame *flame) {
    const CallTree *tree = flame->tree;
    g_autofree Tally *current = call_tree_selves(tree, CALL_CURRENT);
    g_autofree Tally *base = flame->base_scale > 0 ? call_tree_selves(tree, CALL_BASE) : NULL;
    double *sizes = g_new0(double, tree->nodes.length);
    for (uint32_t i = tree->nodes.length; i-- > 0;) {
        sizes[i] += MAX((double)current[i].weight, base ? base[i].weight * flame->base_scale : 0);
        if (i != CALL_ROOT)
            sizes[call_node(tree, i)->parent] += sizes[i];
    }
    return sizes;
}

static void append_column(GString *out, const char *name, const uint64_t *values, unsigned n) {
    g_string_append_printf(out, ",\"%s\":[", name);
    for (unsigned i = 0; i < n; i++) {
        if (i)
            g_string_append_c(out, ',');
        wording_append_integer(out, values[i]);
    }
    g_string_append_c(out, ']');
}

typedef struct {
    uint32_t symbol, depth;
    uint64_t weights[2];
} Row;

/* Callees that were left out become one row, so that a node's own weight stays what its children
 * leave of its total. That row's symbol is one past the tree's. */
static GArray *list_rows(const Flame *flame) {
    const CallTree *tree = flame->tree;
    g_autofree double *sizes = measure(flame);
    g_autoptr(GArray) order =
        call_tree_visit(tree, (CallOrder){.sizes = sizes, .max_nodes = flame->max_nodes});
    const CallVisit *visits = (CallVisit *)order->data;
    g_autofree bool *kept = g_new0(bool, tree->nodes.length);
    for (unsigned i = 0; i < order->len; i++)
        kept[visits[i].node] = true;
    g_autofree Row *left_out = g_new0(Row, tree->nodes.length);
    for (uint32_t i = CALL_ROOT + 1; i < tree->nodes.length; i++)
        for (unsigned side = 0; side < 2 && !kept[i]; side++)
            left_out[call_node(tree, i)->parent].weights[side] +=
                call_node(tree, i)->total[side].weight;

    GArray *rows = g_array_sized_new(FALSE, FALSE, sizeof(Row), order->len);
    for (unsigned i = 0; i < order->len; i++) {
        const CallNode *node = call_node(tree, visits[i].node);
        Row row = {node->symbol, visits[i].depth, {node->total[0].weight, node->total[1].weight}};
        g_array_append_val(rows, row);
        Row *rest = &left_out[visits[i].node];
        rest->symbol = tree->symbols.length;
        rest->depth = row.depth + 1;
        if (rest->weights[0] || rest->weights[1])
            g_array_append_vals(rows, rest, 1);
    }
    return rows;
}

void flame_write_json(const Flame *flame, GString *out) {
    const CallTree *tree = flame->tree;
    g_autoptr(GArray) list = list_rows(flame);
    const Row *rows = (Row *)list->data;
    g_autofree uint64_t *column = g_new(uint64_t, list->len);

    g_autofree uint32_t *positions = g_new0(uint32_t, tree->symbols.length + 1); /* Plus one. */
    g_autoptr(GString) kinds = g_string_new(NULL);
    uint32_t n_names = 0;
    g_string_append(out, "{\"names\":[");
    for (unsigned i = 0; i < list->len; i++) {
        uint32_t *position = &positions[rows[i].symbol];
        if (!*position) {
            const CallSymbol *symbol =
                rows[i].symbol < tree->symbols.length ? call_symbol(tree, rows[i].symbol) : NULL;
            *position = ++n_names;
            g_string_append(out, i ? "," : "");
            wording_append_json(out,
                                symbol ? string_pool_get(tree->names, symbol->name) : "[smaller]");
            g_string_append(kinds, i ? "\",\"" : "\"");
            g_string_append(kinds, code_kind_name(symbol ? symbol->kind : KIND_TRUNCATED));
        }
        column[i] = *position - 1;
    }
    bool timed = flame->profile->unit == UNIT_NANOSECONDS;
    g_string_append_printf(out, "],\"kinds\":[%s\"],\"scale\":%s", kinds->str,
                           timed ? "1e-6" : "1");
    append_column(out, "name", column, list->len);
    for (unsigned i = 0; i < list->len; i++)
        column[i] = rows[i].depth;
    append_column(out, "depth", column, list->len);

    /* Rounded down, so that children never add up to more than their parent. */
    uint64_t divisor = timed ? 1000 : 1;
    for (unsigned i = 0; i < list->len; i++)
        column[i] = rows[i].weights[CALL_CURRENT] / divisor;
    append_column(out, "total", column, list->len);
    if (flame->base_scale > 0) {
        for (unsigned i = 0; i < list->len; i++)
            column[i] =
                (uint64_t)MIN(rows[i].weights[CALL_BASE] * flame->base_scale / divisor, 1e18);
        append_column(out, "base_total", column, list->len);
    }
    g_string_append_c(out, '}');
}

static void append_xml(GString *out, const char *printable, gssize length) {
    g_autofree char *escaped = g_markup_escape_text(printable, length);
    size_t start = out->len;
    g_string_append(out, escaped);
    /* XML has no way to write U+FFFE or U+FFFF; they become U+FFFD. */
    for (char *at = out->str + start; (at = strstr(at, "\xEF\xBF")); at += 2)
        at[2] = (uint8_t)at[2] > 0xBD ? '\xBD' : at[2];
}

static void append_colour(const Flame *flame, uint32_t number, GString *out) {
    const CallNode *node = call_node(flame->tree, number);
    if (flame->base_scale > 0) {
        double now = (double)node->total[CALL_CURRENT].weight;
        double before = (double)node->total[CALL_BASE].weight * flame->base_scale;
        bool stands_out = diff_stands_out(flame->tree, number, flame->base_scale);
        int pale = 215 - (int)(130 * fabs(now - before) / MAX(MAX(now, before), 1));
        uint32_t rgb = !stands_out    ? 0xdddddd
                       : now > before ? 0xff0000 | pale << 8 | pale
                                      : pale << 16 | (pale + 25) << 8 | 0xff;
        g_string_append_printf(out, "#%06x", rgb);
        return;
    }
    static const uint32_t colours[N_CODE_KINDS] = {
        [KIND_NATIVE] = 0xe58a40,      [KIND_KERNEL] = 0x6f9fd8,  [KIND_JIT] = 0x70b860,
        [KIND_INTERPRETED] = 0xb08ad0, [KIND_UNNAMED] = 0xb8a898, [KIND_PROCESS] = 0xb0b8c0,
        [KIND_TRUNCATED] = 0xe06070,
    };
    /* A name has the same shade wherever it appears. */
    CodeKind kind = call_kind(flame->tree, number);
    uint32_t hash = g_str_hash(call_name(flame->tree, number)) * 2654435761u;
    uint32_t shade =
        (hash >> 28) << 16 | (hash >> (kind == KIND_NATIVE ? 26 : 27)) << 8 | (hash >> 16 & 0x1f);
    g_string_append_printf(out, "#%06x", colours[kind] + shade);
}

/* Most boxes share their name and their weight with others, so each is put into words once. */
typedef struct {
    GHashTable *titles;  /* By symbol. */
    GHashTable *amounts; /* By weight. */
} Phrases;

static const char *title_of(const Flame *flame, Phrases *phrases, uint32_t node) {
    void *key = GUINT_TO_POINTER(call_node(flame->tree, node)->symbol);
    char *title = g_hash_table_lookup(phrases->titles, key);
    if (title)
        return title;
    g_autofree char *name = text_printable(call_name(flame->tree, node));
    GString *text = g_string_new(NULL);
    append_xml(text, name, -1);
    g_string_append(text, call_kind(flame->tree, node) == KIND_KERNEL ? "_[k]" : "");
    g_hash_table_insert(phrases->titles, key, title = g_string_free(text, FALSE));
    return title;
}

static const char *amount_of(const Flame *flame, Phrases *phrases, uint32_t node) {
    uint64_t *weight = &call_node(flame->tree, node)->total[CALL_CURRENT].weight;
    char *amount = g_hash_table_lookup(phrases->amounts, weight);
    if (amount)
        return amount;
    double all = (double)call_node(flame->tree, CALL_ROOT)->total[CALL_CURRENT].weight;
    g_autofree char *words = wording_weight(flame->profile, (double)*weight);
    GString *text = g_string_new(" (");
    append_xml(text, words, -1);
    g_string_append_printf(text, ", %.2f%%", all > 0 ? 100 * (double)*weight / all : 0);
    g_hash_table_insert(phrases->amounts, weight, amount = g_string_free(text, FALSE));
    return amount;
}

/* `before`, then a number that is not negative, with at most three decimals. */
static void append_pixels(GString *out, const char *before, double pixels) {
    uint64_t thousandths = (uint64_t)llround(MAX(pixels, 0) * 1000);
    g_string_append(out, before);
    wording_append_integer(out, thousandths / 1000);
    if (thousandths % 1000 == 0)
        return;
    size_t point = out->len;
    wording_append_integer(out, 1000 + thousandths % 1000);
    out->str[point] = '.';
}

static void append_label(const char *raw, long room, GString *out) {
    g_autofree char *name = text_printable(raw);
    if (g_utf8_strlen(name, -1) <= room) {
        append_xml(out, name, -1);
    } else if (room >= 3) {
        append_xml(out, name, g_utf8_offset_to_pointer(name, room - 1) - name);
        g_string_append(out, "…");
    }
}

static void append_box(const Flame *flame, Phrases *phrases, CallVisit visit, double x,
                       double width, int y, GString *out) {
    const CallNode *node = call_node(flame->tree, visit.node);
    double weight = (double)node->total[CALL_CURRENT].weight;
    g_string_append(out, "<g data-depth=\"");
    wording_append_integer(out, visit.depth);
    g_string_append(out, "\"><title>");
    g_string_append(out, title_of(flame, phrases, visit.node));
    g_string_append(out, amount_of(flame, phrases, visit.node));
    double before = (double)node->total[CALL_BASE].weight * flame->base_scale;
    if (before > 0)
        g_string_append_printf(out, "; %+.1f%% on the baseline", 100 * (weight - before) / before);
    else if (flame->base_scale > 0)
        g_string_append(out, "; new");
    append_pixels(out, ")</title><rect x=\"", x);
    append_pixels(out, "\" y=\"", y);
    append_pixels(out, "\" width=\"", width);
    append_pixels(out, "\" height=\"", ROW - 1);
    g_string_append(out, "\" fill=\"");
    append_colour(flame, visit.node, out);
    append_pixels(out, "\"/><text x=\"", round(x + 3));
    append_pixels(out, "\" y=\"", y + ROW - 5);
    g_string_append(out, "\">");
    long room = (long)((width - 4) / LETTER_WIDTH);
    if (room > 0)
        append_label(call_name(flame->tree, visit.node), room, out);
    g_string_append(out, "</text></g>\n");
}

/* Returns the height that it takes. */
static int append_header(const Flame *flame, int graph_height, GString *out) {
    g_autofree char *subtitle = g_strchomp(g_strdup(flame->subtitle));
    g_auto(GStrv) lines = g_strsplit(subtitle, "\n", 0);
    int top = 40 + LINE * (int)g_strv_length(lines), height = top + graph_height + 30;
    g_string_append_printf(
        out,
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\""
        " font-family=\"monospace\" font-size=\"12\">\n"
        "<style>#frames g,#search,#reset{cursor:pointer}#frames g:hover rect{stroke:#000}"
        ".found rect{fill:#e060e0}.caller{opacity:.55}.hidden{display:none}</style>\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
        "<text x=\"%d\" y=\"22\" font-size=\"16\" font-weight=\"bold\">%s</text>\n"
        "<text id=\"reset\" class=\"hidden\" x=\"%d\" y=\"22\" fill=\"#0550ae\">Reset zoom</text>\n"
        "<text id=\"search\" x=\"%d\" y=\"22\" text-anchor=\"end\" fill=\"#0550ae\">Search</text>\n"
        "<text id=\"details\" x=\"%d\" y=\"%d\"></text>\n",
        WIDTH, height, WIDTH, height, MARGIN,
        flame->base_scale > 0 ? "Differential flame graph: red grew, blue shrank, grey is noise"
        : flame->inverted     ? "Inverted flame graph"
                              : "Flame graph",
        WIDTH - 320, WIDTH - MARGIN, MARGIN, height - 10);
    for (int i = 0; lines[i]; i++) {
        g_string_append_printf(out, "<text x=\"%d\" y=\"%d\" fill=\"#444\">", MARGIN,
                               42 + LINE * i);
        append_xml(out, lines[i], -1);
        g_string_append(out, "</text>\n");
    }
    return top;
}

void flame_write_svg(const Flame *flame, GString *out) {
    g_autoptr(GHashTable) titles = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GHashTable) amounts =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    Phrases phrases = {titles, amounts};
    g_autofree double *sizes = measure(flame);
    double scale = (WIDTH - 2 * MARGIN) / MAX(sizes[CALL_ROOT], 1);
    g_autoptr(GArray) order =
        call_tree_visit(flame->tree, (CallOrder){.sizes = sizes,
                                                 .least_size = NARROWEST / scale,
                                                 .max_nodes = flame->max_nodes});
    const CallVisit *visits = (CallVisit *)order->data;
    uint32_t deepest = 0;
    for (unsigned i = 0; i < order->len; i++)
        deepest = MAX(deepest, visits[i].depth);

    int top = append_header(flame, (int)(deepest + 1) * ROW, out);
    g_autofree double *next_x = g_new0(double, (size_t)deepest + 2); /* At each depth. */
    next_x[0] = MARGIN;
    g_string_append(out, "<g id=\"frames\">\n");
    for (unsigned i = 0; i < order->len && sizes[CALL_ROOT] > 0; i++) {
        uint32_t depth = visits[i].depth;
        double x = next_x[depth + 1] = next_x[depth], width = sizes[visits[i].node] * scale;
        next_x[depth] += width;
        append_box(flame, &phrases, visits[i], x, width,
                   top + ROW * (int)(flame->inverted ? depth : deepest - depth), out);
    }
    g_string_append_printf(out, "</g>\n<script><![CDATA[\n%s]]></script>\n</svg>\n", script);
}
