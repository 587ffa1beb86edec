#include "profile/selection.h"

#include "common/error.h"

enum { KERNEL_NAME_LENGTH = 15, SHORTEST_ID_PREFIX = 4 };

static const char *const field_names[N_FIELDS + 1] = {
    "pid",       "comm",    "exe",    "build-id", "user", "unit", "container", "pod",
    "namespace", "started", "thread", "tid",      "cpu",  "host", "label",     NULL,
};

const char *field_name(Field field) {
    return field_names[field];
}

int field_parse(const char *name, Field *ret, GError **error) {
    g_autofree char *plain = g_strdelimit(g_strstrip(g_ascii_strdown(name, -1)), "_", '-');
    for (Field field = 0; field < N_FIELDS; field++) {
        if (g_str_equal(plain, field_names[field])) {
            *ret = field;
            return 0;
        }
    }
    g_autofree char *all = g_strjoinv(", ", (char **)field_names);
    return fail(error, EINVAL, "'%s' is not a field: use one of %s", name, all);
}

Selection *selection_new(void) {
    Selection *selection = g_new(Selection, 1);
    *selection =
        (Selection){.start = SELECTION_EARLIEST, .end = SELECTION_LATEST, .detail = DETAIL_STACKS};
    return selection;
}

static void *copy_text(const void *text, void *unused) {
    return g_strdup(text);
}

Selection *selection_copy(const Selection *selection) {
    Selection *copy = g_memdup2(selection, sizeof(*selection));
    copy->event = g_strdup(selection->event);
    for (Field field = 0; field < N_FIELDS; field++)
        if (selection->filters[field])
            copy->filters[field] = g_ptr_array_copy(selection->filters[field], copy_text, NULL);
    if (copy->function)
        g_regex_ref(copy->function);
    return copy;
}

void selection_free(Selection *selection) {
    if (!selection)
        return;
    g_free(selection->event);
    for (Field field = 0; field < N_FIELDS; field++)
        g_clear_pointer(&selection->filters[field], g_ptr_array_unref);
    g_clear_pointer(&selection->function, g_regex_unref);
    g_free(selection);
}

static bool is_numeric(Field field) {
    return field == FIELD_PID || field == FIELD_TID || field == FIELD_CPU;
}

static bool take_number(const char **text, uint64_t *ret) {
    *text += strspn(*text, " ");
    if (!g_ascii_isdigit(**text))
        return false;
    *ret = g_ascii_strtoull(*text, (char **)text, 10);
    *text += strspn(*text, " ");
    return *ret <= INT32_MAX;
}

/* Whether `number` is in a list such as "0,2-3", or -EINVAL. Spaces separate too, as pidof's do. */
static int list_contains(const char *list, uint64_t number) {
    bool found = false;
    do {
        uint64_t first, last;
        if (!take_number(&list, &first))
            return -EINVAL;
        last = first;
        if (*list == '-') {
            list++;
            if (!take_number(&list, &last) || last < first)
                return -EINVAL;
        }
        found |= first <= number && number <= last;
        list += strspn(list, ",\n");
    } while (*list);
    return found;
}

int selection_add_filter(Selection *selection, Field field, const char *value, GError **error) {
    if (!*value)
        return fail(error, EINVAL, "the %s filter is empty", field_name(field));
    if (is_numeric(field) && list_contains(value, 0) < 0)
        return fail(error, EINVAL, "'%s' is not a %s: give a number, or a list such as 2,5-7",
                    value, field_name(field));
    if (field == FIELD_LABEL && (!strchr(value + 1, '=') || strchr(value, ',')))
        return fail(error, EINVAL, "'%s' is not one KEY=VALUE or KEY!=VALUE", value);
    if (!selection->filters[field])
        selection->filters[field] = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(selection->filters[field], g_strdup(value));
    return 0;
}

int selection_set_function(Selection *selection, const char *regex, GError **error) {
    g_autoptr(GError) cause = NULL;
    /* Names are bytes, not always UTF-8. */
    GRegex *compiled = g_regex_new(regex, G_REGEX_RAW, 0, &cause);
    if (!compiled)
        return fail(error, EINVAL, "bad function pattern: %s", cause->message);
    g_clear_pointer(&selection->function, g_regex_unref);
    selection->function = compiled;
    return 0;
}

