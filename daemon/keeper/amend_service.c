#include "daemon/keeper/amend_service.h"

#include <sys/socket.h>
#include <unistd.h>

#include "common/channel.h"
#include "common/cursor.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "daemon/symbols/amendment.h"

enum { PATIENCE_MILLISECONDS = 2000 };

struct AmendService {
    char *path;
    int listener;
    Channel *caller;
};

AmendService *amend_service_new(const char *db) {
    int listener = amendment_listen(db);
    if (listener < 0) {
        log_debug("cannot listen for profctl symbolize: %s", g_strerror(-listener));
        return NULL;
    }
    AmendService *service = g_new(AmendService, 1);
    *service = (AmendService){amendment_socket_path(db), listener, NULL};
    return service;
}

void amend_service_free(AmendService *service) {
    if (!service)
        return;
    unlink(service->path);
    channel_free(service->caller);
    close(service->listener);
    g_free(service->path);
    g_free(service);
}

int amend_service_fd(const AmendService *service) {
    return service->caller ? channel_fd(service->caller) : service->listener;
}

static int carry_out(StoreWriter *store, const Message *request, Chunk **ret, GError **error) {
    Cursor body = {request->data, request->size};
    uint64_t key;
    g_autoptr(Chunk) names = NULL;
    if (request->type == AMEND_LIST_IMAGES)
        return store_writer_list_images(store, NAMING_DEBUG_INFO, ret, error);
    if (request->type == AMEND_LIST_FRAMES && cursor_read(&body, &key))
        return store_writer_list_frames(store, key, NAMING_DEBUG_INFO, ret, error);
    if (request->type == AMEND_RENAME && chunk_decode(body.at, body.left, &names) >= 0)
        return store_writer_rename(store, names, error);
    return fail(error, EBADMSG, "the running profd is of another version");
}

static int answer(Channel *caller, StoreWriter *store, const Message *request) {
    g_autoptr(Chunk) listed = NULL;
    g_autoptr(GError) error = NULL;
    Message reply = {.type = request->type, .fd = -1};
    if (carry_out(store, request, &listed, &error) < 0)
        reply = (Message){AMEND_FAILED, 0, error->message, strlen(error->message), -1};
    g_autoptr(GBytes) encoded = listed ? chunk_encode(listed) : NULL;
    if (encoded)
        reply.data = g_bytes_get_data(encoded, &reply.size);
    int r = channel_send(caller, reply);
    return r < 0 ? r : channel_flush(caller, PATIENCE_MILLISECONDS);
}

void amend_service_step(AmendService *service, StoreWriter *store) {
    if (!service->caller) {
        int fd = accept4(service->listener, NULL, NULL, SOCK_CLOEXEC);
        service->caller = fd < 0 ? NULL : channel_new(fd, AMEND_MAX_MESSAGE);
        return;
    }
    Message request;
    int r = channel_receive(service->caller, 0, &request);
    if (r > 0) {
        fd_close_in_background(request.fd);
        r = answer(service->caller, store, &request);
    }
    if (r < 0)
        g_clear_pointer(&service->caller, channel_free);
}
