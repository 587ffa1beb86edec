#include "daemon/symbols/names_worker.h"

#include <errno.h>
#include <malloc.h>

#include "common/clock.h"
#include "common/cursor.h"
#include "daemon/symbols/debug_search.h"
#include "daemon/symbols/image_names.h"

enum {
    MAX_IMAGES = 1024,
    MAX_UNSETTLED = 128,   /* Each holds a few descriptors. */
    KEEP_PER_COST = 10000, /* An index that took 1 ms to make is worth 10 s of age. */
    SPARE_KEEPS = 10,      /* While there is room, it is kept for this many times as long. */
    BUSY_BUDGETS = 4,
};
#define BETWEEN_SWEEPS (30 * SECOND)
#define TRIM_AFTER (2 * MILLISECOND)

typedef struct {
    uint64_t key;
    ImageNames *names;
    int64_t last_used, cost;
} Entry;

static void entry_free(gpointer data) {
    image_names_free(((Entry *)data)->names);
    g_free(data);
}

static int64_t worth(const Entry *entry) {
    return entry->last_used + MIN(entry->cost, SECOND) * KEEP_PER_COST;
}

/* Without this, a host that keeps building programs would always have the whole budget filled. */
static gboolean is_stale(gpointer key, gpointer value, gpointer now) {
    const Entry *entry = value;
    int64_t keep = MIN((worth(entry) - entry->last_used) * SPARE_KEEPS, 3 * HOUR);
    return *(const int64_t *)now - entry->last_used > MINUTE + keep;
}

typedef struct {
    uint64_t bytes;
    unsigned n_unsettled;
    Entry *least; /* In worth. */
} Holdings;

static Holdings holdings_beside(GHashTable *images, const Entry *in_use) {
    Holdings held = {0};
    GHashTableIter each;
    g_hash_table_iter_init(&each, images);
    for (Entry *entry; g_hash_table_iter_next(&each, NULL, (gpointer *)&entry);) {
        if (entry == in_use)
            continue;
        held.bytes += image_names_bytes(entry->names);
        held.n_unsettled += image_names_is_unsettled(entry->names);
        held.least = !held.least || worth(entry) < worth(held.least) ? entry : held.least;
    }
    return held;
}

/* Indexes that are all still earning their keep may exceed the budget for a while: otherwise a few
 * large programs would take turns at being indexed, at every chunk. */
static void evict(GHashTable *images, uint64_t budget, const Entry *in_use) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    for (Holdings held; (held = holdings_beside(images, in_use)).least;) {
        uint64_t limit = now > worth(held.least) ? budget : BUSY_BUDGETS * budget;
        if (held.bytes <= limit && held.n_unsettled <= MAX_UNSETTLED &&
            g_hash_table_size(images) <= MAX_IMAGES)
            return;
        g_hash_table_remove(images, &held.least->key);
    }
}

static unsigned describe(GHashTable *images, Inquiry *inquiry, Chunk *chunk) {
    uint64_t key = chunk_image(chunk, 0)->key;
    Entry *entry = g_hash_table_lookup(images, &key);
    size_t bytes_before = 0;
    if (entry && !inquiry->request.afresh &&
        !(image_names_is_makeshift(entry->names) && inquiry->request.has_image)) {
        bytes_before = image_names_bytes(entry->names);
    } else {
        g_hash_table_remove(images, &key);
        ImageNames *names;
        int r = image_names_load(inquiry, &names);
        for (uint32_t i = 0; r < 0 && i < chunk->frames.length; i++)
            chunk_name_frame(chunk, i, r == -ENOENT ? NAMING_NO_FILE : NAMING_BAD_FILE,
                             chunk_frame(chunk, i)->offset, NULL, 0);
        if (r < 0)
            return 0;
        entry = g_memdup2(&(Entry){.key = key, .names = names}, sizeof(Entry));
        g_hash_table_insert(images, &entry->key, entry);
    }
    unsigned findings = image_names_describe(entry->names, inquiry, chunk);
    entry->last_used = clock_now(CLOCK_MONOTONIC);
    if (image_names_bytes(entry->names) > bytes_before)
        entry->cost += clock_now(CLOCK_THREAD_CPUTIME_ID) - inquiry->started;
    evict(images, inquiry->request.index_budget, entry);
    return findings;
}

