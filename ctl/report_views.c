#include "ctl/report_views.h"

#include "common/text.h"
#include "ctl/rows.h"
#include "ctl/source_file.h"

/* A tree opens along the calls that hold this much of it. */
#define EXPANDED_SHARE 0.3

static const struct {
    const char *title, *heading, *by;
} kinds[] = {
    [VIEW_EVENTS] = {"Events", "         TOTAL  EVENT", NULL},
    [VIEW_PROCESSES] = {"Processes", "  SHARE       AMOUNT       PID  PROCESS", "pid,comm"},
    [VIEW_THREADS] = {"Threads", "  SHARE       AMOUNT       TID  THREAD", "thread"},
    [VIEW_IMAGES] = {"Images", "   SELF   TOTAL       AMOUNT  IMAGE", "image"},
    [VIEW_FUNCTIONS] = {"Functions", "   SELF   TOTAL       AMOUNT  FUNCTION", "function"},
    [VIEW_SOURCE] = {"Source", "", NULL},
    [VIEW_CALLERS] = {"Callers", "  TOTAL       AMOUNT  CALLED BY", NULL},
    [VIEW_CALLEES] = {"Callees", "  TOTAL       AMOUNT  CALLS", NULL},
};

static void view_row_clear(void *row) {
    g_free(((ViewRow *)row)->text);
}

static View *view_new(ViewKind kind, json_t *scope) {
    View *view = g_new(View, 1);
    *view = (View){.kind = kind,
                   .scope = scope,
                   .heading = kinds[kind].heading,
                   .rows = g_array_new(FALSE, FALSE, sizeof(ViewRow))};
    g_array_set_clear_func(view->rows, view_row_clear);
    return view;
}

void view_free(View *view) {
    if (!view)
        return;
    json_decref(view->scope);
    json_decref(view->answer);
    g_array_unref(view->rows);
    g_free(view->image);
    g_free(view->function);
    g_free(view->path);
    g_free(view->summary);
    g_free(view);
}

const char *view_title(const View *view) {
    return kinds[view->kind].title;
}

static void scope_set(json_t *scope, const char *name, const char *value) {
    json_object_set_new(scope, name, json_pack("[o]", json_text(value)));
}

/* `more` are NAME, VALUE, ..., NULL, and replace the scope's. */
static int ask_in_scope(const ReportSource *source, const View *view, const char *command,
                        const char *const *more, json_t **ret, GError **error) {
    json_auto_t *scope = json_copy(view->scope);
    for (; *more; more += 2)
        scope_set(scope, more[0], more[1]);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    const char *name;
    json_t *values;
    json_object_foreach(scope, name, values) {
        for (size_t i = 0; i < json_array_size(values); i++)
            g_strv_builder_add_many(builder, name, json_string_value(json_array_get(values, i)),
                                    NULL);
    }
    g_auto(GStrv) pairs = g_strv_builder_end(builder);
    return rows_ask(source->invocation, source->db, command, (const char **)pairs, false, ret,
                    error);
}

/* Takes `text`. */
static void add_row(View *view, json_t *data, double percent, char *text) {
    ViewRow row = {.text = text_printable(text), .percent = percent, .data = data};
    g_free(text);
    g_array_append_val(view->rows, row);
}

static char *amount_text(const json_t *answer, double amount) {
    return g_strdup_printf(g_str_equal(row_text(answer, "unit"), "count") ? "%11.0f" : "%9.3f s",
                           amount);
}

static char *number_text(const json_t *row, const char *key) {
    return row_number(row, key) > 0 ? g_strdup_printf("%.0f", row_number(row, key)) : g_strdup("");
}

