#include "daemon/unwind/rules.h"

#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "daemon/unwind/rule_cache.h"

#define WORKER_DEADLINE (3 * SECOND)
/* For one that is not blocked, but short of CPU time on a slow or crowded machine. */
#define BUSY_WORKER_DEADLINE (30 * SECOND)
enum { MAX_QUESTIONS_PER_REQUEST = 256, MAX_REPLY = 32 << 20, LEAST_FORGOTTEN = 8192 };

typedef struct {
    File *file;
    uint64_t key, question;
} Question;

typedef struct {
    RulesMessage type;
    File *file;
    unsigned n_questions;
    RulesAnswered done; /* With no file. */
    void *userdata;
    Question questions[];
} Request;

struct Rules {
    sd_event *loop;
    Files *files;
    RuleCache *cache;
    Helper worker;
    uid_t uid;
    gid_t gid;
    GQueue requests;               /* Sent and not answered, oldest first. */
    int64_t waiting_since;         /* For the oldest. */
    uint64_t n_asked, n_forgotten; /* Questions since the cache was emptied. */
    GArray *unsent;                /* Of Question. */
    void (*on_answers)(void *userdata);
    void *userdata;
};

Rules *rules_new(sd_event *loop, Files *files, uid_t uid, gid_t gid,
                 void (*on_answers)(void *userdata), void *userdata) {
    Rules *rules = g_new(Rules, 1);
    *rules = (Rules){.loop = loop,
                     .files = files,
                     .cache = rule_cache_new(),
                     .uid = uid,
                     .gid = gid,
                     .unsent = g_array_new(FALSE, FALSE, sizeof(Question)),
                     .on_answers = on_answers,
                     .userdata = userdata};
    files_set_rules(files, rules);
    return rules;
}

static void request_free(gpointer data) {
    Request *request = data;
    if (request->type == RULES_FIND_SYMBOLS)
        request->file->awaits_symbols = false;
    if (request->done)
        request->done(NULL, request->userdata);
    file_unref(request->file);
    for (unsigned i = 0; i < request->n_questions; i++)
        file_unref(request->questions[i].file);
    g_free(request);
}

static void stop_worker(Rules *rules, int grace) {
    helper_stop(&rules->worker, grace);
    g_queue_clear_full(&rules->requests, request_free);
    for (unsigned i = 0; i < rules->unsent->len; i++)
        file_unref(g_array_index(rules->unsent, Question, i).file);
    g_array_set_size(rules->unsent, 0);
}

void rules_free(Rules *rules) {
    if (!rules)
        return;
    stop_worker(rules, 200);
    g_array_unref(rules->unsent);
    rule_cache_free(rules->cache);
    g_free(rules);
}

pid_t rules_worker_pid(const Rules *rules) {
    return rules->worker.pid;
}

/* NULL if the request was about no file, or about several: those become suspects. */
static File *find_culprit(const Request *request) {
    File *culprit = request->n_questions > 0 ? request->questions[0].file : request->file;
    for (unsigned i = 0; i < request->n_questions; i++) {
        request->questions[i].file->is_suspect = true;
        culprit = request->questions[i].file == culprit ? culprit : NULL;
    }
    return culprit;
}

static void lose_worker(Rules *rules, bool stalled) {
    const Request *oldest = g_queue_peek_head(&rules->requests);
    files_worker_lost(rules->files, oldest ? find_culprit(oldest) : NULL, stalled);
    stop_worker(rules, 0);
    rule_cache_clear(rules->cache); /* It holds questions that will never be answered. */
    rules->on_answers(rules->userdata);
}

static bool take_reply(Rules *rules, Request *request, const Message *reply) {
    Cursor cursor = {reply->data, reply->size};
    if (request && request->done && reply->type == request->type) {
        RulesAnswered done = request->done;
        request->done = NULL;
        done(reply, request->userdata);
        return true;
    }
    if (!request || reply->type != request->type ||
        (request->type != RULES_ASK && reply->id != request->file->number))
        return false;
    if (request->type == RULES_OPEN) {
        RulesIdentity identity;
        if (!cursor_read(&cursor, &identity))
            return false;
        identity.build_id[sizeof(identity.build_id) - 1] = '\0';
        identity.debuglink[sizeof(identity.debuglink) - 1] = '\0';
        files_identified(rules->files, request->file, &identity);
    }
    if (request->type == RULES_FIND_SYMBOLS) {
        if (reply->size != sizeof(RulesSymbols))
            return false;
        request->file->symbols = g_memdup2(reply->data, reply->size);
    }
    for (unsigned i = 0; i < request->n_questions; i++)
        if (!rule_cache_add(rules->cache, request->questions[i].key, request->questions[i].question,
                            &cursor))
            return false;
    return true;
}