static void recall(GHashTable *images, Chunk *chunk) {
    for (uint32_t first = 0, end = 0; first < chunk->frames.length; first = end) {
        uint32_t image = chunk_frame(chunk, first)->image;
        while (end < chunk->frames.length && chunk_frame(chunk, end)->image == image)
            end++;
        Entry *entry = g_hash_table_lookup(images, &chunk_image(chunk, image)->key);
        if (entry && image_names_recall(entry->names, chunk, first, end))
            entry->last_used = clock_now(CLOCK_MONOTONIC);
    }
}

static void settle(GHashTable *images, Inquiry *inquiry, uint64_t key) {
    Entry *entry = g_hash_table_lookup(images, &key);
    if (!entry)
        return;
    inquiry->has_room = holdings_beside(images, entry).bytes < inquiry->request.index_budget;
    image_names_settle(entry->names, inquiry);
    entry->cost += clock_now(CLOCK_THREAD_CPUTIME_ID) - inquiry->started;
    evict(images, inquiry->request.index_budget, entry);
}

static unsigned identify(Inquiry *inquiry, Chunk *chunk) {
    g_autoptr(ElfFile) file = NULL;
    if (inquiry_open(inquiry, WANT_IMAGE, "", NULL, NULL, &file, NULL) < 0)
        return 0;
    chunk_image(chunk, 0)->build_id = chunk_add_text(chunk, elf_file_build_id(file));
    return (elf_file_has_dwarf(file) ? FOUND_DEBUG_INFO : 0) |
           (elf_file_section(file, ".text", NULL) ? FOUND_CODE : 0) |
           (elf_file_section(file, ".symtab", NULL) ? FOUND_SYMBOLS : 0);
}

static int serve(GHashTable *images, Inquiry *inquiry, const Message *message) {
    Cursor body = {message->data, message->size};
    g_autoptr(Chunk) chunk = NULL;
    if (!cursor_read(&body, &inquiry->request) || chunk_decode(body.at, body.left, &chunk) < 0 ||
        chunk->images.length == 0)
        return -EBADMSG;
    const ChunkImage *image = chunk_image(chunk, 0);
    inquiry->path = chunk_text(chunk, image->path);
    inquiry->build_id = chunk_text(chunk, image->build_id);
    inquiry->code_stamp = image->code_stamp;
    inquiry->is_kernel = image->kind == IMAGE_KERNEL;

    uint32_t findings = 0;
    if (message->type == NAMES_DESCRIBE)
        findings = describe(images, inquiry, chunk);
    else if (message->type == NAMES_RECALL)
        recall(images, chunk);
    else if (message->type == NAMES_SEARCH)
        findings = image_has_debug_info(inquiry) ? FOUND_DEBUG_INFO : 0;
    else if (message->type == NAMES_SETTLE)
        settle(images, inquiry, image->key);
    else if (message->type == NAMES_IDENTIFY)
        findings = identify(inquiry, chunk);

    g_autoptr(GBytes) reply = chunk_encode(chunk);
    Message done = {NAMES_DONE, findings, NULL, 0, -1};
    done.data = g_bytes_get_data(reply, &done.size);
    return channel_send(inquiry->channel, done);
}

int names_serve(Channel *channel) {
    g_autoptr(GHashTable) images =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, entry_free);
    Message message;
    int64_t sweep_at = 0;
    while (channel_receive(channel, -1, &message) > 0) {
        Inquiry inquiry = {.channel = channel,
                           .started = clock_now(CLOCK_THREAD_CPUTIME_ID),
                           .stage = STAGE_IMAGE};
        int r = serve(images, &inquiry, &message);
        if (r < 0)
            return r == -EPIPE ? 0 : r;
        if (!inquiry.request.long_lived)
            continue;
        int64_t now = clock_now(CLOCK_MONOTONIC);
        bool swept = false;
        if (now >= sweep_at) {
            swept = g_hash_table_foreach_remove(images, is_stale, &now) > 0;
            sweep_at = now + BETWEEN_SWEEPS;
        }
        /* Only long work leaves enough behind to be worth handing back. */
        if (swept || message.type == NAMES_SETTLE ||
            (message.type != NAMES_RECALL &&
             clock_now(CLOCK_THREAD_CPUTIME_ID) - inquiry.started > TRIM_AFTER))
            malloc_trim(0);
    }
    return 0;
}
