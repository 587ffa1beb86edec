#include "tests/bench/replay/player.h"

#include <inttypes.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/capture/perf_records.h"
#include "tests/bench/replay/tape.h"

/* The reference load repeats itself after this long, so the copies are in all its phases. */
#define STAGGER (15 * SECOND)

typedef struct {
    TapeEntry entry;
    const uint8_t *bytes;
    unsigned copy; /* Whose sample it is. */
} Item;

typedef struct {
    FalseKernel *kernel;
    GArray *items;
    unsigned n_taped_cpus, n_copies;
    uint32_t *pid_numbers; /* By the tape's PID: from 1 up. */
    uint32_t n_pids;
    uint32_t *pids; /* By copy and number. They are above any that the real kernel gives. */
    uint32_t last_pid;
    uint64_t n_samples, n_records, lost_samples, lost_records;
} Player;

static void index_tape(Player *player, GMappedFile *tape) {
    const uint8_t *at = (const void *)g_mapped_file_get_contents(tape);
    const uint8_t *end = at + g_mapped_file_get_length(tape);
    unsigned n_samples = 0;
    for (const TapeEntry *entry; at < end; at += sizeof(*entry) + entry->size) {
        entry = (const void *)at;
        bool is_sample = entry->ring == TAPE_SAMPLE;
        Item item = {*entry, at + sizeof(*entry), n_samples % player->n_copies};
        n_samples += is_sample;
        g_array_append_val(player->items, item);
        player->n_pids += !is_sample && ((const uint32_t *)item.bytes)[0] == PERF_RECORD_FORK;
    }
    player->n_pids += 1 << 12; /* Processes older than the tape. */
    player->pids = g_new0(uint32_t, (size_t)player->n_copies * player->n_pids);
}

/* In the order of their first use, as a kernel gives them. */
static void translate(Player *player, unsigned copy, uint32_t *pid) {
    static uint32_t last_number;
    uint32_t *number = &player->pid_numbers[*pid % BPF_MAX_PIDS];
    *number = *number ?: ++last_number;
    g_assert(*number < player->n_pids);
    uint32_t *own = &player->pids[(size_t)copy * player->n_pids + *number];
    *pid = *own = *own ?: ++player->last_pid;
}

static void play_record(Player *player, unsigned copy, const Item *item, int64_t now) {
    static uint64_t words[PERF_MAX_RECORD / sizeof(uint64_t)];
    size_t size = item->entry.size;
    struct perf_event_header *record = memcpy(words, item->bytes, size);
    bool has_parent = record->type == PERF_RECORD_FORK || record->type == PERF_RECORD_EXIT;
    for (int i = 0; i < (has_parent ? 4 : 2); i++)
        translate(player, copy, (uint32_t *)(record + 1) + i);
    words[size / sizeof(uint64_t) - 1] = now;

    FalseCpu *cpu = &player->kernel->cpus[copy * player->n_taped_cpus + item->entry.ring];
    PerfRing *ring = &cpu->ring;
    player->n_records++;
    if (ring->head + size - __atomic_load_n(&ring->control->data_tail, __ATOMIC_ACQUIRE) >
        ring->size) {
        player->lost_records++;
        return;
    }
    size_t at = ring->head % ring->size, before_end = MIN(size, ring->size - at);
    memcpy((uint8_t *)ring->data + at, words, before_end);
    memcpy((uint8_t *)ring->data, (uint8_t *)words + before_end, size - before_end);
    __atomic_store_n(&ring->control->data_head, ring->head += size, __ATOMIC_RELEASE);
    if (ring->head - cpu->woken_at > cpu->watermark) {
        cpu->woken_at += cpu->watermark;
        eventfd_write(cpu->wake_fd, 1);
    }
}

static void put_in_ring(const BpfRing *ring, unsigned long *position, const void *bytes,
                        uint32_t size) {
    uint8_t *at = (uint8_t *)ring->data + *position % ring->size;
    memcpy(at, &size, sizeof(size));
    memcpy(at + BPF_RINGBUF_HDR_SZ, bytes, size);
    *position += BPF_RINGBUF_HDR_SZ + size;
}

static void play_sample(Player *player, const Item *item, int64_t now) {
    const BpfRing *ring = &player->kernel->samples;
    struct bpf_sample sample = *(const struct bpf_sample *)item->bytes;
    const struct bpf_page *pages = (const void *)(item->bytes + sizeof(sample));
    unsigned long position = *ring->produced;
    size_t filled = position - __atomic_load_n(ring->consumed, __ATOMIC_ACQUIRE) +
                    item->entry.size + (size_t)BPF_RINGBUF_HDR_SZ * (sample.n_pages + 1);
    player->n_samples++;
    if (filled >= ring->size) {
        player->lost_samples++;
        return;
    }
    sample.time = now;
    sample.weight *= player->n_copies;
    translate(player, item->copy, &sample.pid);
    translate(player, item->copy, &sample.tid);
    put_in_ring(ring, &position, &sample, sizeof(sample));
    for (uint32_t i = 0; i < sample.n_pages; i++)
        put_in_ring(ring, &position, &pages[i], sizeof(*pages));
    __atomic_store_n((unsigned long *)ring->produced, position, __ATOMIC_RELEASE);
    if (filled > ring->size / 4)
        eventfd_write(player->kernel->samples_wake_fd, 1);
}

/* False once the copy has ended. */
static bool play_until(Player *player, unsigned copy, unsigned *next, int64_t tape_time) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    for (; *next < player->items->len; ++*next) {
        const Item *item = &g_array_index(player->items, Item, *next);
        if (item->entry.time > tape_time)
            return true;
        if (item->entry.ring != TAPE_SAMPLE)
            play_record(player, copy, item, ++now);
        else if (item->copy == copy)
            play_sample(player, item, ++now);
    }
    return false;
}

void play(FalseKernel *kernel, const char *tape_path) {
    Player player = {.kernel = kernel,
                     .items = g_array_new(FALSE, FALSE, sizeof(Item)),
                     .n_taped_cpus = g_get_num_processors(),
                     .n_copies = N_REPLAYED_CPUS / g_get_num_processors(),
                     .pid_numbers = g_new0(uint32_t, BPF_MAX_PIDS),
                     .last_pid = BPF_MAX_PIDS};
    GMappedFile *tape = g_mapped_file_new(tape_path, FALSE, NULL);
    g_assert(tape);
    index_tape(&player, tape);
    unsigned next[N_REPLAYED_CPUS] = {0};
    int64_t lead = clock_now(CLOCK_MONOTONIC) - g_array_index(player.items, Item, 0).entry.time;
    printf("{\"started\": %f}\n", (double)clock_now(CLOCK_REALTIME) / SECOND);
    fflush(stdout);
    for (bool goes_on = true; goes_on; g_usleep(500)) {
        int64_t tape_time = clock_now(CLOCK_MONOTONIC) - lead;
        for (unsigned copy = 0; copy < player.n_copies; copy++)
            goes_on &= play_until(&player, copy, &next[copy],
                                  tape_time - STAGGER * copy / player.n_copies);
    }
    printf("{\"samples\": %" PRIu64 ", \"lost_samples\": %" PRIu64 ", \"records\": %" PRIu64
           ", \"lost_records\": %" PRIu64 ", \"ring_bytes\": %zu}\n",
           player.n_samples, player.lost_samples, player.n_records, player.lost_records,
           kernel->samples.size + N_REPLAYED_CPUS * (kernel->cpus[0].ring.size + getpagesize()));
    fflush(stdout);
}
