/* SQLite resolves /proc/self/fd/N to the file's name, so it cannot open one that is unlinked. This
 * VFS takes a descriptor's number as the name. */
#include "storage/descriptor_vfs.h"

#include <sys/stat.h>
#include <unistd.h>

#define VFS_NAME "profd-descriptor"

typedef struct {
    sqlite3_file base;
    int fd;
} File;

static int file_read(sqlite3_file *file, void *buffer, int size, sqlite3_int64 offset) {
    ssize_t done = TEMP_FAILURE_RETRY(pread(((File *)file)->fd, buffer, (size_t)size, offset));
    if (done < 0)
        return SQLITE_IOERR_READ;
    memset((char *)buffer + done, 0, (size_t)(size - done));
    return done == size ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
}

static int file_write(sqlite3_file *file, const void *buffer, int size, sqlite3_int64 offset) {
    ssize_t done = TEMP_FAILURE_RETRY(pwrite(((File *)file)->fd, buffer, (size_t)size, offset));
    if (done == size)
        return SQLITE_OK;
    return done >= 0 || errno == ENOSPC ? SQLITE_FULL : SQLITE_IOERR_WRITE;
}

static int file_truncate(sqlite3_file *file, sqlite3_int64 size) {
    return ftruncate(((File *)file)->fd, size) < 0 ? SQLITE_IOERR_TRUNCATE : SQLITE_OK;
}

static int file_size(sqlite3_file *file, sqlite3_int64 *ret) {
    struct stat status;
    if (fstat(((File *)file)->fd, &status) < 0)
        return SQLITE_IOERR_FSTAT;
    *ret = status.st_size;
    return SQLITE_OK;
}

static int file_nothing(sqlite3_file *file) {
    return 0;
}

static int file_ignore(sqlite3_file *file, int argument) {
    return SQLITE_OK;
}

static int file_is_reserved(sqlite3_file *file, int *ret) {
    *ret = false;
    return SQLITE_OK;
}

static int file_control(sqlite3_file *file, int operation, void *argument) {
    return SQLITE_NOTFOUND;
}

static int vfs_open(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags,
                    int *ret_flags) {
    static const sqlite3_io_methods methods = {
        .iVersion = 1,
        .xClose = file_nothing,
        .xRead = file_read,
        .xWrite = file_write,
        .xTruncate = file_truncate,
        .xSync = file_ignore,
        .xFileSize = file_size,
        .xLock = file_ignore,
        .xUnlock = file_ignore,
        .xCheckReservedLock = file_is_reserved,
        .xFileControl = file_control,
        .xSectorSize = file_nothing,
        .xDeviceCharacteristics = file_nothing,
    };
    file->pMethods = NULL;
    if (!(flags & SQLITE_OPEN_MAIN_DB))
        return SQLITE_CANTOPEN;
    *(File *)file = (File){{&methods}, (int)g_ascii_strtoll(name, NULL, 10)};
    if (ret_flags)
        *ret_flags = flags;
    return SQLITE_OK;
}

static int vfs_delete(sqlite3_vfs *vfs, const char *name, int sync) {
    return SQLITE_OK;
}

static int vfs_access(sqlite3_vfs *vfs, const char *name, int flags, int *ret) {
    *ret = false;
    return SQLITE_OK;
}

static int vfs_full_name(sqlite3_vfs *vfs, const char *name, int size, char *ret) {
    g_strlcpy(ret, name, (size_t)size);
    return SQLITE_OK;
}

Db *db_open_descriptor(int fd, const char *path, int flags) {
    static sqlite3_vfs vfs;
    static gsize registered;
    if (g_once_init_enter(&registered)) {
        vfs = *sqlite3_vfs_find(NULL);
        vfs.zName = VFS_NAME;
        vfs.szOsFile = sizeof(File);
        vfs.xOpen = vfs_open;
        vfs.xDelete = vfs_delete;
        vfs.xAccess = vfs_access;
        vfs.xFullPathname = vfs_full_name;
        sqlite3_vfs_register(&vfs, false);
        g_once_init_leave(&registered, 1);
    }
    g_autofree char *name =
        g_strdup_printf("file:%d?immutable=%d", fd, (flags & SQLITE_OPEN_READONLY) != 0);
    return db_open(name, path, flags | SQLITE_OPEN_URI, VFS_NAME);
}
