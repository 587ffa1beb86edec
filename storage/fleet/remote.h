/* A server that is reached by HTTP. Only remote_new() needs libcurl, so a program that never calls
 * it does not load that. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "common/config.h"

typedef struct {
    const char *name;
    const GString *content;
} RemotePart;

typedef struct {
    const char *path;           /* What follows the server's URL, escaped. */
    const char *const *headers; /* Ends with NULL; or NULL. */
    const GString *body;        /* Sent if there are no parts. */
    const RemotePart *parts;    /* Files of a form. */
    unsigned n_parts;
} RemoteRequest;

typedef struct Remote Remote;
struct Remote {
    char *url;        /* Without a final slash. */
    char *database;   /* ClickHouse's. */
    int64_t timeout;  /* Of each request; 0 for none. */
    size_t max_reply; /* Past it, a request fails with -E2BIG. */
    uint64_t sent_bytes;
    /* Gives the HTTP status and appends to `reply`, or fails for lack of a whole answer. */
    int (*post)(Remote *remote, const RemoteRequest *request, GString *reply, GError **error);
    void (*free)(Remote *remote);
};

/* The configuration's fleet, or else its Pyroscope. A descriptor that is not negative stands for
 * the file of credentials or certificates, which is otherwise opened here. */
int remote_new(const Config *config, int credentials_fd, int ca_fd, Remote **ret, GError **error);

static inline void remote_free(Remote *remote) {
    if (remote)
        remote->free(remote);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Remote, remote_free)
