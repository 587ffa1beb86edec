/* A helper that is configured, says when it is ready, and is started again if it dies. */
#pragma once

#include "common/config.h"
#include "common/helper.h"

typedef struct {
    sd_event *loop;
    const char *name;
    const Config *const *config; /* Its owner may replace it. */
    int (*spawn)(Helper *ret, void *userdata, GError **error);
    void (*on_ready)(void *userdata);
    void (*on_message)(const Message *message, void *userdata);
    void (*on_lost)(void *userdata);
    void *userdata;

    Helper helper;
    bool is_ready;
    char *failure; /* Why it last could not start. */
    int64_t started_at, delay;
    sd_event_source *restart;
} Supervised;

int supervised_start(Supervised *supervised, GError **error);
/* These two block, and are for profd's own start. */
int supervised_start_and_wait(Supervised *supervised, GError **error);
int supervised_await_ready(Supervised *supervised, GError **error);
void supervised_configure(Supervised *supervised);

/* Dropped, with its descriptor, unless the helper is ready. */
void supervised_send(Supervised *supervised, Message message);

/* Ends it shortly, once it has passed on what it was last told, and starts another. */
void supervised_replace(Supervised *supervised);

/* Gives helper_stop()'s result. */
int supervised_stop(Supervised *supervised, int grace);
