/* Reading other tools' files as if they were databases. */
#pragma once

#include <glib.h>

typedef struct {
    char *path;
    char *directory; /* That holds a temporary import; NULL if `path` is the caller's own. */
} ScratchDb;

/* The file itself if it is a database, else a temporary import of it. */
int scratch_db_open(const char *path, ScratchDb **ret, GError **error);
int scratch_db_from_bytes(GBytes *profile, ScratchDb **ret, GError **error);
void scratch_db_free(ScratchDb *db);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ScratchDb, scratch_db_free)
