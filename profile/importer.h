/* What the parsers of import.h share: they turn names into rows of the current chunk. */
#pragma once

#include <zlib.h>

#include "common/error.h"
#include "profile/import.h"

/* Far above what profilers write, and far below what would overflow a sum. */
#define IMPORT_MAX_WEIGHT (UINT64_C(1) << 62)
enum { IMPORT_MAX_DEPTH = CHUNK_MAX_DEPTH + 256, IMPORT_MAX_EVENTS = 32 };
enum { IMPORT_BUFFER_BYTES = 16 << 10 };

typedef struct {
    char *name;
    EventUnit unit;
    uint64_t period; /* 0 for the mean weight of its samples. */
    uint64_t count, weight;
} ImportEvent;

typedef struct {
    const ImportOptions *options;
    Imported *result;
    Chunk *chunk; /* The last of the result's; its span counts from the start of the profile. */
    ImportEvent events[IMPORT_MAX_EVENTS];
    unsigned n_events;
    int64_t start, duration; /* The file's own, or 0. */

    gzFile input;
    char buffer[IMPORT_BUFFER_BYTES + 1], *unread, *read_end; /* For lines. */
    GString *line;
    uint64_t line_number;
} Importer;

/* Moves to the next line, which has no line ending: 1, or 0 at the end of the input. */
int importer_next_line(Importer *importer, GError **error);
/* Whether the current line is empty or a comment. */
bool importer_is_blank(const Importer *importer);
/* After a short read: 0 at a clean end of the input. */
int importer_check_input(const Importer *importer, GError **error);
/* As fail() with EBADMSG, naming and quoting the current line. */
int importer_bad_line(const Importer *importer, const char *why, GError **error);

/* The weight of one sample of CPU time in a file that does not give it. */
uint64_t importer_usual_period(Importer *importer);
/* Returns the event's number. */
int importer_event(Importer *importer, const char *name, EventUnit unit, uint64_t period,
                   GError **error);
/* Later samples go into a chunk that holds this time, counted from the start of the profile. */
void importer_advance(Importer *importer, int64_t time);

typedef struct {
    const char *name, *linkage, *file; /* All but the name may be NULL. */
    uint32_t line, start_line;
} ImportSource;

typedef struct {
    const char *path, *build_id; /* May be NULL. */
    bool kernel;
} ImportImage;

/* `sources` are the real function, then those inlined into it. A lone name of the form
 * file+0xOFFSET counts as unnamed. */
uint32_t importer_frame(Importer *importer, ImportImage image, const ImportSource *sources,
                        unsigned n_sources);
/* Sets the process's key from its other members. */
uint32_t importer_process(Importer *importer, ChunkProcess process);
/* Whether the name is profd's own "[truncated: REASON]". */
bool importer_is_cut_marker(const char *name, uint8_t *ret_end);
/* `count` replaces the sample's own, which is narrower. */
int importer_add_sample(Importer *importer, ChunkSample sample, uint64_t count, GError **error);

/* The text parsers begin at the current line. */
int import_folded(Importer *importer, GError **error);
bool import_is_perf_header(const char *line);
int import_perf(Importer *importer, GError **error);
int import_pprof(Importer *importer, GError **error);
