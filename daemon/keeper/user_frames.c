#include "daemon/keeper/user_frames.h"

#include <errno.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/log.h"
#include "daemon/symbols/debug_dir.h"
#include "daemon/symbols/namer.h"

#define RETRY_UNOPENED MINUTE
#define RETRY_POSTPONED (30 * SECOND)
#define FIRST_SEARCH (5 * MINUTE)
#define RAREST_SEARCH HOUR
#define BETWEEN_SCANS (5 * MINUTE)
enum { MAX_IMAGES = 4096, MAX_COMPLAINTS_AN_HOUR = 20 };

/* Times are monotonic. */
typedef struct {
    uint64_t key;
    bool mapped;
    bool indexed; /* The worker has been asked about it. */
    bool has_debug_info, unsettled, lingers, afresh, complained;
    bool postponed;   /* Some of its stored frames await their lines. */
    int64_t retry_at; /* If its file could not be opened. */
    int64_t stalled_until;
    int64_t search_at, search_interval;
    int64_t revisit_at;  /* 0 unless it is in the queue. */
    uint64_t tried_file; /* A stamp of what the debug directory last offered for it. */
} Image;

struct UserFrames {
    SamplerLink *sampler;
    StoreWriter *store;
    Fetcher *fetcher;
    Namer *namer;
    bool is_recording;
    GHashTable *images;
    GQueue revisits;

    char *debug_dir;
    char *last_path; /* Of the last file that the worker was given. */
    uint64_t debug_dir_stamp;
    int64_t scan_at;
    bool scan_again;

    int64_t complaints_since;
    unsigned n_complaints;
};

static gboolean is_dispensable(gpointer key, gpointer value, gpointer unused) {
    const Image *image = value;
    return !image->mapped && !image->revisit_at && !image->unsettled;
}

static Image *image_for(UserFrames *frames, uint64_t key) {
    Image *image = g_hash_table_lookup(frames->images, &key);
    if (!image) {
        image = g_new(Image, 1);
        *image = (Image){.key = key,
                         .search_at = clock_now(CLOCK_MONOTONIC) + FIRST_SEARCH,
                         .search_interval = FIRST_SEARCH};
        g_hash_table_insert(frames->images, &image->key, image);
    }
    return image;
}

static void complain(UserFrames *frames, const NamerImage *named, const char *file,
                     const char *reason) {
    Image *image = image_for(frames, named->key);
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (now - frames->complaints_since > HOUR) {
        frames->complaints_since = now;
        frames->n_complaints = 0;
    }
    if (image->complained || frames->n_complaints++ >= MAX_COMPLAINTS_AN_HOUR)
        return;
    image->complained = true;
    if (file)
        log_warning("not using %s to name %s: %s", file, named->path, reason);
    else
        log_warning("cannot fully name %s: %s", named->path, reason);
}

static int open_through_sampler(UserFrames *frames, Image *image, OpenKind kind, const char *path) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (!image->mapped || now < image->stalled_until)
        return -ENOENT;
    int fd = sampler_link_open(frames->sampler, kind, image->key, path);
    if (fd < 0 && clock_now(CLOCK_MONOTONIC) - now > SECOND)
        image->stalled_until = now + RETRY_UNOPENED;
    if (fd < 0 && kind == OPEN_IMAGE)
        image->retry_at = now + RETRY_UNOPENED;
    return fd;
}

