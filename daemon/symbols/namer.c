#include "daemon/symbols/namer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/clock.h"
#include "common/cursor.h"
#include "common/fd.h"
#include "common/helper.h"
#include "common/log.h"
#include "daemon/symbols/frame_writer.h"

enum {
    MAX_REPLY = 256 << 20,
    FRAMES_PER_REQUEST = 32 << 10,
    MAX_MESSAGES_PER_REQUEST = 1 << 20,
    PROMPT_MILLISECONDS = 100, /* Until then, it is not worth asking whether the worker is busy. */
    MAX_EXTENSIONS = 3,
    BUSY_ONE_PART_IN = 20,
    MAX_FAULTS = 4096,
    MAX_BUILD_ID_DIGITS = 128,
};

#define MEBIBYTE (UINT64_C(1) << 20)
#define STALL_REMEMBERED (30 * SECOND)
#define FIRST_RETRY (2 * MINUTE)

typedef struct {
    const char *cap_mebibytes;
    NamesRequest request;
    int64_t patience[STAGE_DWARF + 1];
} Pace;

static const Pace paces[] = {
    [NAMER_ALWAYS_ON] = {"256",
                         {16 * MEBIBYTE, 128 * MEBIBYTE, SECOND / 2, .long_lived = true},
                         {0, 5 * SECOND, 10 * SECOND, 30 * SECOND}},
    [NAMER_RECORDING] = {"1024",
                         {128 * MEBIBYTE, 512 * MEBIBYTE, 10 * SECOND},
                         {0, 10 * SECOND, 15 * SECOND, MINUTE}},
    [NAMER_THOROUGH] = {sizeof(size_t) > 4 ? "16384" : "2048",
                        {128 * MEBIBYTE, sizeof(size_t) > 4 ? 8192 * MEBIBYTE : 1024 * MEBIBYTE,
                         DAY},
                        {0, MINUTE, 5 * MINUTE, 30 * MINUTE}},
};

/* What an image has done to a worker. A crash is held against it for good; a stall, for a time. */
typedef struct {
    uint64_t key;
    NamesStage last_stage;
    bool stalled;
    int64_t until, delay;
} Fault;

struct Namer {
    const Pace *pace;
    NamerFiles files;
    Helper worker;
    bool worker_is_new;
    GQueue faults; /* The oldest first. */

    uint64_t device;         /* Of the last file that the worker was given. */
    uint64_t stalled_device; /* So that a dead mount is waited for once, not once for each file. */
    int64_t stalled_until;
};

typedef struct {
    NamesStage stage;
    int64_t waited; /* For the worker, in this stage. */
    unsigned n_extensions;
    WantKind last_given;
    unsigned findings;
    Chunk *reply;
} Exchange;

NamerImage namer_image(const Chunk *chunk, uint32_t number) {
    const ChunkImage *image = chunk_image(chunk, number);
    return (NamerImage){image->key,
                        image->kind,
                        chunk_text(chunk, image->path),
                        chunk_text(chunk, image->build_id),
                        image->code_stamp,
                        false,
                        false};
}

bool is_build_id(const char *text) {
    size_t length = strspn(text, "0123456789abcdef");
    return length > 2 && length <= MAX_BUILD_ID_DIGITS && !text[length];
}

Namer *namer_new(NamerPace pace, NamerFiles files) {
    Namer *namer = g_new(Namer, 1);
    *namer = (Namer){.pace = &paces[pace], .files = files};
    return namer;
}

void namer_free(Namer *namer) {
    if (!namer)
        return;
    helper_stop(&namer->worker, 0);
    g_queue_clear_full(&namer->faults, g_free);
    g_free(namer);
}

pid_t namer_worker_pid(const Namer *namer) {
    return namer->worker.pid;
}

void namer_shed(Namer *namer) {
    helper_stop(&namer->worker, 0);
}

static bool start_worker(Namer *namer) {
    g_autoptr(GError) error = NULL;
    HelperSpec spec = {
        .argv = (const char *[]){"profd-worker", "names", namer->pace->cap_mebibytes, NULL},
        .max_message = MAX_REPLY};
    namer->worker_is_new = true;
    if (helper_spawn(&spec, &namer->worker, &error) < 0)
        log_error("%s", error->message);
    return !error;
}

static uint64_t device_of(int fd) {
    struct statx status; /* Plain fstat() would wait for a stalled server. */
    return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0
               ? 0
               : makedev(status.stx_dev_major, status.stx_dev_minor);
}

