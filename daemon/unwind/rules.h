/* The sampler's side of the rules worker: asks it in batches, caches its answers, and replaces it
 * when it crashes or hangs. */
#pragma once

#include "common/helper.h"
#include "daemon/process/file.h"

/* `on_answers` is called when samples that wait for the worker may be able to go on. */
Rules *rules_new(sd_event *loop, Files *files, uid_t uid, gid_t gid,
                 void (*on_answers)(void *userdata), void *userdata);
void rules_free(Rules *rules);
int rules_start(Rules *rules, GError **error);
pid_t rules_worker_pid(const Rules *rules);

/* These take the descriptor. */
void rules_open(Rules *rules, File *file, int fd);
void rules_add_debug(Rules *rules, File *file, int fd);
void rules_close(Rules *rules, File *file);

/* The rule for a frame of a ready file that goes on at `offset`. If the worker must be asked first,
 * gives NULL and the question. */
const Rule *rules_find(Rules *rules, const File *file, uint64_t offset, bool after_call,
                       uint64_t *ret_question);
void rules_add_question(Rules *rules, File *file, uint64_t question);
void rules_send_questions(Rules *rules);
void rules_empty_cache(Rules *rules);
/* The file is not expected back. */
void rules_forget(Rules *rules, const File *file);

/* NULL until the worker has answered. A ready file is always asked for the same names, which end
 * with NULL. */
const RulesSymbols *rules_find_symbols(Rules *rules, File *file, const char *const *names);
/* Where they are in a process that has the file's code at `offset` mapped at `start`. */
void rules_symbols_place(const RulesSymbols *found, uint64_t start, uint64_t offset,
                         Word *ret_addresses, Word *ret_sizes);

/* For requests that are about no mapped file. Takes the descriptor. `done` is called once, with
 * NULL if the worker is lost. */
typedef void (*RulesAnswered)(const Message *reply, void *userdata);
void rules_ask(Rules *rules, Message message, RulesAnswered done, void *userdata);
void rules_tell(Rules *rules, RulesMessage type, uint32_t id);

bool rules_are_awaited(const Rules *rules);
/* When the worker last had a request to answer, by the monotonic clock. */
int64_t rules_worked_at(const Rules *rules);

/* Replaces a worker that hangs. To be called about once a second. */
void rules_check_deadline(Rules *rules);
