#include "daemon/process/file_open.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"
#include "daemon/process/walk_path.h"

static int open_path(const char *format, ...) G_GNUC_PRINTF(1, 2);
static int open_path(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *path = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return open(path, O_PATH | O_CLOEXEC);
}

static int open_in_root(int root_fd, const char *path, uint64_t resolve) {
    auto_fd own_root = root_fd < 0 ? open_path("/") : -1;
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | resolve};
    root_fd = root_fd < 0 ? own_root : root_fd;
    int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));
    return fd < 0 && errno == ENOSYS ? walk_path(root_fd, path, !(resolve & RESOLVE_NO_SYMLINKS))
                                     : fd;
}

/* Takes `fd` and gives it back only if it is that file. */
static int keep_if_same(int fd, const FileId *id) {
    auto_fd candidate = fd;
    struct stat status;
    struct statfs system;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_ino != id->inode)
        return -1;
    /* These two give stat() another device than the one in their mappings. */
    if (status.st_dev != id->device &&
        (fstatfs(fd, &system) < 0 || ((uint32_t)system.f_type != BTRFS_SUPER_MAGIC &&
                                      (uint32_t)system.f_type != OVERLAYFS_SUPER_MAGIC)))
        return -1;
    return g_steal_fd(&candidate);
}

static int pin_mapping(const FileId *id, uint32_t pid, uint64_t start, uint64_t end) {
    return keep_if_same(
        open_path("/proc/%" PRIu32 "/map_files/%" PRIx64 "-%" PRIx64, pid, start, end), id);
}

static int pin_through_process(const FileId *id, const Sighting *sighting, uint32_t pid) {
    int fd = pin_mapping(id, pid, sighting->start, sighting->end);
    if (fd < 0)
        fd = keep_if_same(open_path("/proc/%" PRIu32 "/exe", pid), id);
    if (fd >= 0)
        return fd;
    /* The mapping may have been split or merged since its record. */
    g_autoptr(GArray) mappings = proc_executable_mappings(pid);
    for (unsigned i = 0; i < mappings->len && fd < 0; i++) {
        const MappingRecord *mapping = &g_array_index(mappings, MappingRecord, i);
        if (mapping->file.inode == id->inode && mapping->file.device == id->device)
            fd = pin_mapping(id, pid, mapping->start, mapping->end);
    }
    return fd;
}

static bool is_own_root(int root_fd) {
    struct statx theirs, ours;
    return statx(root_fd, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &theirs) == 0 &&
           statx(AT_FDCWD, "/", 0, STATX_INO | STATX_MNT_ID, &ours) == 0 &&
           theirs.stx_ino == ours.stx_ino && theirs.stx_mnt_id == ours.stx_mnt_id &&
           theirs.stx_dev_major == ours.stx_dev_major && theirs.stx_dev_minor == ours.stx_dev_minor;
}

int file_pin(const FileId *id, const Sighting *sighting, Viewpoint *viewpoint) {
    /* Once its main thread has exited, a process shows its memory only through the others. */
    uint32_t pids[2 + MAX_ANCESTORS] = {sighting->tid, sighting->pid};
    memcpy(pids + 2, sighting->ancestors, sizeof(sighting->ancestors));
    viewpoint->root_fd = -1;
    for (size_t i = 0; i < G_N_ELEMENTS(pids) && pids[i]; i++) {
        auto_fd root = open_path("/proc/%" PRIu32 "/root", pids[i]);
        if (root < 0)
            continue;
        int fd = i < 2 ? pin_through_process(id, sighting, pids[i]) : -1;
        if (fd < 0)
            fd = keep_if_same(open_in_root(root, id->path, 0), id);
        if (fd < 0)
            continue;
        if (i < 2)
            viewpoint->gid = proc_effective_id(pids[i], "Gid", viewpoint->gid);
        if (!is_own_root(root))
            viewpoint->root_fd = g_steal_fd(&root);
        return fd;
    }
    int fd = keep_if_same(open_in_root(-1, id->path, 0), id);
    return fd < 0 ? -ENOENT : fd;
}

int file_reopen(int pin) {
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", pin);
    /* Without O_NONBLOCK, another process's lease would hold this up. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? negative_errno() : fd;
}

static int open_regular(int root_fd, const char *path, uint64_t resolve) {
    auto_fd pin = open_in_root(root_fd, path, resolve);
    struct stat status;
    if (pin < 0 || fstat(pin, &status) < 0)
        return negative_errno();
    return S_ISREG(status.st_mode) ? file_reopen(pin) : -EINVAL;
}

int file_open_as(const Viewpoint *viewpoint, const char *path, uint64_t resolve) {
    /* These change the calling thread alone, and suspend its right to read everything. */
    gid_t own_gid = setfsgid(viewpoint->gid);
    uid_t own_uid = setfsuid(viewpoint->uid);
    bool became_user = (uid_t)setfsuid(-1) == viewpoint->uid;
    int fd = became_user ? open_regular(viewpoint->root_fd, path, resolve) : -EPERM;
    setfsuid(own_uid);
    setfsgid(own_gid);
    return fd;
}

int file_open_debug(const Viewpoint *viewpoint, const char *path, uid_t owner) {
    auto_fd fd = file_open_as(viewpoint, path, 0);
    if (fd < 0)
        return fd;
    struct stat status;
    char magic[SELFMAG];
    if (fstat(fd, &status) < 0 || (status.st_uid != 0 && status.st_uid != owner))
        return -EPERM;
    if (pread(fd, magic, SELFMAG, 0) != SELFMAG || memcmp(magic, ELFMAG, SELFMAG) != 0)
        return -ENOEXEC;
    return g_steal_fd(&fd);
}

int file_copy_to_memory(const void *bytes, size_t size) {
    auto_fd fd = memfd_create("profd-image", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || write(fd, bytes, size) != (ssize_t)size ||
        (fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0 &&
         fcntl(fd, F_GET_SEALS) == 0))
        return negative_errno();
    return g_steal_fd(&fd);
}
