#include "daemon/keeper/sampler_link.h"

#include <errno.h>
#include <poll.h>

#include "common/clock.h"
#include "common/cursor.h"
#include "common/fd.h"

enum { MAX_MESSAGE = 1 << 30, PATIENCE_MILLISECONDS = 20000 };

struct SamplerLink {
    Channel *channel;
    GQueue waiting; /* Of Message, each with a copy of its data. */
    Message *current;
    uint32_t last_request;
};

static void message_free(gpointer data) {
    Message *message = data;
    if (message)
        g_free((void *)message->data);
    g_free(message);
}

SamplerLink *sampler_link_new(int socket_fd) {
    SamplerLink *link = g_new0(SamplerLink, 1);
    link->channel = channel_new(socket_fd, MAX_MESSAGE);
    return link;
}

void sampler_link_free(SamplerLink *link) {
    if (!link)
        return;
    channel_free(link->channel);
    g_queue_clear_full(&link->waiting, message_free);
    message_free(link->current);
    g_free(link);
}

static void keep(SamplerLink *link, Message message) {
    fd_close_in_background(message.fd);
    message.fd = -1;
    if (message.type == MESSAGE_OPENED)
        return; /* Its request was given up. */
    message.data = g_memdup2(message.data, message.size + 1);
    g_queue_push_tail(&link->waiting, g_memdup2(&message, sizeof(message)));
}

bool sampler_link_wait(SamplerLink *link, bool block, int one_fd, int other_fd, bool *ret_others) {
    struct pollfd watched[] = {
        {channel_fd(link->channel), POLLIN, 0}, {one_fd, POLLIN, 0}, {other_fd, POLLIN, 0}};
    *ret_others = false;
    if (!g_queue_is_empty(&link->waiting))
        return true;
    poll(watched, G_N_ELEMENTS(watched), block ? -1 : 0);
    *ret_others = watched[1].revents || watched[2].revents;
    return watched[0].revents;
}

int sampler_link_receive(SamplerLink *link, Message *ret) {
    g_clear_pointer(&link->current, message_free);
    if (g_queue_is_empty(&link->waiting)) {
        int r = channel_receive(link->channel, 0, ret);
        if (r <= 0)
            return r;
        keep(link, *ret);
    }
    link->current = g_queue_pop_head(&link->waiting);
    if (link->current)
        *ret = *link->current;
    return link->current != NULL;
}

bool sampler_link_send(SamplerLink *link, MessageType type, uint32_t id, const char *text) {
    return channel_send(link->channel, (Message){type, id, text, strlen(text), -1}) >= 0 &&
           channel_flush(link->channel, PATIENCE_MILLISECONDS) >= 0;
}

int sampler_link_open(SamplerLink *link, OpenKind kind, uint64_t image_key, const char *path) {
    OpenRequest request = {.image_key = image_key, .kind = kind};
    g_autoptr(GString) bytes = g_string_new_len((const char *)&request, sizeof(request));
    g_string_append(bytes, path);
    uint32_t id = ++link->last_request;
    int r =
        channel_send(link->channel, (Message){MESSAGE_OPEN, id, bytes->str, bytes->len + 1, -1});
    int64_t deadline = clock_now(CLOCK_MONOTONIC) + PATIENCE_MILLISECONDS * MILLISECOND;
    for (int64_t left; r >= 0 && (left = deadline - clock_now(CLOCK_MONOTONIC)) > 0;) {
        Message message;
        if ((r = channel_receive(link->channel, left / MILLISECOND, &message)) <= 0)
            break;
        if (message.type != MESSAGE_OPENED || message.id != id) {
            keep(link, message);
            continue;
        }
        int32_t code = 0;
        cursor_read((&(Cursor){message.data, message.size}), &code);
        return message.fd >= 0 ? message.fd : code ? -ABS(code) : -EIO;
    }
    return r < 0 ? r : -ETIMEDOUT;
}
