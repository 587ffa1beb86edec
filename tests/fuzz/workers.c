/* The two workers on users' files. A worker runs on this thread:
 * the client's turn comes each time that it has sent something. */
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/fd.h"
#include "ctl/probe.h"
#include "daemon/runtime/code_list.h"
#include "daemon/runtime/code_names.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/symbols/names_protocol.h"
#include "daemon/symbols/names_worker.h"
#include "daemon/unwind/code_rules.h"
#include "daemon/unwind/rule_cache.h"
#include "daemon/unwind/rules_worker.h"
#include "profile/chunk.h"
#include "tests/fuzz/foreign_code.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_MESSAGE = 64 << 20, N_OFFSETS = 40, N_WINDOWS = 4 };

typedef struct Client Client;
struct Client {
    ChannelWatch watch;
    Channel *channel;
    /* First with NULL. Gives false to hang up. */
    bool (*on_message)(Client *client, const Message *message);
    Cursor file;
    int file_fd, companion_fd;
    uint64_t offsets[N_OFFSETS]; /* Spread over the file's code. */
    unsigned turn;
    bool is_content;
};

static void take_turn(ChannelWatch *watch, bool unused) {
    Client *client = (Client *)watch;
    for (Message message; channel_receive(client->channel, 0, &message) > 0;)
        if (!client->on_message(client, &message))
            shutdown(channel_fd(client->channel), SHUT_WR);
}

static void detach(ChannelWatch *watch) {
}

static void find_offsets(Client *client) {
    g_autoptr(ElfFile) file = NULL;
    GElf_Shdr code;
    if (elf_file_open(fuzz_file(client->file), &file) < 0 ||
        !elf_file_section(file, ".text", &code))
        code = (GElf_Shdr){.sh_size = client->file.left};
    /* From a little before, where the stubs of calls to libraries are. */
    for (unsigned i = 0; i < N_OFFSETS; i++)
        client->offsets[i] = code.sh_offset - 32 + i * MAX((code.sh_size + 64) / N_OFFSETS, 1);
}

static bool converse(int (*serve)(Channel *), bool (*on_message)(Client *, const Message *),
                     Cursor input) {
    int pair[2];
    g_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    g_autoptr(Channel) ours = channel_new(pair[0], MAX_MESSAGE);
    Client client = {{take_turn, detach}, ours, on_message, .file = fuzz_part(&input)};
    auto_fd file = client.file_fd = fuzz_file(client.file);
    auto_fd companion = client.companion_fd = input.left ? fuzz_file(input) : -1;
    find_offsets(&client);
    g_autoptr(Channel) workers = channel_new(pair[1], MAX_MESSAGE);
    channel_set_watch(workers, &client.watch);
    on_message(&client, NULL);
    g_assert(serve(workers) == 0);
    return client.is_content;
}

static bool tell(const Client *client, uint32_t type, const void *data, size_t size, int fd) {
    return channel_send(client->channel, (Message){type, 1, data, size, fd}) >= 0;
}

/* The padding of an ELF header chooses the worker's pace. */
static bool ask_names(const Client *client, NamesMessage type) {
    uint8_t choice = client->file.left > EI_NIDENT ? client->file.at[EI_NIDENT - 1] : 0;
    NamesRequest request = {16 << 20,
                            16 << 20,
                            choice & 4 ? MILLISECOND : MINUTE,
                            STAGE_DWARF,
                            .long_lived = choice & 1,
                            .has_image = true};
    g_autoptr(Chunk) chunk = chunk_new();
    table_intern(&chunk->images, &(ChunkImage){1, choice & 2 ? IMAGE_KERNEL : IMAGE_NATIVE,
                                               chunk_add_text(chunk, "/bin/program"), 0, 0});
    for (unsigned i = 0; i < N_OFFSETS; i++)
        chunk_add_frame(chunk, 0, choice & 2 ? 8 * i : client->offsets[i] + client->turn);
    g_autoptr(GBytes) encoded = chunk_encode(chunk);
    g_autoptr(GByteArray) bytes = g_bytes_unref_to_array(g_steal_pointer(&encoded));
    g_byte_array_prepend(bytes, (const void *)&request, sizeof(request));
    return tell(client, type, bytes->data, bytes->len, -1);
}

static bool on_names(Client *client, const Message *message) {
    static const NamesMessage script[] = {NAMES_DESCRIBE, NAMES_SETTLE, NAMES_RECALL,
                                          NAMES_DESCRIBE, NAMES_IDENTIFY};
    if (message && message->type == NAMES_WANT) {
        const NamesWant *want = message->data;
        int file = want->kind == WANT_IMAGE ? client->file_fd : client->companion_fd;
        return tell(client, NAMES_FILE, NULL, 0, want->attempt ? -1 : dup(file));
    }
    if (message && message->type != NAMES_DONE)
        return true;
    g_autoptr(Chunk) reply = NULL;
    g_assert(!message || chunk_decode(message->data, message->size, &reply) == 0);
    for (uint32_t i = 0; reply && i < reply->frames.length; i++)
        client->is_content |= chunk_frame(reply, i)->naming == NAMING_DEBUG_INFO;
    return client->turn < G_N_ELEMENTS(script) && ask_names(client, script[client->turn++]);
}

/* An ELF file, and its debug file. */
static bool run_names(Cursor input) {
    return converse(names_serve, on_names, input);
}

