#include "daemon/flushes.h"

#define LEAST_INTERVAL SECOND
/* With the keeper stuck, an answer from what is stored is better than none. */
#define LONGEST_WAIT (15 * SECOND)

typedef struct {
    Caller caller;
    uint64_t bucket; /* UINT64_MAX until the flush that it waits for has been made. */
    int64_t end, since;
} Waiter;

struct Flushes {
    GQueue waiters;
    int64_t last;
    sd_event_source *timer;
};

Flushes *flushes_new(void) {
    return g_new0(Flushes, 1);
}

void flushes_forget(Daemon *daemon) {
    g_queue_clear_full(&daemon->flushes->waiters, g_free);
    daemon->flushes->timer = sd_event_source_disable_unref(daemon->flushes->timer);
}

void flushes_free(Flushes *flushes) {
    g_free(flushes);
}

void flushes_on_committed(void *userdata) {
    Daemon *daemon = userdata;
    GQueue *waiters = &daemon->flushes->waiters;
    for (const Waiter *first; (first = g_queue_peek_head(waiters));) {
        if (first->bucket > sampler_counts(daemon->sampler).committed_bucket &&
            clock_now(CLOCK_MONOTONIC) - first->since < LONGEST_WAIT)
            return;
        json_auto_t *storage = keeper_link_status(sampler_keeper(daemon->sampler));
        daemon_answer(daemon, first->caller,
                      json_pack("{s:I, s:I}", "number",
                                json_integer_value(json_object_get(storage, "number")), "end",
                                (json_int_t)first->end),
                      -1);
        g_free(g_queue_pop_head(waiters));
    }
}

static int advance(sd_event_source *source, uint64_t time, void *userdata) {
    Daemon *daemon = userdata;
    Flushes *flushes = daemon->flushes;
    const Waiter *last = g_queue_peek_tail(&flushes->waiters);
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (last && last->bucket == UINT64_MAX && now >= flushes->last + LEAST_INTERVAL) {
        flushes->last = now;
        uint64_t bucket = sampler_flush(daemon->sampler);
        for (GList *each = flushes->waiters.head; each; each = each->next) {
            Waiter *waiter = each->data;
            if (waiter->bucket != UINT64_MAX)
                continue;
            waiter->bucket = bucket;
            waiter->end = sampler_counts(daemon->sampler).closed_end;
        }
    }
    flushes_on_committed(daemon);
    flushes->timer = sd_event_source_disable_unref(flushes->timer);
    int64_t next = flushes->last + LEAST_INTERVAL > now ? flushes->last : now;
    if (!g_queue_is_empty(&flushes->waiters))
        sd_event_add_time(daemon->loop, &flushes->timer, CLOCK_MONOTONIC,
                          (next + LEAST_INTERVAL) / MICROSECOND + 1, 1, advance, daemon);
    return 0;
}

void flushes_request(Daemon *daemon, Caller caller) {
    Waiter waiter = {caller, UINT64_MAX, 0, clock_now(CLOCK_MONOTONIC)};
    g_queue_push_tail(&daemon->flushes->waiters, g_memdup2(&waiter, sizeof(waiter)));
    advance(NULL, 0, daemon);
}