static int open_file(void *userdata, const NamerImage *named, NamesWant want, const char *text) {
    UserFrames *frames = userdata;
    if (want.attempt > 0)
        return -ENOENT;
    g_free(frames->last_path);
    frames->last_path = want.kind == WANT_BY_BUILD_ID
                            ? debug_dir_path_by_build_id(frames->debug_dir, text)
                        : want.kind == WANT_IN_DEBUG_DIR ? debug_dir_path(frames->debug_dir, text)
                        : want.kind == WANT_FETCHED      ? g_strdup("the file from debuginfod")
                        : want.kind == WANT_IMAGE        ? g_strdup("the file that is there now")
                                                         : g_strdup(text);
    if (want.kind == WANT_IMAGE || want.kind == WANT_BESIDE_IMAGE)
        return open_through_sampler(frames, image_for(frames, named->key),
                                    want.kind == WANT_IMAGE ? OPEN_IMAGE : OPEN_BESIDE_IMAGE,
                                    want.kind == WANT_IMAGE ? "" : text);
    if (want.kind == WANT_FETCHED)
        return frames->fetcher ? fetcher_open(frames->fetcher, text, named->key) : -ENOENT;
    int fd = open_trusted_file(frames->last_path);
    if (fd == -EPERM)
        complain(frames, named, frames->last_path, "someone other than root could have written it");
    return fd;
}

static void note_refusal(void *userdata, const NamerImage *named, WantKind want,
                         const char *reason) {
    UserFrames *frames = userdata;
    if (want == WANT_FETCHED && frames->fetcher)
        fetcher_discard_last(frames->fetcher);
    complain(frames, named, want == N_WANTS ? NULL : frames->last_path, reason);
}

UserFrames *user_frames_new(SamplerLink *sampler, StoreWriter *store, Fetcher *fetcher,
                            bool is_recording) {
    UserFrames *frames = g_new(UserFrames, 1);
    *frames = (UserFrames){
        .sampler = sampler,
        .store = store,
        .fetcher = fetcher,
        .namer = namer_new(is_recording ? NAMER_RECORDING : NAMER_ALWAYS_ON,
                           (NamerFiles){open_file, note_refusal, frames}),
        .is_recording = is_recording,
        .images = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free),
    };
    return frames;
}

void user_frames_free(UserFrames *frames) {
    if (!frames)
        return;
    namer_free(frames->namer);
    g_queue_clear(&frames->revisits);
    g_hash_table_unref(frames->images);
    g_free(frames->debug_dir);
    g_free(frames->last_path);
    g_free(frames);
}

void user_frames_configure(UserFrames *frames, const Config *config) {
    g_free(frames->debug_dir);
    frames->debug_dir = g_strdup(config->debug_dir);
    frames->scan_at = 0;
    frames->scan_again = true;
    GHashTableIter each;
    g_hash_table_iter_init(&each, frames->images);
    for (Image *image; g_hash_table_iter_next(&each, NULL, (gpointer *)&image);)
        image->search_at = image->retry_at = 0;
}

static void queue_revisit(UserFrames *frames, Image *image, int64_t delay) {
    int64_t time = clock_now(CLOCK_MONOTONIC) + delay;
    if (!image->revisit_at)
        g_queue_push_tail(&frames->revisits, image);
    image->revisit_at = image->revisit_at ? MIN(image->revisit_at, time) : time;
}

static void expect_better(UserFrames *frames, Image *image) {
    image->afresh = true;
    queue_revisit(frames, image, 0);
}

static NamerImage describe_image(const Image *image, const Chunk *chunk, uint32_t number) {
    NamerImage named = namer_image(chunk, number);
    named.can_open = image->mapped && clock_now(CLOCK_MONOTONIC) >= image->retry_at;
    named.afresh = image->afresh;
    return named;
}

static void note_findings(UserFrames *frames, Image *image, unsigned findings) {
    /* A worker that had lost its index has come upon a new debug file, and no search will now. */
    if (image->indexed && !image->afresh && !image->has_debug_info && findings & FOUND_DEBUG_INFO)
        queue_revisit(frames, image, 0);
    image->afresh = false;
    image->indexed = true;
    image->has_debug_info = findings & FOUND_DEBUG_INFO;
    image->unsettled |= (findings & FOUND_UNSETTLED) != 0;
    image->lingers |= (findings & FOUND_LINGERING) != 0;
    image->postponed |= (findings & FOUND_POSTPONED) != 0;
    if (findings & FOUND_POSTPONED)
        queue_revisit(frames, image, RETRY_POSTPONED);
}

