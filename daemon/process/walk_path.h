#pragma once

#include <stdbool.h>

/* What openat2() does with O_PATH and RESOLVE_IN_ROOT, for kernels before 5.6: neither ".." nor a
 * link leads out of `root_fd`. Gives -1 and sets errno on failure. */
int walk_path(int root_fd, const char *path, bool follow_links);
