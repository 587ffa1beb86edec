/* A user's SQL runs on a connection of its own, which has no file: all it can see is `samples`. */
#include "storage/sql.h"

#include "storage/samples_table.h"
#include "storage/select.h"

#define READ_ONLY "only SELECT is allowed: the history is read-only"

static int authorize(void *data, int action, const char *first, const char *second,
                     const char *database, const char *view) {
    bool *refused = data;
    switch (action) {
    case SQLITE_SELECT:
    case SQLITE_READ:
    case SQLITE_RECURSIVE:
        return SQLITE_OK;
    case SQLITE_FUNCTION:
        /* Some builds let this one take a pointer. */
        return g_str_equal(second, "fts3_tokenizer") ? SQLITE_DENY : SQLITE_OK;
    case SQLITE_PRAGMA:
        if (g_ascii_strcasecmp(first, "table_info") == 0)
            return SQLITE_OK;
        /* fall through */
    default:
        *refused = true;
        return SQLITE_DENY;
    }
}

static int is_stopped(void *db) {
    return !db_within_limits(db, 0);
}

static void free_regex(void *regex) {
    g_regex_unref(regex);
}

/* `text REGEXP pattern` calls this with the pattern first. */
static void regexp(sqlite3_context *context, int n_arguments, sqlite3_value **arguments) {
    const char *pattern = (const char *)sqlite3_value_text(arguments[0]);
    const char *text = (const char *)sqlite3_value_text(arguments[1]);
    if (!pattern || !text)
        return;
    g_autoptr(GError) error = NULL;
    GRegex *known = sqlite3_get_auxdata(context, 0);
    GRegex *regex = known ? known : g_regex_new(pattern, G_REGEX_RAW, 0, &error);
    if (!regex) {
        sqlite3_result_error(context, error->message, -1);
        return;
    }
    sqlite3_result_int(context, g_regex_match(regex, text, 0, NULL));
    if (!known)
        sqlite3_set_auxdata(context, 0, regex, free_regex);
}

static void fail_statement(Db *db, sqlite3 *sqlite, bool refused) {
    const char *message = sqlite3_errmsg(sqlite);
    if (sqlite3_errcode(sqlite) == SQLITE_NOMEM)
        db_check(db, SQLITE_NOMEM);
    else if (refused || strstr(message, "may not be"))
        db_fail(db, EINVAL, READ_ONLY);
    else if (g_str_has_prefix(message, "no such table"))
        db_fail(db, EINVAL, "bad SQL: %s; the one table is 'samples'", message);
    else if (g_str_has_prefix(message, "no such column"))
        db_fail(db, EINVAL, "bad SQL: %s; the columns are %s", message, samples_table_columns());
    else
        db_fail(db, EINVAL, "bad SQL: %s", message);
}

static SqlValue value_of(sqlite3_stmt *statement, int column, GPtrArray *texts) {
    SqlValue value = {.type = SQL_TEXT};
    switch (sqlite3_column_type(statement, column)) {
    case SQLITE_NULL:
        value.type = SQL_NULL;
        break;
    case SQLITE_INTEGER:
        value.type = SQL_INTEGER;
        value.integer = sqlite3_column_int64(statement, column);
        break;
    case SQLITE_FLOAT:
        value.type = SQL_REAL;
        value.real = sqlite3_column_double(statement, column);
        break;
    case SQLITE_BLOB: {
        const uint8_t *bytes = sqlite3_column_blob(statement, column);
        GString *digits = g_string_new(NULL);
        for (int i = 0; i < sqlite3_column_bytes(statement, column); i++)
            g_string_append_printf(digits, "%02x", bytes[i]);
        value.text = g_string_free(digits, FALSE);
        g_ptr_array_add(texts, (char *)value.text);
        return value;
    }
    }
    value.text = db_text(statement, column);
    return value;
}

