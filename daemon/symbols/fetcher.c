#include "daemon/symbols/fetcher.h"

#include <fcntl.h>
#include <glib/gstdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/helper.h"
#include "common/log.h"
#include "daemon/symbols/debug_dir.h"

enum { MAX_WAITING = 256, MAX_IMAGES_PER_FILE = 256, MAX_REMEMBERED = 16 << 10, MAX_REPLY = 4096 };
#define CACHE_BYTES FETCH_MAX_FILE

typedef struct {
    char *build_id;
    GArray *image_keys;
} Wish;

struct Fetcher {
    Helper helper;
    char *cache_dir;
    GQueue wishes;          /* The first is being fetched, */
    char *partial;          /* into this file. */
    GHashTable *not_before; /* Build ID to the time when it may be asked for again. */
    char *last_given;
    bool failing;
};

static void wish_free(gpointer data) {
    Wish *wish = data;
    g_free(wish->build_id);
    g_array_unref(wish->image_keys);
    g_free(wish);
}

char *fetcher_user_cache_dir(void) {
    return g_build_filename(g_get_user_cache_dir(), "profd", "debuginfod", NULL);
}

int fetcher_new(const char *urls, const char *cache_dir, Fetcher **ret, GError **error) {
    g_auto(GStrv) servers = g_strsplit_set(urls, " \t", -1);
    for (char **server = servers; *server; server++) {
        const char *scheme = g_uri_peek_scheme(*server);
        if (**server && g_strcmp0(scheme, "http") != 0 && g_strcmp0(scheme, "https") != 0)
            return fail(error, EINVAL,
                        "debuginfod: each server must begin with http:// or https://");
    }
    if (g_mkdir_with_parents(cache_dir, 0700) < 0)
        return fail_errno(error, "cannot make %s for debuginfod's files", cache_dir);
    g_autoptr(Fetcher) fetcher = g_new0(Fetcher, 1);
    fetcher->cache_dir = g_strdup(cache_dir);
    fetcher->not_before = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    HelperSpec spec = {.argv = (const char *[]){"profd-debuginfod", urls, NULL},
                       .max_message = MAX_REPLY};
    int r = helper_spawn(&spec, &fetcher->helper, error);
    if (r >= 0)
        *ret = g_steal_pointer(&fetcher);
    return r;
}

static void drop_partial(Fetcher *fetcher) {
    if (fetcher->partial)
        unlink(fetcher->partial);
    g_clear_pointer(&fetcher->partial, g_free);
}

void fetcher_free(Fetcher *fetcher) {
    if (!fetcher)
        return;
    helper_stop(&fetcher->helper, 0);
    drop_partial(fetcher);
    g_queue_clear_full(&fetcher->wishes, wish_free);
    g_hash_table_unref(fetcher->not_before);
    g_free(fetcher->cache_dir);
    g_free(fetcher->last_given);
    g_free(fetcher);
}

static void hold_off(Fetcher *fetcher, const char *build_id, int64_t delay) {
    if (g_hash_table_size(fetcher->not_before) >= MAX_REMEMBERED)
        g_hash_table_remove_all(fetcher->not_before);
    int64_t time = clock_now(CLOCK_MONOTONIC) + delay;
    g_hash_table_insert(fetcher->not_before, g_strdup(build_id), g_memdup2(&time, sizeof(time)));
}

static void start_next(Fetcher *fetcher) {
    for (Wish *wish; !fetcher->partial && (wish = g_queue_peek_head(&fetcher->wishes));) {
        fetcher->partial = g_build_filename(fetcher->cache_dir, "partial-XXXXXX", NULL);
        int fd = g_mkstemp_full(fetcher->partial, O_WRONLY | O_CLOEXEC, 0600);
        Message request = {FETCH_REQUEST, 0, wish->build_id, strlen(wish->build_id), fd};
        if (fd >= 0 && channel_send(fetcher->helper.channel, request) >= 0)
            return;
        drop_partial(fetcher);
        hold_off(fetcher, wish->build_id, HOUR);
        wish_free(g_queue_pop_head(&fetcher->wishes));
    }
}

