/* Writes the history of a busy 64-CPU host, for history.py: as a profd database, as a plain table
 * with a row for each stack of each hour, and perhaps as one folded file for each hour.
 *
 *     generate_history DIRECTORY END_SECONDS DAYS STACKS [tiers] [folded]
 *
 * With "tiers", the last days have 10 s and 1 m buckets, as the default retention leaves them. */
#include <math.h>
#include <sqlite3.h>
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "storage/writer.h"

enum { N_CPUS = 64, BUSY_CPUS = 52, RATE = 19, N_PROGRAMS = 24, PROCESSES_PER_PROGRAM = 4 };
enum { STACKS_PER_FUNCTION = 2, CALL_SITES = 3 };

typedef struct {
    uint32_t process, node;
    double share;
    uint64_t count_this_hour;
    char *folded;
} Stack;

static uint64_t random_state = 1;

static double uniform(void) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (double)(random_state >> 11) / 0x1p53;
}

static uint32_t below(uint32_t limit) {
    return (uint32_t)(uniform() * limit);
}

static void check(bool ok, const char *what) {
    if (!ok) {
        fprintf(stderr, "generate_history: %s\n", what);
        exit(1);
    }
}

static uint32_t add_frame(Chunk *chunk, uint32_t program, uint32_t function) {
    uint64_t start = 0x1000 + (uint64_t)function * 0x200;
    uint32_t frame = chunk_add_frame(chunk, program, start + 5 * below(CALL_SITES));
    g_autofree char *name = g_strdup_printf("service%u::Component%u<std::string>::handle_%x",
                                            program, function / 16, function * 2654435761u);
    if (chunk_frame(chunk, frame)->naming == NAMING_PENDING)
        chunk_name_frame(chunk, frame, NAMING_SYMBOL, start,
                         &(ChunkSource){.name = chunk_add_text(chunk, name)}, 1);
    return frame;
}

static void add_programs(Chunk *chunk) {
    table_intern(&chunk->events, &(ChunkEvent){.name = chunk_add_text(chunk, "cpu-clock"),
                                               .period = SECOND / RATE});
    for (uint32_t i = 0; i < N_PROGRAMS; i++) {
        g_autofree char *path = g_strdup_printf("/usr/bin/service%u", i);
        StringId exe = chunk_add_text(chunk, path),
                 comm = chunk_add_text(chunk, strrchr(path, '/') + 1);
        table_intern(&chunk->images, &(ChunkImage){i + 1, IMAGE_NATIVE, exe, 0, 0});
        for (uint32_t j = 0; j < PROCESSES_PER_PROGRAM; j++) {
            uint32_t pid = 1000 + chunk->processes.length;
            table_intern(&chunk->processes,
                         &(ChunkProcess){.key = pid, .pid = pid, .comm = comm, .exe = exe});
        }
    }
}

static void append_frames(const Chunk *chunk, uint32_t node, GString *text) {
    if (node == CHUNK_NO_NODE)
        return;
    append_frames(chunk, chunk_node(chunk, node)->parent, text);
    const ChunkFrame *frame = chunk_frame(chunk, chunk_node(chunk, node)->frame);
    g_string_append_printf(text, ";%s",
                           chunk_text(chunk, chunk_source(chunk, frame->first_source)->name));
}

/* Each stack branches off an earlier one of its program, and their shares follow Zipf's law. */
static Stack *make_stacks(Chunk *chunk, uint32_t n_stacks) {
    Stack *stacks = g_new0(Stack, n_stacks);
    uint32_t n_functions = n_stacks / N_PROGRAMS / STACKS_PER_FUNCTION + 1;
    for (uint32_t i = 0; i < n_stacks; i++) {
        uint32_t program = i % N_PROGRAMS, node = CHUNK_NO_NODE, n_new = 12;
        if (i >= N_PROGRAMS) {
            node = stacks[below(i / N_PROGRAMS) * N_PROGRAMS + program].node;
            for (uint32_t up = below(4); up > 0 && chunk_node(chunk, node)->parent != CHUNK_NO_NODE;
                 up--)
                node = chunk_node(chunk, node)->parent;
            n_new = 1 + below(5);
        }
        while (n_new-- > 0)
            node = chunk_add_node(chunk, node, add_frame(chunk, program, below(n_functions)));
        uint32_t process = program * PROCESSES_PER_PROGRAM + below(PROCESSES_PER_PROGRAM);
        GString *text = g_string_new(chunk_text(chunk, chunk_process(chunk, process)->comm));
        append_frames(chunk, node, text);
        stacks[i] = (Stack){process, node, 1 / (i + 1.0) / (log(n_stacks) + 0.58), 0,
                            g_string_free(text, FALSE)};
    }
    return stacks;
}

