#include "daemon/runtime/code_names.h"

/* Cuts off a final ":NUMBER". */
static bool take_number(char *text, uint32_t *ret) {
    char *colon = strrchr(text, ':');
    guint64 number;
    if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT32_MAX, &number, NULL))
        return false;
    *colon = '\0';
    *ret = number;
    return true;
}

/* Both a name ("get size") and a path may have spaces. */
static char *space_before_file(char *text) {
    char *space = strstr(text, " /");
    space = space ? space : strstr(text, " file://");
    return space ? space : strrchr(text, ' ');
}

/* "JS:*name /path/file.js:12:34", where the mark is that of the tier. */
static bool parse_v8(char *text, NamedCall *ret) {
    static const char *const kinds[] = {
        "JS:", "LazyCompile:", "Function:", "Eval:", "InterpretedFunction:", "Script:"};
    size_t i = 0;
    while (i < G_N_ELEMENTS(kinds) && !g_str_has_prefix(text, kinds[i]))
        i++;
    if (i == G_N_ELEMENTS(kinds))
        return false;
    char *name = text + strlen(kinds[i]), *space;
    name += strspn(name, "*~^+'");
    if (take_number(name, &ret->start_line) && (space = space_before_file(name))) {
        take_number(name, &ret->start_line); /* Node 18 writes no column. */
        *space = '\0';
        ret->file = space + 1;
    }
    ret->name = *name ? name : "(anonymous)";
    ret->line = ret->start_line;
    return true;
}

/* "instance void [Assembly] Space.Class::Method(int32)[Tier]" */
static bool parse_dotnet(char *text, NamedCall *ret) {
    char *scope = strstr(text, "::"), *arguments = scope ? strchr(scope, '(') : NULL;
    char *type = arguments ? g_strrstr_len(text, scope - text, "] ") : NULL;
    if (!type)
        return false;
    *arguments = '\0';
    ret->name = type + strlen("] ");
    return true;
}

NamedFrame *code_name_to_frame(const char *name, bool is_dotnet) {
    g_autofree char *text = g_strdup(name);
    NamedCall call = {.name = name};
    const char *image = parse_v8(text, &call)                    ? "[javascript]"
                        : is_dotnet && parse_dotnet(text, &call) ? "[.net]"
                                                                 : "[generated]";
    return named_frame_new(IMAGE_JIT, image, &call, 1);
}
