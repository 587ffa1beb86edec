#include "web/routes.h"

#include "query/query.h"
#include "web/access.h"

typedef struct {
    const char *path;
    RequestStep serve;
    Caller least; /* The least trusted caller who is let in. */
    bool by_post;
    bool needs_sampler;
} Route;

static const Route routes[] = {
    /* It answers a stranger with 401 too, but in a form that lets a person log in. */
    {"/", serve_page, CALLER_UNKNOWN, false, false},
    {"/healthz", serve_health, CALLER_UNKNOWN, false, false},
    {"/metrics", serve_metrics, CALLER_SESSION, false, true},
    {"/debug/pprof/profile", serve_scrape, CALLER_SESSION, false, true},
    {API_PREFIX "openapi.yaml", serve_openapi, CALLER_SESSION, false, false},
    {API_PREFIX "status", serve_status, CALLER_SESSION, false, false},
    {API_PREFIX "login", serve_login, CALLER_TOKEN, true, false},
    {API_PREFIX "snapshot", serve_snapshot, CALLER_SESSION, true, true},
    {API_PREFIX "snapshot/stop", serve_snapshot_stop, CALLER_SESSION, true, true},
    {API_PREFIX "pause", serve_control, CALLER_SOCKET, true, true},
    {API_PREFIX "resume", serve_control, CALLER_SOCKET, true, true},
    {API_PREFIX "reload", serve_control, CALLER_SOCKET, true, true},
    {API_PREFIX "set", serve_control, CALLER_SOCKET, true, true},
};
static const Route query_route = {NULL, serve_query, CALLER_SESSION, false, false};

static const Route *find_route(const char *path) {
    for (size_t i = 0; i < G_N_ELEMENTS(routes); i++)
        if (g_str_equal(path, routes[i].path))
            return &routes[i];
    bool is_query =
        g_str_has_prefix(path, API_PREFIX) && query_command_find(path + strlen(API_PREFIX));
    return is_query ? &query_route : NULL;
}

static void refuse_stranger(Request *request) {
    reply_error(request, 401,
                "%s; send profd's token as a Bearer header or a Basic password, or log in with "
                "'profctl web'",
                request_header(request, "Authorization") ? "the token is wrong or has expired"
                                                         : "a token is needed");
    /* A Basic challenge would put the browser's own dialog over the page. */
    reply_add_header(request, "WWW-Authenticate",
                     request_header(request, "Profd-Page") ? "Bearer realm=\"profd\""
                                                           : "Basic realm=\"profd\"");
}

static bool check_method(Request *request, const Route *route, const char *method) {
    bool allowed = route->by_post ? g_str_equal(method, "POST")
                                  : g_str_equal(method, "GET") || g_str_equal(method, "HEAD");
    if (!allowed) {
        reply_error(request, 405, "%s needs %s", request->path, route->by_post ? "POST" : "GET");
        reply_add_header(request, "Allow", route->by_post ? "POST" : "GET, HEAD");
    }
    return allowed;
}

void route_request(Request *request, const char *method) {
    if (!access_check_host(request))
        return;
    const Route *route = find_route(request->path);
    Caller caller = access_identify(request);
    if (caller == CALLER_UNKNOWN && (!route || route->least > CALLER_UNKNOWN))
        refuse_stranger(request);
    else if (!route)
        reply_error(request, 404, "there is no %.200s; " API_PREFIX "openapi.yaml lists the paths",
                    request->path);
    else if (caller < route->least)
        reply_error(request, 403, "%s",
                    route->least == CALLER_SOCKET
                        ? "control commands are taken on profd's socket only"
                        : "this needs the token itself, not a browser's session");
    else if (route->needs_sampler && !request->server->sampler)
        reply_error(request, 404, "%s needs a running profd, and this server only shows a file",
                    request->path);
    else if (check_method(request, route, method) &&
             (route->least == CALLER_UNKNOWN || access_check_origin(request)) &&
             request_parse_arguments(request))
        route->serve(request);
}