static const char *base_name(const char *path) {
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static char *ranking_text(const View *view, const json_t *row) {
    g_autofree char *amount = amount_text(view->answer, row_number(row, "self"));
    double self = row_number(row, "self_percent");
    if (view->kind <= VIEW_THREADS) {
        g_autofree char *id = number_text(row, view->kind == VIEW_THREADS ? "tid" : "pid");
        return g_strdup_printf("%6.1f%%  %s  %8s  %s", self, amount, id,
                               row_text(row, view->kind == VIEW_THREADS ? "thread" : "comm"));
    }
    const char *image = view->kind == VIEW_FUNCTIONS && !view->image ? row_text(row, "image") : "";
    return g_strdup_printf("%6.1f%% %6.1f%%  %s  %s%s%s", self, row_number(row, "total_percent"),
                           amount, row_text(row, "name"), *image ? "  in " : "", base_name(image));
}

static int load_ranking(const ReportSource *source, View *view, GError **error) {
    /* Only recordings keep TIDs. */
    int r = view->kind != VIEW_THREADS
                ? -EINVAL
                : ask_in_scope(source, view, "top", (const char *[]){"by", "tid,thread", NULL},
                               &view->answer, NULL);
    if (r < 0)
        r = ask_in_scope(source, view, "top", (const char *[]){"by", kinds[view->kind].by, NULL},
                         &view->answer, error);
    const json_t *rows = json_object_get(view->answer, "rows");
    if (view->kind != VIEW_FUNCTIONS && json_array_size(rows) > 1) {
        g_autofree char *amount = amount_text(view->answer, row_number(view->answer, "total"));
        add_row(view, NULL, 0,
                g_strdup_printf(view->kind == VIEW_IMAGES ? " 100.0%%  100.0%%  %s  (all)"
                                                          : " 100.0%%  %s            (all)",
                                amount));
        view->cursor = 1;
    }
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        if (!view->image || g_str_equal(row_text(row, "image"), view->image))
            add_row(view, row, row_number(row, "self_percent"), ranking_text(view, row));
    }
    return r;
}

static int load_source(const ReportSource *source, View *view, GError **error) {
    int r = ask_in_scope(source, view, "annotate",
                         (const char *[]){"name", view->function, "image", view->image ?: "", NULL},
                         &view->answer, error);
    g_autoptr(GArray) listing = source_listing(source->invocation, view->answer);
    for (unsigned i = 0; i < listing->len; i++) {
        const ListingLine *line = &g_array_index(listing, ListingLine, i);
        add_row(view, NULL, line->percent, g_strdup(line->text));
        if (line->percent > view_row(view, view->cursor)->percent)
            view->cursor = (int)i;
    }
    return r;
}

static void word_tree_row(const View *view, ViewRow *row) {
    bool has_children = json_array_size(json_object_get(row->data, "children")) > 0;
    g_autofree char *amount = amount_text(view->answer, row_number(row->data, "total"));
    g_autofree char *text =
        g_strdup_printf("%6.1f%%  %s  %*s%c %s", row->percent, amount, (int)row->depth, "",
                        !has_children      ? ' '
                        : row->is_expanded ? '-'
                                           : '+',
                        row_text(row->data, "name"));
    g_free(row->text);
    row->text = text_printable(text);
}

static void insert_node(View *view, unsigned at, json_t *node, unsigned depth) {
    ViewRow row = {.percent = row_number(node, "percent"), .data = node, .depth = depth};
    word_tree_row(view, &row);
    g_array_insert_val(view->rows, at, row);
}

static void toggle_row(View *view, unsigned at) {
    ViewRow *row = view_row(view, at);
    const json_t *children = json_object_get(row->data, "children");
    unsigned depth = row->depth, end = at + 1;
    bool expands = row->is_expanded = !row->is_expanded && json_array_size(children) > 0;
    word_tree_row(view, row);
    while (end < view->rows->len && view_row(view, end)->depth > depth)
        end++;
    g_array_remove_range(view->rows, at + 1, end - at - 1);
    for (unsigned i = 0; expands && i < json_array_size(children); i++)
        insert_node(view, at + 1 + i, json_array_get(children, i), depth + 1);
}

void view_toggle(View *view) {
    if (view->rows->len > 0 && view_row(view, view->cursor)->data)
        toggle_row(view, view->cursor);
}

static int load_tree(const ReportSource *source, View *view, GError **error) {
    g_autofree char *literal = g_regex_escape_string(view->function, -1);
    g_autofree char *pattern = g_strconcat("^", literal, "$", NULL);
    int r = ask_in_scope(source, view, "tree",
                         (const char *[]){"function", pattern, "min-percent", "0.05", NULL},
                         &view->answer, error);
    json_t *root =
        json_object_get(view->answer, view->kind == VIEW_CALLERS ? "callers" : "callees");
    if (json_is_object(root))
        insert_node(view, 0, root, 0);
    for (unsigned i = 0; i < view->rows->len; i++)
        if (view_row(view, i)->percent >= EXPANDED_SHARE * view_row(view, 0)->percent)
            toggle_row(view, i);
    return r;
}

static void finish(const ReportSource *source, View *view) {
    view->summary = rows_describe_answer(source->invocation, view->answer);
    if (view->rows->len == 0)
        add_row(view, NULL, 0,
                g_strdup(*row_text(view->answer, "empty") ? row_text(view->answer, "empty")
                                                          : "No samples."));
}

