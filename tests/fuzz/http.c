/* What the server reads for itself of a request. libmicrohttpd splits it into these parts. */
#include "tests/fuzz/fuzz.h"
#include "web/access.h"
#include "web/tcp.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

static Server server;

/* The "connection" is the lines of the headers. */
const char *__wrap_MHD_lookup_connection_value(char **lines, enum MHD_ValueKind kind,
                                               const char *name) {
    for (; *lines; lines++)
        if (g_str_has_prefix(*lines, name) && g_str_has_prefix(*lines + strlen(name), ": "))
            return *lines + strlen(name) + strlen(": ");
    return NULL;
}

bool tcp_is_local(const Tcp *tcp) {
    return true;
}

const char *tcp_url(const Tcp *tcp) {
    return "http://127.0.0.1:7763";
}

static void set_up(void) {
    g_assert(access_new("open-sesame\r\n", &server.access, NULL) >= 0);
}

/* The target of a request, and a line for each header. */
static bool run_http(Cursor input) {
    g_auto(GStrv) lines = g_strsplit(fuzz_text(input), "\n", -1);
    if (!lines[0])
        return false;
    Request *request = request_new(&server, (struct MHD_Connection *)(lines + 1), lines[0]);
    request_accepts_gzip(request);
    bool is_good = access_check_host(request) && access_check_origin(request) &&
                   request_parse_arguments(request);
    g_assert(is_good == !request->response);
    Caller caller = access_identify(request);
    g_assert(caller == CALLER_UNKNOWN || caller == CALLER_TOKEN);
    request_free(request);
    return is_good && caller == CALLER_TOKEN;
}

const Target http_targets[] = {{"http", run_http, set_up}, {0}};
