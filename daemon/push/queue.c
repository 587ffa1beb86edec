#include "daemon/push/queue.h"

#include <sys/random.h>

#include "common/error.h"
#include "common/log.h"

/* These bound the memory that a batch takes. */
enum { MAX_FINE_CHUNKS = 60, MAX_COARSE_SAMPLES = 150000 };

static const char *host_name(const Queue *queue) {
    return queue->config->host_name ?: g_get_host_name();
}

static bool has_new_origin(const Queue *queue) {
    return g_strcmp0(queue->position.host, host_name(queue)) != 0 ||
           g_strcmp0(queue->position.labels, queue->config->labels ?: "") != 0;
}

static void take_origin(Queue *queue) {
    position_clear(&queue->position);
    queue->position.host = g_strdup(host_name(queue));
    queue->position.labels = g_strdup(queue->config->labels ?: "");
}

/* Without its position, what was pushed of a history is unknown, and none of it may go again. A
 * history that took the place of the old one since then is all new, unless it is a backup. */
static int follow_history(Queue *queue, const StoreInfo *info, GError **error) {
    Position *position = &queue->position;
    bool is_same = position->source && position->store_id == (int64_t)info->id;
    if (is_same && position->tiers[FLEET_FINE].sending <= info->last_chunk)
        return 0;
    bool is_new = position->source && !is_same && info->history.start >= position->pushed_until;
    int64_t now = clock_now(CLOCK_REALTIME);
    int64_t done = is_new ? info->first_chunk - 1 : info->last_chunk, source = 0;
    if (getrandom(&source, sizeof(source), 0) < 0)
        return fail_errno(error, "cannot get a random number");
    position_clear(position);
    *position = (Position){.source = source | 1,
                           .store_id = (int64_t)info->id,
                           .tiers = {{done, done}, {done, done}},
                           .pushed_until = now,
                           .lost_chunks = position->lost_chunks};
    take_origin(queue);
    return position_save(queue->position_fd, position, true, error);
}

static int open_history(Queue *queue, StoreReader **ret, StoreInfo *info, GError **error) {
    int r = store_reader_open(queue->db, ret, error);
    if (r < 0 || (r = store_reader_info(*ret, info, error)) < 0)
        return r;
    return follow_history(queue, info, error);
}

int queue_open(Queue *queue, GError **error) {
    position_load(queue->position_fd, &queue->position);
    queue->memory = fleet_memory_new();
    queue->pyroscope.tenant = queue->config->pyroscope_tenant;
    g_autoptr(StoreReader) reader = NULL;
    StoreInfo info;
    return open_history(queue, &reader, &info, error);
}

void queue_clear(Queue *queue) {
    position_clear(&queue->position);
    g_free(queue->memory);
    g_free(queue->refusal);
}

static void give_up(Queue *queue, FleetTier tier, int64_t through, const char *why) {
    Progress *progress = &queue->position.tiers[tier];
    if (tier == FLEET_FINE) {
        queue->position.lost_chunks += through - progress->done;
        if (!queue->refusal)
            log_warning("history is lost to the fleet: %s", why);
        g_free(queue->refusal);
        queue->refusal = g_strdup(why);
    }
    *progress = (Progress){through, through};
    queue->pyroscope.n_accepted = 0;
}

/* A batch that was on its way is given up whole: a part of it would not replace it row for row. */
static void pass_over_deleted(Queue *queue, const StoreInfo *info) {
    for (FleetTier tier = 0; tier < N_FLEET_TIERS; tier++) {
        const Progress *progress = &queue->position.tiers[tier];
        if (progress->done < info->first_chunk - 1)
            give_up(queue, tier, MAX(progress->sending, info->first_chunk - 1),
                    "it reached max-size before it could be pushed");
    }
}