static json_t *scope_of_options(const Invocation *invocation) {
    json_t *scope = json_object();
    for (unsigned i = 0; i < invocation->options->len; i++) {
        const GivenOption *option = &g_array_index(invocation->options, GivenOption, i);
        if (!query_command_parameter(query_command_find("top"), option->name))
            continue;
        if (!json_object_get(scope, option->name))
            json_object_set_new(scope, option->name, json_array());
        json_array_append_new(json_object_get(scope, option->name), json_text(option->value));
    }
    return scope;
}

int view_open_first(const ReportSource *source, View **ret, GError **error) {
    g_autoptr(View) view = view_new(VIEW_EVENTS, scope_of_options(source->invocation));
    int r = ask_in_scope(source, view, "top", (const char *[]){"by", "comm", "limit", "1", NULL},
                         &view->answer, error);
    if (r < 0)
        return r;
    if (*row_text(view->answer, "empty") &&
        json_array_size(json_object_get(view->answer, "events")) < 2)
        return fail(error, ENODATA, "%s", row_text(view->answer, "empty"));
    /* "The last 5 minutes" must not move while it is browsed. */
    if (!source->db) {
        const json_t *window = json_object_get(view->answer, "window");
        for (const Parameter *parameter = query_window_parameters; parameter->name; parameter++)
            json_object_del(view->scope, parameter->name);
        scope_set(view->scope, "since", row_text(window, "since"));
        scope_set(view->scope, "until", row_text(window, "until"));
    }
    json_t *events = json_object_get(view->answer, "events");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const char *name = json_string_value(json_array_get(events, i)) ?: "";
        json_auto_t *totals = NULL;
        if ((r = ask_in_scope(source, view, "top",
                              (const char *[]){"by", "comm", "limit", "1", "event", name, NULL},
                              &totals, error)) < 0)
            return r;
        g_autofree char *amount = amount_text(totals, row_number(totals, "total"));
        add_row(view, json_array_get(events, i), 0, g_strdup_printf("   %s  %s", amount, name));
        if (g_str_equal(name, row_text(view->answer, "event")))
            view->cursor = (int)i;
    }
    view->path = g_strdup("");
    finish(source, view);
    *ret = g_steal_pointer(&view);
    return 0;
}

/* Narrows the view to the row, and gives the words for that step. */
static char *narrow(View *view, const View *from, const json_t *row) {
    const char *name = row_text(row, "name");
    g_autofree char *id = number_text(row, from->kind == VIEW_THREADS ? "tid" : "pid");
    switch (from->kind) {
    case VIEW_EVENTS:
        scope_set(view->scope, "event", json_string_value(row) ?: "");
        return g_strdup(json_string_value(row));
    case VIEW_PROCESSES:
        if (*id)
            scope_set(view->scope, "pid", id);
        scope_set(view->scope, "comm", row_text(row, "comm"));
        return g_strdup(name);
    case VIEW_THREADS:
        scope_set(view->scope, "thread", *id ? id : row_text(row, "thread"));
        return g_strdup(name);
    case VIEW_IMAGES:
        view->image = g_strdup(row_text(row, "image"));
        return g_strdup(base_name(name));
    default:
        g_free(view->function);
        g_free(view->image);
        view->function = g_strdup(name);
        view->image = from->kind == VIEW_FUNCTIONS ? g_strdup(row_text(row, "image")) : NULL;
        return g_strcmp0(name, from->function) == 0 ? NULL : g_strdup(name);
    }
}

int view_open(const ReportSource *source, const View *from, ViewKind kind, View **ret,
              GError **error) {
    g_autoptr(View) view = view_new(kind, json_copy(from->scope));
    view->image = g_strdup(from->image);
    view->function = g_strdup(from->function);
    const json_t *row = view_row(from, from->cursor)->data;
    g_autofree char *step = row ? narrow(view, from, row) : NULL;
    if (kind >= VIEW_SOURCE && !view->function)
        return fail(error, ENOENT, "Choose a function first; f lists them.");
    g_autofree char *path = g_strconcat(from->path, *from->path && step ? " > " : "", step, NULL);
    view->path = text_printable(path);
    int r = kind <= VIEW_FUNCTIONS ? load_ranking(source, view, error)
            : kind == VIEW_SOURCE  ? load_source(source, view, error)
                                   : load_tree(source, view, error);
    if (r < 0)
        return r;
    finish(source, view);
    *ret = g_steal_pointer(&view);
    return 0;
}
