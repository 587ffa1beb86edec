/* Who may ask: the token, login links, browsers' sessions, and the checks on where a browser's
 * request comes from.
 *
 * The page keeps its session in its origin's storage and sends it as a Bearer header. A cookie
 * would go to every port of the host, and so to any local user who runs a web server. */
#pragma once

#include "web/request.h"

enum { LOGIN_SECONDS = 60 };

typedef enum { CALLER_UNKNOWN, CALLER_SESSION, CALLER_TOKEN, CALLER_SOCKET } Caller;

/* `token_text` is the token's file; if it is NULL, no token is accepted from anyone. */
int access_new(const char *token_text, Access **ret, GError **error);

Caller access_identify(const Request *request);

/* Each has answered the request when it returns false. */
bool access_check_host(Request *request);
bool access_check_origin(Request *request);

/* A link that logs one browser in, within LOGIN_SECONDS. */
char *access_new_login(Access *access, const char *server_url);
bool access_use_login(Access *access, const char *code);
char *access_new_session(const Access *access);
