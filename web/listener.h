/* libmicrohttpd on one listening socket, driven by GLib's loop. */
#pragma once

#include "web/server.h"

typedef struct {
    int fd;         /* Taken. */
    bool on_socket; /* The Unix socket, whose callers need no token. */
    const char *tls_cert, *tls_key;
} ListenerSpec;

/* It lasts as long as the process, and so must the certificate and key. */
int listener_start(Server *server, const ListenerSpec *spec, GError **error);
