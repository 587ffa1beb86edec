/* profd-keeper DB [recording]: names the sampler's chunks and is the database's only writer. */
#include <malloc.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/cursor.h"
#include "common/error.h"
#include "common/helper.h"
#include "common/log.h"
#include "common/sandbox.h"
#include "daemon/keeper/amend_service.h"
#include "daemon/keeper/kernel_frames.h"
#include "daemon/keeper/user_frames.h"

#define RENAMING_BEFORE_ANSWER SECOND
#define WAIT_FOR_LAST_FETCHES (5 * SECOND)
enum { OWN_MAPPING_THRESHOLD = 256 << 10, TRIM_THRESHOLD = 512 << 10 };

typedef struct {
    const char *db;
    bool is_recording;
    SamplerLink *sampler;
    StoreWriter *store;
    char *debuginfod;
    Fetcher *fetcher;
    AmendService *amendments;
    KernelMap *kernel;
    UserFrames *user;
    bool upkeep_due, upkeep_failing, must_restart;
} Keeper;

static void keeper_clear(Keeper *keeper) {
    user_frames_free(keeper->user);
    amend_service_free(keeper->amendments);
    kernel_map_free(keeper->kernel);
    fetcher_free(keeper->fetcher);
    store_writer_free(keeper->store);
    sampler_link_free(keeper->sampler);
    g_free(keeper->debuginfod);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Keeper, keeper_clear)

static int open_kernel_file(void *sampler, const char *path) {
    return sampler_link_open(sampler, OPEN_KERNEL_FILE, 0, path);
}

static void start_fetcher(Keeper *keeper, const Config *config) {
    g_autofree char *state_dir =
        keeper->is_recording ? g_strdup(config->state_dir) : g_path_get_dirname(keeper->db);
    g_autofree char *cache_dir = g_build_filename(state_dir, "debuginfod", NULL);
    struct stat status;
    if (keeper->is_recording && (stat(cache_dir, &status) < 0 || status.st_uid != geteuid())) {
        g_free(cache_dir);
        cache_dir = fetcher_user_cache_dir();
    }
    g_autoptr(GError) error = NULL;
    if (fetcher_new(config->debuginfod, cache_dir, &keeper->fetcher, &error) < 0)
        log_warning("%s", error->message);
}

static int start(Keeper *keeper, const Config *config, GError **error) {
    keeper->debuginfod = g_strdup(config->debuginfod);
    if (config->debuginfod)
        start_fetcher(keeper, config);
    if (!keeper->is_recording)
        keeper->amendments = amend_service_new(keeper->db);
    int r = sandbox_enter(SANDBOX_PATHS SANDBOX_WRITE_FILES SANDBOX_SPAWN
                          " accept4 clock_getres clock_getres_time64");
    if (r < 0)
        return fail(error, -r, "the keeper cannot enter its sandbox: %s", g_strerror(-r));
    r = store_writer_open(keeper->db, keeper->is_recording ? STORE_RECORDING : STORE_HISTORY,
                          &keeper->store, error);
    if (r < 0)
        return r;
    keeper->user =
        user_frames_new(keeper->sampler, keeper->store, keeper->fetcher, keeper->is_recording);
    keeper->kernel = kernel_map_new((KernelFiles){open_kernel_file, keeper->sampler, "/sys"});
    sampler_link_send(keeper->sampler, MESSAGE_READY, 0, "");
    return 0;
}

static int configure(Keeper *keeper, const Message *message, GError **error) {
    g_autoptr(Config) config = config_new();
    int r = config_parse(config, message->data, error);
    if (r >= 0 && !keeper->store)
        r = start(keeper, config, error);
    if (r < 0)
        return r;
    /* A helper started now would inherit the sandbox, which forbids the network. */
    keeper->must_restart = g_strcmp0(config->debuginfod, keeper->debuginfod) != 0;
    store_writer_configure(keeper->store, config);
    store_writer_hold(keeper->store, config->fleet || config->pyroscope ? 0 : INT64_MAX);
    user_frames_configure(keeper->user, config);
    keeper->upkeep_due = !keeper->is_recording;
    /* Now, so that it does not hold up the first answer. */
    kernel_map_retry(keeper->kernel);
    kernel_map_load(keeper->kernel);
    return 0;
}

