#include "daemon/symbols/go_names.h"

#include "daemon/symbols/go_table.h"

enum { MAX_CALLS = 64 };

typedef struct {
    NameSource source;
    FileOrigin origin;
    ElfFile *file;
    GoTable *table;  /* NULL once it has settled. */
    bool is_missing; /* For this request. */
} GoNames;

static void settle(NameSource *source, Inquiry *inquiry) {
    GoNames *names = (GoNames *)source;
    g_clear_pointer(&names->table, go_table_free);
    g_clear_pointer(&names->file, elf_file_free);
}

static const GoTable *load(GoNames *names, Inquiry *inquiry) {
    if (names->table || names->is_missing)
        return names->table;
    names->file = inquiry_reopen(inquiry, &names->origin);
    names->table = names->file ? go_table_new(names->file) : NULL;
    if ((names->is_missing = !names->table))
        settle(&names->source, inquiry);
    return names->table;
}

static void describe(NameSource *source, Inquiry *inquiry, uint64_t address, Place *place) {
    const GoTable *table = load((GoNames *)source, inquiry);
    GoFunction function;
    int32_t frame_size;
    uint64_t end;
    if (!table || !go_table_function(table, address, &function) ||
        !go_table_frame_size(table, &function, address, &frame_size, &end))
        return;
    GoCall calls[MAX_CALLS];
    g_array_set_size(place->calls, 0);
    for (unsigned n = go_table_calls(table, &function, address, calls, MAX_CALLS); n-- > 0;) {
        PlaceCall call = {NULL, calls[n].name, calls[n].file, calls[n].line, calls[n].start_line};
        g_array_append_val(place->calls, call);
    }
    place->function_start = function.start;
    place->has_start = place->complete = true;
}

/* The table is read where it lies, in pages that the program itself has mapped. */
static size_t rest(NameSource *source, bool *ret_unsettled) {
    GoNames *names = (GoNames *)source;
    names->is_missing = false;
    *ret_unsettled |= names->file != NULL;
    return sizeof(GoNames);
}

static void go_names_free(NameSource *source) {
    settle(source, NULL);
    file_origin_clear(&((GoNames *)source)->origin);
    g_free(source);
}

NameSource *go_names_new(const FileOrigin *origin) {
    GoNames *names = g_new(GoNames, 1);
    *names =
        (GoNames){.source = {describe, rest, settle, go_names_free, .lingers = true},
                  .origin = {origin->want, g_strdup(origin->text), g_strdup(origin->identity)}};
    return &names->source;
}
