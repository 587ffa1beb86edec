/* name-offsets FILE [always-on|recording] [DEBUG_DIR] < OFFSETS: names hexadecimal file offsets as
 * the keeper would, through the real worker. An empty line ends a batch, as a chunk's commit does.
 *
 * Each offset gives a line of fields separated by tabs: its Naming, its function's offset, and for
 * each call from the outermost, its name, full name, linkage name, file, line and start line. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/symbols/debug_dir.h"
#include "daemon/symbols/namer.h"

static int open_file(void *debug_dir, const NamerImage *image, NamesWant want, const char *text) {
    g_autofree char *path = want.kind == WANT_IMAGE ? g_strdup(image->path)
                            : want.kind == WANT_BY_BUILD_ID
                                ? debug_dir_path_by_build_id(debug_dir, text)
                            : want.kind == WANT_IN_DEBUG_DIR ? debug_dir_path(debug_dir, text)
                                                             : g_strdup(text);
    return want.attempt == 0 && want.kind != WANT_FETCHED ? open_regular_file(path) : -1;
}

static void print_refusal(void *unused, const NamerImage *image, WantKind want, const char *why) {
    fprintf(stderr, "refused: %s\n", why);
}

static void print_frame(const Chunk *chunk, const ChunkFrame *frame) {
    printf("%" PRIu32 "\t%" PRIx64, frame->naming, frame->function_offset);
    for (uint32_t i = 0; i < frame->n_sources; i++) {
        const ChunkSource *call = chunk_source(chunk, frame->first_source + i);
        printf("\t%s\t%s\t%s\t%s\t%" PRIu32 "\t%" PRIu32, chunk_text(chunk, call->name),
               chunk_text(chunk, call->full), chunk_text(chunk, call->linkage),
               chunk_text(chunk, call->file), call->line, call->start_line);
    }
    printf("\n");
}

static bool name_batch(Namer *namer, const NamerImage *image, NamerPace pace) {
    g_autoptr(Chunk) chunk = chunk_new();
    g_autoptr(GArray) asked = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    char line[64];
    while (fgets(line, sizeof(line), stdin) && line[0] != '\n') {
        uint32_t frame = chunk_add_frame(chunk, 0, g_ascii_strtoull(line, NULL, 16));
        g_array_append_val(asked, frame);
    }
    if (namer_describe_all(namer, image, chunk) & FOUND_UNSETTLED && pace == NAMER_ALWAYS_ON)
        namer_settle(namer, image);
    for (guint i = 0; i < asked->len; i++)
        print_frame(chunk, chunk_frame(chunk, g_array_index(asked, uint32_t, i)));
    fflush(stdout);
    return !feof(stdin);
}

int main(int argc, char **argv) {
    if (argc < 2)
        return EXIT_FAILURE;
    NamerPace pace =
        argc > 2 && g_str_equal(argv[2], "always-on") ? NAMER_ALWAYS_ON : NAMER_RECORDING;
    g_autoptr(Namer) namer = namer_new(
        pace, (NamerFiles){open_file, print_refusal, argc > 3 ? argv[3] : "/usr/lib/debug"});
    NamerImage image = {.key = 1, .kind = IMAGE_NATIVE, .path = argv[1], .build_id = ""};
    while (name_batch(namer, &image, pace))
        continue;
    return EXIT_SUCCESS;
}