static void on_reply(const Message *reply, void *userdata) {
    Rules *rules = userdata;
    if (reply)
        fd_close_in_background(reply->fd);
    if (!reply || !take_reply(rules, g_queue_peek_head(&rules->requests), reply)) {
        lose_worker(rules, false);
        return;
    }
    request_free(g_queue_pop_head(&rules->requests));
    rules->waiting_since = clock_now(CLOCK_MONOTONIC);
    rules->on_answers(rules->userdata);
}

int rules_start(Rules *rules, GError **error) {
    HelperSpec spec = {.argv = (const char *[]){"profd-worker", "rules", NULL},
                       .max_message = MAX_REPLY,
                       .uid = rules->uid,
                       .gid = rules->gid};
    int r = helper_spawn(&spec, &rules->worker, error);
    if (r >= 0 && (r = channel_attach(rules->worker.channel, rules->loop, on_reply, rules)) < 0) {
        helper_stop(&rules->worker, 0);
        return fail(error, -r, "cannot watch the unwind worker: %s", g_strerror(-r));
    }
    return r;
}

/* Takes the request. */
static void send_request(Rules *rules, Request *request, Message message) {
    if (g_queue_is_empty(&rules->requests))
        rules->waiting_since = clock_now(CLOCK_MONOTONIC);
    g_queue_push_tail(&rules->requests, request);
    channel_send(rules->worker.channel, message);
}

static void send_about_file(Rules *rules, RulesMessage type, File *file, const void *data,
                            size_t size, int fd) {
    Request request = {.type = type, .file = file_ref(file)};
    send_request(rules, g_memdup2(&request, sizeof(request)),
                 (Message){type, file->number, data, size, fd});
}

void rules_open(Rules *rules, File *file, int fd) {
    g_autoptr(GError) error = NULL;
    if (rules->worker.channel || rules_start(rules, &error) == 0) {
        send_about_file(rules, RULES_OPEN, file, NULL, 0, fd);
        return;
    }
    log_error("%s", error->message);
    fd_close_in_background(fd);
    file->state = FILE_GONE;
}

void rules_ask(Rules *rules, Message message, RulesAnswered done, void *userdata) {
    if (!rules->worker.channel && rules_start(rules, NULL) < 0) {
        fd_close_in_background(message.fd);
        done(NULL, userdata);
        return;
    }
    Request request = {.type = message.type, .done = done, .userdata = userdata};
    send_request(rules, g_memdup2(&request, sizeof(request)), message);
}

void rules_tell(Rules *rules, RulesMessage type, uint32_t id) {
    if (rules->worker.channel)
        channel_send(rules->worker.channel, (Message){type, id, NULL, 0, -1});
}

void rules_add_debug(Rules *rules, File *file, int fd) {
    send_about_file(rules, RULES_ADD_DEBUG, file, NULL, 0, fd);
}

void rules_close(Rules *rules, File *file) {
    rules_send_questions(rules);
    channel_send(rules->worker.channel, (Message){RULES_CLOSE, file->number, NULL, 0, -1});
}

static const Rule *find_in_answers(const Rules *rules, const File *file, uint64_t offset,
                                   bool after_call, uint64_t *ret_question) {
    /* A call may be its function's last instruction, so the address after it may be another's. */
    uint64_t within = (offset - after_call) % RULE_ASK_AFTER_CALL;
    unsigned position = within % RULE_WINDOW_SIZE;
    *ret_question = within - position;
    const Rule *rule = rule_cache_find(rules->cache, file->key, *ret_question, position);
    if (!rule || rule->kind != RULE_NONE)
        return rule;
    *ret_question =
        offset % RULE_ASK_AFTER_CALL | RULE_ASK_CODE | (after_call ? RULE_ASK_AFTER_CALL : 0);
    return rule_cache_find(rules->cache, file->key, *ret_question, 0);
}

const Rule *rules_find(Rules *rules, const File *file, uint64_t offset, bool after_call,
                       uint64_t *ret_question) {
    if (offset > INT32_MAX)
        return find_in_answers(rules, file, offset, after_call, ret_question);
    uint32_t place = offset * 2 + after_call;
    RecentRule *recent = rule_cache_recent(rules->cache, file->key_number, place);
    if (recent->key_number == file->key_number && recent->place == place)
        return recent->rule;
    const Rule *rule = find_in_answers(rules, file, offset, after_call, ret_question);
    if (rule)
        *recent = (RecentRule){file->key_number, place, rule};
    return rule;
}

void rules_add_question(Rules *rules, File *file, uint64_t question) {
    if (!rule_cache_claim(rules->cache, file->key, question))
        return;
    g_array_append_vals(rules->unsent, &(Question){file_ref(file), file->key, question}, 1);
    file->n_questions++;
    rules->n_asked++;
}

