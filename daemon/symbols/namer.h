/* Has frames named by a worker, which it starts when needed and never trusts: a file that kills or
 * stalls the worker costs only its own names. */
#pragma once

#include "daemon/symbols/names_protocol.h"
#include "profile/chunk.h"

typedef enum {
    NAMER_ALWAYS_ON, /* Little memory, and never long at one image. */
    NAMER_RECORDING,
    NAMER_THOROUGH, /* Whatever the largest debug files take. */
} NamerPace;

typedef struct {
    uint64_t key;
    ImageKind kind;
    const char *path, *build_id;
    uint32_t code_stamp;
    bool can_open; /* Its own file should be there. */
    bool afresh;   /* Its debug files may have changed. */
} NamerImage;

NamerImage namer_image(const Chunk *chunk, uint32_t image);

typedef struct {
    /* A descriptor, which the namer takes, or a negative number. `text` is the worker's: a build ID
     * has been checked to be one, and a path to be absolute. */
    int (*open)(void *userdata, const NamerImage *image, NamesWant want, const char *text);
    /* The last file that was opened, or for `want` N_WANTS the image as a whole, gave trouble. */
    void (*refused)(void *userdata, const NamerImage *image, WantKind want, const char *reason);
    void *userdata;
} NamerFiles;

typedef struct Namer Namer;

Namer *namer_new(NamerPace pace, NamerFiles files);
void namer_free(Namer *namer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Namer, namer_free)
/* 0 if none is running. */
pid_t namer_worker_pid(const Namer *namer);
/* Ends the worker, and so frees its indexes. The next request starts another. */
void namer_shed(Namer *namer);

/* Gives a Naming to each of these frames of the image, and returns NamesFindings. */
unsigned namer_describe(Namer *namer, const NamerImage *image, Chunk *chunk, const uint32_t *frames,
                        uint32_t n_frames);
/* Names, in one request, those of these frames whose images the worker has fully indexed. The
 * others stay pending. Each image's frames come together. */
void namer_recall(Namer *namer, Chunk *chunk, const uint32_t *frames, uint32_t n_frames);
/* As namer_describe(), for all the frames of a chunk that has one image. */
unsigned namer_describe_all(Namer *namer, const NamerImage *image, Chunk *chunk);
bool namer_finds_debug_info(Namer *namer, const NamerImage *image);
void namer_settle(Namer *namer, const NamerImage *image);

/* The build ID of the file that WANT_IMAGE brings, to be freed; NULL if that kills the worker. */
char *namer_identify(Namer *namer, const NamerImage *image, unsigned *ret_findings);

bool is_build_id(const char *text);