static void free_frame_list(gpointer list) {
    if (list)
        g_array_unref(list);
}

/* For each of the chunk's images, NULL or the numbers of the frames to name. */
static GPtrArray *frames_lacking(UserFrames *frames, const Chunk *chunk) {
    GPtrArray *lists = g_ptr_array_new_full(chunk->images.length, free_frame_list);
    g_ptr_array_set_size(lists, chunk->images.length);
    int64_t now = clock_now(CLOCK_MONOTONIC);
    for (uint32_t i = 0; i < chunk->frames.length; i++) {
        const ChunkFrame *frame = chunk_frame(chunk, i);
        const ChunkImage *image = chunk_image(chunk, frame->image);
        if (image->kind != IMAGE_NATIVE || frame->naming != NAMING_PENDING)
            continue;
        Naming stored = store_writer_naming(frames->store, image->key, frame->offset);
        if (stored > NAMING_NO_FILE ||
            (stored == NAMING_NO_FILE && now < image_for(frames, image->key)->retry_at))
            continue;
        if (!lists->pdata[frame->image])
            lists->pdata[frame->image] = g_array_new(FALSE, FALSE, sizeof(uint32_t));
        g_array_append_val(lists->pdata[frame->image], i);
    }
    return lists;
}

/* A round trip costs more than naming a few frames, so one serves all the images that it can. */
static void recall(UserFrames *frames, Chunk *chunk, const GPtrArray *lists) {
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    for (uint32_t i = 0; i < lists->len; i++) {
        const GArray *list = lists->pdata[i];
        const Image *image = list ? image_for(frames, chunk_image(chunk, i)->key) : NULL;
        if (image && image->indexed && !image->afresh)
            g_array_append_vals(all, list->data, list->len);
    }
    namer_recall(frames->namer, chunk, (const uint32_t *)(void *)all->data, all->len);
}

void user_frames_name(UserFrames *frames, Chunk *chunk) {
    if (g_hash_table_size(frames->images) > MAX_IMAGES)
        g_hash_table_foreach_remove(frames->images, is_dispensable, NULL);
    g_autoptr(GPtrArray) lists = frames_lacking(frames, chunk);
    recall(frames, chunk, lists);
    for (uint32_t i = 0; i < chunk->images.length; i++) {
        if (chunk_image(chunk, i)->kind != IMAGE_NATIVE)
            continue;
        Image *image = image_for(frames, chunk_image(chunk, i)->key);
        image->mapped = true;
        if (image->postponed)
            queue_revisit(frames, image, RETRY_POSTPONED);
        const GArray *list = lists->pdata[i];
        if (!list || chunk_frame(chunk, g_array_index(list, uint32_t, 0))->naming != NAMING_PENDING)
            continue;
        NamerImage named = describe_image(image, chunk, i);
        note_findings(
            frames, image,
            namer_describe(frames->namer, &named, chunk, (const uint32_t *)list->data, list->len));
    }
}

static void settle(UserFrames *frames, Image *image, NamerImage named) {
    if (!image->unsettled && (image->mapped || !image->lingers))
        return;
    namer_settle(frames->namer, &named);
    image->unsettled = image->lingers = false;
}

void user_frames_settle(UserFrames *frames, const Chunk *chunk) {
    for (uint32_t i = 0; i < chunk->images.length && !frames->is_recording; i++)
        if (chunk_image(chunk, i)->kind == IMAGE_NATIVE)
            settle(frames, image_for(frames, chunk_image(chunk, i)->key), namer_image(chunk, i));
}

void user_frames_release(UserFrames *frames, uint64_t image_key) {
    Image *image = g_hash_table_lookup(frames->images, &image_key);
    if (!image)
        return;
    image->mapped = false;
    settle(frames, image, (NamerImage){.key = image_key});
}

pid_t user_frames_worker_pid(const UserFrames *frames) {
    return namer_worker_pid(frames->namer);
}

void user_frames_shed(UserFrames *frames) {
    namer_shed(frames->namer);
    g_hash_table_foreach_remove(frames->images, is_dispensable, NULL);
}

