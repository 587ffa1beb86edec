#include "profile/demangle.h"

#define HAVE_DECL_BASENAME 1 /* Or libiberty declares its own. */
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

/* The demanglers work on the stack, in proportion to the symbol. Their own limit turns away symbols
 * of over 1,024 characters, which templates reach easily. */
enum { MAX_SYMBOL_LENGTH = 16 << 10 };

typedef struct {
    GString *text;
    jmp_buf too_long;
} Output;

/* Back-references let a short symbol stand for gigabytes of text, so the demangler is abandoned. */
static void append(const char *part, size_t length, void *userdata) {
    Output *output = userdata;
    g_string_append_len(output->text, part, MIN(length, NAME_MAX_LENGTH));
    if (output->text->len >= NAME_MAX_LENGTH)
        longjmp(output->too_long, 1);
}

/* Rust's older mangling ends in a hash. Its demangler reads all of a symbol before it looks. */
static bool may_be_rust(const char *symbol) {
    return symbol[1] == 'R' || strstr(symbol, "17h");
}

static bool demangle(const char *symbol, int rust_options, int cxx_options, GString *name) {
    g_string_truncate(name, 0);
    if (symbol[0] != '_' || (symbol[1] != 'Z' && symbol[1] != 'R') ||
        strlen(symbol) > MAX_SYMBOL_LENGTH)
        return false;
    Output output;
    output.text = name;
    if (setjmp(output.too_long))
        return true;
    /* Rust's older mangling is also valid C++, so it goes first. */
    if (may_be_rust(symbol) && rust_demangle_callback(symbol, rust_options, append, &output))
        return true;
    g_string_truncate(name, 0);
    return cplus_demangle_v3_callback(symbol, cxx_options | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT,
                                      append, &output);
}

/* The length of the symbol without the suffixes that compilers give to copies of a function. */
static size_t length_without_clone(const char *symbol, size_t length) {
    static const char *const suffixes[] = {"isra",     "constprop",  "part", "cold",
                                           "lto_priv", "localalias", "llvm", "__uniq",
                                           "__part",   "specialized"};
    const char *end = symbol + length;
    for (const char *dot = symbol; (dot = memchr(dot, '.', end - dot)); dot++)
        for (size_t i = 0; dot > symbol && i < G_N_ELEMENTS(suffixes); i++) {
            const char *after = dot + 1 + strlen(suffixes[i]);
            if (g_str_has_prefix(dot + 1, suffixes[i]) && (after == end || *after == '.'))
                return dot - symbol;
        }
    return length;
}

static void erase_abi_tags(GString *name) {
    for (const char *tag, *end; (tag = strstr(name->str, "[abi:")) && (end = strchr(tag, ']'));)
        g_string_erase(name, tag - name->str, end + 1 - tag);
}

static void make_readable(const char *symbol, bool full, GString *name) {
    const char *stub = g_str_has_suffix(symbol, "@plt") ? "@plt" : "";
    size_t length = strlen(symbol) - strlen(stub);
    if (!full)
        length = length_without_clone(symbol, length);
    g_autofree char *copy = symbol[length] ? g_strndup(symbol, length) : NULL;
    const char *bare = copy ? copy : symbol;
    if (!demangle(bare, full ? DMGL_VERBOSE : 0, full ? DMGL_PARAMS : 0, name))
        g_string_assign(name, bare);
    if (name->len >= NAME_MAX_LENGTH)
        g_string_append(g_string_truncate(name, NAME_MAX_LENGTH - strlen("...")), "...");
    if (!full)
        erase_abi_tags(name);
    g_string_append(name, stub);
}

void demangle_short(const char *symbol, GString *name) {
    make_readable(symbol, false, name);
}

void demangle_full(const char *symbol, GString *name) {
    make_readable(symbol, true, name);
}