void rules_empty_cache(Rules *rules) {
    rule_cache_clear(rules->cache);
    rules->n_asked = rules->n_forgotten = 0;
}

/* The cache drops no single answer. Starting again once half are dead at most doubles the asking.
 */
void rules_forget(Rules *rules, const File *file) {
    rules->n_forgotten += file->n_questions;
    if (rules->n_forgotten < MAX(LEAST_FORGOTTEN, rules->n_asked / 2))
        return;
    log_debug("emptying %zu bytes of rules, mostly of files that are gone",
              rule_cache_bytes(rules->cache));
    rules_empty_cache(rules);
}

/* Each message costs more than its answers, so files share one. But the blame for a worker that is
 * lost must fall on one file, and so a file that may stall or has been suspected goes alone. */
static uint32_t party_of(const File *file) {
    return file->is_lasting && !file->is_suspect ? 0 : file->number;
}

static int compare_questions(gconstpointer left, gconstpointer right) {
    const Question *a = left, *b = right;
    if (party_of(a->file) != party_of(b->file))
        return party_of(a->file) < party_of(b->file) ? -1 : 1;
    return (a->question > b->question) - (a->question < b->question);
}

/* Takes the questions' references. */
static void send_questions(Rules *rules, const Question *questions, unsigned count) {
    Request *request = g_malloc(sizeof(Request) + count * sizeof(Question));
    *request = (Request){.type = RULES_ASK, .n_questions = count};
    RulesQuestion sent[MAX_QUESTIONS_PER_REQUEST];
    for (unsigned i = 0; i < count; i++) {
        request->questions[i] = questions[i];
        sent[i] = (RulesQuestion){questions[i].file->number, questions[i].question};
    }
    send_request(rules, request, (Message){RULES_ASK, 0, sent, count * sizeof(*sent), -1});
}

void rules_send_questions(Rules *rules) {
    g_array_sort(rules->unsent, compare_questions);
    const Question *questions = (const void *)rules->unsent->data;
    for (unsigned first = 0, next = 1; first < rules->unsent->len; next++)
        if (next == rules->unsent->len || next - first == MAX_QUESTIONS_PER_REQUEST ||
            party_of(questions[next].file) != party_of(questions[first].file)) {
            send_questions(rules, questions + first, next - first);
            first = next;
        }
    g_array_set_size(rules->unsent, 0);
}

const RulesSymbols *rules_find_symbols(Rules *rules, File *file, const char *const *names) {
    if (file->symbols || file->awaits_symbols)
        return file->symbols;
    g_autoptr(GString) list = g_string_new(NULL);
    for (; names && *names; names++)
        g_string_append_len(list, *names, (gssize)strlen(*names) + 1);
    file->awaits_symbols = true;
    send_about_file(rules, RULES_FIND_SYMBOLS, file, list->str, list->len, -1);
    return NULL;
}

void rules_symbols_place(const RulesSymbols *found, uint64_t start, uint64_t offset,
                         Word *ret_addresses, Word *ret_sizes) {
    const RulesSegment *code = found->code;
    while (code < found->code + RULES_MAX_SEGMENTS - 1 && offset >= code->end_offset)
        code++;
    uint64_t bias = start - offset + code->offset - code->address;
    for (size_t i = 0; i < RULES_MAX_SYMBOLS; i++) {
        ret_addresses[i] = found->symbols[i].address ? found->symbols[i].address + bias : 0;
        ret_sizes[i] = found->symbols[i].size;
    }
}

bool rules_are_awaited(const Rules *rules) {
    return rules->requests.length > 0;
}

int64_t rules_worked_at(const Rules *rules) {
    return rules_are_awaited(rules) ? clock_now(CLOCK_MONOTONIC) : rules->waiting_since;
}

static bool is_merely_slow(const Rules *rules) {
    ProcStat stat;
    return clock_now(CLOCK_MONOTONIC) - rules->waiting_since < BUSY_WORKER_DEADLINE &&
           proc_stat(rules->worker.pid, &stat) && stat.is_runnable;
}

void rules_check_deadline(Rules *rules) {
    if (g_queue_is_empty(&rules->requests) ||
        clock_now(CLOCK_MONOTONIC) - rules->waiting_since < WORKER_DEADLINE)
        return;
    /* It may be the sampler that was held up, with the answer waiting for it. */
    Message reply;
    int r = channel_receive(rules->worker.channel, 0, &reply);
    if (r > 0)
        on_reply(&reply, rules);
    else if (r < 0 || !is_merely_slow(rules))
        lose_worker(rules, r == 0);
}
