/* Opening the files of other processes. All of this may block, so it is for a job's thread. */
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include "daemon/process/proc.h"

enum { MAX_ANCESTORS = 4 };

/* Where a mapped file was seen. */
typedef struct {
    uint32_t pid, tid;
    uint64_t start, end;
    uint32_t ancestors[MAX_ANCESTORS]; /* Likely to share its root if it is gone. 0 ends them. */
} Sighting;

/* Who may read files on a process's behalf, and where its paths resolve. */
typedef struct {
    int root_fd; /* O_PATH; -1 for profd's own root. */
    uid_t uid;
    gid_t gid;
} Viewpoint;

/* An O_PATH descriptor of the very file that was mapped, or -ENOENT. Such a descriptor keeps a
 * deleted file and, unlike a readable one, never blocks when it is closed. Fills in the root and,
 * if the process still lives, the group. */
int file_pin(const FileId *id, const Sighting *sighting, Viewpoint *viewpoint);

/* A readable descriptor of what `pin` refers to. */
int file_reopen(int pin);

/* A readable descriptor of a regular file at `path` in the process's root, which its user can
 * read. `resolve` adds openat2()'s RESOLVE_ flags. */
int file_open_as(const Viewpoint *viewpoint, const char *path, uint64_t resolve);

/* As file_open_as(), for an ELF file that belongs to root or to `owner`. Nobody else's file may
 * name a binary, since those names are shown for every process that maps it. */
int file_open_debug(const Viewpoint *viewpoint, const char *path, uid_t owner);

/* A sealed copy in memory, or a negative errno. */
int file_copy_to_memory(const void *bytes, size_t size);
