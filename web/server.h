/* profd-server answers HTTP on the Unix socket and on TCP.
 *
 * It is one thread on GLib's loop, which never computes: a request that has to wait is suspended,
 * and each query runs in a child process (job.h). So a query can be given hard limits, a damaged
 * database cannot end the server, and no memory is kept afterwards. */
#pragma once

#include <jansson.h>

#include "common/config.h"
#include "storage/fleet/remote.h"

typedef struct Access Access;
typedef struct Jobs Jobs;
typedef struct Sampler Sampler;
typedef struct Snapshots Snapshots;
typedef struct Tcp Tcp;

typedef struct {
    const char *db;
    Remote *fleet; /* If it is not NULL, `db` is only a title. */
    Config *config;
    Access *access;
    Jobs *jobs;
    Sampler *sampler; /* NULL when a file is served. */
    Snapshots *snapshots;
    Tcp *tcp;
    int64_t unsent_bytes; /* Of replies that clients have yet to read. */
} Server;

/* Sets `fleet` from the configuration in profd-fleet-server, and does nothing in profd-server. */
int server_open_fleet(Server *server, GError **error);