static int give_file(Namer *namer, const NamerImage *image, const Message *message,
                     Exchange *exchange) {
    Cursor body = {message->data, message->size};
    NamesWant want;
    if (!cursor_read(&body, &want) || want.kind >= N_WANTS)
        return -EPIPE;
    g_autofree char *text = g_strndup((const char *)body.at, MIN(body.left, PATH_MAX));
    bool by_id = want.kind == WANT_BY_BUILD_ID || want.kind == WANT_FETCHED;
    int fd = -1;
    if (want.kind == WANT_IMAGE || (by_id ? is_build_id(text) : text[0] == '/'))
        fd = namer->files.open(namer->files.userdata, image, want, text);
    if (fd >= 0) {
        exchange->last_given = want.kind;
        namer->device = device_of(fd);
        if (namer->device && namer->device == namer->stalled_device &&
            clock_now(CLOCK_MONOTONIC) < namer->stalled_until) {
            fd_close_in_background(fd);
            fd = -1;
        }
    }
    return channel_send(namer->worker.channel, (Message){NAMES_FILE, 0, NULL, 0, MAX(fd, -1)});
}

static int64_t worker_cpu_time(const Namer *namer) {
    clockid_t clock;
    return clock_getcpuclockid(namer->worker.pid, &clock) == 0 ? clock_now(clock) : 0;
}

/* A worker that is busy, on a slow or loaded machine, is given its time several times over. */
static int receive(Namer *namer, Exchange *exchange, Message *ret) {
    int64_t began = clock_now(CLOCK_MONOTONIC);
    int prompt = channel_receive(namer->worker.channel, PROMPT_MILLISECONDS, ret);
    exchange->waited += clock_now(CLOCK_MONOTONIC) - began;
    if (prompt != 0)
        return prompt;
    for (int64_t whole = namer->pace->patience[exchange->stage];; exchange->waited = 0) {
        int64_t before = clock_now(CLOCK_MONOTONIC), cpu_before = worker_cpu_time(namer);
        int timeout = MAX(whole - exchange->waited, 0) / MILLISECOND;
        int r = channel_receive(namer->worker.channel, timeout, ret);
        exchange->waited += clock_now(CLOCK_MONOTONIC) - before;
        if (r != 0 || exchange->n_extensions++ == MAX_EXTENSIONS ||
            worker_cpu_time(namer) - cpu_before <= timeout * MILLISECOND / BUSY_ONE_PART_IN)
            return r;
    }
}

/* -ETIMEDOUT if the worker hangs; -EPIPE if it dies or talks nonsense. */
static int await_reply(Namer *namer, const NamerImage *image, Exchange *exchange) {
    for (unsigned count = 0; count < MAX_MESSAGES_PER_REQUEST; count++) {
        Message message;
        int r = receive(namer, exchange, &message);
        if (r <= 0)
            return r == 0 ? -ETIMEDOUT : -EPIPE;
        fd_close_in_background(message.fd);
        if (message.type == NAMES_DONE) {
            exchange->findings = message.id;
            return chunk_decode(message.data, message.size, &exchange->reply) < 0 ? -EPIPE : 0;
        }
        if (!image)
            return -EPIPE;
        if (message.type == NAMES_STAGE && message.id > exchange->stage &&
            message.id <= STAGE_DWARF) {
            exchange->stage = message.id;
            exchange->waited = 0;
        } else if (message.type == NAMES_REFUSED) {
            g_autofree char *reason = g_strndup(message.data, MIN(message.size, 512));
            namer->files.refused(namer->files.userdata, image,
                                 message.id ? exchange->last_given : N_WANTS, reason);
        } else if (message.type != NAMES_WANT || give_file(namer, image, &message, exchange) < 0) {
            return -EPIPE;
        }
    }
    return -EPIPE;
}

static Fault *find_fault(const Namer *namer, uint64_t key) {
    for (GList *item = namer->faults.head; item; item = item->next)
        if (((Fault *)item->data)->key == key)
            return item->data;
    return NULL;
}

static NamesStage last_stage_for(const Namer *namer, uint64_t key) {
    const Fault *fault = find_fault(namer, key);
    return !fault || (fault->stalled && clock_now(CLOCK_MONOTONIC) >= fault->until)
               ? STAGE_DWARF
               : fault->last_stage;
}

