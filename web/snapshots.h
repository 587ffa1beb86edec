/* Snapshots that are running, and the last few that were kept for further queries. */
#pragma once

#include "web/server.h"

Snapshots *snapshots_new(void);

/* A new descriptor of the kept recording, or -1. */
int snapshots_open(Server *server, const char *id);
