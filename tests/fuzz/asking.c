#include "tests/fuzz/asking.h"

#include <unistd.h>

#include "tests/unit/store_fixture.h"

void fuzz_remove_db(void) {
    g_autoptr(GDir) directory = g_dir_open(".", 0, NULL);
    for (const char *name; (name = g_dir_read_name(directory));)
        if (g_str_has_prefix(name, FUZZ_DB))
            unlink(name);
}

GBytes *fuzz_make_history(void) {
    static const int64_t starts[] = {
        0, HOUR, 2 * HOUR, 4 * HOUR - 20 * MINUTE, 4 * HOUR, 4 * HOUR + BUCKET};
    fuzz_remove_db();
    StoreWriter *writer = open_writer(FUZZ_DB, STORE_HISTORY);
    configure(writer, "retention-10s = 5m\nretention-1m = 1h");
    for (size_t i = 0; i < G_N_ELEMENTS(starts); i++) {
        keep(writer,
             make_chunk((Recipe){
                 .seed = i, .start = EPOCH + starts[i], .n_samples = 12, .n_functions = 3 + i}),
             NULL);
        if (i + 1 < G_N_ELEMENTS(starts))
            finish_upkeep(writer);
    }
    close_writer(writer);
    raw_sql(FUZZ_DB, "UPDATE state SET id = 1");
    raw_sql(FUZZ_DB, "PRAGMA journal_mode = DELETE");
    char *bytes;
    gsize size;
    g_assert(g_file_get_contents(FUZZ_DB, &bytes, &size, NULL));
    fuzz_remove_db();
    return g_bytes_new_take(bytes, size);
}

static void check_answer(const Answer *answer) {
    gsize size;
    const char *body = g_bytes_get_data(answer->body, &size);
    if (answer->format == FORMAT_JSON || answer->format == FORMAT_SPEEDSCOPE) {
        json_auto_t *value = json_loadb(body, size, JSON_DECODE_INT_AS_REAL, NULL);
        g_assert(value);
    }
    /* Names stay text: none reaches a terminal as an escape. */
    if (answer->format != FORMAT_PPROF && size > 0)
        g_assert(g_utf8_validate_len(body, size, NULL) && !memchr(body, '\033', size));
}

GBytes *fuzz_ask(const char *request, QuerySource source) {
    g_auto(GStrv) lines = g_strsplit(request, "\n", -1);
    g_autoptr(Query) query = NULL;
    g_autoptr(Answer) answer = NULL;
    GError *error = NULL;
    if (!lines[0] || !fuzz_succeeded(query_new(lines[0], &query, &error), &error))
        return NULL;
    for (char **line = lines + 1; *line; line++) {
        char *value = strchr(*line, '=');
        if (value)
            *value++ = '\0';
        if (!fuzz_succeeded(query_set(query, *line, value, &error), &error))
            return NULL;
    }
    source.deadline = clock_now(CLOCK_MONOTONIC) + 200 * MILLISECOND;
    source.max_memory = 64 << 20;
    if (!fuzz_succeeded(query_prepare(query, FUZZ_NOW, &error), &error) ||
        !fuzz_succeeded(query_run(query, &source, &answer, &error), &error) || !answer->body)
        return NULL;
    check_answer(answer);
    return g_bytes_ref(answer->body);
}

const char *fuzz_request(unsigned number) {
#define EVER "\nsince=@0\nuntil=2100-01-01"
    static const char *const requests[] = {
        "top\nby=line" EVER,
        "top\nformat=table" EVER,
        "export\nformat=pprof" EVER,
        "export\nformat=folded\nby=pid,thread" EVER,
        "export\nformat=speedscope" EVER,
        "flame\nformat=svg\nnames=full" EVER,
        "flame\nformat=json\nfunction=serve" EVER,
        "tree\nformat=table" EVER,
        "ps\nformat=csv" EVER,
        "timeline\nby=function\nstep=1h\nsince=2d",
        "timeline\nby=unit\nformat=table" EVER,
        "diff\nat=2024-01-01 04:00\nbase-at=2024-01-01\nbase-duration=4h\nformat=table",
        "values\ncomm=s*" EVER,
        "annotate\nfunction=serve1" EVER,
        "doctor" EVER,
        "sql\nquery=SELECT * FROM samples",
    };
    return requests[number % G_N_ELEMENTS(requests)];
}

bool fuzz_is_answered(const char *request, QuerySource source) {
    g_autoptr(GBytes) body = fuzz_ask(request, source);
    return body != NULL;
}
