#include "daemon/keeper_link.h"

#include <fcntl.h>

#include "common/cursor.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"

enum {
    HISTORY_QUEUE = 32 << 20,
    RECORDING_QUEUE = 1 << 30,
    MAX_ATTEMPTS = 3, /* A chunk that keeps killing the keeper must not hold up the rest. */
    MAX_OPENS = 16,
    MAX_HELD_SYMBOLS = 256,
    CLOSE_TIMEOUT_MS = 60000,
};

typedef struct {
    uint64_t bucket;
    GBytes *bytes;
    uint64_t n_samples;
    unsigned n_attempts;
} Pending;

struct KeeperLink {
    KeeperSettings settings;
    Supervised process;
    unsigned incarnation;
    GQueue pending;
    size_t pending_bytes;
    bool first_is_sent;
    uint64_t dropped_samples;
    json_t *storage;
    KeeperFacts facts;
    GQueue kernel_symbols; /* Of GByteArray. */
    unsigned n_opens;
    GQueue waiting_opens;
};

typedef struct {
    KeeperLink *link;
    unsigned incarnation;
    uint32_t id;
    OpenRequest request;
    char path[];
} Open;

static int spawn(Helper *ret, void *userdata, GError **error) {
    const KeeperSettings *settings = &((KeeperLink *)userdata)->settings;
    HelperSpec spec = {.argv = (const char *[]){"profd-keeper", settings->db,
                                                settings->is_recording ? "recording" : NULL, NULL},
                       .max_message = 1 << 16,
                       .uid = settings->accounts.keeper,
                       .gid = settings->accounts.group};
    return helper_spawn(&spec, ret, error);
}

static void pending_free(gpointer data) {
    g_bytes_unref(((Pending *)data)->bytes);
    g_free(data);
}

static void remove_pending(KeeperLink *link, unsigned position, bool committed) {
    Pending *pending = g_queue_pop_nth(&link->pending, position);
    uint64_t bucket = pending->bucket;
    link->pending_bytes -= g_bytes_get_size(pending->bytes);
    link->dropped_samples += committed ? 0 : pending->n_samples;
    pending_free(pending);
    if (position == 0)
        link->settings.on_committed(bucket, link->settings.userdata);
}

static void send_next(void *userdata) {
    KeeperLink *link = userdata;
    Pending *next = g_queue_peek_head(&link->pending);
    if (!next || link->first_is_sent || !link->process.is_ready)
        return;
    size_t size;
    const void *data = g_bytes_get_data(next->bytes, &size);
    link->first_is_sent = true;
    next->n_attempts++;
    supervised_send(&link->process,
                    (Message){MESSAGE_CHUNK, (uint32_t)next->bucket, data, size, -1});
}

static void on_lost(void *userdata) {
    KeeperLink *link = userdata;
    const Pending *first = g_queue_peek_head(&link->pending);
    link->incarnation++;
    link->first_is_sent = false;
    if (first && first->n_attempts >= MAX_ATTEMPTS) {
        log_error("giving up a chunk that the keeper cannot store");
        remove_pending(link, 0, false);
    }
}

static int open_kernel_file(const char *path) {
    bool allowed =
        g_str_equal(path, "/proc/kallsyms") || g_str_equal(path, "/proc/modules") ||
        g_regex_match_simple("\\A/sys/module/[\\w-]+/sections/\\.text\\z", path, G_REGEX_RAW, 0);
    int fd = allowed ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    return fd >= 0 ? fd : allowed ? negative_errno() : -EPERM;
}

static void start_opens(KeeperLink *link);

static void on_opened(int fd, void *userdata) {
    g_autofree Open *open = userdata;
    KeeperLink *link = open->link;
    int32_t code = MAX(-fd, 0);
    link->n_opens--;
    if (open->incarnation == link->incarnation)
        supervised_send(&link->process,
                        (Message){MESSAGE_OPENED, open->id, &code, sizeof(code), MAX(fd, -1)});
    else
        fd_close_in_background(fd);
    start_opens(link);
}

/* Only so many at once, so that threads are left for the files that unwinding needs. */
static void start_opens(KeeperLink *link) {
    while (link->n_opens < MAX_OPENS && !g_queue_is_empty(&link->waiting_opens)) {
        Open *open = g_queue_pop_head(&link->waiting_opens);
        link->n_opens++;
        if (open->request.kind == OPEN_KERNEL_FILE)
            on_opened(open_kernel_file(open->path), open);
        else
            files_open_for_keeper(link->settings.files, open->request.image_key,
                                  open->request.kind == OPEN_IMAGE ? NULL : open->path, on_opened,
                                  open);
    }
}

