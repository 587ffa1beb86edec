/* What the names worker and its client (the keeper, or `symbolize`) say to each other. One request
 * is served at a time. The worker knows which files would help; the client decides which it gets.
 */
#pragma once

#include <stdint.h>

typedef enum {
    /* Requests. Each is a NamesRequest, then an encoded chunk with one image. */

    /* Name the chunk's frames. Those that come with a function_offset vouch for a file. */
    NAMES_DESCRIBE = 1,
    /* The same for any number of images, with each one's frames together. Frames stay pending
     * unless the worker can name them fully from its indexes, so it asks for nothing. */
    NAMES_RECALL,
    /* Only say whether the image has a debug file by now. */
    NAMES_SEARCH,
    /* Let go of the image's files, and of the memory that their contents take. */
    NAMES_SETTLE,
    /* Give the chunk's image the build ID of the file that WANT_IMAGE brings. */
    NAMES_IDENTIFY,

    /* From the worker: the chunk, with NamesFindings as the id. Ends the request. */
    NAMES_DONE,
    /* From the worker: a NamesWant, then text. Answered by NAMES_FILE, with a descriptor or not. */
    NAMES_WANT,
    NAMES_FILE,
    /* From the worker: why the last file (if the id is 1) or the image's files (0) will not do. */
    NAMES_REFUSED,
    /* From the worker, as the message's id: the NamesStage that it enters. */
    NAMES_STAGE,
} NamesMessage;

/* If the worker dies or hangs, the image is tried again without the stage that it was in. */
typedef enum { STAGE_NONE, STAGE_IMAGE, STAGE_DEBUG_FILE, STAGE_DWARF } NamesStage;

typedef struct {
    uint64_t index_budget; /* Bytes, for what is kept of all images. */
    uint64_t debug_budget; /* Bytes, for decompressed debug sections. */
    int64_t time_budget;   /* CPU time; after it, frames get their symbols only. */
    uint8_t last_stage;
    uint8_t long_lived; /* Spend time to save memory. */
    uint8_t afresh;     /* Forget what is known of the image. */
    uint8_t has_image;  /* WANT_IMAGE is likely to succeed, even if it failed before. */
    uint8_t unused[4];
} NamesRequest;

typedef enum {
    FOUND_DEBUG_INFO = 1 << 0, /* In the image, or in a debug file. */
    FOUND_UNSETTLED = 1 << 1,  /* The worker holds files until NAMES_SETTLE. */
    FOUND_POSTPONED = 1 << 2,  /* Asking again would improve some frames. */
    FOUND_CODE = 1 << 3,       /* This and the next only from NAMES_IDENTIFY. */
    FOUND_SYMBOLS = 1 << 4,
    FOUND_LINGERING = 1 << 5, /* It holds only the image, which can wait until that is released. */
} NamesFindings;

typedef enum {
    WANT_IMAGE,
    WANT_BY_BUILD_ID,  /* From the host's debug directory. */
    WANT_IN_DEBUG_DIR, /* An absolute path, with that directory as its root. */
    WANT_FETCHED,      /* By build ID, from debuginfod. */
    WANT_BESIDE_IMAGE, /* An absolute path in the root of the image's process. */
    N_WANTS,
} WantKind;

typedef struct {
    uint32_t kind;
    uint32_t attempt; /* Counts up while files come and are refused. */
} NamesWant;