static void sample(Chunk *chunk, Stack *stacks, uint32_t n_stacks, int64_t start, int64_t length) {
    chunk->span = (ChunkSpan){start, start + length, .boot_key = 1, .n_cpus = N_CPUS};
    table_clear(&chunk->samples);
    double n_samples = (double)length / SECOND * RATE * BUSY_CPUS;
    for (uint32_t i = 0; i < n_stacks; i++) {
        double mean = stacks[i].share * n_samples;
        uint32_t count = (uint32_t)(mean * (0.7 + 0.6 * uniform()) + uniform());
        stacks[i].count_this_hour += count;
        if (count > 0)
            chunk_add_sample(chunk, &(ChunkSample){stacks[i].process, stacks[i].node,
                                                   chunk_process(chunk, stacks[i].process)->comm,
                                                   .count = count,
                                                   .weight = (uint64_t)count * (SECOND / RATE)});
    }
}

static void end_hour(Stack *stacks, uint32_t n_stacks, int64_t hour, sqlite3_stmt *insert,
                     FILE *folded) {
    for (uint32_t i = 0; i < n_stacks; i++) {
        if (stacks[i].count_this_hour == 0)
            continue;
        sqlite3_bind_int64(insert, 1, hour / SECOND);
        sqlite3_bind_int64(insert, 2, i);
        sqlite3_bind_int64(insert, 3, (sqlite3_int64)stacks[i].count_this_hour);
        check(sqlite3_step(insert) == SQLITE_DONE, "cannot write the plain table");
        sqlite3_reset(insert);
        if (folded)
            fprintf(folded, "%s %" G_GUINT64_FORMAT "\n", stacks[i].folded,
                    stacks[i].count_this_hour);
        stacks[i].count_this_hour = 0;
    }
    check(!folded || fclose(folded) == 0, "cannot write a folded file");
}

static sqlite3_stmt *open_plain(void) {
    sqlite3 *plain;
    sqlite3_stmt *insert;
    sqlite3_open("plain.db", &plain);
    sqlite3_exec(
        plain,
        "PRAGMA synchronous = OFF; BEGIN; CREATE TABLE hourly(hour INT, stack INT, count INT,"
        " PRIMARY KEY(hour, stack)) WITHOUT ROWID",
        NULL, NULL, NULL);
    check(sqlite3_prepare_v2(plain, "INSERT INTO hourly VALUES(?, ?, ?)", -1, &insert, NULL) ==
              SQLITE_OK,
          sqlite3_errmsg(plain));
    return insert;
}

static void check_store(int result, GError *const *error) {
    check(result >= 0, result < 0 ? (*error)->message : "");
}

int main(int argc, char **argv) {
    check(argc >= 5 && chdir(argv[1]) == 0,
          "see the comment at the top of the source for its usage");
    int64_t end = g_ascii_strtoll(argv[2], NULL, 10) * SECOND,
            days = g_ascii_strtoll(argv[3], NULL, 10);
    uint32_t n_stacks = (uint32_t)g_ascii_strtoull(argv[4], NULL, 10);
    bool tiers = g_strv_contains((const char *const *)argv, "tiers");
    bool folded = g_strv_contains((const char *const *)argv, "folded");

    g_autoptr(Chunk) chunk = chunk_new();
    add_programs(chunk);
    Stack *stacks = make_stacks(chunk, n_stacks);
    sqlite3_stmt *insert = open_plain();
    g_autoptr(StoreWriter) writer = NULL;
    GError *error = NULL;
    check_store(store_writer_open("profd.db", STORE_IMPORT, &writer, &error), &error);
    for (int64_t hour = end - days * DAY; hour < end; hour += HOUR) {
        int64_t age = end - hour;
        int64_t length = !tiers || age > 14 * DAY ? HOUR : age > 2 * DAY ? MINUTE : 10 * SECOND;
        for (int64_t start = hour; start < hour + HOUR; start += length) {
            sample(chunk, stacks, n_stacks, start, length);
            check_store(store_writer_add(writer, chunk, &error), &error);
        }
        g_autofree char *name = g_strdup_printf("%" G_GINT64_FORMAT ".folded", hour / SECOND);
        end_hour(stacks, n_stacks, hour, insert, folded ? fopen(name, "w") : NULL);
    }
    check_store(store_writer_finish(writer, &error), &error);

    sqlite3 *plain = sqlite3_db_handle(insert);
    sqlite3_finalize(insert);
    check(sqlite3_exec(plain, "COMMIT", NULL, NULL, NULL) == SQLITE_OK,
          "cannot write the plain table");
    sqlite3_close(plain);
    for (uint32_t i = 0; i < n_stacks; i++)
        g_free(stacks[i].folded);
    g_free(stacks);
    return 0;
}
