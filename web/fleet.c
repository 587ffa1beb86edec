/* Linked into profd-fleet-server alone, so that a daemon's server carries no libcurl. */
#include "web/server.h"

int server_open_fleet(Server *server, GError **error) {
    return remote_new(server->config, -1, -1, &server->fleet, error);
}
