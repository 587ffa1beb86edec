#include "web/listener.h"

#include <glib-unix.h>
#include <malloc.h>

#include "common/error.h"
#include "common/log.h"
#include "web/routes.h"

enum {
    MAX_CONNECTIONS = 512,
    /* Accepted beyond the limit, only to be told of it. */
    SPARE_CONNECTIONS = 64,
    /* Bounds a request's headers. Above 32 KiB the library maps it, so it is given back. */
    CONNECTION_BYTES = 36 << 10,
    IDLE_SECONDS = 30,
};

typedef struct {
    GSource source;
    Server *server;
    struct MHD_Daemon *daemon;
    bool on_socket;
    unsigned n_connections;
    bool needs_trim;
} Listener;

static void *on_request_line(void *data, const char *uri, struct MHD_Connection *connection) {
    Listener *listener = data;
    Request *request = request_new(listener->server, connection, uri);
    request->listener = &listener->source;
    request->on_socket = listener->on_socket;
    return request;
}

static void on_completed(void *data, struct MHD_Connection *connection, void **request,
                         enum MHD_RequestTerminationCode why) {
    request_free(g_steal_pointer(request));
}

static void on_connection(void *data, struct MHD_Connection *connection, void **unused,
                          enum MHD_ConnectionNotificationCode what) {
    Listener *listener = data;
    listener->n_connections += what == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1;
    listener->needs_trim = listener->n_connections == 0;
}

static bool within_limits(const Listener *listener, Request *request) {
    const char *length = request_header(request, "Content-Length");
    if (listener->n_connections > MAX_CONNECTIONS)
        reply_error(request, 503, "more than %d connections are open; try again", MAX_CONNECTIONS);
    else if (request->form->len + strlen(request->path) > REQUEST_MAX_PARAMETER_BYTES)
        reply_error(request, 414, "the URL is longer than %d bytes", REQUEST_MAX_PARAMETER_BYTES);
    else if (request_header(request, "Transfer-Encoding"))
        reply_error(request, 411, "a request's body needs a Content-Length");
    else if (length && g_ascii_strtoull(length, NULL, 10) > REQUEST_MAX_PARAMETER_BYTES)
        reply_error(request, 413, "the body is longer than %d bytes", REQUEST_MAX_PARAMETER_BYTES);
    return !request->response;
}

/* Called with the headers, with each part of the body, at its end, and after a suspension. */
static enum MHD_Result on_request(void *data, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version, const char *body,
                                  size_t *body_size, void **state) {
    Request *request = *state;
    if (!request->admitted) {
        request->admitted = true;
        return within_limits(data, request) ? MHD_YES : request_proceed(request);
    }
    if (*body_size > 0) {
        g_string_append_len(request->form, body, (gssize)*body_size);
        *body_size = 0;
        return MHD_YES;
    }
    if (!request->response)
        route_request(request, method);
    return request_proceed(request);
}

static gboolean prepare(GSource *source, int *timeout) {
    MHD_UNSIGNED_LONG_LONG wait;
    bool timed = MHD_get_timeout(((Listener *)source)->daemon, &wait) == MHD_YES;
    *timeout = timed ? (int)MIN(wait, INT_MAX) : -1;
    return *timeout == 0;
}

static gboolean check(GSource *source) {
    int timeout;
    return prepare(source, &timeout);
}

static gboolean dispatch(GSource *source, GSourceFunc unused, gpointer unused_data) {
    Listener *listener = (Listener *)source;
    g_source_set_ready_time(source, -1);
    MHD_run(listener->daemon);
    if (listener->needs_trim)
        malloc_trim(0);
    listener->needs_trim = false;
    return G_SOURCE_CONTINUE;
}

static void on_library_message(void *unused, const char *format, va_list arguments) {
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    log_debug("%s", g_strchomp(message));
}

int listener_start(Server *server, const ListenerSpec *spec, GError **error) {
    static GSourceFuncs functions = {.prepare = prepare, .check = check, .dispatch = dispatch};
    Listener *listener = (Listener *)g_source_new(&functions, sizeof(Listener));
    listener->server = server;
    listener->on_socket = spec->on_socket;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)spec->tls_cert},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)spec->tls_key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL},
    };
    g_unix_set_fd_nonblocking(spec->fd, TRUE, NULL);
    // clang-format off
    listener->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG |
            (spec->tls_cert ? MHD_USE_TLS : 0),
        0, NULL, NULL, on_request, listener,
        MHD_OPTION_EXTERNAL_LOGGER, on_library_message, NULL,
        MHD_OPTION_LISTEN_SOCKET, spec->fd,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(MAX_CONNECTIONS + SPARE_CONNECTIONS),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_URI_LOG_CALLBACK, on_request_line, listener,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, listener,
        MHD_OPTION_ARRAY, spec->tls_cert ? tls : &tls[G_N_ELEMENTS(tls) - 1],
        MHD_OPTION_END);
    // clang-format on
    if (!listener->daemon) {
        g_source_unref(&listener->source);
        return fail(error, EINVAL, "%s",
                    spec->tls_cert ? "tls-cert and tls-key are not a PEM certificate and its key"
                                   : "libmicrohttpd did not start");
    }
    g_source_add_unix_fd(&listener->source,
                         MHD_get_daemon_info(listener->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
                         G_IO_IN);
    g_source_attach(&listener->source, NULL);
    return 0;
}
