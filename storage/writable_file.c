#include "storage/writable_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/fd.h"

enum {
    FILE_MODE = 0640,
    /* A larger history would delay the start; damage in it is found when it is read. */
    MAX_BYTES_CHECKED = 32 << 20,
};

/* The last does not outlive the opening. */
static const char *const suffixes[] = {"", "-wal", "-shm", "-journal"};

static int take_lock(WritableFile *file, GError **error) {
    int flags = O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
    auto_fd fd = open(file->path, flags);
    if (fd < 0 && errno == ENOENT && file->mode != STORE_AMEND) {
        fd = open(file->path, flags | O_CREAT | O_EXCL, FILE_MODE);
        file->created = fd >= 0;
        /* The server reads through the group, whatever the daemon's umask. */
        if (fd >= 0 && file->mode == STORE_HISTORY)
            (void)fchmod(fd, FILE_MODE);
    }
    struct stat status, named;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot open %s", file->path);
    if (!S_ISREG(status.st_mode))
        return fail(error, EINVAL, "%s is not a regular file", file->path);

    /* On a byte that SQLite does not lock. Unlike flock(), this stays clear of its locks on NFS. */
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1};
    bool locked = fcntl(fd, F_OFD_SETLK, &lock) == 0;
    if (!locked && errno == EINVAL) /* Before Linux 3.15. */
        locked = flock(fd, LOCK_EX | LOCK_NB) == 0;
    if (!locked && errno != EAGAIN && errno != EACCES)
        return fail_errno(error, "cannot lock %s", file->path);
    /* The lock's last holder may have deleted the file, or set it aside. */
    if (!locked || stat(file->path, &named) < 0 || named.st_ino != status.st_ino) {
        file->created = false;
        return fail(error, EBUSY, "%s is being written by a running profd or profctl", file->path);
    }
    file->lock_fd = g_steal_fd(&fd);
    return 0;
}

static void check_kind(WritableFile *file, Db *db, bool has_wal) {
    bool recording = db_number(db, "SELECT recording FROM state") != 0;
    if (file->mode == STORE_HISTORY && recording)
        db_fail(db, EINVAL, "%s is a recording, not a history: move it elsewhere", file->path);
    /* One that is unfinished is that of a keeper which is being started again. */
    if (file->mode == STORE_RECORDING && !(recording && has_wal))
        db_fail(db, EEXIST, "%s exists already", file->path);
}

/* A WAL of constant length needs no new blocks, so commits do not touch the file system's journal,
 * and retention can still free space on a full disk. */
static void reserve_wal(Db *db, int bytes) {
    sqlite3_file *wal = NULL;
    if (sqlite3_file_control(db->sqlite, "main", SQLITE_FCNTL_JOURNAL_POINTER, &wal) != SQLITE_OK ||
        !wal || !wal->pMethods)
        return;
    wal->pMethods->xFileControl(wal, SQLITE_FCNTL_CHUNK_SIZE, &(int){bytes});
    wal->pMethods->xFileControl(wal, SQLITE_FCNTL_SIZE_HINT, &(sqlite3_int64){bytes});
    wal->pMethods->xFileControl(wal, SQLITE_FCNTL_CHUNK_SIZE, &(int){0});
}

static void size_wal(WritableFile *file, Db *db) {
    enum { PAGES_SPARE = 24 };
    g_autofree char *settings = g_strdup_printf(
        "PRAGMA journal_size_limit = %d; PRAGMA wal_autocheckpoint = %d; SELECT 1 FROM state",
        file->wal_bytes, file->wal_bytes / SCHEMA_PAGE_SIZE - PAGES_SPARE);
    db_script(db, settings);
    if (!db->failure && file->mode == STORE_HISTORY)
        reserve_wal(db, file->wal_bytes);
}

static void start_wal(WritableFile *file, Db *db) {
    /* Readers without write access need the WAL and its index to be there, even when it is empty.
     */
    sqlite3_file_control(db->sqlite, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){true});
    db_script(db, "PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF");
    size_wal(file, db);
}

