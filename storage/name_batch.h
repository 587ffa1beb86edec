/* Names, as they are stored: batches of frames in order of image and offset, each batch with its
 * own text. A commit appends one to `fresh_names`; from time to time those are merged into `names`,
 * where each image is cut into pages by offset, so that a query reads only the pages it needs.
 *
 * Most frames have only a symbol, which is stored once, as the frame at the function's start in an
 * image of its own. Such a frame is NAMING_SYMBOL with no sources. */
#pragma once

#include "profile/chunk.h"
#include "storage/database.h"

enum { NAME_MAX_SOURCES = 1024 };

#define SYMBOLS_OF(image_key) (~(image_key))

typedef struct {
    uint64_t image, offset;
} FrameKey;

typedef struct {
    const char *name, *full, *linkage, *file;
    uint32_t line, start_line;
} NameSource;

typedef struct {
    FrameKey key;
    uint64_t function_offset;
    uint32_t naming, n_sources;
    const NameSource *sources;
} NamedFrame;

/* The order of a batch, for anything that begins with a FrameKey. It is signed, as SQLite's is. */
int frame_key_compare(const void *left, const void *right);

typedef struct {
    Db *db;
    NamedFrame *frames;
    uint32_t n_frames;
    NameSource *sources;
    Unpack data;
    size_t memory;
} NameBatch;

/* From the `list` and `data` at that column and the next. Without data, the frames have only keys
 * and namings. NULL after a failure. */
NameBatch *name_batch_read(Db *db, Rows *rows, int column, bool with_data);
void name_batch_free(NameBatch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NameBatch, name_batch_free)

const NamedFrame *name_batch_find(const NameBatch *batch, FrameKey key);
/* The Naming of one frame, from the `list` at that column, or -1 if it is not there. */
int name_batch_peek(Db *db, Rows *rows, int column, FrameKey key);

/* Binds the first frames, until the text passes `max_text`, as the `list` and `data` at that
 * parameter and the next. Gives how many it took, and adds the size of their text to *text. */
uint32_t name_batch_bind(Db *db, Rows *rows, int parameter, const NamedFrame *frames,
                         uint32_t n_frames, size_t max_text, size_t *text);

/* Equal for sources that differ at most in their line. */
uint64_t name_source_hash(const NameSource *source);
/* Borrows the chunk's text. */
NameSource name_source_of(const Chunk *chunk, uint32_t source);
