#include "web/tcp.h"

#include <arpa/inet.h>
#include <netdb.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "web/listener.h"

enum { LONGEST_RETRY_SECONDS = 30 };

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} Address;

struct Tcp {
    Server *server;
    char *tls_cert, *tls_key;
    char *host;
    Address address;
    socklen_t address_size;
    char *url, *problem;
    unsigned retry_seconds;
};

static int resolve(Tcp *tcp, const char *setting, GError **error) {
    const char *colon = strrchr(setting, ':');
    tcp->host = g_strndup(setting, colon - setting);
    g_autofree char *bare = g_strstrip(g_strdelimit(g_strdup(tcp->host), "[]", ' '));
    /* localhost may resolve to ::1 first, which is not where clients look. */
    const char *name = g_ascii_strcasecmp(bare, "localhost") == 0 ? "127.0.0.1" : bare;
    struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int r = getaddrinfo(*name ? name : NULL, colon + 1, &hints, &found);
    if (r != 0)
        return fail(error, EINVAL, "listen: cannot resolve '%s': %s", bare, gai_strerror(r));
    tcp->address_size = MIN(found->ai_addrlen, sizeof(Address));
    memcpy(&tcp->address, found->ai_addr, tcp->address_size);
    freeaddrinfo(found);
    return 0;
}

static bool is_loopback(const Address *address) {
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

static bool is_wildcard(const Address *address) {
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
    return address->v4.sin_addr.s_addr == INADDR_ANY;
}

static int bind_and_serve(Tcp *tcp, GError **error) {
    Address *address = &tcp->address;
    auto_fd fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &address->any, tcp->address_size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &address->any, &tcp->address_size) < 0)
        return fail_errno(error, "cannot listen on %s", tcp->server->config->listen);
    ListenerSpec spec = {g_steal_fd(&fd), .tls_cert = tcp->tls_cert, .tls_key = tcp->tls_key};
    int r = listener_start(tcp->server, &spec, error);
    if (r < 0)
        return r;
    tcp->url = g_strdup_printf(
        "%s://%s:%d", tcp->tls_cert ? "https" : "http",
        is_wildcard(address) ? g_get_host_name() : tcp->host,
        ntohs(address->any.sa_family == AF_INET6 ? address->v6.sin6_port : address->v4.sin_port));
    g_clear_pointer(&tcp->problem, g_free);
    return 0;
}

void tcp_give_up(Tcp *tcp, const char *problem) {
    log_error("HTTP is off: %s", problem);
    g_free(tcp->problem);
    tcp->problem = g_strdup(problem);
}

static gboolean retry(gpointer data) {
    Tcp *tcp = data;
    g_autoptr(GError) error = NULL;
    int r = bind_and_serve(tcp, &error);
    if (r >= 0) {
        log_info("now listening on %s", tcp->url);
    } else if (r == -EINVAL) {
        tcp_give_up(tcp, error->message);
    } else {
        tcp->retry_seconds = MIN(tcp->retry_seconds * 2, LONGEST_RETRY_SECONDS);
        g_timeout_add(tcp->retry_seconds * 1000, retry, tcp);
    }
    return G_SOURCE_REMOVE;
}

Tcp *tcp_new(Server *server) {
    Tcp *tcp = g_new(Tcp, 1);
    *tcp = (Tcp){.server = server, .retry_seconds = 1};
    return tcp;
}

static bool is_off(const Tcp *tcp) {
    const char *listen = tcp->server->config->listen;
    return !listen || !strchr(listen, ':');
}

int tcp_start(Tcp *tcp, char *tls_cert, char *tls_key, GError **error) {
    const Config *config = tcp->server->config;
    tcp->tls_cert = tls_cert;
    tcp->tls_key = tls_key;
    if (is_off(tcp)) {
        tcp->problem = g_strdup("HTTP is off; set listen=127.0.0.1:7763 in profd.conf");
        return 0;
    }
    if (!tls_cert != !tls_key)
        return fail(error, EINVAL, "TLS needs both tls-cert and tls-key");
    int r = resolve(tcp, config->listen, error);
    if (r < 0)
        return r;
    if (!is_loopback(&tcp->address) && !tls_cert && !config->allow_plain_http)
        return fail(error, EINVAL,
                    "listening on %s would send the token and profiles over the network in the "
                    "clear; set tls-cert and tls-key, or allow-plain-http=yes",
                    config->listen);
    g_autoptr(GError) problem = NULL;
    r = bind_and_serve(tcp, &problem);
    if (r >= 0)
        return 0;
    /* Without a sampler, the port is all there is. */
    if (r == -EINVAL || !tcp->server->sampler)
        return fail(error, EINVAL, "%s", problem->message);
    tcp->problem = g_strdup(problem->message);
    log_warning("%s; sampling and profctl are not affected, and it will be tried again",
                tcp->problem);
    g_timeout_add(tcp->retry_seconds * 1000, retry, tcp);
    return 0;
}

const char *tcp_url(const Tcp *tcp) {
    return tcp->url;
}

const char *tcp_problem(const Tcp *tcp) {
    return tcp->problem;
}

bool tcp_is_local(const Tcp *tcp) {
    return !tcp->tls_cert && is_loopback(&tcp->address);
}

json_t *tcp_describe(const Tcp *tcp) {
    if (is_off(tcp))
        return json_pack("{ss}", "listen", "off");
    return json_pack("{ss ss* ss*}", "listen", tcp->server->config->listen, "url", tcp->url,
                     "error", tcp->problem);
}
