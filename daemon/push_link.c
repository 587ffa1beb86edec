#include "daemon/push_link.h"

#include <fcntl.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/messages.h"
#include "daemon/state_dir.h"

enum { STOP_GRACE_MS = 3000 };

static const char *destination(const Config *config) {
    return config->fleet ?: config->pyroscope;
}

static int open_setting(const char *path, int *ret, GError **error) {
    if (path && (*ret = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0)
        return fail_errno(error, "cannot read %s", path);
    return 0;
}

static int open_files(const Config *config, int *credentials, int *ca, GError **error) {
    int r = open_setting(config->fleet_credentials, credentials, error);
    return r < 0 ? r : open_setting(config->fleet_ca, ca, error);
}

int push_link_check(const Daemon *daemon, GError **error) {
    const Config *config = daemon->config;
    if (config->fleet && config->pyroscope)
        return fail(error, EINVAL, "set fleet or pyroscope, not both");
    auto_fd credentials = -1;
    auto_fd ca = -1;
    return destination(config) ? open_files(config, &credentials, &ca, error) : 0;
}

static int spawn(Helper *ret, void *userdata, GError **error) {
    Daemon *daemon = userdata;
    auto_fd credentials = -1;
    auto_fd ca = -1;
    int r = open_files(daemon->config, &credentials, &ca, error);
    if (r < 0)
        return r;
    auto_fd position = state_dir_create(daemon->state_fd, &daemon->accounts, "profd.db-pushed");
    if (position < 0)
        return fail_errno(error, "cannot open %s-pushed", daemon->db);
    int fds[] = {position, credentials, ca};
    HelperSpec spec = {.argv = (const char *[]){"profd-push", daemon->db, NULL},
                       .fds = fds,
                       .n_fds = G_N_ELEMENTS(fds),
                       .max_message = 1 << 16,
                       .uid = daemon->accounts.server,
                       .gid = daemon->accounts.group};
    return helper_spawn(&spec, ret, error);
}

static int64_t number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static void on_message(const Message *message, void *userdata) {
    Daemon *daemon = userdata;
    if (message->type != MESSAGE_PUSHED)
        return;
    json_decref(daemon->pushed);
    daemon->pushed = message_json(message);
    int64_t held = number_at(daemon->pushed, "held");
    supervised_send(keeper_link_process(sampler_keeper(daemon->sampler)),
                    (Message){MESSAGE_HOLD, 0, &held, sizeof(held), -1});
}

static void on_lost(void *userdata) {
}

int push_link_start(Daemon *daemon, GError **error) {
    daemon->pusher = (Supervised){.loop = daemon->loop,
                                  .name = "profd-push",
                                  .config = &daemon->config,
                                  .spawn = spawn,
                                  .on_message = on_message,
                                  .on_lost = on_lost,
                                  .userdata = daemon};
    return destination(daemon->config) ? supervised_start_and_wait(&daemon->pusher, error) : 0;
}

void push_link_refresh(Daemon *daemon) {
    if (destination(daemon->config))
        supervised_replace(&daemon->pusher);
    else
        supervised_stop(&daemon->pusher, 0);
}

void push_link_stop(Daemon *daemon) {
    supervised_stop(&daemon->pusher, STOP_GRACE_MS);
    json_decref(g_steal_pointer(&daemon->pushed));
}

json_t *push_link_status(const Daemon *daemon, const json_t *storage) {
    if (!destination(daemon->config))
        return NULL;
    json_t *status = daemon->pushed ? json_copy(daemon->pushed) : json_object();
    int64_t backlog = MAX(number_at(storage, "number") - number_at(status, "pushed"), 0);
    int64_t since = number_at(status, "pushed_until") ?: daemon->started;
    json_object_del(status, "held");
    json_object_del(status, "pushed");
    json_object_set_new(status, "url", json_string(destination(daemon->config)));
    json_object_set_new(status, "backlog", json_integer(backlog));
    json_object_set_new(status, "lag",
                        json_integer(backlog ? MAX(clock_now(CLOCK_REALTIME) - since, 0) : 0));
    if (daemon->pusher.failure)
        json_object_set_new(status, "error", json_string(daemon->pusher.failure));
    return status;
}
