#include "web/request.h"

#include <glib-unix.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"
#include "query/query.h"

enum { MAX_UNSENT_BYTES = 128 << 20, SMALL_REPLY_BYTES = 64 << 10 };

static void argument_clear(gpointer data) {
    Argument *argument = data;
    g_free(argument->name);
    g_free(argument->value);
}

Request *request_new(Server *server, struct MHD_Connection *connection, const char *uri) {
    const char *mark = strchr(uri, '?');
    Request *request = g_new(Request, 1);
    *request = (Request){.server = server,
                         .connection = connection,
                         .path = g_strndup(uri, strcspn(uri, "?")),
                         .form = g_string_append_c(g_string_new(mark ? mark + 1 : ""), '&'),
                         .arguments = g_array_new(FALSE, FALSE, sizeof(Argument))};
    g_array_set_clear_func(request->arguments, argument_clear);
    return request;
}

void request_free(Request *request) {
    if (!request)
        return;
    request->server->unsent_bytes -= request->unsent_bytes;
    if (request->state)
        request->free_state(request->state);
    if (request->response)
        MHD_destroy_response(request->response);
    g_array_unref(request->arguments);
    g_string_free(request->form, TRUE);
    g_free(request->path);
    g_free(request);
}

const char *request_header(const Request *request, const char *name) {
    return MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

int request_socket(const Request *request) {
    return MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

bool request_accepts_gzip(const Request *request) {
    const char *codings = request_header(request, "Accept-Encoding");
    const char *gzip = codings ? strcasestr(codings, "gzip") : NULL;
    if (!gzip)
        return false;
    size_t before_weight = strcspn(gzip, "=,");
    return gzip[before_weight] != '=' || g_ascii_strtod(gzip + before_weight + 1, NULL) > 0;
}

bool request_parse_arguments(Request *request) {
    g_auto(GStrv) pairs = g_strsplit(g_strdelimit(request->form->str, "+", ' '), "&", -1);
    for (char **pair = pairs; *pair; pair++) {
        if (!**pair)
            continue;
        const char *equals = strchr(*pair, '=');
        Argument argument = {g_uri_unescape_segment(*pair, equals, NULL),
                             g_uri_unescape_string(equals ? equals + 1 : "", NULL)};
        g_array_append_val(request->arguments, argument);
        if (!argument.name || !argument.value || !g_utf8_validate(argument.value, -1, NULL)) {
            reply_bad_parameter(request, argument.name ? argument.name : *pair,
                                "not percent-encoded UTF-8");
            return false;
        }
    }
    return true;
}

static int find_argument(const Request *request, const char *name) {
    for (guint i = 0; i < request->arguments->len; i++)
        if (g_str_equal(g_array_index(request->arguments, Argument, i).name, name))
            return (int)i;
    return -1;
}

bool request_has(const Request *request, const char *name) {
    return find_argument(request, name) >= 0;
}

void request_add_default(Request *request, const char *name, const char *value) {
    if (!request_has(request, name))
        g_array_append_vals(request->arguments, &(Argument){g_strdup(name), g_strdup(value)}, 1);
}

char *request_take(Request *request, const char *name) {
    int index = find_argument(request, name);
    if (index < 0)
        return NULL;
    const char *value = g_array_index(request->arguments, Argument, index).value;
    char *taken = *value ? g_strdup(value) : NULL;
    g_array_remove_index(request->arguments, index);
    return taken;
}

bool request_take_number(Request *request, const char *name,
                         int (*parse)(const char *, int64_t *, GError **), int64_t *value) {
    g_autofree char *text = request_take(request, name);
    g_autoptr(GError) error = NULL;
    if (!text || parse(text, value, &error) >= 0)
        return true;
    reply_bad_parameter(request, name, error->message);
    return false;
}

bool request_has_no_more_arguments(Request *request) {
    if (request->arguments->len > 0)
        reply_bad_parameter(request, g_array_index(request->arguments, Argument, 0).name,
                            "unknown or repeated parameter");
    return request->arguments->len == 0;
}

void reply_add_header(Request *request, const char *name, const char *value) {
    MHD_add_response_header(request->response, name, value);
}

void reply_add_notes(Request *request, const json_t *notes) {
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const char *note = json_string_value(json_array_get(notes, i));
        g_autofree char *escaped = g_uri_escape_string(note ? note : "", " :;/()'=", FALSE);
        reply_add_header(request, QUERY_NOTE_HEADER, escaped);
    }
}

static void reply(Request *request, unsigned status, const char *type,
                  struct MHD_Response *response) {
    g_assert(!request->response);
    request->status = status;
    request->response = response;
    request->hurry = NULL;
    reply_add_header(request, "Content-Type", type);
    reply_add_header(request, "Cache-Control", "no-store");
    reply_add_header(request, "X-Content-Type-Options", "nosniff");
    reply_add_header(request, "Cross-Origin-Resource-Policy", "same-origin");
    reply_add_header(request, "Referrer-Policy", "no-referrer");
    /* An SVG or HTML answer has scripts, which are kept away from the page's session. */
    reply_add_header(request, "Content-Security-Policy",
                     g_str_equal(request->path, "/")
                         ? "frame-ancestors 'none'"
                         : "frame-ancestors 'none'; sandbox allow-scripts");
    if (status == 429 || status == 503)
        reply_add_header(request, "Retry-After", "5");
    g_clear_handle_id(&request->hangup_watch, g_source_remove);
    if (request->suspended) {
        MHD_resume_connection(request->connection);
        /* On a loop that is not its own, the library does not wake itself. */
        g_source_set_ready_time(request->listener, 0);
    }
    request->suspended = false;
}

void reply_bytes(Request *request, unsigned status, const char *type, const void *data,
                 size_t size) {
    reply(request, status, type,
          MHD_create_response_from_buffer(size, (void *)data, MHD_RESPMEM_MUST_COPY));
}

static void reply_json_with(Request *request, unsigned status, json_t *value) {
    g_autofree char *text = json_dumps(value, JSON_COMPACT);
    g_autofree char *line = g_strconcat(text ? text : "{}", "\n", NULL);
    json_decref(value);
    reply_bytes(request, status, "application/json", line, strlen(line));
}

void reply_json(Request *request, json_t *value) {
    reply_json_with(request, 200, value);
}

bool reply_file(Request *request, const char *type, int fd) {
    struct stat file = {0};
    fstat(fd, &file);
    int64_t *unsent = &request->server->unsent_bytes;
    if (file.st_size > SMALL_REPLY_BYTES && *unsent > MAX_UNSENT_BYTES && !request->on_socket) {
        close(fd);
        reply_error(request, 503, "other clients have yet to read %d MiB of replies; try again",
                    (int)(*unsent >> 20));
        return false;
    }
    request->unsent_bytes = file.st_size;
    *unsent += file.st_size;
    reply(request, 200, type, MHD_create_response_from_fd64(file.st_size, fd));
    return true;
}

void reply_refusal(Request *request, unsigned status, const char *message, const char *parameter) {
    g_autofree char *printable = text_printable(message);
    g_autofree char *name = parameter ? text_printable(parameter) : NULL;
    if (g_str_has_prefix(request->path, "/api/")) {
        reply_json_with(request, status,
                        json_pack("{ss ss*}", "error", printable, "parameter", name));
        return;
    }
    g_autofree char *line = g_strconcat(printable, "\n", NULL);
    reply_bytes(request, status, "text/plain; charset=utf-8", line, strlen(line));
    /* With this, `go tool pprof` shows the message. */
    reply_add_header(request, "X-Go-Pprof", "1");
}

void reply_error(Request *request, unsigned status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    reply_refusal(request, status, message, NULL);
}

void reply_bad_parameter(Request *request, const char *name, const char *problem) {
    g_autofree char *message = g_strconcat(name, ": ", problem, NULL);
    reply_refusal(request, 400, message, name);
}

static unsigned status_of_errno(int code) {
    switch (code) {
    case EINVAL:
    case ERANGE:
    case EOPNOTSUPP:
        return 400;
    case EPERM:
        return 403;
    case ESRCH:
        return 404;
    case E2BIG:
    case EBUSY:
    case ENOMEM:
    case ETIMEDOUT:
        return 503;
    default:
        return 500;
    }
}

bool reply_if_refused(Request *request, const json_t *answer) {
    const char *line = json_string_value(json_object_get(answer, "error"));
    if (line)
        reply_refusal(request,
                      status_of_errno(json_integer_value(json_object_get(answer, "errno"))), line,
                      json_string_value(json_object_get(answer, "parameter")));
    return line != NULL;
}

static gboolean on_hangup(int fd, GIOCondition condition, gpointer data) {
    Request *request = data;
    request->hangup_watch = 0;
    request->gone = true;
    if (request->hurry)
        request->hurry(request);
    return G_SOURCE_REMOVE;
}

enum MHD_Result request_proceed(Request *request) {
    if (request->gone)
        return MHD_NO;
    if (request->response)
        return MHD_queue_response(request->connection, request->status, request->response);
    request->suspended = true;
    MHD_suspend_connection(request->connection);
    /* The library does not watch a suspended connection. */
    request->hangup_watch = g_unix_fd_add(
        request_socket(request), (GIOCondition)(POLLRDHUP | POLLHUP | POLLERR), on_hangup, request);
    return MHD_YES;
}
