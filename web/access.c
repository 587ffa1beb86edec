#include "web/access.h"

#include <inttypes.h>
#include <sys/random.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"
#include "web/tcp.h"

enum { MAX_LOGINS = 16, SESSION_HOURS = 12 };

typedef struct {
    char *code;
    int64_t expires;
} Login;

struct Access {
    char *token;
    Login logins[MAX_LOGINS];
    unsigned n_logins_made;
};

static char *new_secret(void) {
    guint8 bytes[32];
    if (getrandom(bytes, sizeof(bytes), 0) != (ssize_t)sizeof(bytes))
        g_error("the kernel gave no random bytes");
    return g_compute_checksum_for_data(G_CHECKSUM_SHA256, bytes, sizeof(bytes));
}

/* Compares digests, all of each, so that the time taken tells nothing of the secret. */
static bool secrets_equal(const char *offered, const char *secret) {
    g_autofree char *left = g_compute_checksum_for_string(G_CHECKSUM_SHA256, offered, -1);
    g_autofree char *right = g_compute_checksum_for_string(G_CHECKSUM_SHA256, secret, -1);
    volatile int difference = 0;
    for (size_t i = 0; left[i]; i++)
        difference |= left[i] ^ right[i];
    return difference == 0;
}

int access_new(const char *token_text, Access **ret, GError **error) {
    g_autofree char *token =
        token_text ? g_strstrip(g_strdup(text_skip_bom(token_text))) : new_secret();
    if (!*token || strpbrk(token, "\r\n") || !g_str_is_ascii(token))
        return fail(error, EINVAL, "the token's file must hold one line of ASCII text");
    *ret = g_new0(Access, 1);
    (*ret)->token = g_steal_pointer(&token);
    return 0;
}

/* Sessions are signed rather than kept, so they outlive a restart and end with the token. */
static char *session_until(const Access *access, int64_t expires) {
    g_autofree char *claim = g_strdup_printf("%" PRId64, expires);
    g_autofree char *signature = g_compute_hmac_for_string(
        G_CHECKSUM_SHA256, (const guchar *)access->token, strlen(access->token), claim, -1);
    return g_strconcat(claim, ".", signature, NULL);
}

char *access_new_session(const Access *access) {
    return session_until(access, clock_now(CLOCK_REALTIME) + SESSION_HOURS * HOUR);
}

static bool is_session(const Access *access, const char *offered) {
    int64_t expires = g_ascii_strtoll(offered, NULL, 10);
    g_autofree char *genuine = session_until(access, expires);
    return secrets_equal(offered, genuine) && expires > clock_now(CLOCK_REALTIME);
}

static char *offered_secret(const Request *request) {
    const char *header = request_header(request, "Authorization");
    if (header && g_ascii_strncasecmp(header, "Bearer ", 7) == 0)
        return g_strstrip(g_strdup(header + 7));
    if (!header || g_ascii_strncasecmp(header, "Basic ", 6) != 0)
        return NULL;
    gsize size;
    g_autofree char *pair = (char *)g_base64_decode(header + 6, &size);
    const char *colon = memchr(pair, ':', size);
    return colon ? g_strndup(colon + 1, pair + size - (colon + 1)) : NULL;
}

Caller access_identify(const Request *request) {
    if (request->on_socket)
        return CALLER_SOCKET;
    const Access *access = request->server->access;
    g_autofree char *offered = offered_secret(request);
    if (!offered)
        return CALLER_UNKNOWN;
    if (secrets_equal(offered, access->token))
        return CALLER_TOKEN;
    return is_session(access, offered) ? CALLER_SESSION : CALLER_UNKNOWN;
}

/* Another site can make its own name resolve to loopback, but cannot choose the Host header. */
bool access_check_host(Request *request) {
    const char *header = request_header(request, "Host");
    if (request->on_socket || !header || !tcp_is_local(request->server->tcp))
        return true;
    g_autofree char *url = g_strconcat("http://", header, NULL);
    g_autofree char *host = NULL;
    if (g_uri_split_network(url, G_URI_FLAGS_NONE, NULL, &host, NULL, NULL) &&
        (g_hostname_is_ip_address(host) || g_ascii_strcasecmp(host, "localhost") == 0 ||
         g_ascii_strcasecmp(host, g_get_host_name()) == 0 ||
         g_ascii_strcasecmp(url, tcp_url(request->server->tcp)) == 0))
        return true;
    reply_error(request, 403, "the Host '%.100s' is not this machine; use %s", header,
                tcp_url(request->server->tcp));
    return false;
}

static bool is_same_origin(const Request *request) {
    const char *site = request_header(request, "Sec-Fetch-Site");
    if (site)
        return g_str_equal(site, "same-origin") || g_str_equal(site, "none");
    const char *origin = request_header(request, "Origin");
    if (!origin)
        return true;
    const char *authority = strstr(origin, "://"), *host = request_header(request, "Host");
    return authority && host && g_ascii_strcasecmp(authority + 3, host) == 0;
}

bool access_check_origin(Request *request) {
    bool same = is_same_origin(request);
    if (!same)
        reply_error(request, 403, "requests from another origin are refused");
    return same;
}

char *access_new_login(Access *access, const char *server_url) {
    Login *login = &access->logins[access->n_logins_made++ % MAX_LOGINS];
    g_free(login->code);
    *login = (Login){new_secret(), clock_now(CLOCK_BOOTTIME) + LOGIN_SECONDS * SECOND};
    login->code[32] = '\0'; /* 128 bits, and a link that fits on a line. */
    return g_strconcat(server_url, "/?login=", login->code, NULL);
}

bool access_use_login(Access *access, const char *code) {
    for (Login *login = access->logins; login < access->logins + MAX_LOGINS; login++)
        if (login->code && secrets_equal(code, login->code)) {
            g_clear_pointer(&login->code, g_free);
            return clock_now(CLOCK_BOOTTIME) < login->expires;
        }
    return false;
}
