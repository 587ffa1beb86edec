#include "storage/schema.h"

enum {
    APPLICATION_ID = 0x70726f66, /* "prof" */
    HEADER_SIZE = 100,
    HEADER_READ_VERSION = 19,
    HEADER_USER_VERSION = 60,
    HEADER_APPLICATION_ID = 68,
};

static const char *const definitions[] = {
    "CREATE TABLE state(recording INT, live INT, last_chunk INT, boot_key INT, uptime INT, clock "
    "INT,"
    " skew INT, id INT)",
    "CREATE TABLE segments(id INTEGER PRIMARY KEY, start INT, end INT, longest INT, skew INT,"
    " boot_key INT, first_chunk INT, last_chunk INT, bytes INT, sealed INT, event TEXT)",
    "CREATE TABLE buckets(id INTEGER PRIMARY KEY, start INT, length INT, number INT, uptime INT,"
    " head BLOB, stacks BLOB)",
    "CREATE TABLE dictionary(id INTEGER PRIMARY KEY, actors BLOB, stacks BLOB)",
    "CREATE TABLE images(key INTEGER PRIMARY KEY, kind INT, path TEXT, build_id TEXT,"
    " code_stamp INT)",
    "CREATE TABLE image_uses(segment INT, image INT, PRIMARY KEY(segment, image)) WITHOUT ROWID",
    "CREATE TABLE fresh_names(id INTEGER PRIMARY KEY, list BLOB, data BLOB)",
    "CREATE TABLE names(id INTEGER PRIMARY KEY, image INT, first INT, poorest INT, list BLOB,"
    " data BLOB)",
    "CREATE UNIQUE INDEX names_by_offset ON names(image, first)",
    "CREATE TABLE summaries(id INTEGER PRIMARY KEY, length INT, start INT, event TEXT, head BLOB,"
    " functions BLOB)",
    "CREATE UNIQUE INDEX summaries_by_time ON summaries(length, start)",
    "CREATE TABLE unsummarized(length INT, start INT, PRIMARY KEY(length, start)) WITHOUT ROWID",
};

static bool check_identity(Db *db, int64_t application, int64_t version) {
    if (application != APPLICATION_ID || version < 1)
        return db_fail(db, EBADMSG, "%s is not a profd database", db->path);
    if (version > SCHEMA_VERSION)
        return db_fail(db, EPROTONOSUPPORT,
                       "%s has format %" G_GINT64_FORMAT ", newer than this profd's format %d: "
                       "upgrade profd",
                       db->path, version, SCHEMA_VERSION);
    return !db->failure;
}

static uint32_t header_field(const uint8_t *header, size_t offset) {
    uint32_t field;
    memcpy(&field, header + offset, sizeof(field));
    return GUINT32_FROM_BE(field);
}

bool schema_check_header(Db *db) {
    /* Through SQLite's descriptor, since closing another would drop this process's locks. */
    sqlite3_file *file = NULL;
    sqlite3_int64 size = 0;
    if (db->failure ||
        !db_check(db, sqlite3_file_control(db->sqlite, "main", SQLITE_FCNTL_FILE_POINTER, &file)) ||
        !db_check(db, file->pMethods->xFileSize(file, &size)) || size == 0)
        return false;
    uint8_t header[HEADER_SIZE] = {0};
    if (size >= HEADER_SIZE && !db_check(db, file->pMethods->xRead(file, header, HEADER_SIZE, 0)))
        return false;
    bool is_sqlite = memcmp(header, "SQLite format 3", sizeof("SQLite format 3")) == 0;
    return check_identity(db, is_sqlite ? header_field(header, HEADER_APPLICATION_ID) : 0,
                          header_field(header, HEADER_USER_VERSION)) &&
           header[HEADER_READ_VERSION] == 2;
}

bool schema_check(Db *db) {
    /* These need no schema, which a newer format may write in words that this SQLite lacks. */
    int64_t application = db_number(db, "PRAGMA application_id");
    if (!check_identity(db, application, db_number(db, "PRAGMA user_version")))
        return false;
    db_script(db, "PRAGMA cell_size_check = ON; PRAGMA temp_store = MEMORY;"
                  "PRAGMA cache_size = -256");
    uint32_t found = 0;
    g_autoptr(Rows) rows = db_query(db, "SELECT sql FROM sqlite_schema");
    while (db_next(db, rows)) {
        size_t i = 0;
        while (i < G_N_ELEMENTS(definitions) && !g_str_equal(definitions[i], db_text(rows, 0)))
            i++;
        found |= 1u << i;
    }
    if (found != (1u << G_N_ELEMENTS(definitions)) - 1)
        return db_damaged(db, "its tables are not profd's");
    return !db->failure;
}

bool schema_is_empty(Db *db) {
    return db_number(db, "PRAGMA page_count") == 0 && !db->failure;
}

void schema_create(Db *db, bool recording) {
    g_autofree char *settings = g_strdup_printf("PRAGMA page_size = %d", SCHEMA_PAGE_SIZE);
    db_script(db, settings);
    db_begin(db);
    g_autofree char *identity = g_strdup_printf(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA application_id = %d; PRAGMA user_version = %d",
        APPLICATION_ID, SCHEMA_VERSION);
    db_script(db, identity);
    for (size_t i = 0; i < G_N_ELEMENTS(definitions); i++)
        db_script(db, definitions[i]);
    db_run(db, "INSERT INTO state VALUES(?, 0, 0, 0, 0, 0, 0, random())", recording);
    db_run(db, "COMMIT");
}

void schema_check_contents(Db *db) {
    g_autoptr(Rows) verdict = db_query(db, "PRAGMA quick_check(1)");
    if (db_next(db, verdict) && !g_str_equal(db_text(verdict, 0), "ok"))
        db_damaged(db, "its pages are inconsistent");
    g_autoptr(Rows) rows = db_query(db, "SELECT head, stacks FROM buckets UNION ALL"
                                        " SELECT actors, stacks FROM dictionary UNION ALL"
                                        " SELECT list, data FROM fresh_names UNION ALL"
                                        " SELECT list, data FROM names UNION ALL"
                                        " SELECT head, functions FROM summaries");
    while (db_next(db, rows)) {
        for (int i = 0; i < 2; i++) {
            const void *blob = sqlite3_column_blob(rows, i);
            if (blob && !pack_is_intact(blob, (size_t)sqlite3_column_bytes(rows, i)))
                db_damaged(db, "a checksum is wrong");
        }
    }
}
