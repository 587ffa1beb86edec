/* The page, and the links that log a browser in. */
#include "query/html_page.h"
#include "web/access.h"
#include "web/routes.h"
#include "web/tcp.h"

static const unsigned char openapi[] = {
#include "web/openapi.inc"
};

/* The page holds no profile: it asks the API for those, with the session that it has stored. So
 * the same page serves as the body of a 401. */
void serve_page(Request *request) {
    Access *access = request->server->access;
    g_autofree char *code = request_take(request, "login");
    bool admitted =
        code ? access_use_login(access, code) : access_identify(request) != CALLER_UNKNOWN;
    g_autofree char *session = code && admitted ? access_new_session(access) : NULL;
    json_auto_t *start = json_pack("{sb ss* sb}", "served", true, "session", session, "stale_link",
                                   code && !admitted);
    g_autofree char *json = json_dumps(start, JSON_COMPACT);
    g_autoptr(GBytes) page = html_page_render(json, strlen(json));
    reply_bytes(request, admitted ? 200 : 401, "text/html; charset=utf-8",
                g_bytes_get_data(page, NULL), g_bytes_get_size(page));
    g_autofree char *policy = html_page_policy();
    reply_add_header(request, "Content-Security-Policy", policy);
    if (!admitted)
        reply_add_header(request, "WWW-Authenticate", "Bearer realm=\"profd\"");
}

void serve_openapi(Request *request) {
    reply_bytes(request, 200, "application/yaml", openapi, sizeof(openapi));
}

void serve_login(Request *request) {
    const Server *server = request->server;
    if (!request_has_no_more_arguments(request))
        return;
    if (!tcp_url(server->tcp)) {
        reply_error(request, 503, "the page is not being served: %s", tcp_problem(server->tcp));
        return;
    }
    g_autofree char *link = access_new_login(server->access, tcp_url(server->tcp));
    reply_json(request, json_pack("{ss si}", "url", link, "seconds", LOGIN_SECONDS));
}