static void on_open(KeeperLink *link, const Message *message) {
    Cursor body = {message->data, message->size};
    OpenRequest request;
    if (!cursor_read(&body, &request))
        return;
    Open *open = g_malloc(sizeof(Open) + body.left + 1);
    *open = (Open){link, link->incarnation, message->id, request};
    memcpy(open->path, body.at, body.left + 1);
    g_queue_push_tail(&link->waiting_opens, open);
    start_opens(link);
}

static uint64_t take_number(json_t *object, const char *key) {
    uint64_t number = json_integer_value(json_object_get(object, key));
    json_object_del(object, key);
    return number;
}

static void on_message(const Message *message, void *userdata) {
    KeeperLink *link = userdata;
    if (message->type == MESSAGE_OPEN)
        on_open(link, message);
    if (message->type != MESSAGE_COMMITTED)
        return;
    json_decref(link->storage);
    link->storage = message_json(message);
    link->facts.worker_pid = (pid_t)take_number(link->storage, "worker_pid");
    link->facts.idle_address =
        take_number(link->storage, "idle_address") ?: link->facts.idle_address;
    const Pending *first = g_queue_peek_head(&link->pending);
    if (!link->first_is_sent || message->id != (uint32_t)first->bucket)
        return;
    link->first_is_sent = false;
    remove_pending(link, 0, true);
    send_next(link);
}

KeeperLink *keeper_link_new(const KeeperSettings *settings) {
    KeeperLink *link = g_new0(KeeperLink, 1);
    link->settings = *settings;
    link->process = (Supervised){.loop = settings->loop,
                                 .name = "profd-keeper",
                                 .config = settings->config,
                                 .spawn = spawn,
                                 .on_ready = send_next,
                                 .on_message = on_message,
                                 .on_lost = on_lost,
                                 .userdata = link};
    return link;
}

bool keeper_link_free(KeeperLink *link) {
    if (!link)
        return true;
    int status = supervised_stop(&link->process, CLOSE_TIMEOUT_MS);
    g_queue_clear_full(&link->pending, pending_free);
    g_queue_clear_full(&link->waiting_opens, g_free);
    g_queue_clear_full(&link->kernel_symbols, (GDestroyNotify)g_byte_array_unref);
    json_decref(link->storage);
    g_free(link);
    return status == 0;
}

Supervised *keeper_link_process(KeeperLink *link) {
    return &link->process;
}

KeeperFacts keeper_link_facts(const KeeperLink *link) {
    return link->facts;
}

static void send_kernel_symbols(KeeperLink *link) {
    while (!g_queue_is_empty(&link->kernel_symbols)) {
        g_autoptr(GByteArray) body = g_queue_pop_head(&link->kernel_symbols);
        supervised_send(&link->process,
                        (Message){MESSAGE_KERNEL_SYMBOL, 0, body->data, body->len, -1});
    }
}

void keeper_link_add_kernel_symbol(KeeperLink *link, const KernelSymbolEvent *event,
                                   const char *name) {
    GByteArray *body = g_byte_array_append(g_byte_array_new(), (const void *)event, sizeof(*event));
    g_queue_push_tail(&link->kernel_symbols,
                      g_byte_array_append(body, (const void *)name, strlen(name) + 1));
    if (link->kernel_symbols.length >= MAX_HELD_SYMBOLS)
        send_kernel_symbols(link);
}

void keeper_link_send_chunk(KeeperLink *link, uint64_t bucket, const Chunk *chunk) {
    send_kernel_symbols(link);
    Pending *pending = g_new(Pending, 1);
    *pending = (Pending){.bucket = bucket, .bytes = chunk_encode(chunk)};
    for (uint32_t i = 0; i < chunk->samples.length; i++)
        pending->n_samples += chunk_sample(chunk, i)->count;
    g_queue_push_tail(&link->pending, pending);
    link->pending_bytes += g_bytes_get_size(pending->bytes);
    /* What is dropped shows in the history as a gap. The first may be with the keeper. */
    while (link->pending_bytes > (link->settings.is_recording ? RECORDING_QUEUE : HISTORY_QUEUE) &&
           link->pending.length > 2)
        remove_pending(link, 1, false);
    send_next(link);
}

json_t *keeper_link_status(const KeeperLink *link) {
    json_t *status = link->storage ? json_copy(link->storage) : json_object();
    if (link->process.is_ready)
        return status;
    g_autofree char *text = g_utf8_make_valid(
        link->process.failure ? link->process.failure : "the keeper is being started again", -1);
    json_object_set_new(status, "error", json_string(text));
    return status;
}

uint64_t keeper_link_dropped_samples(const KeeperLink *link) {
    return link->dropped_samples;
}