static void blame(Namer *namer, const NamerImage *image, NamesStage stage, bool stalled) {
    Fault *fault = find_fault(namer, image->key);
    if (!fault) {
        if (namer->faults.length == MAX_FAULTS)
            g_free(g_queue_pop_head(&namer->faults));
        fault = g_new0(Fault, 1);
        g_queue_push_tail(&namer->faults, fault);
    }
    int64_t now = clock_now(CLOCK_MONOTONIC), delay = CLAMP(4 * fault->delay, FIRST_RETRY, DAY);
    /* DWARF that is too slow once will be so again. */
    *fault = (Fault){image->key, stage - 1, stalled && stage < STAGE_DWARF, now + delay, delay};
    if (fault->stalled) {
        namer->stalled_device = namer->device;
        namer->stalled_until = now + STALL_REMEMBERED;
    }
    g_autofree char *reason = g_strdup_printf("%s %s",
                                              stage == STAGE_IMAGE   ? "it"
                                              : stage == STAGE_DWARF ? "its DWARF"
                                                                     : "its debug file",
                                              stalled ? "takes too long to read"
                                                      : "is damaged, or needs too much memory");
    namer->files.refused(namer->files.userdata, image, N_WANTS, reason);
}

static int send_request(Namer *namer, NamesMessage type, const NamerImage *image,
                        NamesStage last_stage, GBytes *question) {
    NamesRequest request = namer->pace->request;
    request.last_stage = last_stage;
    request.afresh = image && image->afresh;
    request.has_image = image && image->can_open;
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_byte_array_append(bytes, (const void *)&request, sizeof(request));
    g_byte_array_append(bytes, g_bytes_get_data(question, NULL), g_bytes_get_size(question));
    return channel_send(namer->worker.channel, (Message){type, 0, bytes->data, bytes->len, -1});
}

/* Asks until the worker survives, going less far each time. NULL if it never does. */
static Chunk *ask(Namer *namer, NamesMessage type, const NamerImage *image, Chunk *question,
                  unsigned *ret_findings) {
    ChunkImage row = {.key = image->key,
                      .kind = image->kind,
                      .path = chunk_add_text(question, image->path),
                      .build_id = chunk_add_text(question, image->build_id),
                      .code_stamp = image->code_stamp};
    table_intern(&question->images, &row);
    g_autoptr(GBytes) encoded = chunk_encode(question);
    *ret_findings = 0;
    for (NamesStage last_stage; (last_stage = last_stage_for(namer, image->key)) > STAGE_NONE;) {
        if (!namer->worker.channel && (type == NAMES_SETTLE || !start_worker(namer)))
            return NULL;
        Exchange exchange = {.stage = STAGE_IMAGE, .last_given = N_WANTS};
        namer->device = 0;
        int r = send_request(namer, type, image, last_stage, encoded);
        if (r >= 0)
            r = await_reply(namer, image, &exchange);
        if (r >= 0 && exchange.reply->images.length == 1 &&
            exchange.reply->frames.length == question->frames.length) {
            namer->worker_is_new = false;
            *ret_findings = exchange.findings;
            return exchange.reply;
        }
        chunk_free(exchange.reply);
        helper_stop(&namer->worker, 0);
        /* An older worker may have died of what other images left it, or been killed while idle. */
        if (r == -ETIMEDOUT || namer->worker_is_new || exchange.stage == STAGE_DWARF)
            blame(namer, image, MIN(exchange.stage, last_stage), r == -ETIMEDOUT);
    }
    return NULL;
}

static StringId copy_text(Chunk *chunk, const Chunk *reply, StringId *copies, StringId id) {
    if (id && !copies[id]) {
        const char *text = chunk_text(reply, id);
        copies[id] = chunk_add_text(chunk, strlen(text) <= 32 << 10 ? text : "");
    }
    return copies[id];
}

static void copy_names(Chunk *chunk, const uint32_t *frames, const Chunk *reply, bool may_pass) {
    g_autofree StringId *copies = g_new0(StringId, string_pool_length(reply->strings));
    for (uint32_t i = 0; i < reply->frames.length; i++) {
        const ChunkFrame *named = chunk_frame(reply, i);
        if (may_pass && named->naming == NAMING_PENDING)
            continue;
        ChunkSource sources[FRAME_MAX_SOURCES];
        uint32_t n_sources = named->naming >= NAMING_SYMBOL ? named->n_sources : 0;
        n_sources = MIN(n_sources, FRAME_MAX_SOURCES);
        for (uint32_t n = 0; n < n_sources; n++) {
            ChunkSource *source = &sources[n];
            *source = *chunk_source(reply, named->first_source + n);
            StringId *texts[] = {&source->name, &source->full, &source->linkage, &source->file};
            for (size_t t = 0; t < G_N_ELEMENTS(texts); t++)
                *texts[t] = copy_text(chunk, reply, copies, *texts[t]);
        }
        Naming naming =
            CLAMP(named->naming, NAMING_NO_FILE, n_sources ? N_NAMINGS : NAMING_STRIPPED);
        uint64_t start = MIN(named->function_offset, chunk_frame(chunk, frames[i])->offset);
        chunk_name_frame(chunk, frames[i], naming, start, sources, n_sources);
    }
}