void writable_file_resize_wal(WritableFile *file, int bytes) {
    bool changed = bytes != file->wal_bytes;
    file->wal_bytes = bytes;
    if (changed && file->db) {
        size_wal(file, file->db);
        db_forgive(file->db); /* The old length will do. */
    }
}

int writable_file_open(WritableFile *file, GError **error) {
    int r = file->lock_fd < 0 ? take_lock(file, error) : 0;
    if (r < 0)
        return r;
    /* SQLite gives ":memory:" and "file:..." meanings of their own. */
    g_autofree char *name = g_strconcat(*file->path == '/' ? "" : "./", file->path, NULL);
    g_autoptr(Db) db = db_open(name, file->path, SQLITE_OPEN_READWRITE, NULL);
    bool has_wal = schema_check_header(db);
    file->was_single = !has_wal;
    db_script(db, file->mode == STORE_RECORDING ? "PRAGMA synchronous = OFF"
                                                : "PRAGMA synchronous = NORMAL");
    bool is_new = file->mode != STORE_AMEND && schema_is_empty(db);
    if (is_new)
        schema_create(db, file->mode == STORE_RECORDING);
    if (schema_check(db) && !is_new)
        check_kind(file, db, has_wal);
    if (file->mode == STORE_HISTORY && writable_file_bytes(file) <= MAX_BYTES_CHECKED)
        schema_check_contents(db);
    if (!db->failure)
        start_wal(file, db);
    r = db_end(db, error);
    if (r >= 0)
        file->db = g_steal_pointer(&db);
    return r;
}

int writable_file_set_aside(WritableFile *file, char **ret, GError **error) {
    g_clear_pointer(&file->db, db_free);
    g_autofree char *aside = NULL;
    for (unsigned n = 1; !aside || access(aside, F_OK) == 0; n++) {
        g_free(aside);
        aside = g_strdup_printf("%s.damaged-%u", file->path, n);
    }
    /* The database goes last: a new one must never meet the old WAL. */
    for (size_t i = G_N_ELEMENTS(suffixes); i-- > 0;) {
        g_autofree char *from = g_strconcat(file->path, suffixes[i], NULL);
        g_autofree char *to = g_strconcat(aside, suffixes[i], NULL);
        if (rename(from, to) < 0 && errno != ENOENT)
            return fail_errno(error, "cannot set the damaged %s aside", from);
    }
    fd_clear(&file->lock_fd);
    *ret = g_steal_pointer(&aside);
    return 0;
}

int writable_file_settle(WritableFile *file, bool single, GError **error) {
    enum { PATIENCE_MILLISECONDS = 500 };
    Db *db = file->db;
    sqlite3_busy_timeout(db->sqlite, PATIENCE_MILLISECONDS);
    int result =
        sqlite3_wal_checkpoint_v2(db->sqlite, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    if (result == SQLITE_OK && single) {
        sqlite3_file_control(db->sqlite, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){false});
        sqlite3_db_config(db->sqlite, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
        result = sqlite3_exec(db->sqlite, "PRAGMA journal_mode = MEMORY", NULL, NULL, NULL);
    }
    /* While it is being read the WAL has to stay, and nothing is lost by that. */
    if (result != SQLITE_BUSY)
        db_check(db, result);
    return db_end(db, error);
}

void writable_file_close(WritableFile *file) {
    /* In this order, since closing any descriptor of the file drops SQLite's locks. */
    g_clear_pointer(&file->db, db_free);
    fd_clear(&file->lock_fd);
}

void writable_file_remove(WritableFile *file) {
    g_clear_pointer(&file->db, db_free);
    for (size_t i = G_N_ELEMENTS(suffixes); i-- > 0;) {
        g_autofree char *path = g_strconcat(file->path, suffixes[i], NULL);
        unlink(path);
    }
    writable_file_close(file);
}

int64_t writable_file_bytes(const WritableFile *file) {
    int64_t bytes = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes) - (file->db != NULL); i++) {
        g_autofree char *path = g_strconcat(file->path, suffixes[i], NULL);
        struct stat status;
        bytes += stat(path, &status) == 0 ? status.st_size : 0;
    }
    return bytes;
}
