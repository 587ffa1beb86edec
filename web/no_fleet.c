#include "web/server.h"

int server_open_fleet(Server *server, GError **error) {
    return 0;
}
