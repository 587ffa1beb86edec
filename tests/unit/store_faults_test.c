/* Failed writes, kills, full disks, and files that are damaged or not to be trusted. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "storage/pack.h"
#include "tests/unit/store_fixture.h"

/* SQLite's writes are counted from 1, and those from `first` to `last` go wrong. */
static struct {
    unsigned count, first, last;
    int error; /* 0 kills the process halfway through the write. */
} fault;

static bool is_faulty(void) {
    fault.count++;
    return fault.count >= fault.first && fault.count <= fault.last;
}

static ssize_t faulty_pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    if (!is_faulty())
        return pwrite(fd, bytes, size, offset);
    if (fault.error == 0 && pwrite(fd, bytes, size / 2, offset) >= 0)
        raise(SIGKILL);
    errno = fault.error;
    return -1;
}

static int faulty_ftruncate(int fd, off_t size) {
    if (!is_faulty())
        return ftruncate(fd, size);
    if (fault.error == 0)
        raise(SIGKILL);
    errno = fault.error;
    return -1;
}

static void inject(unsigned first, unsigned last, int error) {
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    vfs->xSetSystemCall(vfs, "pwrite", (sqlite3_syscall_ptr)faulty_pwrite);
    vfs->xSetSystemCall(vfs, "pwrite64", (sqlite3_syscall_ptr)faulty_pwrite);
    vfs->xSetSystemCall(vfs, "ftruncate", (sqlite3_syscall_ptr)faulty_ftruncate);
    fault = (typeof(fault)){0, first, last, error};
}

static int teardown(void **state) {
    inject(0, 0, 0);
    return fixture_teardown(state);
}
#define FAULT_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_setup, teardown)

static void remove_database(const char *path) {
    static const char *const suffixes[] = {"", "-wal", "-shm", "-journal"};
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        g_autofree char *name = g_strconcat(path, suffixes[i], NULL);
        unlink(name);
    }
}

/* Far enough apart for a few of them to bring roll-ups into both tiers, and summaries. */
#define SHORT_RETENTION "retention-10s = 1m\nretention-1m = 30m"
static Chunk *sparse_chunk(unsigned i) {
    return make_chunk((Recipe){i, EPOCH + i * 25 * MINUTE, .n_samples = 30});
}

static Model *model_of_first(int64_t n_chunks) {
    Model *model = model_new();
    for (unsigned i = 0; i < n_chunks; i++) {
        g_autoptr(Chunk) chunk = sparse_chunk(i);
        model_add_chunk(model, chunk);
    }
    return model;
}

static void assert_holds_first(const char *path, int64_t n_chunks) {
    g_autoptr(Model) model = model_of_first(n_chunks);
    assert_holds(path, model);
    g_autoptr(Profile) top =
        ask(path, &(Selection){0, SELECTION_LATEST, .detail = DETAIL_FUNCTIONS});
    assert_int_equal(top->count, n_chunks * 30);
}

static void upkeep_until_failure(StoreWriter *writer) {
    while (store_writer_upkeep(writer, NULL) > 0)
        continue;
}

static void no_failed_write_loses_anything(void **state) {
    enum { N_CHUNKS = 4 };
    unsigned n = 0, n_backlogs = 0;
    do {
        remove_database(*state);
        n++;
        inject(n, n, n % 2 ? ENOSPC : EIO);
        StoreWriter *writer;
        if (store_writer_open(*state, STORE_HISTORY, &writer, NULL) < 0)
            writer = open_writer(*state, STORE_HISTORY);
        configure(writer, SHORT_RETENTION);
        for (unsigned i = 0; i < N_CHUNKS; i++) {
            keep(writer, sparse_chunk(i), NULL);
            n_backlogs += status_number(writer, "backlog");
            upkeep_until_failure(writer);
            if (fault.count >= n)
                assert_holds_first(*state, i + 1);
        }
        assert_int_equal(status_number(writer, "set_aside"), 0);
        close_writer(writer);
        assert_holds_first(*state, N_CHUNKS);
    } while (fault.count >= n);
    assert_true(n > 100 && n_backlogs > 10);
}

