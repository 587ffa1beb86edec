/* Adds and replaces names. After a failed transaction it is ahead of the database, and must be
 * freed. */
#pragma once

#include "storage/name_batch.h"

/* Set in the offset under which an imported frame is stored, which is a hash of its names. */
#define HASHED_OFFSET_BIT (UINT64_C(1) << 62)

typedef struct NameWriter NameWriter;

NameWriter *name_writer_new(Db *db);
void name_writer_free(NameWriter *writer);

void name_writer_expect(const NameWriter *writer, uint32_t n_frames);
/* The stored frame's Naming, or -1 if there is none. */
int name_writer_naming(NameWriter *writer, FrameKey key);

/* Takes the chunk's frame, to be stored under `key`, if it is new or better named. Gives the Naming
 * that the store then has, and whether an earlier one was replaced. The chunk is borrowed until
 * name_writer_flush(). */
Naming name_writer_offer(NameWriter *writer, FrameKey key, const Chunk *chunk, uint32_t frame,
                         bool *replaced);
void name_writer_flush(NameWriter *writer);

/* Whether the fresh names are more than `times` what readers should have to load. */
bool name_writer_wants_merge(const NameWriter *writer, unsigned times);
void name_writer_merge(NameWriter *writer);
/* Puts sorted frames, if there are any, in the place of the page that begins at `page`. */
void name_writer_replace_page(NameWriter *writer, FrameKey page, const NamedFrame *frames,
                              uint32_t n_frames);

/* As store_writer_list_images() and store_writer_list_frames(), into `chunk`. */
void name_writer_list_images(NameWriter *writer, Naming below, Chunk *chunk);
void name_writer_list_frames(NameWriter *writer, uint64_t image_key, Naming below, Chunk *chunk);
/* Gives how many frames changed, and adds the key of each one's image to `changed`. */
uint32_t name_writer_rename(NameWriter *writer, const Chunk *names, Table *changed);

/* Deletes the images that no segment uses, with their names. Gives whether there were any. */
bool name_writer_collect(NameWriter *writer);