/* The sampler would take a reply that it cannot read for a crash. */
static void check_rules(Client *client, const Message *reply) {
    RuleCache *cache = rule_cache_new();
    Cursor answers = {reply->data, reply->size};
    for (uint64_t question = 0; answers.left > 0; question++) {
        g_assert(rule_cache_add(cache, 1, question, &answers));
        for (unsigned at = 0; question < N_WINDOWS && at < RULE_WINDOW_SIZE; at += 16)
            client->is_content |= rule_cache_find(cache, 1, question, at)->kind == RULE_STEP;
    }
    rule_cache_free(cache);
}

static bool on_rules(Client *client, const Message *message) {
    static const char names[] = "_PyRuntime\0gHotSpotVMStructs";
    if (!message)
        return tell(client, RULES_OPEN, NULL, 0, dup(client->file_fd));
    if (message->type == RULES_OPEN)
        return ((const RulesIdentity *)message->data)->error == 0 &&
               tell(client, RULES_ADD_DEBUG, NULL, 0, dup(client->companion_fd));
    if (message->type == RULES_ADD_DEBUG)
        return tell(client, RULES_FIND_SYMBOLS, names, sizeof(names), -1);
    if (message->type == RULES_ASK) {
        check_rules(client, message);
        return false;
    }
    RulesQuestion questions[N_WINDOWS + N_OFFSETS / 4];
    uint64_t first = client->offsets[0] % (RULE_ASK_AFTER_CALL / 2) / RULE_WINDOW_SIZE;
    for (unsigned i = 0; i < N_WINDOWS; i++)
        questions[i] = (RulesQuestion){1, (first + i) * RULE_WINDOW_SIZE};
    for (unsigned i = 0; i < N_OFFSETS / 4; i++)
        questions[N_WINDOWS + i] =
            (RulesQuestion){1, client->offsets[4 * i] % RULE_ASK_AFTER_CALL | RULE_ASK_CODE |
                                   (i % 2 ? RULE_ASK_AFTER_CALL : 0)};
    return tell(client, RULES_ASK, questions, sizeof(questions), -1);
}

static bool run_rules(Cursor input) {
    return converse(rules_serve, on_rules, input);
}

static bool run_go(Cursor input) {
    bool has_names = run_names(input);
    return run_rules(input) && has_names;
}

/* The bytes of x86-64, AArch64 and 32-bit ARM code. The last must be in an ELF file, with its
 * .ARM.exidx. */
static bool run_instructions(Cursor input) {
    Client client = {.file = input};
    find_offsets(&client);
    bool has_rule = false;
    for (unsigned i = 0; i < N_OFFSETS; i++) {
        uint64_t offset = client.offsets[i];
        if (offset >= input.left)
            continue;
        Rule rule;
        code_follows_system_call(input.at, input.left, offset);
        code_rule(input.at, input.left, offset, i % 2, &rule);
        aarch64_has_rule(input, offset & ~3U, i % 2);
        has_rule |= arm_has_rule(input, offset & ~1U, i % 2);
    }
    return has_rule;
}

static void count_site(const ProbeSite *site, void *n_characters) {
    *(size_t *)n_characters += strlen(site->name);
}

static bool run_probes(Cursor input) {
    auto_fd fd = fuzz_file(input);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    GError *error = NULL;
    size_t n_characters = 0;
    return fuzz_succeeded(probe_each_site(path, count_site, &n_characters, &error), &error) &&
           n_characters > 0;
}

/* A perf map or a jitdump file, and what is then appended to it. */
static bool run_code_list(Cursor input) {
    struct {
        CodeListRequest head;
        CodeListQuestion addresses[N_OFFSETS];
    } question = {{.is_jitdump = input.left > 0 && *input.at == 'D',
                   .least_size = 64,
                   .most_size = CODE_LIST_WHOLE},
                  {{0}}};
    for (unsigned i = 0; i < N_OFFSETS; i++)
        question.addresses[i] = (CodeListQuestion){0x1000 + 0x20 * i, i};
    g_autoptr(GHashTable) lists = code_lists_new();
    int fd = fuzz_file((Cursor){0});
    bool has_name = false;
    for (int given = fd; input.left > 0; given = -1) {
        Cursor more = fuzz_part(&input);
        g_assert(write(fd, more.at, more.left) == (ssize_t)more.left);
        g_autoptr(GByteArray) out = g_byte_array_new();
        code_lists_answer(lists, &(Message){RULES_NAME_CODE, 1, &question, sizeof(question), given},
                          out);
        Cursor names = {out->data + sizeof(CodeListReply), out->len - sizeof(CodeListReply)};
        g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL);
        for (CodeListAnswer answer; cursor_read(&names, &answer);) {
            if (!g_hash_table_add(places, GUINT_TO_POINTER(answer.place)))
                continue;
            const char *name = cursor_string(&names);
            g_assert(name);
            has_name |= *name;
            for (int is_dotnet = 0; *name && is_dotnet < 2; is_dotnet++)
                named_frame_unref(code_name_to_frame(name, is_dotnet));
        }
    }
    if (g_hash_table_size(lists) == 0)
        close(fd);
    return has_name;
}

const Target worker_targets[] = {
    {"elf-names", run_names},
    {"elf-rules", run_rules},
    {"gopclntab", run_go},
    {"instructions", run_instructions},
    {"probes", run_probes},
    {"code-list", run_code_list},
    {0},
};
