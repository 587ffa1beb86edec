#include "web/sampler.h"

#include "common/fd.h"
#include "common/messages.h"

typedef struct {
    AnswerHandler handler;
    Request *request;
} Waiter;

typedef struct Question Question;

typedef struct {
    const char *command;
    Question *open;
    json_t *answer;
    int64_t answered;
} Shared;

struct Question {
    Sampler *sampler;
    uint32_t id;
    guint deadline;
    GArray *waiters;
    Shared *shared;
};

struct Sampler {
    Channel *channel;
    uint32_t last_id;
    GHashTable *questions;
    Shared flush, status;
};

Sampler *sampler_new(Channel *channel) {
    Sampler *sampler = g_new(Sampler, 1);
    *sampler = (Sampler){.channel = channel,
                         .questions = g_hash_table_new(NULL, NULL),
                         .flush.command = "flush",
                         .status.command = "status"};
    return sampler;
}

static json_t *refusal(int code, const char *line) {
    return json_pack("{ss si}", "error", line, "errno", code);
}

/* Takes `answer`. */
static void settle(Question *question, json_t *answer, int fd) {
    g_hash_table_remove(question->sampler->questions, GUINT_TO_POINTER(question->id));
    g_clear_handle_id(&question->deadline, g_source_remove);
    Shared *shared = question->shared;
    if (shared) {
        json_decref(shared->answer);
        *shared = (Shared){shared->command, NULL, json_incref(answer), clock_now(CLOCK_BOOTTIME)};
    }
    for (guint i = 0; i < question->waiters->len; i++) {
        const Waiter *waiter = &g_array_index(question->waiters, Waiter, i);
        waiter->handler(waiter->request, answer, g_steal_fd(&fd));
    }
    fd_clear(&fd);
    json_decref(answer);
    g_array_unref(question->waiters);
    g_free(question);
}

static gboolean on_deadline(gpointer data) {
    Question *question = data;
    question->deadline = 0;
    settle(question, refusal(ETIMEDOUT, "the sampler did not answer in time"), -1);
    return G_SOURCE_REMOVE;
}

void sampler_on_message(Sampler *sampler, const Message *message) {
    auto_fd fd = message->fd;
    Question *question = g_hash_table_lookup(sampler->questions, GUINT_TO_POINTER(message->id));
    if (message->type != MESSAGE_CONTROL || !question)
        return;
    json_t *answer = message_json(message);
    settle(question, answer ? answer : refusal(EBADMSG, "the sampler's answer is not JSON"),
           g_steal_fd(&fd));
}

static Question *send_question(Sampler *sampler, json_t *content, int64_t patience) {
    Question *question = g_new(Question, 1);
    *question = (Question){.sampler = sampler,
                           .id = ++sampler->last_id,
                           .deadline = g_timeout_add(patience / MILLISECOND, on_deadline, question),
                           .waiters = g_array_new(FALSE, FALSE, sizeof(Waiter))};
    g_hash_table_insert(sampler->questions, GUINT_TO_POINTER(question->id), question);
    /* What the socket does not take now is sent when the next answer is read. */
    channel_send_json(sampler->channel, MESSAGE_CONTROL, question->id, content, -1);
    return question;
}

uint32_t sampler_ask(Sampler *sampler, json_t *content, int64_t patience, AnswerHandler handler,
                     Request *request) {
    Question *question = send_question(sampler, content, patience);
    if (handler)
        g_array_append_vals(question->waiters, &(Waiter){handler, request}, 1);
    return question->id;
}

static void ask_shared(Shared *shared, Request *request, int64_t max_age, AnswerHandler handler) {
    if (shared->answer && clock_now(CLOCK_BOOTTIME) - shared->answered < max_age) {
        handler(request, shared->answer, -1);
        return;
    }
    if (!shared->open) {
        shared->open =
            send_question(request->server->sampler, json_pack("{ss}", "command", shared->command),
                          SAMPLER_PATIENCE);
        shared->open->shared = shared;
    }
    g_array_append_vals(shared->open->waiters, &(Waiter){handler, request}, 1);
}

void sampler_flush(Request *request, int64_t max_age, AnswerHandler handler) {
    ask_shared(&request->server->sampler->flush, request, max_age, handler);
}

void sampler_status(Request *request, int64_t max_age, AnswerHandler handler) {
    ask_shared(&request->server->sampler->status, request, max_age, handler);
}

void sampler_forget_status(Sampler *sampler) {
    g_clear_pointer(&sampler->status.answer, json_decref);
}
