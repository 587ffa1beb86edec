/* The host's directory of debug files. Its names are given to any process that claims the build ID,
 * so only files that root (or this account) alone could have written are taken. */
#pragma once

#include <stdint.h>

/* A descriptor, or a negative errno: -EPERM for a file that someone else could have written. Never
 * waits for a FIFO or a device. */
int open_trusted_file(const char *path);
int open_regular_file(const char *path);

char *debug_dir_path_by_build_id(const char *debug_dir, const char *build_id);
/* `path` with the directory as its root, which it cannot leave. */
char *debug_dir_path(const char *debug_dir, const char *path);

/* Changes when a file is added to the directory's .build-id tree. */
uint64_t debug_dir_stamp(const char *debug_dir);
