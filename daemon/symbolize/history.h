/* The names in a history or recording: in the file itself, or through the keeper that is writing
 * it. The calls are those of storage/writer.h. */
#pragma once

#include "profile/chunk.h"

typedef struct History History;

int history_open(const char *db, History **ret, GError **error);
int history_finish(History *history, GError **error);
void history_free(History *history);
bool history_is_live(const History *history);

/* Those that debug information could improve. */
int history_list_images(History *history, Chunk **ret, GError **error);
int history_list_frames(History *history, uint64_t image_key, Chunk **ret, GError **error);
int history_rename(History *history, const Chunk *names, GError **error);
