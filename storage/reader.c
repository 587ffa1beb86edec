#include "storage/reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/fd.h"
#include "storage/descriptor_vfs.h"
#include "storage/select.h"
#include "storage/sql.h"

struct StoreReader {
    Db *db;
    int fd;
    int64_t time_limit;
    size_t memory_limit;
};

static bool has_companion(const char *path, const char *suffix) {
    g_autofree char *companion = g_strconcat(path, suffix, NULL);
    return access(companion, F_OK) == 0;
}

static Db *open_with(const char *real_path, const char *path, const char *parameter) {
    g_autofree char *escaped = g_uri_escape_string(real_path, "/", FALSE);
    g_autofree char *uri = g_strdup_printf("file://%s?%s", escaped, parameter);
    return db_open(uri, path, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL);
}

static int finish_opening(Db *db, int fd, StoreReader **ret, GError **error) {
    g_autoptr(StoreReader) reader = g_new(StoreReader, 1);
    *reader = (StoreReader){.db = db, .fd = fd};
    db_begin(db);
    schema_check(db);
    int r = db_end(db, error);
    if (r >= 0)
        *ret = g_steal_pointer(&reader);
    return r;
}

int store_reader_open(const char *path, StoreReader **ret, GError **error) {
    struct stat status;
    g_autofree char *real_path = realpath(path, NULL);
    if (!real_path || stat(real_path, &status) < 0)
        return fail_errno(error, "cannot open %s", path);
    if (!S_ISREG(status.st_mode))
        return fail(error, EBADMSG, "%s is not a profd database: it is not a regular file", path);

    Db *db = open_with(real_path, path, has_companion(real_path, "-shm") ? "readonly_shm=1" : "");
    /* A writer leaves its WAL in place, so a file without one is a copy. SQLite would make one. */
    if (schema_check_header(db) && !has_companion(real_path, "-wal")) {
        db_free(db);
        db = open_with(real_path, path, "immutable=1");
    }
    return finish_opening(db, -1, ret, error);
}

int store_reader_open_fd(int fd, StoreReader **ret, GError **error) {
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    if (copy < 0)
        return fail_errno(error, "cannot open the recording");
    return finish_opening(db_open_descriptor(copy, "the recording", SQLITE_OPEN_READONLY), copy,
                          ret, error);
}

void store_reader_free(StoreReader *reader) {
    if (!reader)
        return;
    db_free(reader->db);
    fd_clear(&reader->fd);
    g_free(reader);
}

void store_reader_set_limits(StoreReader *reader, int64_t time, size_t memory) {
    reader->time_limit = time;
    reader->memory_limit = memory;
}

static Db *begin(StoreReader *reader) {
    db_set_limits(reader->db, reader->time_limit, reader->memory_limit);
    db_begin(reader->db);
    return reader->db;
}

int store_reader_info(StoreReader *reader, StoreInfo *ret, GError **error) {
    Db *db = begin(reader);
    StoreInfo info = {
        .id = (uint64_t)db_number(db, "SELECT id FROM state"),
        .recording = db_number(db, "SELECT recording FROM state") != 0,
        .live = db_number(db, "SELECT live FROM state") != 0,
        .history = segments_extent(db),
        .first_chunk = db_number(db, "SELECT coalesce(min(first_chunk),"
                                     " (SELECT last_chunk + 1 FROM state))"
                                     " FROM segments WHERE first_chunk > 0"),
        .last_chunk = db_number(
            db, "SELECT max(last_chunk) FROM"
                " (SELECT last_chunk FROM state UNION ALL SELECT last_chunk FROM segments)"),
    };
    int r = db_end(db, error);
    if (r >= 0)
        *ret = info;
    return r;
}

int store_reader_select(StoreReader *reader, const Selection *selection, Profile **ret,
                        GError **error) {
    g_autoptr(Profile) profile = select_profile(begin(reader), selection);
    int r = db_end(reader->db, error);
    if (r >= 0)
        *ret = g_steal_pointer(&profile);
    return r;
}

static int copy_pages(Db *from, int fd, GError **error) {
    g_autoptr(Db) to =
        db_open_descriptor(fd, "the backup", SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
    db_script(to, "PRAGMA journal_mode = MEMORY; PRAGMA cache_size = -256");
    sqlite3_backup *backup =
        to->failure ? NULL : sqlite3_backup_init(to->sqlite, "main", from->sqlite, "main");
    if (backup) {
        /* In one step, which is one read transaction: the daemon's commits cannot restart it. */
        int result = sqlite3_backup_step(backup, -1);
        sqlite3_backup_finish(backup);
        db_check(to, result);
    } else if (!to->failure) {
        db_check(to, sqlite3_errcode(to->sqlite));
    }
    return db_end(to, error);
}

int store_reader_backup(StoreReader *reader, int fd, GError **error) {
    enum { HEADER_JOURNAL_VERSIONS = 18 };
    static const uint8_t without_wal[] = {1, 1};
    int r = copy_pages(reader->db, fd, error);
    if (r >= 0 && pwrite(fd, without_wal, sizeof(without_wal), HEADER_JOURNAL_VERSIONS) < 0)
        return fail_errno(error, "cannot write the backup");
    return r;
}

int store_reader_sql(StoreReader *reader, const char *sql, const Selection *within,
                     SqlRowHandler *handler, void *data, GError **error) {
    int r = sql_run(begin(reader), sql, within, handler, data, error);
    int ended = db_end(reader->db, r < 0 ? NULL : error);
    return r < 0 ? r : ended;
}