static void wish_for(Fetcher *fetcher, const char *build_id, uint64_t image_key) {
    const int64_t *not_before = g_hash_table_lookup(fetcher->not_before, build_id);
    if (not_before && clock_now(CLOCK_MONOTONIC) < *not_before)
        return;
    Wish *wish = NULL;
    for (GList *item = fetcher->wishes.head; item && !wish; item = item->next)
        wish = g_str_equal(((Wish *)item->data)->build_id, build_id) ? item->data : NULL;
    if (!wish && fetcher->wishes.length < MAX_WAITING) {
        wish = g_new(Wish, 1);
        *wish = (Wish){g_strdup(build_id), g_array_new(FALSE, FALSE, sizeof(uint64_t))};
        g_queue_push_tail(&fetcher->wishes, wish);
    }
    if (wish && wish->image_keys->len < MAX_IMAGES_PER_FILE)
        g_array_append_val(wish->image_keys, image_key);
    start_next(fetcher);
}

int fetcher_open(Fetcher *fetcher, const char *build_id, uint64_t image_key) {
    g_free(fetcher->last_given);
    fetcher->last_given = g_build_filename(fetcher->cache_dir, build_id, NULL);
    int fd = open_trusted_file(fetcher->last_given);
    if (fd < 0)
        wish_for(fetcher, build_id, image_key);
    return fd < 0 ? -ENOENT : fd;
}

void fetcher_discard_last(Fetcher *fetcher) {
    if (!fetcher->last_given)
        return;
    unlink(fetcher->last_given);
    hold_off(fetcher, strrchr(fetcher->last_given, '/') + 1, DAY);
}

int fetcher_fd(const Fetcher *fetcher) {
    return fetcher->partial ? channel_fd(fetcher->helper.channel) : -1;
}

/* Deletes the files that were read longest ago, other than the new one. */
static void shrink_cache(const char *cache_dir, const char *newest) {
    for (;;) {
        g_autoptr(GDir) directory = g_dir_open(cache_dir, 0, NULL);
        g_autofree char *oldest = NULL;
        int64_t total = 0, oldest_time = INT64_MAX;
        for (const char *name; directory && (name = g_dir_read_name(directory));) {
            g_autofree char *path = g_build_filename(cache_dir, name, NULL);
            GStatBuf status;
            if (g_lstat(path, &status) < 0)
                continue;
            total += status.st_size;
            if (status.st_atime < oldest_time && !g_str_equal(name, newest)) {
                oldest_time = status.st_atime;
                g_free(oldest);
                oldest = g_steal_pointer(&path);
            }
        }
        if (total <= CACHE_BYTES || !oldest || unlink(oldest) < 0)
            return;
    }
}

void fetcher_collect(Fetcher *fetcher, int timeout, GArray *image_keys) {
    Message reply = {.type = FETCH_FAILED, .data = "its helper has stopped", .fd = -1};
    if (!fetcher->partial || channel_receive(fetcher->helper.channel, timeout, &reply) == 0)
        return;
    fd_clear(&reply.fd);
    Wish *wish = g_queue_pop_head(&fetcher->wishes);
    g_autofree char *path = g_build_filename(fetcher->cache_dir, wish->build_id, NULL);
    if (reply.type == FETCH_FOUND && rename(fetcher->partial, path) == 0) {
        g_array_append_vals(image_keys, wish->image_keys->data, wish->image_keys->len);
        shrink_cache(fetcher->cache_dir, wish->build_id);
    }
    bool failed = reply.type == FETCH_FAILED;
    if (failed && !fetcher->failing)
        log_warning("cannot fetch from debuginfod: %s", (const char *)reply.data);
    fetcher->failing = failed;
    /* Even after a success, or files too large to stay in the cache together would take turns. */
    hold_off(fetcher, wish->build_id, failed ? HOUR : DAY);
    drop_partial(fetcher);
    wish_free(wish);
    start_next(fetcher);
}