/* -EBADMSG and -E2BIG would come again at every try. */
static int send_batch(Queue *queue, StoreReader *reader, FleetTier tier, GError **error) {
    Position *position = &queue->position;
    bool to_fleet = queue->config->fleet != NULL;
    g_autoptr(Selection) selection = selection_new();
    selection->by_chunk = true;
    selection->after_chunk = position->tiers[tier].done;
    selection->last_chunk = position->tiers[tier].sending;
    selection->detail = DETAIL_LINES;
    selection->by = to_fleet ? FLEET_PROCESS_FIELDS : PYROSCOPE_FIELDS;
    selection->step = to_fleet ? fleet_tier_period(tier) : 0;
    FleetOrigin origin = {position->source, position->host, position->labels, tier,
                          selection->last_chunk};
    g_autoptr(GPtrArray) other_events = g_ptr_array_new_with_free_func(g_free);
    ProfileSpan window = {0};
    uint64_t n_samples = 0;
    queue->pyroscope.n_requests = 0;
    for (guint n_sent = 0; n_sent <= other_events->len; n_sent++) {
        g_free(selection->event);
        selection->event = n_sent ? g_strdup(other_events->pdata[n_sent - 1]) : NULL;
        g_autoptr(Profile) profile = NULL;
        int r = store_reader_select(reader, selection, &profile, error);
        if (r >= 0)
            r = to_fleet
                    ? fleet_push(queue->server, queue->memory, &origin, profile, error)
                    : pyroscope_push(queue->server, &queue->pyroscope, &origin, profile, error);
        if (r < 0)
            return r;
        for (guint i = 0; n_sent == 0 && i < profile->events->len; i++)
            if (g_array_index(profile->events, StringId, i) != profile->event)
                g_ptr_array_add(
                    other_events,
                    g_strdup(profile_text(profile, g_array_index(profile->events, StringId, i))));
        window = n_sent ? window : profile->window;
        n_samples += profile->samples.length;
    }
    position->tiers[tier].done = selection->last_chunk;
    queue->pyroscope.n_accepted = 0;
    if (tier == FLEET_FINE) {
        g_clear_pointer(&queue->refusal, g_free);
        position->pushed_until = window.end ?: position->pushed_until;
        position->unrolled_since = position->unrolled_since ?: window.start;
        position->unrolled_samples += (int64_t)n_samples;
    }
    return 0;
}

/* Gives the tier that has a batch to send, or N_FLEET_TIERS. */
static FleetTier choose_batch(Queue *queue, const StoreInfo *info, bool last) {
    Position *position = &queue->position;
    Progress *fine = &position->tiers[FLEET_FINE], *coarse = &position->tiers[FLEET_COARSE];
    if (!queue->config->fleet)
        *coarse = (Progress){fine->done, fine->done};
    if (fine->sending > fine->done)
        return FLEET_FINE;
    if (coarse->sending > coarse->done)
        return FLEET_COARSE;
    bool has_more = fine->done < info->last_chunk;
    if (coarse->done < fine->done &&
        (position->unrolled_since / HOUR != position->pushed_until / HOUR ||
         position->unrolled_samples >= MAX_COARSE_SAMPLES || has_new_origin(queue) ||
         (last && !has_more))) {
        coarse->sending = fine->done;
        position->unrolled_since = position->unrolled_samples = 0;
        return FLEET_COARSE;
    }
    take_origin(queue);
    /* Pyroscope gives a batch one time, so after an outage they stay as short as before. */
    int64_t most = queue->config->fleet
                       ? MAX_FINE_CHUNKS
                       : queue->config->fleet_interval / (CHUNK_BUCKET_SECONDS * SECOND) + 1;
    fine->sending = MIN(info->last_chunk, fine->done + most);
    return has_more ? FLEET_FINE : N_FLEET_TIERS;
}

int queue_step(Queue *queue, bool last, GError **error) {
    g_autoptr(StoreReader) reader = NULL;
    StoreInfo info;
    int r = open_history(queue, &reader, &info, error);
    if (r < 0)
        return r;
    pass_over_deleted(queue, &info);
    FleetTier tier = choose_batch(queue, &info, last);
    if (tier == N_FLEET_TIERS ||
        (r = position_save(queue->position_fd, &queue->position, true, error)) < 0)
        return r;
    g_autoptr(GError) cause = NULL;
    r = send_batch(queue, reader, tier, &cause);
    if (r == -EBADMSG || r == -E2BIG) {
        give_up(queue, tier, queue->position.tiers[tier].sending, cause->message);
    } else if (r < 0) {
        g_propagate_error(error, g_steal_pointer(&cause));
        return r;
    }
    r = position_save(queue->position_fd, &queue->position, false, error);
    return r < 0 ? r : 1;
}
