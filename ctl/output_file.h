/* A file that takes its name only once it is complete, so that a failure spoils no earlier one. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    int fd;
    char *path;      /* NULL for stdout. */
    char *temporary; /* NULL if `fd` is the thing itself: stdout, a device or a pipe. */
} OutputFile;

/* NULL or "-" is stdout. `mode` is for a new file. Under sudo, it belongs to the invoking user. */
int output_file_open(const char *path, mode_t mode, OutputFile **ret, GError **error);
/* Whether it could be opened, leaving no trace: for before a long wait. */
int output_file_check(const char *path, GError **error);
int output_file_write(OutputFile *file, const void *data, size_t size, GError **error);
int output_file_commit(OutputFile *file, GError **error);
/* Removes what was not committed. */
void output_file_free(OutputFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputFile, output_file_free)

/* Either may be NULL. */
bool is_same_file(const char *first, const char *second);
