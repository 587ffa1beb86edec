/* A database that is open for writing, and locked against other writers. */
#pragma once

#include "storage/schema.h"
#include "storage/writer.h"

/* The WAL is made this long and cut back to it. It is checkpointed a little before it is full. Each
 * checkpoint writes the same few pages again and syncs the disk, so it is long if there is room. */
static inline int wal_bytes(int64_t max_bytes) {
    enum { SHORTEST = 256 << 10, LONGEST = 1 << 20, SHARE_OF_CAP = 256 };
    return max_bytes / SHARE_OF_CAP >= LONGEST ? LONGEST : SHORTEST;
}

typedef struct {
    char *path;
    StoreMode mode;
    int lock_fd;
    int wal_bytes;
    bool created;    /* The path did not exist. */
    bool was_single; /* It used no WAL until now. */
    Db *db;          /* NULL unless it is ready for use. */
} WritableFile;

/* Takes the lock, unless it is held already, and connects. It may be tried again. */
int writable_file_open(WritableFile *file, GError **error);
void writable_file_resize_wal(WritableFile *file, int bytes);
/* Renames the file and its WAL, so that the next open begins anew. Gives the new path. */
int writable_file_set_aside(WritableFile *file, char **ret, GError **error);
/* Moves the WAL's pages into the file. With `single`, it is left with no WAL beside it. */
int writable_file_settle(WritableFile *file, bool single, GError **error);
void writable_file_close(WritableFile *file);
/* Closes it and deletes it. */
void writable_file_remove(WritableFile *file);

/* The size on disk, with the WAL and its index. */
int64_t writable_file_bytes(const WritableFile *file);