static void add_to_question(Chunk *question, uint32_t image, const ChunkFrame *frame) {
    table_append(&question->frames,
                 &(ChunkFrame){frame->offset, image, frame->naming, frame->function_offset, 0, 0},
                 1);
}

void namer_recall(Namer *namer, Chunk *chunk, const uint32_t *frames, uint32_t n_frames) {
    if (!namer->worker.channel || n_frames == 0 || n_frames > FRAMES_PER_REQUEST)
        return;
    g_autoptr(Chunk) question = chunk_new();
    for (uint32_t i = 0; i < n_frames; i++) {
        const ChunkFrame *frame = chunk_frame(chunk, frames[i]);
        ChunkImage image = {.key = chunk_image(chunk, frame->image)->key};
        add_to_question(question, table_intern(&question->images, &image), frame);
    }
    g_autoptr(GBytes) encoded = chunk_encode(question);
    Exchange exchange = {.stage = STAGE_IMAGE};
    if (send_request(namer, NAMES_RECALL, NULL, STAGE_NONE, encoded) >= 0 &&
        await_reply(namer, NULL, &exchange) >= 0 && exchange.reply->frames.length == n_frames)
        copy_names(chunk, frames, exchange.reply, true);
    else
        helper_stop(&namer->worker, 0);
    chunk_free(exchange.reply);
}

static unsigned describe_batch(Namer *namer, const NamerImage *image, Chunk *chunk,
                               const uint32_t *frames, uint32_t n_frames) {
    g_autoptr(Chunk) question = chunk_new();
    for (uint32_t i = 0; i < n_frames; i++)
        add_to_question(question, 0, chunk_frame(chunk, frames[i]));
    unsigned findings;
    g_autoptr(Chunk) reply = ask(namer, NAMES_DESCRIBE, image, question, &findings);
    if (reply) {
        copy_names(chunk, frames, reply, false);
        return findings;
    }
    const Fault *fault = find_fault(namer, image->key);
    for (uint32_t i = 0; i < n_frames; i++)
        chunk_name_frame(chunk, frames[i],
                         fault && !fault->stalled ? NAMING_BAD_FILE : NAMING_NO_FILE,
                         chunk_frame(chunk, frames[i])->offset, NULL, 0);
    return 0;
}

unsigned namer_describe(Namer *namer, const NamerImage *image, Chunk *chunk, const uint32_t *frames,
                        uint32_t n_frames) {
    NamerImage again = *image;
    unsigned findings = 0;
    for (uint32_t done = 0; done < n_frames; done += FRAMES_PER_REQUEST, again.afresh = false)
        findings |= describe_batch(namer, &again, chunk, frames + done,
                                   MIN(n_frames - done, FRAMES_PER_REQUEST));
    return findings;
}

unsigned namer_describe_all(Namer *namer, const NamerImage *image, Chunk *chunk) {
    g_autofree uint32_t *frames = g_new(uint32_t, chunk->frames.length);
    for (uint32_t i = 0; i < chunk->frames.length; i++)
        frames[i] = i;
    return namer_describe(namer, image, chunk, frames, chunk->frames.length);
}

static Chunk *ask_about(Namer *namer, NamesMessage type, const NamerImage *image,
                        unsigned *ret_findings) {
    g_autoptr(Chunk) question = chunk_new();
    return ask(namer, type, image, question, ret_findings);
}

bool namer_finds_debug_info(Namer *namer, const NamerImage *image) {
    unsigned findings;
    chunk_free(ask_about(namer, NAMES_SEARCH, image, &findings));
    return findings & FOUND_DEBUG_INFO;
}

void namer_settle(Namer *namer, const NamerImage *image) {
    unsigned findings;
    chunk_free(ask_about(namer, NAMES_SETTLE, image, &findings));
}

char *namer_identify(Namer *namer, const NamerImage *image, unsigned *ret_findings) {
    g_autoptr(Chunk) reply = ask_about(namer, NAMES_IDENTIFY, image, ret_findings);
    const char *build_id = reply ? chunk_text(reply, chunk_image(reply, 0)->build_id) : NULL;
    return build_id ? g_strdup(is_build_id(build_id) ? build_id : "") : NULL;
}
