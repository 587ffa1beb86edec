#include "daemon/supervised.h"

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "common/messages.h"

#define FIRST_DELAY (100 * MILLISECOND)
#define LONGEST_DELAY (30 * SECOND)
enum { READY_TIMEOUT_MS = 60000, REPLACE_GRACE_MS = 200 };

static void restart_later(Supervised *supervised);

static int on_restart(sd_event_source *source, uint64_t time, void *userdata) {
    g_autoptr(GError) error = NULL;
    if (supervised_start(userdata, &error) < 0) {
        log_error("%s", error->message);
        restart_later(userdata);
    }
    return 0;
}

static void restart_later(Supervised *supervised) {
    bool lasted = clock_now(CLOCK_MONOTONIC) - supervised->started_at > LONGEST_DELAY;
    supervised->delay =
        lasted ? FIRST_DELAY : CLAMP(supervised->delay * 2, FIRST_DELAY, LONGEST_DELAY);
    supervised->restart = sd_event_source_disable_unref(supervised->restart);
    sd_event_add_time_relative(supervised->loop, &supervised->restart, CLOCK_MONOTONIC,
                               supervised->delay / MICROSECOND, 1, on_restart, supervised);
}

static void take(Supervised *supervised, const Message *message) {
    fd_close_in_background(message->fd);
    if (message->type == MESSAGE_FAILED) {
        g_free(supervised->failure);
        supervised->failure = g_strdup(message->data);
    } else if (message->type == MESSAGE_READY) {
        g_clear_pointer(&supervised->failure, g_free);
        supervised->is_ready = true;
        if (supervised->on_ready)
            supervised->on_ready(supervised->userdata);
    } else {
        supervised->on_message(message, supervised->userdata);
    }
}

static void on_message(const Message *message, void *userdata) {
    Supervised *supervised = userdata;
    if (message) {
        take(supervised, message);
        return;
    }
    log_error("%s ended%s%s; starting it again", supervised->name, supervised->failure ? ": " : "",
              supervised->failure ? supervised->failure : "");
    helper_stop(&supervised->helper, 0);
    supervised->is_ready = false;
    supervised->on_lost(supervised->userdata);
    restart_later(supervised);
}

void supervised_configure(Supervised *supervised) {
    g_autofree char *text = config_to_text(*supervised->config);
    if (supervised->helper.channel)
        channel_send(supervised->helper.channel,
                     (Message){MESSAGE_CONFIGURE, 0, text, strlen(text), -1});
}

int supervised_start(Supervised *supervised, GError **error) {
    supervised->started_at = clock_now(CLOCK_MONOTONIC);
    int r = supervised->spawn(&supervised->helper, supervised->userdata, error);
    if (r < 0)
        return r;
    r = channel_attach(supervised->helper.channel, supervised->loop, on_message, supervised);
    if (r < 0) {
        helper_stop(&supervised->helper, 0);
        return fail(error, -r, "cannot watch %s: %s", supervised->name, g_strerror(-r));
    }
    supervised_configure(supervised);
    return 0;
}

int supervised_await_ready(Supervised *supervised, GError **error) {
    Message message;
    while (!supervised->is_ready && !supervised->failure &&
           channel_receive(supervised->helper.channel, READY_TIMEOUT_MS, &message) > 0)
        take(supervised, &message);
    if (supervised->failure)
        return fail(error, EIO, "%s", supervised->failure);
    return supervised->is_ready ? 0 : fail(error, EIO, "%s did not start", supervised->name);
}

int supervised_start_and_wait(Supervised *supervised, GError **error) {
    int r = supervised_start(supervised, error);
    return r < 0 ? r : supervised_await_ready(supervised, error);
}

void supervised_send(Supervised *supervised, Message message) {
    if (supervised->is_ready)
        channel_send(supervised->helper.channel, message);
    else
        fd_close_in_background(message.fd);
}

static int on_replace(sd_event_source *source, uint64_t time, void *userdata) {
    Supervised *supervised = userdata;
    supervised_stop(supervised, REPLACE_GRACE_MS);
    supervised->on_lost(supervised->userdata);
    return on_restart(source, time, userdata);
}

void supervised_replace(Supervised *supervised) {
    supervised->restart = sd_event_source_disable_unref(supervised->restart);
    sd_event_add_time_relative(supervised->loop, &supervised->restart, CLOCK_MONOTONIC,
                               FIRST_DELAY / MICROSECOND, 1, on_replace, supervised);
}

int supervised_stop(Supervised *supervised, int grace) {
    supervised->restart = sd_event_source_disable_unref(supervised->restart);
    supervised->is_ready = false;
    g_clear_pointer(&supervised->failure, g_free);
    return helper_stop(&supervised->helper, grace);
}
