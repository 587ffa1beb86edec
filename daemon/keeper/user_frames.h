/* Names for the frames of programs and libraries: as they are first stored, and again throughout
 * the history when a debug file comes later. */
#pragma once

#include "daemon/keeper/sampler_link.h"
#include "daemon/symbols/fetcher.h"
#include "storage/writer.h"

typedef struct UserFrames UserFrames;

/* `fetcher` may be NULL. All are borrowed. */
UserFrames *user_frames_new(SamplerLink *sampler, StoreWriter *store, Fetcher *fetcher,
                            bool is_recording);
void user_frames_free(UserFrames *frames);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UserFrames, user_frames_free)

/* Also has every image's debug file looked for again. */
void user_frames_configure(UserFrames *frames, const Config *config);

/* Names the frames that the store lacks. */
void user_frames_name(UserFrames *frames, Chunk *chunk);
/* Once the chunk is committed: lets go of the files that naming it opened. */
void user_frames_settle(UserFrames *frames, const Chunk *chunk);
void user_frames_release(UserFrames *frames, uint64_t image_key);
void user_frames_shed(UserFrames *frames);
pid_t user_frames_worker_pid(const UserFrames *frames);

/* Sees whether debug files have come, for the chunk's images or into the debug directory. That is
 * done now and then, and whenever `someone_waits`. */
void user_frames_look_for_debug_files(UserFrames *frames, const Chunk *chunk, bool someone_waits);
/* Takes what debuginfod has brought, waiting at most `timeout` milliseconds. */
void user_frames_collect_fetched(UserFrames *frames, int timeout);
/* Names one image's frames again in the history. False if none was due. */
bool user_frames_revisit(UserFrames *frames);
