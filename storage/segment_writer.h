/* Appends buckets to a tier's newest segment, whose dictionary it keeps in memory. After a failed
 * transaction it is ahead of the database, and must be freed. */
#pragma once

#include "storage/bucket.h"

typedef struct SegmentWriter SegmentWriter;

/* What decides whether a bucket may join a segment. */
typedef struct {
    Tier tier;
    int64_t start, end, skew;
    uint64_t boot_key;
    const char *event;
    uint32_t n_nodes;   /* The most that the bucket may add. */
    uint32_t max_nodes; /* The budget of a segment's dictionary. */
    int64_t max_bytes;
} Placement;

/* Leaves in *writer, which may be NULL or an earlier result for that tier, one that can take the
 * bucket: the same, the tier's newest segment read back, or a new segment. */
void segment_writer_place(SegmentWriter **writer, Db *db, const Placement *placement);
void segment_writer_free(SegmentWriter *writer);
int64_t segment_writer_id(const SegmentWriter *writer);

/* Each gives a number in the dictionary, and adds what is new. `program` and `actor` have their
 * text in `strings`; the actor's own `program` is not read. */
uint32_t segment_writer_actor(SegmentWriter *writer, const Actor *actor, const Program *program,
                              const StringPool *strings);
/* Only for a StackCopier's copy_frame(). */
uint32_t segment_writer_frame(SegmentWriter *writer, uint64_t image_key, uint64_t offset);
bool segment_writer_has_image(const SegmentWriter *writer, uint64_t image_key);
/* Prepares for about so many lookups. */
void segment_writer_expect(const SegmentWriter *writer, uint32_t n_frames, uint32_t n_nodes);

/* A byte that the caller may keep for each frame, at first 0. NULL if the dictionary lacks it. */
uint8_t *segment_writer_find_note(SegmentWriter *writer, uint64_t image_key, uint64_t offset);
uint8_t *segment_writer_note(SegmentWriter *writer, uint32_t frame);

/* Copies stacks from another prefix tree, each node once. */
typedef struct {
    /* Gives segment_writer_frame() for a frame of that tree. */
    uint32_t (*copy_frame)(SegmentWriter *writer, uint32_t frame, void *data);
    void *data;
    GArray *copies, *path;
} StackCopier;

void stack_copier_clear(StackCopier *copier);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(StackCopier, stack_copier_clear)
uint32_t segment_writer_stack(SegmentWriter *writer, StackCopier *copier, const ChunkNode *nodes,
                              uint32_t leaf);

void segment_writer_sample(SegmentWriter *writer, const BucketSample *sample);
/* Stores the samples given since the last time as this bucket, whose ID it sets, and gives the
 * bytes that were added. */
size_t segment_writer_store(SegmentWriter *writer, Bucket *bucket);
