/* profd-symbolize DB DEBUGINFOD VMLINUX [SYMBOLS...]: the work of `profctl symbolize`, with the
 * caller's privileges. The second and third may be empty. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/config.h"
#include "common/error.h"
#include "common/log.h"
#include "common/text.h"
#include "daemon/symbolize/history.h"
#include "daemon/symbolize/offers.h"
#include "daemon/symbols/debug_dir.h"
#include "daemon/symbols/fetcher.h"

typedef struct {
    History *history;
    Config *config;
    Offers *offers;
    Fetcher *fetcher;
    Namer *namer;

    Offer *chosen; /* For an image with no build ID, the file that is on trial. */
    char *last_path;
    GHashTable *said; /* Lines, since one file may be asked for in several ways. */
    GPtrArray *unnamed;
    unsigned n_frames, n_images;
} Job;

static void job_clear(Job *job) {
    namer_free(job->namer);
    fetcher_free(job->fetcher);
    offers_free(job->offers);
    history_free(job->history);
    config_free(job->config);
    g_free(job->last_path);
    g_hash_table_unref(job->said);
    g_ptr_array_unref(job->unnamed);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_clear)

static G_GNUC_PRINTF(2, 3) void say(Job *job, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    char *line = text_printable(raw);
    if (g_hash_table_add(job->said, line))
        puts(line);
}

static const char *or_none(const char *build_id) {
    return *build_id ? build_id : "(none)";
}

/* The nth offer that has all of `findings`. If there are fewer, counts them off `n`. */
static Offer *nth_offer(const GPtrArray *offers, unsigned findings, uint32_t *n) {
    for (guint i = 0; i < offers->len; i++) {
        Offer *offer = offers->pdata[i];
        if ((offer->findings & findings) == findings && (*n)-- == 0)
            return offer;
    }
    return NULL;
}

static Offer *offer_for(Job *job, const NamerImage *image, NamesWant *want, const char *text) {
    if (want->kind == WANT_IMAGE && job->chosen)
        return job->chosen->findings & FOUND_CODE && want->attempt-- == 0 ? job->chosen : NULL;
    if (want->kind == WANT_IMAGE && *image->build_id)
        return nth_offer(offers_by_build_id(job->offers, image->build_id), FOUND_CODE,
                         &want->attempt);
    if (want->kind == WANT_BY_BUILD_ID)
        return nth_offer(offers_by_build_id(job->offers, text), 0, &want->attempt);
    if (want->kind == WANT_BESIDE_IMAGE || want->kind == WANT_IN_DEBUG_DIR)
        return nth_offer(offers_by_file_name(job->offers, text), 0, &want->attempt);
    return NULL;
}

static int fetch(Job *job, const char *build_id) {
    int fd = fetcher_open(job->fetcher, build_id, 0);
    if (fd >= 0 || fetcher_fd(job->fetcher) < 0)
        return fd;
    g_autoptr(GArray) keys = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    fetcher_collect(job->fetcher, -1, keys);
    return fetcher_open(job->fetcher, build_id, 0);
}

/* What the user offered comes first, then what this machine has. */
static int open_file(void *userdata, const NamerImage *image, NamesWant want, const char *text) {
    Job *job = userdata;
    const Offer *offer = offer_for(job, image, &want, text);
    const char *debug_dir = job->config->debug_dir;
    if (!offer && (want.attempt > 0 || (want.kind == WANT_FETCHED && !job->fetcher)))
        return -ENOENT;
    g_free(job->last_path);
    job->last_path = offer                            ? g_strdup(offer->path)
                     : want.kind == WANT_IMAGE        ? g_strdup(image->path)
                     : want.kind == WANT_BY_BUILD_ID  ? debug_dir_path_by_build_id(debug_dir, text)
                     : want.kind == WANT_IN_DEBUG_DIR ? debug_dir_path(debug_dir, text)
                     : want.kind == WANT_FETCHED      ? g_strdup("the file from debuginfod")
                                                      : g_strdup(text);
    if (offer)
        return open_regular_file(offer->path);
    if (want.kind == WANT_FETCHED)
        return fetch(job, text);
    /* That a file has the path that it had is no proof, and another user's build ID is none. */
    if (want.kind == WANT_IMAGE && (!*image->build_id || image->path[0] != '/'))
        return -ENOENT;
    return open_trusted_file(job->last_path);
}

static void note_refusal(void *userdata, const NamerImage *image, WantKind want,
                         const char *reason) {
    Job *job = userdata;
    if (want == WANT_FETCHED && job->fetcher)
        fetcher_discard_last(job->fetcher);
    if (want == N_WANTS)
        say(job, "cannot fully name %s: %s", image->path, reason);
    else
        say(job, "refused %s for %s: %s", job->last_path, image->path, reason);
}