/* Finds the debug files that came beside programs, or into their containers. */
static void search_beside(UserFrames *frames, const Chunk *chunk) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    for (uint32_t i = 0; i < chunk->images.length; i++) {
        if (chunk_image(chunk, i)->kind != IMAGE_NATIVE)
            continue;
        Image *image = image_for(frames, chunk_image(chunk, i)->key);
        if (image->has_debug_info || now < image->search_at)
            continue;
        image->search_interval = MIN(2 * image->search_interval, RAREST_SEARCH);
        image->search_at = now + image->search_interval;
        NamerImage named = describe_image(image, chunk, i);
        if (namer_finds_debug_info(frames->namer, &named))
            expect_better(frames, image);
    }
}

static uint64_t stamp_of_file(const char *path) {
    struct stat status;
    if (stat(path, &status) < 0)
        return 0;
    return (uint64_t)status.st_ctim.tv_sec * SECOND + status.st_ctim.tv_nsec + status.st_size;
}

/* Needs no program to be running, or even to exist any more. */
static void scan_debug_dir(UserFrames *frames) {
    g_autoptr(Chunk) listed = NULL;
    if (store_writer_list_images(frames->store, NAMING_DEBUG_INFO, &listed, NULL) < 0)
        return;
    for (uint32_t i = 0; i < listed->images.length; i++) {
        NamerImage named = namer_image(listed, i);
        if (named.kind != IMAGE_NATIVE || !is_build_id(named.build_id))
            continue;
        g_autofree char *path = debug_dir_path_by_build_id(frames->debug_dir, named.build_id);
        uint64_t stamp = stamp_of_file(path);
        Image *image = stamp ? image_for(frames, named.key) : NULL;
        if (image && !image->has_debug_info && image->tried_file != stamp) {
            image->tried_file = stamp;
            expect_better(frames, image);
        }
    }
}

void user_frames_look_for_debug_files(UserFrames *frames, const Chunk *chunk, bool someone_waits) {
    if (frames->is_recording)
        return;
    search_beside(frames, chunk);
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (now < frames->scan_at && !someone_waits)
        return;
    frames->scan_at = now + BETWEEN_SCANS;
    uint64_t stamp = debug_dir_stamp(frames->debug_dir);
    bool changed = stamp != frames->debug_dir_stamp;
    if (stamp && (changed || frames->scan_again))
        scan_debug_dir(frames);
    /* A file that is still being copied changes no directory when it is complete. */
    frames->scan_again = changed;
    frames->debug_dir_stamp = stamp;
}

void user_frames_collect_fetched(UserFrames *frames, int timeout) {
    if (!frames->fetcher)
        return;
    g_autoptr(GArray) keys = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    fetcher_collect(frames->fetcher, timeout, keys);
    for (guint i = 0; i < keys->len; i++)
        expect_better(frames, image_for(frames, g_array_index(keys, uint64_t, i)));
}

bool user_frames_revisit(UserFrames *frames) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    GList *item = frames->revisits.head;
    while (item && ((Image *)item->data)->revisit_at > now)
        item = item->next;
    if (!item)
        return false;
    Image *image = item->data;
    g_queue_delete_link(&frames->revisits, item);
    image->revisit_at = 0;
    /* Its DWARF may be in its own file, which can be opened again only when it next runs. */
    image->postponed &= !image->mapped;

    g_autoptr(Chunk) chunk = NULL;
    g_autoptr(GError) error = NULL;
    if (store_writer_list_frames(frames->store, image->key, NAMING_DEBUG_INFO, &chunk, NULL) < 0 ||
        chunk->frames.length == 0)
        return true;
    NamerImage named = describe_image(image, chunk, 0);
    note_findings(frames, image, namer_describe_all(frames->namer, &named, chunk));
    if (store_writer_rename(frames->store, chunk, &error) < 0)
        log_warning("cannot improve the names of %s: %s", named.path, error->message);
    settle(frames, image, named);
    return true;
}
