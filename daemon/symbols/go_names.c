#include "daemon/symbols/go_names.h"

#include "daemon/symbols/go_table.h"

enum { MAX_CALLS = 64 };

typedef struct {
    NameSource source;
    ElfFile *file;
    GoTable *table;
} GoNames;

static void describe(NameSource *source, Inquiry *inquiry, uint64_t address, Place *place) {
    const GoTable *table = ((GoNames *)source)->table;
    GoFunction function;
    int32_t frame_size;
    uint64_t end;
    if (!go_table_function(table, address, &function) ||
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
    return sizeof(GoNames);
}

static void go_names_free(NameSource *source) {
    GoNames *names = (GoNames *)source;
    go_table_free(names->table);
    elf_file_free(names->file);
    g_free(names);
}

NameSource *go_names_new(ElfFile *file) {
    GoTable *table = file ? go_table_new(file) : NULL;
    if (!table) {
        elf_file_free(file);
        return NULL;
    }
    GoNames *names = g_new(GoNames, 1);
    *names = (GoNames){{.describe = describe, .rest = rest, .free = go_names_free}, file, table};
    return &names->source;
}