/* Returns how many frames improved, and notes whether any is still without a name. */
static int try_naming(Job *job, const NamerImage *image, bool *ret_unnamed, GError **error) {
    g_autoptr(Chunk) chunk = NULL;
    int r = history_list_frames(job->history, image->key, &chunk, error);
    if (r < 0)
        return r;
    g_autofree ChunkFrame *before =
        g_memdup2(chunk->frames.rows, (size_t)chunk->frames.length * sizeof(ChunkFrame));
    if (namer_describe_all(job->namer, image, chunk) & FOUND_UNSETTLED)
        namer_settle(job->namer, image);
    int n_improved = 0;
    *ret_unnamed = false;
    for (uint32_t i = 0; i < chunk->frames.length; i++) {
        ChunkFrame *frame = chunk_frame(chunk, i);
        *ret_unnamed |= MAX(frame->naming, before[i].naming) < NAMING_SYMBOL;
        /* kallsyms has no sizes, so it gives a stripped module's function its neighbour's name. */
        bool corrects = image->kind == IMAGE_KERNEL && frame->naming == NAMING_SYMBOL &&
                        before[i].naming == NAMING_SYMBOL;
        if ((frame->naming <= before[i].naming && !corrects) || frame->naming < NAMING_STRIPPED)
            chunk_name_frame(chunk, i, NAMING_PENDING, frame->offset, NULL, 0);
        else
            n_improved++;
    }
    r = n_improved > 0 ? history_rename(job->history, chunk, error) : 0;
    return r < 0 ? r : n_improved;
}

static int improve_image(Job *job, NamerImage image, GError **error) {
    image.afresh = image.can_open = true;
    const GPtrArray *namesakes = offers_named_like(job->offers, &image);
    job->chosen = NULL;
    for (guint i = 0; i < namesakes->len; i++) {
        Offer *offer = namesakes->pdata[i];
        if (!g_str_equal(offer->build_id, image.build_id))
            say(job, "refused %s for %s: its build ID is %s, not %s", offer->path, image.path,
                or_none(offer->build_id), or_none(image.build_id));
        else if (!*image.build_id && !job->chosen && offer->findings & FOUND_CODE)
            job->chosen = offer;
    }
    bool unnamed = false;
    int n_improved = try_naming(job, &image, &unnamed, error);
    if (n_improved > 0) {
        say(job, "%s: better names for %d %s%s", image.path, n_improved,
            n_improved == 1 ? "frame" : "frames",
            job->chosen ? " (it has no build ID, so the file was matched by name and shape)" : "");
        job->n_frames += n_improved;
        job->n_images++;
    } else if (unnamed) {
        g_ptr_array_add(job->unnamed,
                        g_strdup_printf("%s (build ID %s)", image.path, or_none(image.build_id)));
    }
    return n_improved;
}

static void summarise(Job *job) {
    enum { MOST_LISTED = 10 };
    for (guint i = 0; i < job->unnamed->len && i < MOST_LISTED; i++)
        say(job, "found no debug file for %s", (const char *)job->unnamed->pdata[i]);
    if (job->unnamed->len > MOST_LISTED)
        say(job, "nor for %u more; profctl doctor ranks them", job->unnamed->len - MOST_LISTED);
    if (job->n_frames == 0)
        say(job, "No names improved.");
    else
        say(job, "Improved %u %s in %u %s.", job->n_frames, job->n_frames == 1 ? "frame" : "frames",
            job->n_images, job->n_images == 1 ? "file" : "files");
    if (job->n_frames > 0 && history_is_live(job->history))
        say(job, "For frames that profd has yet to see, put the files under %s/.build-id.",
            job->config->debug_dir);
}

static int prepare(Job *job, char **arguments, GError **error) {
    const char *db = arguments[0], *debuginfod = arguments[1], *vmlinux = arguments[2];
    g_autoptr(GError) unreadable = NULL;
    if (config_load(job->config, NULL, &unreadable) < 0)
        log_warning("%s", unreadable->message);
    int r = *debuginfod ? config_set(job->config, "debuginfod", debuginfod, error) : 0;
    if (r >= 0)
        r = history_open(db, &job->history, error);
    if (r >= 0 && *vmlinux)
        r = offers_add(job->offers, vmlinux, true, error);
    for (char **path = arguments + 3; r >= 0 && *path; path++)
        r = offers_add(job->offers, *path, false, error);
    if (r >= 0 && job->config->debuginfod) {
        g_autofree char *cache_dir = fetcher_user_cache_dir();
        r = fetcher_new(job->config->debuginfod, cache_dir, &job->fetcher, error);
    }
    job->namer = namer_new(NAMER_THOROUGH, (NamerFiles){open_file, note_refusal, job});
    return r;
}

static int run(Job *job, char **arguments, GError **error) {
    g_autoptr(Chunk) listed = NULL;
    int r = prepare(job, arguments, error);
    if (r >= 0)
        r = history_list_images(job->history, &listed, error);
    for (uint32_t i = 0; r >= 0 && i < listed->images.length; i++) {
        NamerImage image = namer_image(listed, i);
        if (image.kind == IMAGE_NATIVE || (image.kind == IMAGE_KERNEL && *image.build_id))
            r = improve_image(job, image, error);
    }
    if (r >= 0)
        r = history_finish(job->history, error);
    if (r >= 0)
        summarise(job);
    return r;
}

int main(int argc, char **argv) {
    if (argc < 4) {
        log_error("this program is started by profctl symbolize");
        return EXIT_FAILURE;
    }
    setlinebuf(stdout);
    g_auto(Job) job = {.config = config_new(),
                       .offers = offers_new(),
                       .said = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                       .unnamed = g_ptr_array_new_with_free_func(g_free)};
    g_autoptr(GError) error = NULL;
    if (run(&job, argv + 1, &error) >= 0)
        return EXIT_SUCCESS;
    log_error("%s", error->message);
    return EXIT_FAILURE;
}
