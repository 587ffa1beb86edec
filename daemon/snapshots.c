#include "daemon/snapshots.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "common/messages.h"
#include "common/quantity.h"
#include "daemon/process/cgroup.h"
#include "daemon/state_dir.h"

enum { MAX_SNAPSHOTS = 4, EXIT_GRACE_MS = 100 };

typedef struct {
    Daemon *daemon;
    Caller caller;
    Helper helper;
    char *name; /* In the state directory. */
    json_t *summary;
    char *failure;
    int code;
} Snapshot;

/* Gives the recording's descriptor. */
static int snapshot_free(Snapshot *snapshot) {
    Daemon *daemon = snapshot->daemon;
    helper_stop(&snapshot->helper, EXIT_GRACE_MS);
    int fd = state_dir_take_file(daemon->state_fd, &daemon->accounts, snapshot->name);
    g_ptr_array_remove_fast(daemon->snapshots, snapshot);
    json_decref(snapshot->summary);
    g_free(snapshot->failure);
    g_free(snapshot->name);
    g_free(snapshot);
    return fd;
}

static void on_message(const Message *message, void *userdata) {
    Snapshot *snapshot = userdata;
    Daemon *daemon = snapshot->daemon;
    Caller caller = snapshot->caller;
    if (message && message->type == MESSAGE_RECORD && !snapshot->summary) {
        snapshot->summary = message_json(message);
    } else if (message && message->type == MESSAGE_FAILED && !snapshot->failure) {
        snapshot->failure = g_strdup(message->data);
        snapshot->code = (int)message->id;
    } else if (!message && snapshot->summary) {
        json_t *summary = json_incref(snapshot->summary);
        daemon_answer(daemon, caller, summary, snapshot_free(snapshot));
    } else if (!message) {
        daemon_refuse(daemon, caller, snapshot->code ?: EIO,
                      snapshot->failure ?: "the snapshot's profd died");
        fd_close_in_background(snapshot_free(snapshot));
    }
}

static int check_events(const json_t *events, GError **error) {
    for (size_t i = 0; i < json_array_size(events); i++) {
        const char *name = json_string_value(json_array_get(events, i));
        g_autoptr(Event) event = NULL;
        if (!name || strchr(name, ':') || event_parse(name, &event, NULL) < 0 ||
            !event_is_time(event))
            return fail(error, EINVAL,
                        "profd takes snapshots of cpu-clock, off-cpu and wall only; for %s, run "
                        "'sudo profctl record'",
                        name ? name : "other events");
    }
    return 0;
}

static int check_limits(const Daemon *daemon, const json_t *request, GError **error) {
    const Config *config = daemon->config;
    int64_t frequency = json_integer_value(json_object_get(request, "frequency"));
    int64_t duration = json_integer_value(json_object_get(request, "duration"));
    g_autofree char *longest = format_duration(config->snapshot_max_duration);
    if (frequency < 1 || frequency > config->snapshot_max_frequency)
        return fail(error, EINVAL,
                    "a snapshot's rate is at most %" PRId64 " Hz (snapshot-max-frequency)",
                    config->snapshot_max_frequency);
    if (duration < 1 || duration > config->snapshot_max_duration)
        return fail(error, EINVAL, "a snapshot lasts at most %s (snapshot-max-duration)", longest);
    if (daemon->snapshots->len >= MAX_SNAPSHOTS)
        return fail(error, EBUSY, "%d snapshots are running already", MAX_SNAPSHOTS);
    return check_events(json_object_get(request, "events"), error);
}

/* A profd that is confined to a cgroup takes no snapshots outside it. */
static int confine(const Daemon *daemon, json_t *job, GError **error) {
    const char *own = daemon->config->cgroup,
               *unit = json_string_value(json_object_get(job, "unit"));
    const char *given = json_string_value(json_object_get(job, "cgroup"));
    uint32_t pid = json_integer_value(json_object_get(job, "pid"));
    if (!own)
        return 0;
    g_autofree char *wanted = given ? g_canonicalize_filename(given, "/") : NULL;
    if (unit && !wanted && cgroup_find_unit(unit, &wanted, error) < 0)
        return -ESRCH;
    if (!wanted && pid)
        wanted = cgroup_of_process(pid);
    if (wanted && !(g_str_has_prefix(wanted, own) && strchr("/", wanted[strlen(own)])))
        return fail(error, EINVAL, "that is outside %s, which is all that this profd samples", own);
    if (!pid && !unit && !given)
        json_object_set_new(job, "cgroup", json_string(own));
    return 0;
}

int snapshots_start(Daemon *daemon, Caller caller, const json_t *request, GError **error) {
    static const char *const passed_on[] = {"pid",      "unit",      "cgroup",
                                            "duration", "frequency", "events"};
    static unsigned serial;
    json_auto_t *job = json_pack("{s:b}", "accounts", daemon->accounts.keeper != 0);
    for (size_t i = 0; i < G_N_ELEMENTS(passed_on); i++)
        if (json_object_get(request, passed_on[i]))
            json_object_set(job, passed_on[i], json_object_get(request, passed_on[i]));
    int r;
    if ((r = check_limits(daemon, request, error)) < 0 || (r = confine(daemon, job, error)) < 0)
        return r;

    Snapshot *snapshot = g_new(Snapshot, 1);
    *snapshot = (Snapshot){
        .daemon = daemon, .caller = caller, .name = g_strdup_printf("snapshot-%u.db", ++serial)};
    g_ptr_array_add(daemon->snapshots, snapshot);
    g_autofree char *db = g_build_filename(daemon->config->state_dir, snapshot->name, NULL);
    HelperSpec spec = {.argv = (const char *[]){"profd", "--record", db, NULL},
                       .max_message = 1 << 16,
                       .keep_privileges = true};
    if ((r = helper_spawn(&spec, &snapshot->helper, error)) >= 0 &&
        (r = channel_attach(snapshot->helper.channel, daemon->loop, on_message, snapshot)) < 0)
        error_set(error, -r, "cannot watch the snapshot: %s", g_strerror(-r));
    if (r < 0) {
        fd_close_in_background(snapshot_free(snapshot));
        return r;
    }
    g_autofree char *config = config_to_text(daemon->config);
    channel_send(snapshot->helper.channel,
                 (Message){MESSAGE_CONFIGURE, 0, config, strlen(config), -1});
    channel_send_json(snapshot->helper.channel, MESSAGE_RECORD, 0, json_incref(job), -1);
    return 0;
}

static void stop(const Snapshot *snapshot) {
    channel_send(snapshot->helper.channel, (Message){MESSAGE_STOP, 0, NULL, 0, -1});
}

void snapshots_cancel(Daemon *daemon, uint32_t id) {
    for (unsigned i = 0; i < daemon->snapshots->len; i++) {
        const Snapshot *snapshot = g_ptr_array_index(daemon->snapshots, i);
        if (snapshot->caller.id == id)
            stop(snapshot);
    }
}

void snapshots_cancel_all(Daemon *daemon) {
    for (unsigned i = 0; i < daemon->snapshots->len; i++)
        stop(g_ptr_array_index(daemon->snapshots, i));
}

void snapshots_abandon(Daemon *daemon) {
    while (daemon->snapshots->len > 0)
        fd_close_in_background(snapshot_free(g_ptr_array_index(daemon->snapshots, 0)));
}
