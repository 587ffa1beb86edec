/* Reading other profilers' files: folded stacks, pprof and the text of `perf script`. */
#pragma once

#include "profile/chunk.h"

enum { IMPORT_USUAL_FREQUENCY = 99 };

/* What is set here overrides the file's own. */
typedef struct {
    bool has_start;
    int64_t start;
    int64_t usual_end;           /* For a file that has no time of its own. */
    int64_t duration, frequency; /* 0 if not given. */
} ImportOptions;

typedef struct {
    GPtrArray *chunks;
    const char *format;
    int64_t start, end;
    uint64_t n_samples;
    bool assumed_frequency, assumed_duration;
} Imported;

/* Finds the format from the contents, which may be gzipped. -EBADMSG names the line at fault,
 * and -ENODATA means that there are no samples. */
int import_read(int fd, const ImportOptions *options, Imported **ret, GError **error);
void imported_free(Imported *imported);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Imported, imported_free)
