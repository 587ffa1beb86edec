/* Profiles in the formats of other tools. Each appends to `out`. */
#pragma once

#include "profile/call_tree.h"

void gzip_append(const void *data, size_t size, GString *out);

/* Sorted lines. */
void folded_write(const Profile *profile, CallRoots roots, GString *out);

/* Gzipped. The profile should have DETAIL_LINES, and FIELD_EXE so that the main executable is
 * known; samples are labelled with `labels`. */
void pprof_write(const Profile *profile, CallRoots labels, GString *out);

void speedscope_write(const Profile *profile, CallRoots roots, const char *title, GString *out);

typedef struct {
    const CallTree *tree;
    const Profile *profile; /* For its event and unit. */
    /* Above 0 for a differential graph: the factor that makes baseline weights comparable. */
    double base_scale;
    uint32_t max_nodes;
    bool inverted;
    const char *subtitle; /* Printable lines. */
} Flame;

void flame_write_svg(const Flame *flame, GString *out);
/* One compact object, whose members docs/formats.md describes. */
void flame_write_json(const Flame *flame, GString *out);
