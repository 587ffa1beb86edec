/* make-recording DB < FRAMES: a recording as another machine would have made it, with one sample
 * for each line of "native|kernel PATH BUILD_ID OFFSET FUNCTION_OFFSET". A build ID of "-" is none.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "storage/writer.h"

static void add_sample(Chunk *chunk, char **fields) {
    ChunkImage image = {.key = g_str_hash(fields[1]),
                        .kind = g_str_equal(fields[0], "kernel") ? IMAGE_KERNEL : IMAGE_NATIVE,
                        .path = chunk_add_text(chunk, fields[1]),
                        .build_id = chunk_add_text(chunk, fields[2][0] == '-' ? "" : fields[2])};
    uint32_t frame = chunk_add_frame(chunk, table_intern(&chunk->images, &image),
                                     g_ascii_strtoull(fields[3], NULL, 16));
    chunk_name_frame(chunk, frame, NAMING_STRIPPED, g_ascii_strtoull(fields[4], NULL, 16), NULL, 0);
    ChunkSample sample = {.node = chunk_add_node(chunk, CHUNK_NO_NODE, frame),
                          .cpu = CHUNK_NO_CPU,
                          .count = 1,
                          .weight = MILLISECOND};
    chunk_add_sample(chunk, &sample);
}

int main(int argc, char **argv) {
    g_autoptr(Chunk) chunk = chunk_new();
    chunk->span = (ChunkSpan){.start = 20000 * DAY, .end = 20000 * DAY + SECOND, .n_cpus = 1};
    table_intern(&chunk->processes,
                 &(ChunkProcess){.key = 1, .pid = 1, .comm = chunk_add_text(chunk, "board")});
    table_intern(&chunk->events,
                 &(ChunkEvent){.name = chunk_add_text(chunk, "cpu-clock"), .period = MILLISECOND});
    for (char line[PATH_MAX]; fgets(line, sizeof(line), stdin);) {
        g_auto(GStrv) fields = g_strsplit(g_strchomp(line), " ", -1);
        if (g_strv_length(fields) != 5)
            return EXIT_FAILURE;
        add_sample(chunk, fields);
    }
    g_autoptr(StoreWriter) store = NULL;
    g_autoptr(GError) error = NULL;
    if (argc == 2 && store_writer_open(argv[1], STORE_RECORDING, &store, &error) >= 0 &&
        store_writer_add(store, chunk, &error) >= 0 && store_writer_finish(store, &error) >= 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", error ? error->message : "usage: make-recording DB");
    return EXIT_FAILURE;
}
