/* A channel on an sd-event loop. */
#include "common/channel.h"

typedef struct {
    ChannelWatch watch;
    Channel *channel; /* NULL once it is freed. */
    sd_event_source *source;
    ChannelHandler handler;
    void *userdata;
} Attachment;

/* So that a busy peer cannot keep the loop from its other work. */
enum { MAX_MESSAGES_PER_TURN = 32 };

static void want_write(ChannelWatch *watch, bool wanted) {
    sd_event_source_set_io_events(((Attachment *)watch)->source, EPOLLIN | (wanted ? EPOLLOUT : 0));
}

static void detach(ChannelWatch *watch) {
    Attachment *attachment = (Attachment *)watch;
    attachment->channel = NULL;
    sd_event_source_disable_unref(attachment->source);
    g_rc_box_release(attachment);
}

static int on_ready(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    Attachment *attachment = g_rc_box_acquire(userdata);
    int r = 1;
    for (int i = 0; i < MAX_MESSAGES_PER_TURN && r > 0 && attachment->channel; i++) {
        Message message;
        r = channel_receive(attachment->channel, 0, &message);
        if (r < 0)
            sd_event_source_set_enabled(source, SD_EVENT_OFF);
        if (r != 0)
            attachment->handler(r > 0 ? &message : NULL, attachment->userdata);
    }
    g_rc_box_release(attachment);
    return 0;
}

int channel_attach(Channel *channel, sd_event *loop, ChannelHandler handler, void *userdata) {
    Attachment *attachment = g_rc_box_new(Attachment);
    *attachment = (Attachment){{want_write, detach}, channel, NULL, handler, userdata};
    int r = sd_event_add_io(loop, &attachment->source, channel_fd(channel), EPOLLIN, on_ready,
                            attachment);
    if (r < 0) {
        g_rc_box_release(attachment);
        return r;
    }
    channel_set_watch(channel, &attachment->watch);
    return 0;
}