uint32_t selection_filtered_fields(const Selection *selection) {
    uint32_t fields = 0;
    for (Field field = 0; field < N_FIELDS; field++)
        if (selection->filters[field])
            fields |= FIELD_BIT(field);
    return fields;
}

static bool text_matches(const char *wanted, const char *value) {
    if (g_str_equal(wanted, value))
        return true;
    if (!strpbrk(wanted, "*?"))
        return false;
    g_autofree char *valid_pattern = g_utf8_make_valid(wanted, -1);
    g_autofree char *valid_value = g_utf8_make_valid(value, -1);
    return g_pattern_match_simple(valid_pattern, valid_value);
}

static bool begins_id(const char *wanted, const char *id) {
    size_t length = strlen(wanted);
    return length >= SHORTEST_ID_PREFIX && g_ascii_strncasecmp(wanted, id, length) == 0;
}

static bool was_cut_by_kernel(const char *wanted, const char *value) {
    return strlen(value) == KERNEL_NAME_LENGTH && g_str_has_prefix(wanted, value);
}

static bool value_matches(Field field, const char *wanted, const char *value, const char *other) {
    if (is_numeric(field))
        return *value && list_contains(wanted, g_ascii_strtoull(value, NULL, 10)) > 0;
    if (text_matches(wanted, value) || g_str_equal(wanted, other))
        return true;
    switch (field) {
    case FIELD_COMM:
    case FIELD_THREAD:
        return was_cut_by_kernel(wanted, value);
    case FIELD_EXE:
        return strchr(value, '/') && text_matches(wanted, strrchr(value, '/') + 1);
    case FIELD_BUILD_ID:
        return begins_id(wanted, value);
    case FIELD_CONTAINER:
        return begins_id(wanted, other);
    case FIELD_UNIT:
        return g_str_has_prefix(value, wanted) &&
               (g_str_equal(value + strlen(wanted), ".service") ||
                g_str_equal(value + strlen(wanted), ".scope"));
    default:
        return false;
    }
}

/* Of the wishes about one key, some plain one must match, if there is any, and no negated one. */
static bool accepts_host_fact(const GPtrArray *wishes, const char *key, const char *value) {
    bool has_plain = false, matches = false;
    for (guint i = 0; i < wishes->len; i++) {
        const char *wish = wishes->pdata[i];
        if (key && (strcspn(wish, "!=") != strlen(key) || !g_str_has_prefix(wish, key)))
            continue;
        wish += key ? strlen(key) : 0;
        bool negated = *wish == '!';
        bool same = text_matches(wish + negated + (key != NULL), value);
        if (negated && same)
            return false;
        has_plain |= !negated;
        matches |= same;
    }
    return matches || !has_plain;
}

static bool accepts_labels(const GPtrArray *wishes, const char *labels) {
    g_auto(GStrv) pairs = g_strsplit(labels, ",", 0);
    for (guint i = 0; i < wishes->len; i++) {
        g_autofree char *key = g_strndup(wishes->pdata[i], strcspn(wishes->pdata[i], "!="));
        const char *value = "";
        for (char **pair = pairs; *pair; pair++)
            if (g_str_has_prefix(*pair, key) && (*pair)[strlen(key)] == '=')
                value = *pair + strlen(key) + 1;
        if (!accepts_host_fact(wishes, key, value))
            return false;
    }
    return true;
}

bool selection_accepts(const Selection *selection, Field field, const char *value,
                       const char *other) {
    const GPtrArray *wanted = selection->filters[field];
    if (wanted && field == FIELD_HOST)
        return accepts_host_fact(wanted, NULL, value);
    if (wanted && field == FIELD_LABEL)
        return accepts_labels(wanted, value);
    for (guint i = 0; wanted && i < wanted->len; i++)
        if (value_matches(field, wanted->pdata[i], value, other ? other : ""))
            return true;
    return !wanted;
}

bool selection_accepts_function(const Selection *selection, const char *name) {
    /* "operator()" and "vector<int>::operator[]" are meant as typed. */
    return !selection->function || strstr(name, g_regex_get_pattern(selection->function)) ||
           g_regex_match(selection->function, name, 0, NULL);
}
