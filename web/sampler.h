/* Asking the sampler, as MESSAGE_CONTROL describes. */
#pragma once

#include "common/channel.h"
#include "common/clock.h"
#include "web/request.h"

#define SAMPLER_PATIENCE (10 * SECOND)

/* `answer` is borrowed. The handler owns `fd`, which is -1 except for a snapshot. */
typedef void (*AnswerHandler)(Request *request, json_t *answer, int fd);

Sampler *sampler_new(Channel *channel);
void sampler_on_message(Sampler *sampler, const Message *message);

/* Takes `question` and returns its id. The handler, which may be NULL, is called exactly once and
 * later: with a refusal if the sampler has not answered within `patience`. */
uint32_t sampler_ask(Sampler *sampler, json_t *question, int64_t patience, AnswerHandler handler,
                     Request *request);

/* For "flush" and "status": callers at the same moment share one question, and an answer that is
 * younger than `max_age` is given again, at once. */
void sampler_flush(Request *request, int64_t max_age, AnswerHandler handler);
void sampler_status(Request *request, int64_t max_age, AnswerHandler handler);
void sampler_forget_status(Sampler *sampler);
