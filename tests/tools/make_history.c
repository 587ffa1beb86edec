/* make-history DB < CHUNKS: a history as the daemon would have written it, with a chunk for each
 * line of "START SECONDS usual|burst|slowed HZ SHEDDINGS FUNCTION=SAMPLES...". */
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "storage/writer.h"

enum { START, SECONDS, KIND, HZ, SHEDDINGS, FIRST_FUNCTION };

static void add_sample(Chunk *chunk, char *text) {
    char *samples = strchrnul(text, '=');
    *samples++ = '\0';
    uint64_t offset = g_str_hash(text);
    uint32_t frame = chunk_add_frame(chunk, 0, offset);
    chunk_name_frame(chunk, frame, NAMING_SYMBOL, offset,
                     &(ChunkSource){.name = chunk_add_text(chunk, text)}, 1);
    ChunkSample sample = {.node = chunk_add_node(chunk, CHUNK_NO_NODE, frame),
                          .cpu = CHUNK_NO_CPU,
                          .count = (uint32_t)g_ascii_strtoull(samples, NULL, 10)};
    sample.weight = sample.count * chunk_event(chunk, 0)->period;
    chunk_add_sample(chunk, &sample);
}

static Chunk *make_chunk(char **fields) {
    Chunk *chunk = chunk_new();
    int64_t start = g_ascii_strtoll(fields[START], NULL, 10) * SECOND;
    int64_t end = start + g_ascii_strtoll(fields[SECONDS], NULL, 10) * SECOND;
    chunk->span = (ChunkSpan){.start = start,
                              .end = end,
                              .boot_key = 1,
                              .uptime = end,
                              .n_cpus = 4,
                              .rate_kind = g_str_equal(fields[KIND], "burst")    ? RATE_BURST
                                           : g_str_equal(fields[KIND], "slowed") ? RATE_SLOWED
                                                                                 : RATE_USUAL,
                              .sheddings = (uint32_t)g_ascii_strtoull(fields[SHEDDINGS], NULL, 10)};
    table_intern(&chunk->images, &(ChunkImage){.key = 1, .path = chunk_add_text(chunk, "/shop")});
    table_intern(&chunk->processes,
                 &(ChunkProcess){.key = 1, .pid = 1, .comm = chunk_add_text(chunk, "shop")});
    table_intern(&chunk->events,
                 &(ChunkEvent){.name = chunk_add_text(chunk, "cpu-clock"),
                               .period = SECOND / MAX(g_ascii_strtoll(fields[HZ], NULL, 10), 1)});
    for (char **function = fields + FIRST_FUNCTION; *function; function++)
        add_sample(chunk, *function);
    return chunk;
}

static int write_history(const char *db, GError **error) {
    g_autoptr(StoreWriter) store = NULL;
    g_autoptr(Config) config = config_new();
    int r = store_writer_open(db, STORE_HISTORY, &store, error);
    if (r < 0)
        return r;
    store_writer_configure(store, config);
    for (char line[PATH_MAX]; r >= 0 && fgets(line, sizeof(line), stdin);) {
        g_auto(GStrv) fields = g_strsplit(g_strchomp(line), " ", -1);
        if (g_strv_length(fields) < FIRST_FUNCTION)
            return -1;
        g_autoptr(Chunk) chunk = make_chunk(fields);
        r = store_writer_add(store, chunk, error);
        while (r >= 0 && (r = store_writer_upkeep(store, error)) > 0)
            continue;
    }
    return r < 0 ? r : store_writer_finish(store, error);
}

int main(int argc, char **argv) {
    g_autoptr(GError) error = NULL;
    if (argc == 2 && write_history(argv[1], &error) >= 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", error ? error->message : "usage: make-history DB < CHUNKS");
    return EXIT_FAILURE;
}