static int hand_over_rows(Db *db, sqlite3_stmt *statement, SqlRowHandler *handler, void *data,
                          GError **error) {
    int n_columns = sqlite3_column_count(statement);
    g_auto(GStrv) names = g_new0(char *, n_columns + 1);
    g_autofree SqlValue *values = g_new(SqlValue, n_columns);
    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    for (int i = 0; i < n_columns; i++)
        names[i] = g_strdup(sqlite3_column_name(statement, i));
    int r = handler((unsigned)n_columns, (const char *const *)names, NULL, data, error);
    int result = SQLITE_DONE;
    while (r >= 0 && (result = sqlite3_step(statement)) == SQLITE_ROW) {
        for (int i = 0; i < n_columns; i++)
            values[i] = value_of(statement, i, texts);
        r = handler((unsigned)n_columns, (const char *const *)names, values, data, error);
        g_ptr_array_set_size(texts, 0);
    }
    if (r >= 0 && result != SQLITE_DONE)
        fail_statement(db, sqlite3_db_handle(statement), false);
    return MIN(r, 0);
}

static void set_up(Db *db, sqlite3 *sqlite, const Selection *within, const char *sql) {
    enum { STEPS_BETWEEN_CHECKS = 1000, MAX_VALUE_SIZE = 16 << 20 };
    sqlite3_db_config(sqlite, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(sqlite, SQLITE_DBCONFIG_ENABLE_LOAD_EXTENSION, 0, NULL);
    sqlite3_limit(sqlite, SQLITE_LIMIT_ATTACHED, 0);
    sqlite3_limit(sqlite, SQLITE_LIMIT_LENGTH, MAX_VALUE_SIZE);
    sqlite3_progress_handler(sqlite, STEPS_BETWEEN_CHECKS, is_stopped, db);
    sqlite3_drop_modules(sqlite, NULL);
    db_check(db, sqlite3_create_function(sqlite, "regexp", 2, SQLITE_UTF8 | SQLITE_DETERMINISTIC,
                                         NULL, regexp, NULL, NULL));
    db_check(db, sqlite3_exec(sqlite, "PRAGMA temp_store = MEMORY", NULL, NULL, NULL));
    db_check(db, samples_table_register(sqlite, db, within, sql_shape(sql)));
}

static int run(Db *db, sqlite3 *sqlite, const char *sql, SqlRowHandler *handler, void *data,
               GError **error) {
    bool refused = false;
    sqlite3_set_authorizer(sqlite, authorize, &refused);
    sqlite3_stmt *statement = NULL, *second = NULL;
    int r = 0;
    if (sqlite3_prepare_v2(sqlite, sql, -1, &statement, &sql) != SQLITE_OK)
        fail_statement(db, sqlite, refused);
    else if (!statement)
        db_fail(db, EINVAL, "the SQL is empty: try SELECT * FROM samples LIMIT 5");
    else if (!sqlite3_stmt_readonly(statement))
        db_fail(db, EINVAL, READ_ONLY);
    else if (sqlite3_prepare_v2(sqlite, sql, -1, &second, NULL) != SQLITE_OK || second)
        db_fail(db, EINVAL, "give one SQL statement at a time");
    else
        r = hand_over_rows(db, statement, handler, data, error);
    sqlite3_finalize(statement);
    sqlite3_finalize(second);
    sqlite3_set_authorizer(sqlite, NULL, NULL);
    return r;
}

int sql_run(Db *db, const char *sql, const Selection *within, SqlRowHandler *handler, void *data,
            GError **error) {
    g_autoptr(Selection) selection = within ? selection_copy(within) : selection_new();
    selection->by = 0;
    selection->detail = DETAIL_STACKS;
    sqlite3 *sqlite = NULL;
    /* Sorting and grouping take their memory from SQLite, whose one limit is the process's. */
    sqlite3_int64 hard_limit = sqlite3_hard_heap_limit64(-1),
                  soft_limit = sqlite3_soft_heap_limit64(-1);
    sqlite3_hard_heap_limit64(sqlite3_memory_used() + (sqlite3_int64)db->memory_limit);
    if (select_check_fields(db, selection) && db_check(db, sqlite3_open(":memory:", &sqlite)))
        set_up(db, sqlite, selection, sql);
    int r = db->failure ? 0 : run(db, sqlite, sql, handler, data, error);
    sqlite3_close(sqlite);
    sqlite3_hard_heap_limit64(hard_limit);
    sqlite3_soft_heap_limit64(soft_limit);
    return r;
}
