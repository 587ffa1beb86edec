#include "daemon/symbols/amendment.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"

char *amendment_socket_path(const char *db) {
    return g_strconcat(db, "-names", NULL);
}

static int open_socket(const char *db, bool listening) {
    g_autofree char *path = amendment_socket_path(db);
    g_autofree char *directory = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    auto_fd parent = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (listening ? SOCK_NONBLOCK : 0), 0);
    if (parent < 0 || fd < 0)
        return negative_errno();
    /* A socket's address has room for only a short path. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    g_snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", parent, name);
    const struct sockaddr *generic = (const struct sockaddr *)&address;
    if (listening)
        unlinkat(parent, name, 0);
    /* The file takes its mode from the socket. */
    bool failed = listening ? fchmod(fd, 0600) < 0 || bind(fd, generic, sizeof(address)) < 0 ||
                                  listen(fd, SOMAXCONN) < 0
                            : connect(fd, generic, sizeof(address)) < 0;
    return failed ? negative_errno() : g_steal_fd(&fd);
}

int amendment_listen(const char *db) {
    return open_socket(db, true);
}

int amendment_connect(const char *db) {
    return open_socket(db, false);
}
