/* profd-push DB: sends the history to ClickHouse or Pyroscope. Started by profd, as
 * common/messages.h describes. */
#include <malloc.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/helper.h"
#include "common/log.h"
#include "common/messages.h"
#include "common/sandbox.h"
#include "common/text.h"
#include "daemon/push/queue.h"

#define REQUEST_TIMEOUT (2 * MINUTE)
#define FIRST_WAIT (15 * SECOND) /* So that a mistake in the settings shows soon. */
#define LONGEST_BACKOFF MINUTE
enum { MAX_MESSAGE_BYTES = 1 << 20, MAX_REPLY_BYTES = 1 << 20 };

/* The queue holds the chunks that the coarse tier has yet to take, too. */
static void report(Channel *parent, const Queue *queue, const GError *failure) {
    const Position *position = &queue->position;
    const char *problem = failure ? failure->message : queue->refusal;
    g_autofree char *line = problem ? text_printable(problem) : NULL;
    g_autofree char *host = text_printable(position->host);
    json_t *status = json_pack("{ss sI sI sI sI sI ss*}", "host", host, "pushed",
                               (json_int_t)position->tiers[FLEET_FINE].done, "held",
                               (json_int_t)position->tiers[FLEET_COARSE].done, "pushed_until",
                               (json_int_t)position->pushed_until, "lost_chunks",
                               (json_int_t)position->lost_chunks, "sent_bytes",
                               (json_int_t)queue->server->sent_bytes, "error", line);
    channel_send_json(parent, MESSAGE_PUSHED, 0, status, -1);
}

/* So that a thousand hosts that start or fail together do not stay in step. */
static int64_t jitter(int64_t time, double least) {
    return (int64_t)((double)time * g_random_double_range(least, 1));
}

static void serve(Channel *parent, Queue *queue) {
    int64_t interval = queue->config->fleet_interval, backoff = 0;
    int64_t wait = jitter(MIN(interval, FIRST_WAIT), 0.7);
    Message message;
    while (channel_receive(parent, (int)(wait / MILLISECOND), &message) >= 0) {
        g_autoptr(GError) error = NULL;
        int r = queue_step(queue, false, &error);
        if (r < 0 && !backoff)
            log_warning("cannot push, and will try again: %s", error->message);
        if (r >= 0 && backoff)
            log_info("pushing works again");
        backoff = r < 0 ? CLAMP(2 * backoff, SECOND, LONGEST_BACKOFF) : 0;
        wait = r < 0 ? jitter(backoff, 0.5) : r > 0 ? 0 : jitter(interval, 0.9);
        report(parent, queue, error);
        if (wait)
            malloc_trim(0);
    }
    /* profd has committed its last chunk, and waits a little. */
    while (queue_step(queue, true, NULL) > 0)
        continue;
}

static int start(Channel *parent, Config *config, Queue *queue, GError **error) {
    Message message;
    if (channel_receive(parent, -1, &message) <= 0 || message.type != MESSAGE_CONFIGURE)
        return fail(error, EPROTO, "this program is started by profd, not by hand");
    int r = config_parse(config, message.data, error);
    if (r < 0 ||
        (r = remote_new(config, PUSH_CREDENTIALS_FD, PUSH_CA_FD, &queue->server, error)) < 0)
        return r;
    queue->server->timeout = REQUEST_TIMEOUT;
    queue->server->max_reply = MAX_REPLY_BYTES;
    r = sandbox_enter(SANDBOX_PATHS SANDBOX_NETWORK " fdatasync socketpair ioctl");
    if (r < 0)
        return fail(error, -r, "cannot enter the sandbox for pushing: %s", g_strerror(-r));
    return queue_open(queue, error);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        log_error("this program is started by profd, not by hand");
        return EXIT_FAILURE;
    }
    g_autoptr(Channel) parent = channel_new(HELPER_CHANNEL_FD, MAX_MESSAGE_BYTES);
    g_autoptr(Config) config = config_new();
    g_autoptr(GError) error = NULL;
    Queue queue = {.db = argv[1], .config = config, .position_fd = PUSH_POSITION_FD};
    int r = start(parent, config, &queue, &error);
    const char *text = r < 0 ? error->message : "";
    channel_send(parent,
                 (Message){r < 0 ? MESSAGE_FAILED : MESSAGE_READY, 0, text, strlen(text), -1});
    if (r >= 0) {
        report(parent, &queue, NULL);
        serve(parent, &queue);
    }
    remote_free(queue.server);
    queue_clear(&queue);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
