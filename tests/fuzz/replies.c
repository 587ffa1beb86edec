/* The workers' clients, on any replies: a worker that a file has taken over may send those. */
#include <sys/socket.h>

#include "common/fd.h"
#include "daemon/symbols/namer.h"
#include "daemon/unwind/rules.h"
#include "tests/fuzz/fuzz.h"

static int open_any(void *unused, const NamerImage *image, NamesWant want, const char *text) {
    return fuzz_file((Cursor){0});
}

static void on_refused(void *unused, const NamerImage *image, WantKind want, const char *reason) {
}

/* Each part is a message: its type, its id and its body. */
static GByteArray *as_helper_output(Cursor input) {
    GByteArray *output = surroundings.helper_output = g_byte_array_new();
    while (input.left > 0) {
        Cursor part = fuzz_part(&input);
        uint32_t header[3] = {fuzz_byte(&part)};
        header[1] = fuzz_byte(&part);
        header[2] = part.left;
        g_byte_array_append(output, (const void *)header, sizeof(header));
        g_byte_array_append(output, part.at, part.left);
    }
    return output;
}

static void append_message(GString *seed, uint8_t type, uint8_t id, const void *body, size_t size) {
    g_string_append_len(g_string_append_c(g_string_append_c(seed, (char)type), (char)id), body,
                        (gssize)size);
    g_string_append(seed, FUZZ_SEPARATOR);
}

static void on_answers(void *unused) {
}

/* Those to the opening of a file, a search for symbols, and a question. */
static bool run_rules_reply(Cursor input) {
    g_autoptr(GByteArray) output = as_helper_output(input);
    sd_event *loop;
    g_assert(sd_event_new(&loop) >= 0);
    Files *files = files_new(NULL, "/nonexistent");
    Rules *rules = rules_new(loop, files, 0, 0, on_answers, NULL);
    File *file = files_get(files, &(FileId){1, 1, 1, "/nonexistent/program"});
    file->number = 1;
    file->state = FILE_OPENING;
    rules_open(rules, file, fuzz_file((Cursor){0}));
    rules_find_symbols(rules, file, (const char *[]){"main", NULL});
    rules_add_question(rules, file, 0);
    rules_send_questions(rules);
    bool has_symbols = false;
    Word addresses[RULES_MAX_SYMBOLS], sizes[RULES_MAX_SYMBOLS];
    while (sd_event_run(loop, 0) > 0) {
        has_symbols |= file->symbols != NULL;
        if (file->symbols)
            rules_symbols_place(file->symbols, 0x400000, 0x1000, addresses, sizes);
    }
    file_unref(file);
    rules_free(rules);
    files_free(files);
    sd_event_unref(loop);
    return has_symbols;
}

static void write_rules_reply(void) {
    g_autoptr(GString) seed = g_string_new(NULL);
    RulesIdentity identity = {0, true, TRAIT_PYTHON, "abcdef", "program.debug"};
    append_message(seed, RULES_OPEN, 1, &identity, sizeof(identity));
    append_message(seed, RULES_FIND_SYMBOLS, 1, &(RulesSymbols){{{0x1010, 8}}, {{0, 0x2000, 0}}},
                   sizeof(RulesSymbols));
    uint8_t rows[sizeof(uint32_t) + sizeof(uint16_t) + RULE_HEAD_SIZE] = {1};
    append_message(seed, RULES_ASK, 0, rows, sizeof(rows));
    fuzz_write_seed((Cursor){(const uint8_t *)seed->str, seed->len});
}

static bool run_names_reply(Cursor input) {
    g_autoptr(GByteArray) output = as_helper_output(input);
    g_autoptr(Namer) namer = namer_new(NAMER_ALWAYS_ON, (NamerFiles){open_any, on_refused, NULL});
    g_autoptr(Chunk) chunk = chunk_new();
    table_intern(&chunk->images, &(ChunkImage){.key = 1});
    chunk_add_frame(chunk, 0, 0x1004);
    NamerImage image = namer_image(chunk, 0);
    unsigned findings = namer_describe_all(namer, &image, chunk);
    namer_recall(namer, chunk, &(uint32_t){0}, 1);
    g_free(namer_identify(namer, &image, &findings));
    g_autoptr(GBytes) named = chunk_encode(chunk);
    g_autoptr(Chunk) again = NULL;
    g_assert(chunk_decode(g_bytes_get_data(named, NULL), g_bytes_get_size(named), &again) == 0);
    return chunk_frame(chunk, 0)->n_sources > 0;
}

static void write_names_reply(void) {
    g_autoptr(GString) seed = g_string_new(NULL);
    append_message(seed, NAMES_STAGE, STAGE_DEBUG_FILE, "", 0);
    append_message(seed, NAMES_WANT, 0, "\1\0\0\0\0\0\0\0abcdef", sizeof(NamesWant) + 6);
    append_message(seed, NAMES_REFUSED, 1, "not ELF", 7);
    g_autoptr(Chunk) chunk = chunk_new();
    table_intern(&chunk->images, &(ChunkImage){.key = 1});
    ChunkSource source = {.name = chunk_add_text(chunk, "work"), .line = 3};
    chunk_name_frame(chunk, chunk_add_frame(chunk, 0, 0x1004), NAMING_DEBUG_INFO, 0x1000, &source,
                     1);
    g_autoptr(GBytes) named = chunk_encode(chunk);
    for (int i = 0; i < 3; i++)
        append_message(seed, NAMES_DONE, 0, g_bytes_get_data(named, NULL), g_bytes_get_size(named));
    fuzz_write_seed((Cursor){(const uint8_t *)seed->str, seed->len});
}

/* Any bytes on a helper's socket. */
static bool run_channel(Cursor input) {
    int pair[2];
    g_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    g_autoptr(Channel) channel = channel_new(pair[0], 1 << 16);
    auto_fd sender = pair[1];
    bool has_json = false;
    for (int r = 0; r >= 0 && input.left > 0;) {
        Cursor piece = fuzz_part(&input);
        send(sender, piece.at, piece.left, MSG_DONTWAIT);
        for (Message message; (r = channel_receive(channel, 0, &message)) > 0;) {
            g_assert(((const char *)message.data)[message.size] == '\0');
            json_auto_t *value = message_json(&message);
            has_json |= value != NULL;
        }
    }
    return has_json;
}

const Target reply_targets[] = {
    {"rules-reply", run_rules_reply, NULL, write_rules_reply},
    {"names-reply", run_names_reply, NULL, write_names_reply},
    {"channel", run_channel},
    {0},
};