static int commit(Keeper *keeper, const Message *message, GError **error) {
    g_autoptr(Chunk) chunk = NULL;
    g_autoptr(GError) failure = NULL;
    uint64_t idle_address = 0;
    int r = chunk_decode(message->data, message->size, &chunk);
    if (r < 0) {
        error_set(&failure, -r, "the sampler sent a malformed chunk");
    } else {
        store_writer_expect(keeper->store, chunk->frames.length);
        idle_address = kernel_frames_resolve(chunk, keeper->kernel, keeper->store);
        user_frames_name(keeper->user, chunk);
        r = store_writer_add(keeper->store, chunk, &failure);
        /* A chunk ends inside its bucket when a query asked for it. */
        bool someone_waits = chunk->span.end % (CHUNK_BUCKET_SECONDS * SECOND) != 0;
        user_frames_look_for_debug_files(keeper->user, chunk, someone_waits);
        int64_t deadline = clock_now(CLOCK_MONOTONIC) + RENAMING_BEFORE_ANSWER;
        while (someone_waits && clock_now(CLOCK_MONOTONIC) < deadline &&
               user_frames_revisit(keeper->user))
            continue;
    }
    if (r < 0 && keeper->is_recording) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return r;
    }
    if (r < 0)
        log_error("a chunk is lost: %s", failure->message);

    json_t *status = store_writer_status(keeper->store);
    json_object_set_new(status, "worker_pid", json_integer(user_frames_worker_pid(keeper->user)));
    json_object_set_new(status, "idle_address", json_integer((json_int_t)idle_address));
    g_autofree char *text = json_dumps(status, JSON_COMPACT);
    json_decref(status);
    sampler_link_send(keeper->sampler, MESSAGE_COMMITTED, message->id, text ? text : "{}");
    if (chunk)
        user_frames_settle(keeper->user, chunk);
    keeper->upkeep_due = !keeper->is_recording;
    return 0;
}

static int handle(Keeper *keeper, const Message *message, GError **error) {
    if (message->type == MESSAGE_CONFIGURE)
        return configure(keeper, message, error);
    if (!keeper->store)
        return fail(error, EPROTO, "the keeper was given no configuration");
    if (message->type == MESSAGE_CHUNK)
        return commit(keeper, message, error);
    if (message->type == MESSAGE_SHED) {
        user_frames_shed(keeper->user);
        store_writer_shed(keeper->store);
    }
    Cursor body = {message->data, message->size};
    int64_t held;
    if (message->type == MESSAGE_HOLD && cursor_read(&body, &held))
        store_writer_hold(keeper->store, held);
    KernelSymbolEvent event;
    if (message->type == MESSAGE_KERNEL_SYMBOL && cursor_read(&body, &event))
        kernel_map_note(keeper->kernel, &event, (const char *)body.at);
    for (uint64_t key; message->type == MESSAGE_RELEASE && cursor_read(&body, &key);)
        user_frames_release(keeper->user, key);
    return 0;
}

/* One small step. False if there was nothing to do. */
static bool work_in_background(Keeper *keeper, bool was_called) {
    if (was_called)
        user_frames_collect_fetched(keeper->user, 0);
    if (was_called && keeper->amendments)
        amend_service_step(keeper->amendments, keeper->store);
    if (!keeper->upkeep_due)
        return user_frames_revisit(keeper->user);
    g_autoptr(GError) error = NULL;
    int r = store_writer_upkeep(keeper->store, &error);
    if (r < 0 && !keeper->upkeep_failing)
        log_warning("%s", error->message);
    keeper->upkeep_failing = r < 0;
    keeper->upkeep_due = r > 0;
    return r > 0 || user_frames_revisit(keeper->user);
}

static void finish_fetches(Keeper *keeper) {
    int64_t deadline = clock_now(CLOCK_MONOTONIC) + WAIT_FOR_LAST_FETCHES;
    for (int64_t left; (left = deadline - clock_now(CLOCK_MONOTONIC)) > 0;) {
        if (user_frames_revisit(keeper->user))
            continue;
        if (fetcher_fd(keeper->fetcher) < 0)
            return;
        user_frames_collect_fetched(keeper->user, left / MILLISECOND + 1);
    }
}

static int run(Keeper *keeper, GError **error) {
    for (bool busy = false; !keeper->must_restart;) {
        bool was_called;
        bool has_mail = sampler_link_wait(
            keeper->sampler, !busy, keeper->fetcher ? fetcher_fd(keeper->fetcher) : -1,
            keeper->amendments ? amend_service_fd(keeper->amendments) : -1, &was_called);
        Message message;
        int r = has_mail ? sampler_link_receive(keeper->sampler, &message) : 0;
        if (r < 0)
            break;
        busy = r > 0 || (keeper->store && work_in_background(keeper, was_called));
        if (r > 0 && (r = handle(keeper, &message, error)) < 0)
            return r;
    }
    if (keeper->is_recording && keeper->store && keeper->fetcher)
        finish_fetches(keeper);
    return keeper->store ? store_writer_finish(keeper->store, error) : 0;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 3 || argv[1][0] == '-') {
        log_error("this program is started by profd");
        return EXIT_FAILURE;
    }
    /* Unless they are set, these rise with the largest buffer ever freed. */
    mallopt(M_MMAP_THRESHOLD, OWN_MAPPING_THRESHOLD);
    mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD);
    mallopt(M_ARENA_MAX, 1);
    g_auto(Keeper) keeper = {
        .db = argv[1], .is_recording = argc == 3, .sampler = sampler_link_new(HELPER_CHANNEL_FD)};
    g_autoptr(GError) error = NULL;
    if (run(&keeper, &error) >= 0)
        return EXIT_SUCCESS;
    if (!sampler_link_send(keeper.sampler, MESSAGE_FAILED, 0, error->message))
        log_error("%s", error->message);
    return EXIT_FAILURE;
}
