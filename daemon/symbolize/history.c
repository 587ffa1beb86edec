#include "daemon/symbolize/history.h"

#include "common/channel.h"
#include "common/error.h"
#include "daemon/symbols/amendment.h"
#include "storage/writer.h"

struct History {
    StoreWriter *store;
    Channel *keeper;
};

int history_open(const char *db, History **ret, GError **error) {
    History history = {0};
    int r = store_writer_open(db, STORE_AMEND, &history.store, error);
    int fd = r == -EBUSY ? amendment_connect(db) : -1;
    if (r < 0 && fd < 0)
        return r;
    if (fd >= 0) {
        g_clear_error(error);
        history.keeper = channel_new(fd, AMEND_MAX_MESSAGE);
    }
    *ret = g_memdup2(&history, sizeof(history));
    return 0;
}

int history_finish(History *history, GError **error) {
    return history->store ? store_writer_finish(history->store, error) : 0;
}

void history_free(History *history) {
    if (!history)
        return;
    store_writer_free(history->store);
    channel_free(history->keeper);
    g_free(history);
}

bool history_is_live(const History *history) {
    return history->keeper != NULL;
}

static int ask_keeper(History *history, AmendMessage type, const void *data, size_t size,
                      Chunk **ret, GError **error) {
    Message reply;
    if (channel_send(history->keeper, (Message){type, 0, data, size, -1}) < 0 ||
        channel_receive(history->keeper, -1, &reply) < 0)
        return fail(error, EPIPE, "profd stopped meanwhile; run this again");
    if (reply.type != type)
        return fail(error, EIO, "%s", (const char *)reply.data);
    if (ret && chunk_decode(reply.data, reply.size, ret) < 0)
        return fail(error, EBADMSG, "the running profd is of another version");
    return 0;
}

int history_list_images(History *history, Chunk **ret, GError **error) {
    return history->store ? store_writer_list_images(history->store, NAMING_DEBUG_INFO, ret, error)
                          : ask_keeper(history, AMEND_LIST_IMAGES, NULL, 0, ret, error);
}

int history_list_frames(History *history, uint64_t key, Chunk **ret, GError **error) {
    return history->store
               ? store_writer_list_frames(history->store, key, NAMING_DEBUG_INFO, ret, error)
               : ask_keeper(history, AMEND_LIST_FRAMES, &key, sizeof(key), ret, error);
}

int history_rename(History *history, const Chunk *names, GError **error) {
    if (history->store)
        return store_writer_rename(history->store, names, error);
    g_autoptr(GBytes) encoded = chunk_encode(names);
    return ask_keeper(history, AMEND_RENAME, g_bytes_get_data(encoded, NULL),
                      g_bytes_get_size(encoded), NULL, error);
}
