/* Framed messages, each with at most one descriptor, over a Unix stream socket. Sending never
 * blocks: what the socket does not take is queued. Not thread-safe. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <systemd/sd-event.h>

typedef struct {
    uint32_t type;
    uint32_t id; /* A reply repeats its request's. */
    const void *data;
    size_t size;
    int fd; /* -1 for none. Whoever is given a message owns its descriptor. */
} Message;

typedef struct Channel Channel;

/* Takes `socket_fd`. A received message of more than `max_size` bytes breaks the channel. */
Channel *channel_new(int socket_fd, size_t max_size);
void channel_free(Channel *channel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Channel, channel_free)
int channel_fd(const Channel *channel);

/* Copies the data and takes the descriptor. -EPIPE once the peer is gone. */
int channel_send(Channel *channel, Message message);
/* Takes the reference to `value`. */
int channel_send_json(Channel *channel, uint32_t type, uint32_t id, json_t *value, int fd);

/* Timeouts are in milliseconds; 0 does not wait and -1 has no limit. */
int channel_flush(Channel *channel, int timeout);

/* Also sends what is queued. Returns 1 with a message, whose data is aligned, followed by a NUL and
 * valid until the next receive; 0 at the timeout; -EPIPE once the peer is gone. */
int channel_receive(Channel *channel, int timeout, Message *ret);

/* The message's JSON object, or NULL. */
json_t *message_json(const Message *message);

/* `message` is NULL, once, when the channel breaks. The handler may free the channel. */
typedef void (*ChannelHandler)(const Message *message, void *userdata);
int channel_attach(Channel *channel, sd_event *loop, ChannelHandler handler, void *userdata);

/* For channel_event.c, which is apart so that programs with no event loop do not load libsystemd.
 */
typedef struct ChannelWatch {
    void (*want_write)(struct ChannelWatch *watch, bool wanted);
    void (*detach)(struct ChannelWatch *watch);
} ChannelWatch;
void channel_set_watch(Channel *channel, ChannelWatch *watch);
