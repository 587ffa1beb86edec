/* Profiles on their way in, and the questions that are put to them. */
#include "common/fd.h"
#include "profile/import.h"
#include "profile/pprof.pb-c.h"
#include "storage/fleet/remote.h"
#include "tests/fuzz/asking.h"
#include "tests/unit/store_fixture.h"

#include <zlib.h>

static GError *error;
static int history = -1;

static void open_history(void) {
    g_autoptr(GBytes) bytes = fuzz_make_history();
    history = fuzz_file(fuzz_cursor(bytes));
}

/* What the store takes, it must be able to read back. */
static void store_and_ask(Chunk *const *chunks, unsigned n_chunks, unsigned request) {
    StoreWriter *writer = open_writer(FUZZ_DB, STORE_IMPORT);
    bool is_stored = true;
    for (unsigned i = 0; is_stored && i < n_chunks; i++)
        is_stored = fuzz_succeeded(store_writer_add(writer, chunks[i], &error), &error);
    is_stored = is_stored && fuzz_succeeded(store_writer_finish(writer, &error), &error);
    store_writer_free(writer);
    if (is_stored) {
        g_autoptr(StoreReader) reader = NULL;
        g_autoptr(Selection) everything = selection_new();
        g_autoptr(Profile) profile = NULL;
        assert_ok(store_reader_open(FUZZ_DB, &reader, ERROR));
        assert_ok(store_reader_select(reader, everything, &profile, ERROR));
        fuzz_is_answered(fuzz_request(request), (QuerySource){.db = FUZZ_DB});
    }
    fuzz_remove_db();
}

static bool run_import(Cursor input) {
    /* Storing takes a hundred times as long as reading. */
    enum { STORED_ONE_IN = 16 };
    auto_fd fd = fuzz_file(input);
    g_autoptr(Imported) imported = NULL;
    ImportOptions options = {.usual_end = FUZZ_NOW, .frequency = input.left % 3 ? 0 : 1000};
    if (!fuzz_succeeded(import_read(fd, &options, &imported, &error), &error))
        return false;
    for (unsigned i = 0; i < imported->chunks->len; i++) {
        g_autoptr(GBytes) bytes = chunk_encode(imported->chunks->pdata[i]);
        g_autoptr(Chunk) again = NULL;
        Cursor wire = fuzz_cursor(bytes);
        g_assert(chunk_decode(wire.at, wire.left, &again) == 0);
    }
    uLong sum = crc32(0, input.at, input.left);
    if (sum % STORED_ONE_IN == 0)
        store_and_ask((Chunk **)imported->chunks->pdata, imported->chunks->len,
                      sum / STORED_ONE_IN);
    return true;
}

/* What is no message at all would lead the search away, to the importers of text. */
static bool run_pprof(Cursor input) {
    Pprof__Profile *message = pprof__profile__unpack(NULL, input.left, input.at);
    if (!message)
        return false;
    pprof__profile__free_unpacked(message, NULL);
    return run_import(input);
}

/* Compressed, and not. */
static void write_export(const char *request) {
    open_history();
    g_autoptr(GBytes) body = fuzz_ask(request, (QuerySource){.db_fd = history});
    fuzz_write_seed(fuzz_cursor(body));
    gzFile file = gzdopen(fuzz_file(fuzz_cursor(body)), "r");
    uint8_t plain[1 << 14];
    fuzz_write_seed((Cursor){plain, gzread(file, plain, sizeof(plain))});
    gzclose(file);
}

static void write_folded(void) {
    write_export("export\nformat=folded\nat=2024-01-01");
}

static void write_pprof(void) {
    write_export("export\nformat=pprof\nat=2024-01-01\nby=comm,pid,thread,unit,container");
}

static bool run_chunk(Cursor input) {
    g_autoptr(Chunk) chunk = NULL;
    if (chunk_decode(input.at, input.left, &chunk) < 0)
        return false;
    g_autoptr(GBytes) again = chunk_encode(chunk);
    g_assert(g_bytes_get_size(again) <= input.left + 1);
    store_and_ask(&chunk, 1, crc32(0, input.at, input.left));
    return true;
}

static void write_chunks(void) {
    for (unsigned n_samples = 0; n_samples < 6; n_samples += 2) {
        g_autoptr(Chunk) chunk = nth_chunk(n_samples, n_samples);
        g_autoptr(GBytes) bytes = chunk_encode(chunk);
        fuzz_write_seed(fuzz_cursor(bytes));
    }
}

static bool run_query(Cursor input) {
    return fuzz_is_answered(fuzz_text(input), (QuerySource){.db_fd = history});
}

/* Each command with each of its parameters. */
static void write_queries(void) {
    static const char *const values[] = {
        [PARAMETER_TEXT] = "service", [PARAMETER_FLAG] = "true", [PARAMETER_INTEGER] = "3",
        [PARAMETER_NUMBER] = "0.5",   [PARAMETER_TIME] = "23h",  [PARAMETER_DURATION] = "1h"};
    for (const QueryCommand *const *command = query_commands; *command; command++)
        for (const ParameterGroup *group = (*command)->groups; group->title; group++) {
            bool is_shared = group->parameters == query_window_parameters ||
                             group->parameters == query_filter_parameters;
            if (is_shared && !group->as_baseline && command != query_commands)
                continue;
            for (const Parameter *parameter = group->parameters; parameter->name; parameter++) {
                g_autofree char *text = g_strdup_printf("%s\nsince=2d\n%s%s=%s", (*command)->name,
                                                        group->as_baseline ? "base-" : "",
                                                        parameter->name, values[parameter->type]);
                fuzz_write_seed((Cursor){(const uint8_t *)text, strlen(text)});
            }
        }
    for (unsigned i = 0; i < 16; i++)
        fuzz_write_seed((Cursor){(const uint8_t *)fuzz_request(i), strlen(fuzz_request(i))});
}

typedef struct {
    Remote remote;
    Cursor replies;
} FalseServer;

static int post(Remote *remote, const RemoteRequest *request, GString *reply, GError **unused) {
    Cursor part = fuzz_part(&((FalseServer *)remote)->replies);
    g_string_append_len(reply, (const char *)part.at, (gssize)part.left);
    return g_str_has_prefix(reply->str, "Code: ") ? 500 : 200;
}

/* A request, and then the reply to each statement in turn. */
static bool run_clickhouse(Cursor input) {
    const char *request = fuzz_text(fuzz_part(&input));
    FalseServer server = {{.url = "fleet", .database = "profd", .post = post}, input};
    g_autoptr(GBytes) body = fuzz_ask(request, (QuerySource){.fleet = &server.remote});
    return body && memmem(g_bytes_get_data(body, NULL), g_bytes_get_size(body), "hot_leaf", 8);
}

const Target profile_targets[] = {
    {"folded", run_import, NULL, write_folded},
    {"pprof", run_pprof, NULL, write_pprof},
    {"perf-script", run_import},
    {"chunk", run_chunk, NULL, write_chunks},
    {"query", run_query, open_history, write_queries},
    {"clickhouse", run_clickhouse},
    {0},
};