/* Reports each commit on `acknowledgements`, after which a query could have shown it. */
static pid_t start_writer(const char *path, unsigned n_chunks, unsigned fatal_write,
                          int acknowledgements) {
    pid_t child = fork();
    if (child != 0)
        return child;
    inject(fatal_write, fatal_write, 0);
    StoreWriter *writer = open_writer(path, STORE_HISTORY);
    configure(writer, SHORT_RETENTION);
    for (int64_t i = store_writer_last_chunk(writer); i < n_chunks; i++) {
        keep(writer, sparse_chunk((unsigned)i), NULL);
        if (write(acknowledgements, "", 1) != 1)
            _exit(1);
        finish_upkeep(writer);
    }
    close_writer(writer);
    _exit(0);
}

/* Gives whether the writer was killed. */
static bool check_after_writer(const char *path, pid_t child, int acknowledgements,
                               int64_t *n_shown) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(status == 0 || WTERMSIG(status) == SIGKILL);
    for (char byte; read(acknowledgements, &byte, 1) == 1;)
        (*n_shown)++;
    if (*n_shown > 0) {
        g_autoptr(Profile) before_restart = ask_window(path, 0, SELECTION_LATEST);
        assert_in_range(before_restart->count, *n_shown * 30, (*n_shown + 1) * 30);
    }
    g_autoptr(StoreWriter) writer = open_writer(path, STORE_HISTORY);
    assert_int_equal(status_number(writer, "set_aside"), 0);
    assert_in_range(store_writer_last_chunk(writer), *n_shown, *n_shown + 1);
    *n_shown = store_writer_last_chunk(writer);
    assert_holds_first(path, *n_shown);
    return status != 0;
}

static void a_kill_in_any_write_loses_nothing(void **state) {
    int pipe_ends[2];
    assert_int_equal(pipe2(pipe_ends, O_NONBLOCK), 0);
    unsigned n = 0;
    for (bool killed = true; killed;) {
        remove_database(*state);
        int64_t n_shown = 0;
        killed = check_after_writer(*state, start_writer(*state, 4, ++n, pipe_ends[1]),
                                    pipe_ends[0], &n_shown);
    }
    assert_true(n > 100);
}

static void kills_at_random_moments_lose_nothing(void **state) {
    int pipe_ends[2];
    assert_int_equal(pipe2(pipe_ends, O_NONBLOCK), 0);
    g_autoptr(GRand) random = g_rand_new_with_seed(4);
    for (int64_t n_shown = 0, round = 0; round < 30 || n_shown < 30; round++) {
        pid_t child = start_writer(*state, 2000, 0, pipe_ends[1]);
        g_usleep((gulong)g_rand_int_range(random, 0, 15000 + 500 * (int)round));
        kill(child, SIGKILL);
        check_after_writer(*state, child, pipe_ends[0], &n_shown);
    }
}

static void no_failed_write_leaves_half_an_import(void **state) {
    unsigned n = 0;
    do {
        inject(0, 0, 0);
        remove_database(*state);
        StoreWriter *writer = open_writer(*state, STORE_IMPORT);
        keep(writer, sparse_chunk(0), NULL);
        close_writer(writer);

        n++;
        inject(n, n, ENOSPC);
        writer = NULL;
        int r = store_writer_open(*state, STORE_IMPORT, &writer, NULL);
        for (unsigned i = 1; i < 4 && r >= 0; i++) {
            g_autoptr(Chunk) chunk = sparse_chunk(i);
            r = store_writer_add(writer, chunk, NULL);
        }
        if (r >= 0)
            r = store_writer_finish(writer, NULL);
        store_writer_free(writer);
        assert_holds_first(*state, r < 0 ? 1 : 4);
    } while (fault.count >= n);
    assert_true(n > 20);
}

