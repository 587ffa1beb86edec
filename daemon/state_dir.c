#include "daemon/state_dir.h"

#include <fcntl.h>
#include <stdint.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"

enum { TOKEN_BYTES = 24, BACKLOG = 256 };

/* The directory is the keeper's, and the sampler keeps no right to write in others'. */
static uid_t act_as_keeper(const Accounts *accounts) {
    return setfsuid(accounts->keeper ? accounts->keeper : geteuid());
}

static bool is_profds(const char *name) {
    return g_str_has_prefix(name, "profd.db") || g_str_equal(name, "token") ||
           g_str_has_prefix(name, "snapshot-");
}

/* A directory that also holds other things keeps its owner and mode: it may be /tmp. */
static int claim(const char *path, int fd, const Accounts *accounts, GError **error) {
    uid_t owner = accounts->keeper ? accounts->keeper : geteuid();
    gid_t group = accounts->keeper ? accounts->group : getegid();
    bool is_shared = false;
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        struct stat status;
        if (!is_profds(name)) {
            is_shared |= !g_str_equal(name, "lost+found");
        } else if (g_str_has_prefix(name, "snapshot-")) {
            fd_clear(&(int){state_dir_take_file(fd, accounts, name)});
        } else if (fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && status.st_nlink == 1 &&
                   (status.st_uid != owner || status.st_gid != group) &&
                   fchownat(fd, name, owner, group, AT_SYMLINK_NOFOLLOW) < 0) {
            return fail_errno(error, "cannot take over %s/%s", path, name);
        }
    }
    struct stat status;
    if (is_shared || fstat(fd, &status) < 0 ||
        (status.st_uid == owner && status.st_gid == group && !(status.st_mode & S_IRWXO)))
        return 0;
    if (fchmod(fd, 0750) < 0 || fchown(fd, owner, group) < 0)
        return fail_errno(error, "cannot take over %s", path);
    return 0;
}

static int make_parents(const char *path) {
    g_autofree char *parent = g_path_get_dirname(path);
    mode_t mask = umask(022);
    int r = g_mkdir_with_parents(parent, 0755);
    umask(mask);
    return r;
}

int state_dir_open(const char *path, const Accounts *accounts, GError **error) {
    if (make_parents(path) < 0 || (mkdir(path, 0750) < 0 && errno != EEXIST))
        return fail_errno(error, "cannot create the state directory %s", path);
    auto_fd fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open the state directory %s", path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK
                   ? fail(error, EBUSY, "another profd is using the state directory %s", path)
                   : fail_errno(error, "cannot lock the state directory %s", path);
    int r = claim(path, fd, accounts, error);
    return r < 0 ? r : g_steal_fd(&fd);
}

int state_dir_create(int state_fd, const Accounts *accounts, const char *name) {
    gid_t own_group = setfsgid(accounts->keeper ? accounts->group : getegid());
    uid_t own_user = act_as_keeper(accounts);
    int fd = openat(state_fd, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK, 0640);
    setfsuid(own_user);
    setfsgid(own_group);
    return fd;
}

static int write_token(int state_fd, const Accounts *accounts) {
    uint8_t secret[TOKEN_BYTES];
    if (getrandom(secret, sizeof(secret), 0) != sizeof(secret))
        return -1;
    g_autofree char *encoded = g_base64_encode(secret, sizeof(secret));
    g_autofree char *line = g_strconcat(g_strdelimit(encoded, "+/", 'x'), "\n", NULL);
    auto_fd fd = state_dir_create(state_fd, accounts, "token");
    return fd < 0 || write(fd, line, strlen(line)) < 0 ? -1 : fsync(fd);
}

static int open_kept_file(int state_fd, const Accounts *accounts, const char *name) {
    uid_t own_user = act_as_keeper(accounts);
    int fd = openat(state_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK);
    setfsuid(own_user);
    return fd;
}

int state_dir_open_token(int state_fd, const Accounts *accounts, GError **error) {
    struct stat status;
    if ((fstatat(state_fd, "token", &status, AT_SYMLINK_NOFOLLOW) < 0 || status.st_size == 0) &&
        write_token(state_fd, accounts) < 0)
        return fail_errno(error, "cannot write the token in the state directory");
    int fd = open_kept_file(state_fd, accounts, "token");
    return fd < 0 ? fail_errno(error, "cannot read the token in the state directory") : fd;
}

int state_dir_take_file(int state_fd, const Accounts *accounts, const char *name) {
    static const char *const suffixes[] = {"", "-wal", "-shm", "-journal"};
    int fd = open_kept_file(state_fd, accounts, name);
    uid_t own_user = act_as_keeper(accounts);
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        g_autofree char *file = g_strconcat(name, suffixes[i], NULL);
        unlinkat(state_fd, file, 0);
    }
    setfsuid(own_user);
    return fd;
}

int listen_on_socket(const char *path, const Accounts *accounts, GError **error) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (g_strlcpy(address.sun_path, path, sizeof(address.sun_path)) >= sizeof(address.sun_path))
        return fail(error, EINVAL, "the socket's path is longer than %zu bytes: %s",
                    sizeof(address.sun_path) - 1, path);
    auto_fd probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct stat status;
    if (connect(probe, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fail(error, EBUSY, "another program is listening on %s", path);
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);

    auto_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int r = fd < 0 ? -1 : make_parents(path);
    mode_t mask = umask(accounts->group ? 0117 : 0177);
    gid_t own_group = setfsgid(accounts->group ? accounts->group : getegid());
    if (r == 0)
        r = bind(fd, (struct sockaddr *)&address, sizeof(address));
    setfsgid(own_group);
    umask(mask);
    if (r < 0 || listen(fd, BACKLOG) < 0)
        return fail_errno(error, "cannot listen on %s", path);
    return g_steal_fd(&fd);
}
