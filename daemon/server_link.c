#include "daemon/server_link.h"

#include <fcntl.h>
#include <inttypes.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "common/messages.h"
#include "daemon/control.h"
#include "daemon/flushes.h"
#include "daemon/snapshots.h"
#include "daemon/state_dir.h"

enum { TOKEN, CERTIFICATE, KEY, N_SECRETS, STOP_GRACE_MS = 2000 };

typedef struct {
    int fds[N_SECRETS];
} Secrets;

static void secrets_close(Secrets *secrets) {
    for (int i = 0; i < N_SECRETS; i++)
        fd_clear(&secrets->fds[i]);
}

#define AUTO_SECRETS(name) __attribute__((cleanup(secrets_close))) Secrets name = {{-1, -1, -1}}

static int open_secrets(const Daemon *daemon, Secrets *secrets, GError **error) {
    const Config *config = daemon->config;
    const char *paths[N_SECRETS] = {config->token_file, config->tls_cert, config->tls_key};
    for (int i = 0; i < N_SECRETS; i++)
        if (paths[i] && (secrets->fds[i] = open(paths[i], O_RDONLY | O_CLOEXEC | O_NONBLOCK)) < 0)
            return fail_errno(error, "cannot read %s", paths[i]);
    if (!config->token_file)
        secrets->fds[TOKEN] = state_dir_open_token(daemon->state_fd, &daemon->accounts, error);
    return MIN(secrets->fds[TOKEN], 0);
}

int server_link_check(Daemon *daemon, GError **error) {
    AUTO_SECRETS(secrets);
    return open_secrets(daemon, &secrets, error);
}

static char *describe_settings(const Config *config, const Secrets *secrets) {
    GString *text = g_string_new(config->listen);
    g_string_append_printf(text, " %d %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64,
                           config->allow_plain_http, config->query_timeout, config->query_memory,
                           config->snapshot_max_frequency, config->snapshot_max_duration);
    for (int i = 0; i < N_SECRETS; i++) {
        struct stat status = {0};
        if (secrets->fds[i] >= 0)
            fstat(secrets->fds[i], &status);
        g_string_append_printf(text, " %ju %jd.%ld", (uintmax_t)status.st_ino,
                               (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    }
    return g_string_free(text, FALSE);
}

static int spawn(Helper *ret, void *userdata, GError **error) {
    Daemon *daemon = userdata;
    AUTO_SECRETS(secrets);
    int r = open_secrets(daemon, &secrets, error);
    if (r < 0)
        return r;
    const char *again = daemon->server_settings ? "again" : NULL;
    g_free(daemon->server_settings);
    daemon->server_settings = describe_settings(daemon->config, &secrets);
    int fds[] = {daemon->socket_fd, secrets.fds[TOKEN], secrets.fds[CERTIFICATE], secrets.fds[KEY]};
    HelperSpec spec = {.argv = (const char *[]){"profd-server", daemon->db, again, NULL},
                       .fds = fds,
                       .n_fds = G_N_ELEMENTS(fds),
                       .max_message = 1 << 16,
                       .uid = daemon->accounts.server,
                       .gid = daemon->accounts.group};
    return helper_spawn(&spec, ret, error);
}

static void on_message(const Message *message, void *userdata) {
    Daemon *daemon = userdata;
    json_auto_t *request = message->type == MESSAGE_CONTROL ? message_json(message) : NULL;
    if (request)
        control_handle(daemon, (Caller){daemon->server_incarnation, message->id}, request);
}

static void on_lost(void *userdata) {
    Daemon *daemon = userdata;
    daemon->server_incarnation++;
    flushes_forget(daemon);
    snapshots_cancel_all(daemon);
}

int server_link_start(Daemon *daemon, GError **error) {
    daemon->server = (Supervised){.loop = daemon->loop,
                                  .name = "profd-server",
                                  .config = &daemon->config,
                                  .spawn = spawn,
                                  .on_message = on_message,
                                  .on_lost = on_lost,
                                  .userdata = daemon};
    return supervised_start_and_wait(&daemon->server, error);
}

void server_link_refresh(Daemon *daemon) {
    AUTO_SECRETS(secrets);
    if (open_secrets(daemon, &secrets, NULL) < 0)
        return;
    g_autofree char *settings = describe_settings(daemon->config, &secrets);
    if (g_strcmp0(settings, daemon->server_settings) != 0)
        supervised_replace(&daemon->server);
}

void server_link_stop(Daemon *daemon) {
    supervised_stop(&daemon->server, STOP_GRACE_MS);
    g_clear_pointer(&daemon->server_settings, g_free);
}