static void a_full_disk_fills_a_bounded_backlog(void **state) {
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    g_autoptr(Model) model = model_new();
    keep(writer, nth_chunk(0, 100), model);
    inject(1, UINT_MAX, ENOSPC);
    enum { N_WAITING = 40 };
    Recipe large = {.n_samples = 8000, .n_functions = 5000};
    for (large.seed = 1; large.seed <= N_WAITING; large.seed++) {
        large.start = EPOCH + large.seed * BUCKET;
        keep(writer, make_chunk(large), NULL);
    }
    upkeep_until_failure(writer);
    int64_t dropped = status_number(writer, "dropped");
    assert_in_range(dropped, 1, N_WAITING - 5);
    assert_int_equal(status_number(writer, "backlog"), N_WAITING - dropped);
    json_auto_t *status = store_writer_status(writer);
    assert_non_null(strstr(json_string_value(json_object_get(status, "error")), "disk is full"));
    assert_holds(*state, model);

    inject(0, 0, 0);
    finish_upkeep(writer);
    assert_int_equal(status_number(writer, "backlog") + status_number(writer, "error"), 0);
    for (large.seed = (uint32_t)dropped + 1; large.seed <= N_WAITING; large.seed++) {
        g_autoptr(Chunk) chunk = make_chunk(large);
        model_add_chunk(model, chunk);
    }
    assert_holds(*state, model);
}

static GBytes *contents_of(const char *path) {
    char *contents;
    gsize size;
    assert_true(g_file_get_contents(path, &contents, &size, NULL));
    return g_bytes_new_take(contents, size);
}

static void write_single_file(const char *path, unsigned n_chunks) {
    remove_database(path);
    StoreWriter *writer = open_writer(path, STORE_IMPORT);
    for (unsigned i = 0; i < n_chunks; i++)
        keep(writer, sparse_chunk(i), NULL);
    close_writer(writer);
}

static void overwrite(const char *path, off_t offset, size_t size) {
    g_autofree char *junk = g_strnfill(size, 'x');
    int fd = open(path, O_WRONLY);
    assert_int_equal(pwrite(fd, junk, size, offset), size);
    close(fd);
}

static void a_damaged_history_is_set_aside(void **state) {
    for (unsigned kind = 1; kind <= 5; kind++) {
        write_single_file(*state, 20);
        if (kind == 1)
            overwrite(*state, 0, 20);
        else if (kind == 2)
            overwrite(*state, file_size(*state) / 2, 5000);
        else if (kind == 3)
            assert_int_equal(truncate(*state, file_size(*state) / 2), 0);
        else
            raw_sql(*state,
                    kind == 4 ? "DROP TABLE images" : "UPDATE buckets SET stacks = zeroblob(9)");
        g_autoptr(GBytes) before = contents_of(*state);
        StoreWriter *writer;
        assert_true(kind == 2 || kind == 5 ||
                    store_writer_open(*state, STORE_IMPORT, &writer, NULL) == -EBADMSG);

        writer = open_writer(*state, STORE_HISTORY);
        assert_int_equal(status_number(writer, "set_aside"), 1);
        keep(writer, sparse_chunk(0), NULL);
        close_writer(writer);
        assert_holds_first(*state, 1);
        g_autofree char *aside = g_strdup_printf("%s.damaged-%u", (char *)*state, kind);
        g_autoptr(GBytes) after = contents_of(aside);
        assert_true(g_bytes_equal(before, after));
    }
}

static void damage_found_while_running_is_set_aside(void **state) {
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    keep(writer, sparse_chunk(1), NULL);
    keep(writer, sparse_chunk(2), NULL);
    raw_sql(*state, "UPDATE buckets SET head = zeroblob(9)");
    configure(writer, SHORT_RETENTION);
    upkeep_until_failure(writer);
    assert_int_equal(status_number(writer, "set_aside"), 1);
    keep(writer, sparse_chunk(0), NULL);
    assert_int_equal(store_writer_last_chunk(writer), 3);
    assert_holds_first(*state, 1);
}

static void a_newer_format_is_refused_untouched(void **state) {
    write_single_file(*state, 2);
    raw_sql(*state, "PRAGMA journal_mode = WAL; PRAGMA user_version = 2; DROP TABLE images");
    g_autoptr(GBytes) before = contents_of(*state);
    StoreReader *reader;
    assert_fails(store_reader_open(*state, &reader, ERROR), EPROTONOSUPPORT, "upgrade profd");
    for (StoreMode mode = STORE_HISTORY; mode <= STORE_AMEND; mode++) {
        StoreWriter *writer;
        assert_fails(store_writer_open(*state, mode, &writer, ERROR), EPROTONOSUPPORT, "format 2");
    }
    g_autoptr(GBytes) after = contents_of(*state);
    assert_true(g_bytes_equal(before, after));
    g_autofree char *wal = g_strconcat(*state, "-wal", NULL);
    assert_int_equal(file_size(wal), -1);
}

