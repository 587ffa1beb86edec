#include "common/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"

typedef struct {
    uint32_t type, id, size;
} Header;

typedef struct {
    int fd;
    size_t size, sent;
    uint8_t bytes[];
} Outgoing;

typedef union {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(int))];
} Control;

struct Channel {
    int fd;
    size_t max_size;
    GQueue outgoing;
    size_t queued_bytes;
    ChannelWatch *watch;

    Header header;
    uint8_t *body;
    size_t received; /* Of the header and the body together. */
    int received_fd;
};

Channel *channel_new(int socket_fd, size_t max_size) {
    Channel *channel = g_new(Channel, 1);
    *channel = (Channel){.fd = socket_fd, .max_size = max_size, .received_fd = -1};
    return channel;
}

static void outgoing_free(gpointer data) {
    Outgoing *outgoing = data;
    fd_close_in_background(outgoing->fd);
    g_free(outgoing);
}

void channel_free(Channel *channel) {
    if (!channel)
        return;
    if (channel->watch)
        channel->watch->detach(channel->watch);
    g_queue_clear_full(&channel->outgoing, outgoing_free);
    fd_close_in_background(channel->received_fd);
    close(channel->fd);
    g_free(channel->body);
    g_free(channel);
}

int channel_fd(const Channel *channel) {
    return channel->fd;
}

void channel_set_watch(Channel *channel, ChannelWatch *watch) {
    channel->watch = watch;
    watch->want_write(watch, channel->queued_bytes > 0);
}

static ssize_t send_part(int socket_fd, Outgoing *outgoing) {
    struct iovec rest = {outgoing->bytes + outgoing->sent, outgoing->size - outgoing->sent};
    struct msghdr packet = {.msg_iov = &rest, .msg_iovlen = 1};
    Control control = {0};
    if (outgoing->fd >= 0 && outgoing->sent == 0) {
        packet.msg_control = &control;
        packet.msg_controllen = sizeof(control);
        control.align.cmsg_len = CMSG_LEN(sizeof(int));
        control.align.cmsg_level = SOL_SOCKET;
        control.align.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.align), &outgoing->fd, sizeof(int));
    }
    return sendmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static int send_queued(Channel *channel) {
    for (Outgoing *outgoing; (outgoing = g_queue_peek_head(&channel->outgoing));) {
        ssize_t sent = send_part(channel->fd, outgoing);
        if (sent < 0 && errno == EAGAIN)
            break;
        if (sent < 0)
            return -EPIPE;
        outgoing->sent += sent;
        channel->queued_bytes -= sent;
        if (outgoing->sent == outgoing->size)
            outgoing_free(g_queue_pop_head(&channel->outgoing));
    }
    if (channel->watch)
        channel->watch->want_write(channel->watch, channel->queued_bytes > 0);
    return 0;
}

int channel_send(Channel *channel, Message message) {
    Header header = {message.type, message.id, (uint32_t)message.size};
    Outgoing *outgoing = g_malloc(sizeof(Outgoing) + sizeof(header) + message.size);
    *outgoing = (Outgoing){.fd = message.fd, .size = sizeof(header) + message.size};
    memcpy(outgoing->bytes, &header, sizeof(header));
    if (message.size > 0)
        memcpy(outgoing->bytes + sizeof(header), message.data, message.size);
    g_queue_push_tail(&channel->outgoing, outgoing);
    channel->queued_bytes += outgoing->size;
    return send_queued(channel);
}

int channel_send_json(Channel *channel, uint32_t type, uint32_t id, json_t *value, int fd) {
    g_autofree char *text = json_dumps(value, JSON_COMPACT);
    json_decref(value);
    return channel_send(channel, (Message){type, id, text, text ? strlen(text) : 0, fd});
}

json_t *message_json(const Message *message) {
    json_t *value = json_loadb(message->data, message->size, 0, NULL);
    if (json_is_object(value))
        return value;
    json_decref(value);
    return NULL;
}

static int64_t deadline_after(int timeout) {
    return timeout < 0 ? INT64_MAX : clock_now(CLOCK_MONOTONIC) + timeout * MILLISECOND;
}

/* False once the deadline has passed. */
static bool wait_until(const Channel *channel, short events, int64_t deadline) {
    int64_t left = deadline - clock_now(CLOCK_MONOTONIC);
    if (left <= 0)
        return false;
    struct pollfd entry = {channel->fd, events | (channel->queued_bytes ? POLLOUT : 0), 0};
    poll(&entry, 1, deadline == INT64_MAX ? -1 : (int)(left / MILLISECOND) + 1);
    return true;
}

int channel_flush(Channel *channel, int timeout) {
    int64_t deadline = deadline_after(timeout);
    do {
        int r = send_queued(channel);
        if (r < 0 || channel->queued_bytes == 0)
            return r;
    } while (wait_until(channel, 0, deadline));
    return -ETIMEDOUT;
}

static ssize_t receive_part(Channel *channel, void *into, size_t size) {
    struct iovec rest = {into, size};
    Control control;
    struct msghdr packet = {.msg_iov = &rest,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t received = recvmsg(channel->fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received > 0 && CMSG_FIRSTHDR(&packet) && control.align.cmsg_type == SCM_RIGHTS) {
        fd_close_in_background(channel->received_fd);
        memcpy(&channel->received_fd, CMSG_DATA(&control.align), sizeof(int));
    }
    return received;
}

/* 1 once the message is complete, 0 when the socket has no more for now. */
static int receive_available(Channel *channel) {
    for (;;) {
        bool in_header = channel->received < sizeof(Header);
        size_t total = sizeof(Header) + (in_header ? 0 : channel->header.size);
        if (channel->received == total)
            return 1;
        uint8_t *into = in_header ? (uint8_t *)&channel->header + channel->received
                                  : channel->body + (channel->received - sizeof(Header));
        ssize_t received = receive_part(channel, into, total - channel->received);
        if (received <= 0)
            return received < 0 && errno == EAGAIN ? 0 : -EPIPE;
        channel->received += received;
        if (channel->received == sizeof(Header)) {
            if (channel->header.size > channel->max_size)
                return -EPIPE;
            channel->body = g_malloc((size_t)channel->header.size + 1);
            channel->body[channel->header.size] = '\0';
        }
    }
}

int channel_receive(Channel *channel, int timeout, Message *ret) {
    int64_t deadline = deadline_after(timeout);
    if (channel->received == 0)
        g_clear_pointer(&channel->body, g_free);
    do {
        /* A failure to send shows as the end of the stream, after the peer's last messages. */
        if (channel->queued_bytes > 0)
            send_queued(channel);
        int r = receive_available(channel);
        if (r < 0)
            return r;
        if (r > 0) {
            *ret = (Message){channel->header.type, channel->header.id, channel->body,
                             channel->header.size, channel->received_fd};
            channel->received = 0;
            channel->received_fd = -1;
            return 1;
        }
    } while (wait_until(channel, POLLIN, deadline));
    return 0;
}
