/* profd-server DB [again]: started by profd or `profctl web --db`; see common/messages.h.
 *
 * Without a socket it serves DB as a file. Its parent is then profctl, which sends an empty
 * MESSAGE_CONTROL for each login link that it wants, and gets the link back as text. */
#include <glib-unix.h>
#include <malloc.h>
#include <sys/resource.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/helper.h"
#include "common/log.h"
#include "common/messages.h"
#include "common/sandbox.h"
#include "web/access.h"
#include "web/job.h"
#include "web/listener.h"
#include "web/sampler.h"
#include "web/snapshots.h"
#include "web/tcp.h"

enum { MAX_MESSAGE_BYTES = 4 << 20, MAX_SECRET_BYTES = 1 << 20, WANTED_DESCRIPTORS = 4096 };

/* Beyond files and sockets: starting, limiting and ending the children that run queries. */
#define SERVER_CALLS                                                                               \
    SANDBOX_PATHS SANDBOX_WRITE_FILES SANDBOX_NETWORK                                              \
        " clone fork socketpair wait4 kill close_range prlimit64 setrlimit alarm setitimer "

typedef struct {
    Server server;
    Channel *parent;
    GMainLoop *loop;
} Program;

/* NULL if the descriptor is closed. */
static char *take_text(int given_fd) {
    auto_fd fd = given_fd;
    g_autofree char *text = g_malloc(MAX_SECRET_BYTES);
    ssize_t size = pread(fd, text, MAX_SECRET_BYTES, 0);
    return size < 0 ? NULL : g_strndup(text, size);
}

static int receive_config(Channel *parent, Config *config, GError **error) {
    Message message;
    if (channel_receive(parent, -1, &message) <= 0 || message.type != MESSAGE_CONFIGURE)
        return fail(error, EPROTO, "this program is started by profd, not by hand");
    return config_parse(config, message.data, error);
}

/* A connection may hold a reply's file and a recording as well as its socket. */
static void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = MIN(WANTED_DESCRIPTORS, limit.rlim_max);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static int start(Program *program, bool again, GError **error) {
    Server *server = &program->server;
    /* Before anything can reuse the numbers of those that are closed. */
    bool has_socket = fcntl(SERVER_SOCKET_FD, F_GETFD) >= 0;
    g_autofree char *token = take_text(SERVER_TOKEN_FD);
    g_autofree char *cert = take_text(SERVER_TLS_CERT_FD);
    g_autofree char *key = take_text(SERVER_TLS_KEY_FD);

    server->config = config_new();
    server->tcp = tcp_new(server);
    server->jobs = jobs_new();
    server->snapshots = snapshots_new();
    server->sampler = has_socket ? sampler_new(program->parent) : NULL;
    int r = receive_config(program->parent, server->config, error);
    if (r < 0 || (r = server_open_fleet(server, error)) < 0)
        return r;
    raise_descriptor_limit();
    r = sandbox_enter(SERVER_CALLS);
    if (r < 0)
        return fail(error, -r, "cannot enter the server's sandbox: %s", g_strerror(-r));
    r = access_new(token, &server->access, error);
    if (r >= 0)
        r = tcp_start(server->tcp, g_steal_pointer(&cert), g_steal_pointer(&key), error);
    /* A reload that brings a bad certificate must not take away the socket, which can mend it. */
    if (r < 0 && again) {
        tcp_give_up(server->tcp, (*error)->message);
        g_clear_error(error);
        r = server->access ? 0 : access_new(NULL, &server->access, error);
    }
    if (r >= 0 && has_socket)
        r = listener_start(server, &(ListenerSpec){SERVER_SOCKET_FD, .on_socket = true}, error);
    return r;
}

static void send_text(Channel *channel, MessageType type, const char *text) {
    channel_send(channel, (Message){type, 0, text, strlen(text), -1});
    channel_flush(channel, 1000);
}

static gboolean on_parent(int fd, GIOCondition condition, gpointer data) {
    Program *program = data;
    Server *server = &program->server;
    Message message;
    int r = channel_receive(program->parent, 0, &message);
    if (r < 0) {
        g_main_loop_quit(program->loop);
        return G_SOURCE_REMOVE;
    }
    if (r > 0 && server->sampler) {
        sampler_on_message(server->sampler, &message);
    } else if (r > 0 && tcp_url(server->tcp)) {
        g_autofree char *link = access_new_login(server->access, tcp_url(server->tcp));
        send_text(program->parent, MESSAGE_CONTROL, link);
    }
    return G_SOURCE_CONTINUE;
}

int main(int argc, char **argv) {
    static Program program;
    if (argc < 2 || fcntl(HELPER_CHANNEL_FD, F_GETFD) < 0) {
        log_error("this program is started by profd, not by hand");
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    program.server.db = argv[1];
    program.parent = channel_new(HELPER_CHANNEL_FD, MAX_MESSAGE_BYTES);
    g_autoptr(GError) error = NULL;
    if (start(&program, argc > 2, &error) < 0) {
        send_text(program.parent, MESSAGE_FAILED, error->message);
        return 1;
    }
    program.loop = g_main_loop_new(NULL, FALSE);
    g_unix_fd_add(HELPER_CHANNEL_FD, G_IO_IN | G_IO_HUP | G_IO_ERR, on_parent, &program);
    send_text(program.parent, MESSAGE_READY, "");
    malloc_trim(0);
    g_main_loop_run(program.loop);

    /* The answer to a reload that replaces this server may have just come. */
    for (int turn = 0; turn < 10 && g_main_context_iteration(NULL, FALSE); turn++)
        continue;
    jobs_stop(program.server.jobs);
    return 0;
}
