/* The files that processes map. Most are never sampled, and cost one hash lookup for each mapping.
 * One that a stack passes through is opened on a thread, identified by the worker, and held until
 * the keeper has had its chance to name it. */
#pragma once

#include "daemon/jobs.h"
#include "daemon/process/file_open.h"
#include "daemon/unwind/rule.h"
#include "profile/chunk.h"

typedef enum {
    FILE_CLOSED,
    FILE_OPENING,
    FILE_READY,
    FILE_GONE,      /* It could not be opened; another process may still lead to it. */
    FILE_BAD,       /* It killed or stalled the worker. */
    FILE_GENERATED, /* Memory with no file, or whose file is not ELF. */
} FileState;

typedef struct File File;
struct File {
    FileId id;
    unsigned n_references;
    uint32_t number;
    FileState state;
    int64_t state_since;
    bool is_on_thread; /* While it is opening: not yet with the worker. */
    bool is_lasting;   /* Installed on the file system that profd runs from, so it will not go. */

    /* Once it has been opened. */
    uint64_t key;
    uint32_t key_number; /* Stands for the key, and is shorter. */
    char *build_id;
    uint32_t code_stamp;
    int pin, copy; /* The copy is of a small, new file, which may well be overwritten in place. */
    Viewpoint viewpoint;
    struct statx status;
    int64_t checked_at, content_since;
    File *successor; /* What the same inode held from `replaced_at` on. */
    int64_t replaced_at;
    bool killed_worker, is_suspect;
    uint8_t traits;
    bool awaits_symbols;
    RulesSymbols *symbols; /* Those that a language runtime asked for. */

    uint32_t n_questions; /* That the cache of rules has been given for it. */
    int64_t used_at;
    uint64_t bucket;       /* The last bucket that has a frame of it, */
    uint32_t bucket_image; /* and its number in that bucket's chunk. */
};

typedef struct Files Files;
typedef struct Rules Rules;

Files *files_new(Jobs *jobs, const char *debug_dir);
void files_free(Files *files);
/* The worker that identifies files; it calls back with the two functions at the end. */
void files_set_rules(Files *files, Rules *rules);

size_t files_copied_bytes(const Files *files);

/* A new reference. */
File *files_get(Files *files, const FileId *id);

static inline File *file_ref(File *file) {
    file->n_references++;
    return file;
}

/* Files are freed by files_sweep(). */
static inline void file_unref(File *file) {
    if (file)
        file->n_references--;
}

/* What the inode held at `time`: the same file, unless it has been overwritten. `began` is
 * when the process that ran it did. */
File *files_content_at(Files *files, File *file, int64_t time, int64_t began);

/* Whether the worker, if it read the file now, would see what this File stands for. */
bool files_still_readable(Files *files, File *file);

/* Starts to open a file that is closed or gone. False if its file system is stalled. */
bool files_open(Files *files, File *file, const Sighting *sighting, uid_t uid);

/* Closes and forgets what is no longer needed, now that the keeper has done with `bucket`. Adds the
 * keys of what it closed to `released`. Unless memory `is_short`, lasting files stay open for a
 * while after their last process, since the same programs are run again and again. */
void files_sweep(Files *files, uint64_t bucket, bool is_short, GArray *released);

/* For the keeper: the image itself, or with `path` a debug file beside it. `done` gets a readable
 * descriptor or a negative errno. */
typedef void (*FileOpened)(int fd, void *userdata);
void files_open_for_keeper(Files *files, uint64_t key, const char *path, FileOpened done,
                           void *userdata);

void files_identified(Files *files, File *file, const RulesIdentity *identity);
/* The worker is gone, with all that it had open. `culprit` may be NULL. */
void files_worker_lost(Files *files, File *culprit, bool stalled);
