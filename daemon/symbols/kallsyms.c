#include "daemon/symbols/kallsyms.h"

#include <errno.h>
#include <unistd.h>

#include "common/cursor.h"

enum { READ_SIZE = 64 << 10, LONGEST_FUNCTION = 1 << 20, MAX_HIDDEN_LINES = 4096 };

typedef struct {
    Kallsyms symbols;
    const char *owner;
    GArray *functions; /* The owner's. */
    unsigned n_hidden;
} Reader;

void kallsyms_clear(Kallsyms *symbols) {
    g_clear_pointer(&symbols->owners, g_hash_table_unref);
    g_clear_pointer(&symbols->names, g_string_chunk_free);
}

static GArray *functions_of(Reader *reader, const char *owner) {
    if (reader->owner && g_str_equal(reader->owner, owner))
        return reader->functions;
    reader->owner = g_string_chunk_insert_const(reader->symbols.names, owner);
    reader->functions = g_hash_table_lookup(reader->symbols.owners, owner);
    if (!reader->functions) {
        reader->functions = g_array_new(FALSE, FALSE, sizeof(Function));
        g_hash_table_insert(reader->symbols.owners, (char *)reader->owner, reader->functions);
    }
    return reader->functions;
}

/* The linker's marks for where a kind of code begins or ends. */
static bool is_boundary(const char *name) {
    return name[0] == '_' && (g_str_has_suffix(name, "text") || strstr(name, "_text_start") ||
                              strstr(name, "_text_end"));
}

/* "ADDRESS TYPE NAME", and for a module a tab and "[MODULE]". */
static void read_line(Reader *reader, char *line) {
    uint64_t address = 0;
    for (int digit; (digit = g_ascii_xdigit_value(*line)) >= 0; line++)
        address = address << 4 | digit;
    /* 32-bit ARM lists _etext as data. */
    if (line[0] != ' ' || !line[1] || line[2] != ' ' ||
        (!strchr("tTwW", line[1]) && !g_str_equal(line + 3, "_etext")))
        return;
    reader->n_hidden += address == 0;
    char *name = line + 3, *owner = strchrnul(name, '\t');
    /* The padding before each function has a symbol too. */
    if (address == 0 || name[0] == '$' || g_str_has_prefix(name, "__pfx_") ||
        g_str_has_prefix(name, "__cfi_") || g_str_has_prefix(name, ".L"))
        return;
    if (*owner) {
        *owner++ = '\0';
        owner += *owner == '[';
        *strchrnul(owner, ']') = '\0';
    }
    Kallsyms *symbols = &reader->symbols;
    uint64_t *bound = name[0] != '_' || *owner          ? NULL
                      : g_str_equal(name, "_stext")     ? &symbols->text_start
                      : g_str_equal(name, "_etext")     ? &symbols->text_end
                      : g_str_equal(name, "_sinittext") ? &symbols->init_start
                      : g_str_equal(name, "_einittext") ? &symbols->init_end
                                                        : NULL;
    if (bound)
        *bound = address;
    /* 32-bit ARM's system calls return to its very start, and callers are looked up minus one. */
    address -= name[0] == 'r' && g_str_equal(name, "ret_fast_syscall");
    Function function = {address, g_string_chunk_insert(symbols->names, name), LONGEST_FUNCTION,
                         is_boundary(name)          ? RANK_LABEL
                         : g_ascii_isupper(line[1]) ? RANK_EXPORTED
                                                    : RANK_LOCAL,
                         true};
    g_array_append_val(functions_of(reader, owner), function);
}

int kallsyms_read(int fd, Kallsyms *ret) {
    Reader reader = {.symbols = {g_string_chunk_new(256 << 10),
                                 g_hash_table_new_full(g_str_hash, g_str_equal, NULL,
                                                       (GDestroyNotify)g_array_unref)}};
    g_autofree char *buffer = g_malloc(READ_SIZE);
    size_t held = 0;
    for (ssize_t got; reader.n_hidden < MAX_HIDDEN_LINES &&
                      (got = read(fd, buffer + held, READ_SIZE - held)) > 0;) {
        char *line = buffer, *end = buffer + held + got;
        for (char *newline; (newline = memchr(line, '\n', end - line)); line = newline + 1) {
            *newline = '\0';
            read_line(&reader, line);
        }
        held = end - line;
        memmove(buffer, line, held);
    }
    if (reader.symbols.text_start == 0 || reader.symbols.text_end <= reader.symbols.text_start) {
        kallsyms_clear(&reader.symbols);
        return -EPERM;
    }
    *ret = reader.symbols;
    return 0;
}

char *kernel_notes_build_id(const char *path) {
    g_autofree char *contents = NULL;
    size_t size = 0;
    g_file_get_contents(path, &contents, &size, NULL);
    Cursor notes = {(const uint8_t *)contents, size};
    GString *build_id = g_string_new("");
    for (Elf32_Nhdr note; build_id->len == 0 && cursor_read(&notes, &note);) {
        const char *name = cursor_take(&notes, (note.n_namesz + 3) & ~3U);
        const uint8_t *bytes = cursor_take(&notes, (note.n_descsz + 3) & ~3U);
        if (!name || !bytes)
            break;
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 && memcmp(name, "GNU", 4) == 0)
            for (uint32_t i = 0; i < note.n_descsz && i < 64; i++)
                g_string_append_printf(build_id, "%02x", bytes[i]);
    }
    return g_string_free(build_id, FALSE);
}
