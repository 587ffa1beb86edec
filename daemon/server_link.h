/* Starting the server, with the socket and the secrets that its account could not open. */
#pragma once

#include "daemon/daemon.h"

/* Whether the configured token, certificate and key can be read. */
int server_link_check(Daemon *daemon, GError **error);

int server_link_start(Daemon *daemon, GError **error);
/* Starts it anew if its settings or files have changed. */
void server_link_refresh(Daemon *daemon);
void server_link_stop(Daemon *daemon);
