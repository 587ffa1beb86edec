/* A segment: a run of one tier's buckets, and the dictionary of processes and stacks that they
 * share. Each bucket's commit adds a row to the dictionary, with the bucket's ID, if it brought
 * anything new; so a bucket needs only the rows up to its own. */
#pragma once

#include "profile/profile.h"
#include "storage/schema.h"

typedef struct {
    int64_t id;
    Tier tier;
    int64_t start, end; /* Of the buckets that it still has. */
    int64_t longest;    /* The greatest length of a bucket. */
    int64_t skew;       /* Add this to its times for the clock that retention goes by. */
    uint64_t boot_key;
    int64_t first_chunk, last_chunk; /* 0 if its buckets are roll-ups. */
    int64_t bytes;
    bool sealed;       /* It has lost buckets, and takes no more. */
    const char *event; /* The default one. Valid as long as the list. */
} SegmentRow;

/* SegmentRows in order of time. The list of those that overlap or touch a window. */
GArray *segments_in_window(Db *db, int64_t start, int64_t end);
/* Those that may have chunks numbered from `first` to `last`. */
GArray *segments_with_chunks(Db *db, int64_t first, int64_t last);
/* The one of that ID, if it exists. */
GArray *segments_by_id(Db *db, int64_t id);
#define segment_row(list, i) (&g_array_index(list, SegmentRow, i))
/* From the first bucket of the database to the last; both 0 if there is none. */
ProfileSpan segments_extent(Db *db);

typedef enum {
    PROGRAM_COMM,
    PROGRAM_EXE,
    PROGRAM_BUILD_ID,
    PROGRAM_USER,
    PROGRAM_UNIT,
    PROGRAM_CONTAINER_ID,
    PROGRAM_CONTAINER_NAME,
    PROGRAM_POD,
    PROGRAM_NAMESPACE,
    N_PROGRAM_TEXTS,
} ProgramText;

/* What the many processes of one program have in common. */
typedef struct {
    uint32_t uid;
    StringId texts[N_PROGRAM_TEXTS];
} Program;

#define ACTOR_MERGED UINT32_MAX

/* The threads of one name in one process; in a recording, one thread. */
typedef struct {
    int64_t started; /* In milliseconds. */
    uint32_t program;
    uint32_t pid; /* ACTOR_MERGED for the short-lived processes that a roll-up has merged. */
    uint32_t tid;
    StringId thread;
} Actor;

enum { N_LIKELY_CALLEES = 3 };

typedef struct {
    uint64_t offset;
    uint32_t image;
    /* The frames that most lately came next, plus one. A call site leads to few places, so most
     * nodes are stored as an index into this. */
    uint32_t likely[N_LIKELY_CALLEES];
} SegmentFrame;

/* The streams of the dictionary's two blobs. */
enum {
    ACTORS_SHAPE,
    ACTORS_TEXT,
    ACTORS_PROGRAM,
    ACTORS_PID,
    ACTORS_STARTED,
    ACTORS_THREAD,
    ACTORS_TID
};
enum { STACKS_SHAPE, STACKS_IMAGE, STACKS_OFFSET, STACKS_PARENT, STACKS_CODE, STACKS_FRAME };
/* A node's code is an index into its parent's likely callees or one of these; with CODE_BRANCH
 * added if its parent is not the node before it. */
enum { CODE_NEW_FRAME = N_LIKELY_CALLEES, CODE_OLD_FRAME, CODE_BRANCH };

static inline void segment_note_callee(SegmentFrame *caller, uint32_t callee) {
    uint32_t moving = callee + 1;
    for (unsigned i = 0; i < N_LIKELY_CALLEES; i++) {
        uint32_t displaced = caller->likely[i];
        caller->likely[i] = moving;
        if (displaced == callee + 1)
            break;
        moving = displaced;
    }
}

typedef struct {
    Db *db;
    int64_t id;
    StringPool *strings;
    GArray *programs, *actors;
    GArray *images;         /* Their keys. */
    GArray *frames, *nodes; /* SegmentFrame and ChunkNode. */
    int64_t actors_through, stacks_through;
    size_t memory;
} Segment;

Segment *segment_new(Db *db, int64_t id);
void segment_free(Segment *segment);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Segment, segment_free)

/* Each reads on in the dictionary, as far as that bucket needs. */
bool segment_load_actors(Segment *segment, int64_t bucket);
bool segment_load_stacks(Segment *segment, int64_t bucket);

#define segment_actor(segment, i) (&g_array_index((segment)->actors, Actor, i))
#define segment_program(segment, i) (&g_array_index((segment)->programs, Program, i))
#define segment_frame(segment, i) (&g_array_index((segment)->frames, SegmentFrame, i))
#define segment_node(segment, i) (&g_array_index((segment)->nodes, ChunkNode, i))
#define segment_image_key(segment, i) g_array_index((segment)->images, uint64_t, i)