static void a_file_cannot_bring_its_own_sql(void **state) {
    static const char *const changes[] = {
        "DROP TABLE segments; CREATE VIEW segments AS WITH RECURSIVE n(id) AS"
        " (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT * FROM n",
        "CREATE TRIGGER wipe AFTER UPDATE ON state BEGIN DELETE FROM buckets; END",
    };
    StoreReader *reader;
    StoreWriter *writer;
    for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
        write_single_file(*state, 1);
        raw_sql(*state, changes[i]);
        assert_fails(store_reader_open(*state, &reader, ERROR), EBADMSG, "not profd's");
        assert_fails(store_writer_open(*state, STORE_AMEND, &writer, ERROR), EBADMSG,
                     "not profd's");
    }
    remove_database(*state);
    assert_fails(store_reader_open(*state, &reader, ERROR), ENOENT, "cannot open");
    assert_fails(store_writer_open(*state, STORE_AMEND, &writer, ERROR), ENOENT, "cannot open");
    assert_true(g_file_set_contents(*state, "", 0, NULL));
    assert_fails(store_reader_open(*state, &reader, ERROR), EBADMSG, "not a profd database");
    raw_sql(*state, "CREATE TABLE other(a)");
    assert_fails(store_reader_open(*state, &reader, ERROR), EBADMSG, "not a profd database");
    assert_fails(store_writer_open(*state, STORE_IMPORT, &writer, ERROR), EBADMSG, "not a profd");
    remove_database(*state);
    assert_int_equal(mkfifo(*state, 0600), 0);
    assert_fails(store_reader_open(*state, &reader, ERROR), EBADMSG, "regular file");
}

/* Changes a value at random. A blob keeps a right checksum, so that it gets as far as the parsers.
 */
static void mutate(sqlite3_context *context, int n_arguments, sqlite3_value **arguments) {
    GRand *random = sqlite3_user_data(context);
    if (sqlite3_value_type(arguments[0]) != SQLITE_BLOB) {
        static const int64_t numbers[] = {INT64_MIN, -1, 0, 1, EPOCH, INT64_MAX / 2, INT64_MAX};
        sqlite3_result_int64(context, numbers[g_rand_int(random) % G_N_ELEMENTS(numbers)]);
        return;
    }
    ZSTD_DCtx *decompressor = ZSTD_createDCtx();
    g_auto(Unpack) in = {0};
    const void *blob = sqlite3_value_blob(arguments[0]);
    assert_ok(
        unpack_open(&in, blob, (size_t)sqlite3_value_bytes(arguments[0]), decompressor, SIZE_MAX));
    ZSTD_freeDCtx(decompressor);
    g_auto(Pack) out = {0};
    for (unsigned i = 0; i < PACK_STREAMS; i++)
        out.streams[i] =
            g_string_new_len((const char *)in.streams[i].at, (gssize)in.streams[i].left);
    GString *stream;
    do
        stream = out.streams[g_rand_int(random) % PACK_STREAMS];
    while (stream->len == 0);
    gsize at = g_rand_int(random) % stream->len;
    unsigned kind = g_rand_int(random) % 4;
    if (kind == 0)
        g_string_truncate(stream, at);
    else if (kind == 1)
        g_string_insert_len(stream, (gssize)at, "\xff\xff\xff\xff\xff\xff\xff\xff\xff",
                            g_rand_int_range(random, 1, 10));
    else
        stream->str[at] = (char)(kind == 2 ? stream->str[at] + 1 : (int)g_rand_int(random));
    size_t size;
    void *changed = g_bytes_unref_to_data(pack_finish(&out, NULL), &size);
    sqlite3_result_blob64(context, changed, size, g_free);
}

static int ignore_row(unsigned n_columns, const char *const *names, const SqlValue *values,
                      void *data, GError **error) {
    return 0;
}

