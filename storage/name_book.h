/* Looks names up, within one transaction. Pages are kept for a while, so ask in order of key. */
#pragma once

#include "storage/name_batch.h"

typedef struct NameBook NameBook;

NameBook *name_book_new(Db *db);
void name_book_free(NameBook *book);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NameBook, name_book_free)

/* The frame with its sources, or NAMING_PENDING if it is unknown. Valid until the next call. */
NamedFrame name_book_find(NameBook *book, FrameKey key);

/* Fills in the kind, path and build ID of the image with that key, adding its text to `strings`. */
void image_read(Db *db, ChunkImage *image, StringPool *strings);

/* Every row of `fresh_names`, as NameBatches, oldest first. */
GPtrArray *fresh_names_read(Db *db, bool with_data);