/* Gives whether anything was refused. */
static bool use_in_every_way(const char *path) {
    g_autoptr(StoreReader) reader = NULL;
    assert_ok(store_reader_open(path, &reader, ERROR));
    store_reader_set_limits(reader, 0, 64 << 20);
    bool refused = false;
    for (Detail detail = DETAIL_TOTALS; detail <= DETAIL_LINES; detail++) {
        g_autoptr(Profile) profile = NULL;
        Selection selection = {SELECTION_EARLIEST, SELECTION_LATEST, .detail = detail,
                               .by = detail % 2 ? 0 : FIELD_BIT(FIELD_CPU - 1) - 1, .step = HOUR};
        refused |= store_reader_select(reader, &selection, &profile, NULL) < 0;
    }
    store_reader_sql(reader, "SELECT stack, sum(count) FROM samples GROUP BY 1", NULL, ignore_row,
                     NULL, NULL);
    refused |= store_reader_sql(reader, "SELECT * FROM samples", NULL, ignore_row, NULL, NULL) < 0;

    g_autoptr(StoreWriter) writer = NULL;
    g_autoptr(Chunk) next = sparse_chunk(4);
    if (store_writer_open(path, STORE_IMPORT, &writer, NULL) >= 0 &&
        store_writer_add(writer, next, NULL) >= 0)
        store_writer_rename(writer, next, NULL);
    return refused;
}

static void nonsense_in_a_file_is_harmless(void **state) {
    static const char *const columns[][2] = {
        {"buckets", "head"},      {"buckets", "stacks"},      {"dictionary", "actors"},
        {"dictionary", "stacks"}, {"fresh_names", "list"},    {"fresh_names", "data"},
        {"summaries", "head"},    {"summaries", "functions"}, {"buckets", "start"},
        {"buckets", "length"},    {"segments", "start"},      {"segments", "end"},
        {"segments", "longest"},  {"segments", "skew"},       {"summaries", "start"},
        {"images", "kind"},       {"state", "last_chunk"},    {"state", "skew"},
    };
    write_single_file(*state, 4);
    g_autoptr(GBytes) original = contents_of(*state);
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    unsigned n_refused = 0;
    for (unsigned i = 0; i < 600; i++) {
        remove_database(*state);
        assert_true(g_file_set_contents_full(*state, g_bytes_get_data(original, NULL),
                                             (gssize)g_bytes_get_size(original),
                                             G_FILE_SET_CONTENTS_NONE, 0600, NULL));
        const char *const *column = columns[i % 3 ? i % 8 : i / 3 % G_N_ELEMENTS(columns)];
        g_autofree char *sql =
            g_strdup_printf("PRAGMA synchronous = OFF; UPDATE %1$s SET %2$s = mutate(%2$s) WHERE "
                            "rowid = (SELECT rowid FROM %1$s"
                            " WHERE %2$s NOTNULL ORDER BY rowid %3$s)",
                            column[0], column[1], g_rand_boolean(random) ? "ASC" : "DESC");
        sqlite3 *sqlite;
        sqlite3_open(*state, &sqlite);
        sqlite3_create_function(sqlite, "mutate", 1, SQLITE_UTF8, random, mutate, NULL, NULL);
        assert_int_equal(sqlite3_exec(sqlite, sql, NULL, NULL, NULL), SQLITE_OK);
        sqlite3_close(sqlite);
        n_refused += use_in_every_way(*state);
    }
    assert_in_range(n_refused, 100, 599);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FAULT_TEST(no_failed_write_loses_anything),
        FAULT_TEST(a_kill_in_any_write_loses_nothing),
        FAULT_TEST(kills_at_random_moments_lose_nothing),
        FAULT_TEST(no_failed_write_leaves_half_an_import),
        FAULT_TEST(a_full_disk_fills_a_bounded_backlog),
        FAULT_TEST(a_damaged_history_is_set_aside),
        FAULT_TEST(damage_found_while_running_is_set_aside),
        FAULT_TEST(a_newer_format_is_refused_untouched),
        FAULT_TEST(a_file_cannot_bring_its_own_sql),
        FAULT_TEST(nonsense_in_a_file_is_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
