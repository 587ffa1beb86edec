/* What goes into the store comes out of it, however it is asked for. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "storage/sql_shape.h"
#include "tests/unit/store_fixture.h"

static void fill(const char *path, StoreMode mode, unsigned n_chunks, Model *model) {
    StoreWriter *writer = open_writer(path, mode);
    for (unsigned i = 0; i < n_chunks; i++)
        keep(writer, nth_chunk(i, 200), model);
    close_writer(writer);
}

static void a_restart_keeps_everything(void **state) {
    g_autoptr(Model) model = model_new();
    for (unsigned run = 0; run < 3; run++) {
        StoreWriter *writer = open_writer(*state, STORE_HISTORY);
        assert_int_equal(store_writer_last_chunk(writer), run * 5);
        for (unsigned i = run * 5; i < run * 5 + 5; i++)
            keep(writer, nth_chunk(i, 200), model);
        assert_holds(*state, model);
        close_writer(writer);
    }
    assert_holds(*state, model);
    assert_int_equal(raw_sql(*state, "SELECT count(*) FROM segments"), 1);
}

static void many_stacks_and_names_come_back(void **state) {
    g_autoptr(Model) model = model_new();
    StoreWriter *writer = open_writer(*state, STORE_HISTORY);
    for (unsigned i = 0; i < 30; i++) {
        keep(writer,
             make_chunk((Recipe){i, EPOCH + i * BUCKET, .n_samples = 4000, .n_functions = 5000}),
             model);
        finish_upkeep(writer);
    }
    close_writer(writer);
    assert_holds(*state, model);
    assert_true(raw_sql(*state, "SELECT count(*) FROM segments") > 1);
    assert_true(raw_sql(*state, "SELECT count(*) FROM names") > 20);
}

static void windows_never_share_samples(void **state) {
    fill(*state, STORE_HISTORY, 6, NULL);
    g_autoptr(Profile) first = ask_window(*state, EPOCH - HOUR, EPOCH + 24 * SECOND);
    g_autoptr(Profile) second = ask_window(*state, EPOCH + 24 * SECOND, EPOCH + HOUR);
    assert_int_equal(first->count, 400);
    assert_int_equal(second->count, 800);
    assert_int_equal(first->window.start, EPOCH);
    assert_int_equal(first->window.end, second->window.start);
    assert_int_equal(second->duration, 4 * BUCKET);
    assert_int_equal(second->period, PERIOD);
    assert_int_equal(second->coverage.kernel_weight, second->coverage.sampled_weight);
    assert_int_equal(second->coverage.lost_weight, 4 * 5);
    assert_true(second->coverage.unnamed_weight > 0);

    g_autoptr(Profile) instant = ask_window(*state, EPOCH + BUCKET, EPOCH + BUCKET + SECOND);
    assert_int_equal(instant->window.start, EPOCH + BUCKET);
    assert_int_equal(instant->count, 200);
}

static void a_timeline_shows_gaps(void **state) {
    StoreWriter *writer = open_writer(*state, STORE_HISTORY);
    for (unsigned i = 2; i < 12; i++)
        if (i < 4 || i > 7)
            keep(writer, nth_chunk(i, 19), NULL);
    close_writer(writer);
    g_autoptr(Profile) profile =
        ask(*state, &(Selection){0, SELECTION_LATEST, .step = 15 * SECOND});
    assert_int_equal(profile->step, 2 * BUCKET);
    assert_int_equal(profile->origin, EPOCH + 2 * BUCKET);
    const int64_t durations[] = {2 * BUCKET, 0, 0, 2 * BUCKET, 2 * BUCKET};
    assert_int_equal(profile->n_slots, G_N_ELEMENTS(durations));
    assert_memory_equal(profile->slot_durations->data, durations, sizeof(durations));
    assert_int_equal(profile->spans->len, 2);
}

static uint64_t count_with(const char *path, Field field, const char *value) {
    g_autoptr(Selection) selection = selection_new();
    assert_ok(selection_add_filter(selection, field, value, ERROR));
    g_autoptr(Profile) profile = ask(path, selection);
    return profile->count;
}

static void filters_take_every_spelling(void **state) {
    fill(*state, STORE_RECORDING, 2, NULL);
    uint64_t service = count_with(*state, FIELD_PID, "100");
    assert_in_range(service, 200, 399);
    static const struct {
        Field field;
        const char *value;
    } same[] = {
        {FIELD_PID, "7,99-101"},    {FIELD_COMM, "service"},     {FIELD_COMM, "s*e"},
        {FIELD_EXE, "service"},     {FIELD_EXE, "/usr/bin/s*"},  {FIELD_BUILD_ID, "ABCDEF"},
        {FIELD_USER, "www-data"},   {FIELD_USER, "33"},          {FIELD_UNIT, "web"},
        {FIELD_CONTAINER, "front"}, {FIELD_CONTAINER, "012345"}, {FIELD_POD, "front-1"},
        {FIELD_NAMESPACE, "shop"},  {FIELD_TID, "100 101"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(same); i++)
        assert_int_equal(count_with(*state, same[i].field, same[i].value), service);
    assert_int_equal(count_with(*state, FIELD_USER, "1000"), 400 - service);
    assert_int_equal(count_with(*state, FIELD_COMM, "serv"), 0);
    assert_in_range(count_with(*state, FIELD_THREAD, "worker"), 1, service - 1);
    assert_int_equal(count_with(*state, FIELD_THREAD, "worker"),
                     count_with(*state, FIELD_THREAD, "101"));
    assert_in_range(count_with(*state, FIELD_CPU, "0"), 1, 399);
    assert_int_equal(count_with(*state, FIELD_CPU, "0") + count_with(*state, FIELD_CPU, "1"), 400);

    g_autoptr(Selection) selection = selection_new();
    assert_fails(selection_add_filter(selection, FIELD_PID, "12x", ERROR), EINVAL, "'12x'");
    assert_fails(selection_set_function(selection, "(", ERROR), EINVAL, "pattern");
}

static void totals_count_a_recursive_function_once(void **state) {
    g_autoptr(Model) model = model_new();
    fill(*state, STORE_HISTORY, 3, model);
    uint64_t total = 0, self = 0;
    GHashTableIter each;
    g_hash_table_iter_init(&each, model);
    for (void *stack, *weight; g_hash_table_iter_next(&each, &stack, &weight);) {
        total += strstr(stack, ";serve1") ? *(uint64_t *)weight : 0;
        self += g_str_has_suffix(stack, ";serve1") ? *(uint64_t *)weight : 0;
    }
    g_autoptr(Selection) selection = selection_new();
    selection->detail = DETAIL_FUNCTIONS;
    selection->by = FIELD_BIT(FIELD_THREAD);
    selection->step = BUCKET;
    assert_ok(selection_set_function(selection, "^serve1$", ERROR));
    g_autoptr(Profile) profile = ask(*state, selection);
    assert_int_equal(profile->weight, total);
    for (uint32_t i = 0; i < profile->totals.length; i++) {
        const ProfileTotal *row = profile_total(profile, i);
        if (g_str_equal(profile_text(profile, profile_function(profile, row->function)->name),
                        "serve1")) {
            total -= row->total_weight;
            self -= row->self_weight;
        }
    }
    assert_int_equal(total, 0);
    assert_int_equal(self, 0);
}

static void lines_and_full_names_are_kept(void **state) {
    fill(*state, STORE_HISTORY, 1, NULL);
    g_autoptr(Profile) profile =
        ask(*state, &(Selection){0, SELECTION_LATEST, .detail = DETAIL_LINES, .full_names = true});
    unsigned lines = 0, n_inlined = 0;
    for (uint32_t i = 0; i < profile->frames.length; i++) {
        const ProfileFrame *frame = profile_frame(profile, i);
        const ProfileFunction *function = profile_function(profile, frame->function);
        n_inlined += frame->inlined && g_str_equal(profile_text(profile, frame->file), "helper.h");
        if (!g_str_equal(profile_text(profile, function->name), "serve(int) #2"))
            continue;
        assert_string_equal(profile_text(profile, function->linkage), "_Z5serve2");
        assert_int_equal(function->start_line, 21);
        lines |= 1u << frame->line;
    }
    assert_int_equal(lines, 7u << 21);
    assert_int_equal(n_inlined, 1);
}

static void an_empty_answer_says_why(void **state) {
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    g_autoptr(Profile) nothing = ask_window(*state, 0, SELECTION_LATEST);
    assert_int_equal(nothing->emptiness, EMPTY_NO_HISTORY);
    keep(writer, nth_chunk(0, 10), NULL);
    keep(writer, nth_chunk(1, 0), NULL);
    g_autoptr(Profile) before = ask_window(*state, 0, EPOCH);
    assert_int_equal(before->emptiness, EMPTY_WINDOW);
    g_autoptr(Profile) after = ask_window(*state, EPOCH + 2 * BUCKET, SELECTION_LATEST);
    assert_int_equal(after->emptiness, EMPTY_WINDOW);
    assert_int_equal(after->history.end, EPOCH + 2 * BUCKET);
    g_autoptr(Profile) idle = ask_window(*state, EPOCH + BUCKET, SELECTION_LATEST);
    assert_int_equal(idle->emptiness, EMPTY_IDLE);
    g_autoptr(Selection) selection = selection_new();
    assert_ok(selection_add_filter(selection, FIELD_COMM, "nobody", ERROR));
    g_autoptr(Profile) filtered = ask(*state, selection);
    assert_int_equal(filtered->emptiness, EMPTY_FILTERED);

    g_autoptr(StoreReader) reader = NULL;
    assert_ok(store_reader_open(*state, &reader, ERROR));
    Profile *unused;
    selection->event = g_strdup("cycles");
    assert_fails(store_reader_select(reader, selection, &unused, ERROR), EINVAL, "has cpu-clock");
    selection->by = FIELD_BIT(FIELD_CPU);
    assert_fails(store_reader_select(reader, selection, &unused, ERROR), EINVAL, "no CPU numbers");
}

static void chunks_are_numbered_once_and_read_back(void **state) {
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    static const unsigned sent[] = {0, 1, 1, 2, 0, 3};
    for (size_t i = 0; i < G_N_ELEMENTS(sent); i++)
        keep(writer, nth_chunk(sent[i], 100), NULL);
    assert_int_equal(store_writer_last_chunk(writer), 4);
    g_autoptr(Profile) scrape =
        ask(*state, &(Selection){.by_chunk = true, .after_chunk = 1, .last_chunk = 3});
    assert_int_equal(scrape->count, 200);
    assert_int_equal(scrape->window.start, EPOCH + BUCKET);

    g_autoptr(StoreReader) reader = NULL;
    StoreInfo info;
    assert_ok(store_reader_open(*state, &reader, ERROR));
    assert_ok(store_reader_info(reader, &info, ERROR));
    assert_int_equal(info.first_chunk, 1);
    assert_int_equal(info.last_chunk, 4);
}

static void there_is_one_writer(void **state) {
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    StoreWriter *second;
    assert_fails(store_writer_open(*state, STORE_HISTORY, &second, ERROR), EBUSY, "running profd");
    assert_fails(store_writer_open(*state, STORE_IMPORT, &second, ERROR), EBUSY, "running profd");
    assert_true(file_size(*state) > 0);
}

static unsigned count_files(const char *path) {
    g_autofree char *directory = g_path_get_dirname(path);
    g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
    unsigned n = 0;
    while (g_dir_read_name(listing))
        n++;
    return n;
}

static void a_recording_is_one_file(void **state) {
    g_autoptr(Model) model = model_new();
    fill(*state, STORE_RECORDING, 3, model);
    assert_holds(*state, model);
    assert_int_equal(count_files(*state), 1);
    StoreWriter *again;
    assert_fails(store_writer_open(*state, STORE_RECORDING, &again, ERROR), EEXIST, "exists");
    assert_fails(store_writer_open(*state, STORE_HISTORY, &again, ERROR), EINVAL, "is a recording");
}

static void a_backup_is_whole_while_the_writer_runs(void **state) {
    g_autoptr(Model) model = model_new();
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    for (unsigned i = 0; i < 5; i++)
        keep(writer, nth_chunk(i, 200), model);
    g_autoptr(StoreReader) reader = NULL, copy = NULL;
    assert_ok(store_reader_open(*state, &reader, ERROR));
    int fd = memfd_create("backup", 0);
    assert_ok(store_reader_backup(reader, fd, ERROR));
    keep(writer, nth_chunk(5, 200), NULL);
    assert_ok(store_reader_open_fd(fd, &copy, ERROR));
    close(fd);
    g_autoptr(Selection) selection = selection_new();
    selection->by = FIELD_BIT(FIELD_COMM);
    g_autoptr(Profile) profile = NULL;
    assert_ok(store_reader_select(copy, selection, &profile, ERROR));
    g_autoptr(Model) actual = model_of_profile(profile);
    assert_models_equal(model, actual);
}

/* Forked before anything is open, since SQLite's state must not cross a fork. */
static void count_as_group_member(const char *path, int requests, int replies) {
    enum { NOBODY = 65534 };
    if (setuid(NOBODY) < 0)
        _exit(1);
    for (char go; read(requests, &go, 1) == 1;) {
        g_autoptr(StoreReader) reader = NULL;
        g_autoptr(Profile) profile = NULL;
        if (store_reader_open(path, &reader, NULL) < 0 ||
            store_reader_select(reader, &(Selection){.end = SELECTION_LATEST}, &profile, NULL) <
                0 ||
            write(replies, &profile->count, sizeof(profile->count)) < 0)
            _exit(1);
    }
    _exit(0);
}

static uint64_t fetch_count(int requests, int replies) {
    uint64_t count = 0;
    assert_int_equal(write(requests, "", 1), 1);
    assert_int_equal(read(replies, &count, sizeof(count)), sizeof(count));
    return count;
}

static void the_group_can_read_without_writing(void **state) {
    if (geteuid() != 0) {
        print_message("changing user needs root\n");
        skip();
    }
    g_autofree char *directory = g_path_get_dirname(*state);
    assert_int_equal(chmod(directory, 0750), 0);
    int requests[2], replies[2], status;
    assert_int_equal(pipe(requests) | pipe(replies), 0);
    pid_t child = fork();
    if (child == 0) {
        close(requests[1]);
        count_as_group_member(*state, requests[0], replies[1]);
    }
    close(replies[1]);
    mode_t mask = umask(077);
    StoreWriter *writer = open_writer(*state, STORE_HISTORY);
    umask(mask);
    for (unsigned i = 0; i < 40; i++) {
        keep(writer, nth_chunk(i, 100), NULL);
        assert_int_equal(fetch_count(requests[1], replies[0]), 100 * (i + 1));
    }
    store_writer_free(writer);
    assert_int_equal(fetch_count(requests[1], replies[0]), 4000);
    close_writer(open_writer(*state, STORE_HISTORY));
    assert_int_equal(fetch_count(requests[1], replies[0]), 4000);
    close(requests[1]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void limits_end_a_query(void **state) {
    fill(*state, STORE_HISTORY, 20, NULL);
    g_autoptr(StoreReader) reader = NULL;
    assert_ok(store_reader_open(*state, &reader, ERROR));
    g_autoptr(Selection) selection = selection_new();
    g_autoptr(Profile) profile = NULL;
    store_reader_set_limits(reader, 1, 0);
    assert_fails(store_reader_select(reader, selection, &profile, ERROR), ETIMEDOUT,
                 "shorter window");
    store_reader_set_limits(reader, 0, 50000);
    assert_fails(store_reader_select(reader, selection, &profile, ERROR), E2BIG, "memory");
    store_reader_set_limits(reader, 0, 0);
    assert_ok(store_reader_select(reader, selection, &profile, ERROR));
    assert_int_equal(profile->count, 4000);
}

static void assert_sql(const char *path, const char *sql, const char *expected) {
    g_autofree char *actual = ask_sql(path, sql);
    assert_string_equal(actual, expected);
}

static void sql_agrees_with_selections(void **state) {
    g_autoptr(Model) model = model_new(), actual = model_new();
    fill(*state, STORE_HISTORY, 6, model);
    g_autofree char *text = ask_sql(
        *state, "SELECT comm || coalesce(';[truncated: ' || truncated || ']', '') ||"
                " coalesce(';' || nullif(stack, ''), ''), sum(weight) FROM samples GROUP BY 1");
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        char *bar = strchr(*line, '|');
        g_hash_table_insert(actual, g_strndup(*line, bar - *line),
                            g_memdup2(&(uint64_t){g_ascii_strtoull(bar + 1, NULL, 10)}, 8));
    }
    assert_models_equal(model, actual);

    /* A unary plus keeps a condition from being pushed down. */
    static const char *const conditions[] = {
        "#time >= 1704067210 AND #time < 1704067240",
        "#time = 1704067220",
        "#time > 1704067219.5",
        "#time <= 1704067210",
        "#pid = 100",
        "#comm IN ('job', 'x')",
        "#user = '1000'",
        "#comm = 'JOB' COLLATE NOCASE",
        "#comm = 'job' OR #time = 1704067200",
        "#thread = 'worker' AND #event = 'cpu-clock'",
        "#function REGEXP '^lib'",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(conditions); i++) {
        g_autofree char *pushed =
            g_strconcat("SELECT sum(count) FROM samples WHERE ", conditions[i], NULL);
        g_autofree char *plain = g_strdelimit(g_strdup(pushed), "#", '+');
        g_autofree char *expected = ask_sql(*state, plain);
        assert_in_range(g_ascii_strtoll(expected, NULL, 10), 1, 1199);
        assert_sql(*state, g_strdelimit(pushed, "#", ' '), expected);
    }
    assert_sql(*state, "SELECT DISTINCT pod, started, duration, tid FROM samples WHERE pid = 100",
               "front-1|1703980800.0|10.0|");

    /* Push-down is what keeps these from reading the damaged bucket. */
    raw_sql(*state, "UPDATE buckets SET head = x'00' WHERE number = 1; UPDATE buckets SET stacks = "
                    "x'00' WHERE number = 2");
    assert_sql(*state, "SELECT sum(count) FROM samples WHERE time >= 1704067220", "800");
    assert_sql(*state, "SELECT count(*) FROM samples WHERE time >= 1704067210 AND unit = 'no'",
               "0");
}

static int ignore_row(unsigned n_columns, const char *const *names, const SqlValue *values,
                      void *data, GError **error) {
    return 0;
}

static void sums_are_the_same_when_rows_are_merged_first(void **state) {
    fill(*state, STORE_HISTORY, 12, NULL);
    static const struct {
        const char *sql;
        bool only_sums;
    } cases[] = {
        {"SELECT comm, SUM( weight ) / 1e9, sum(count) AS samples FROM samples GROUP BY 1", true},
        {"SELECT time / 60 * 60, pid, total(weight), max(duration) FROM samples GROUP BY 1, 2",
         true},
        {"SELECT function, truncated, sum(weight) FROM samples WHERE comm = 'job' GROUP BY 1, 2",
         true},
        {"SELECT stack, sum(count) FROM samples WHERE thread IN ('job', 'worker') GROUP BY 1",
         true},
        {"SELECT function, sum(weight) FROM samples WHERE comm = 'job' OR pid = 100 GROUP BY 1",
         true},
        {"SELECT sum(weight) FROM samples WHERE time = 1704067210 OR time > 1704067200", true},
        {"SELECT count(*), sum(weight) FROM samples", false},
        {"SELECT sum(1), sum(weight) FROM samples", false},
        {"SELECT \"avg\"(pid), sum(weight) FROM samples", false},
        {"SELECT sum(weight) FROM samples WHERE \"count\" > 1", false},
        {"SELECT 'sum(weight)' FROM samples", false},
        {"SELECT *, sum(weight) FROM samples", false},
        {"SELECT sum(weight) OVER () FROM samples", false},
        {"SELECT (SELECT sum(weight)) FROM samples", false},
        {"SELECT sum(weight) FROM samples, (SELECT 1 FROM samples LIMIT 99)", false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_int_equal(sql_shape(cases[i].sql).only_sums, cases[i].only_sums);
        g_autofree char *commented = g_strconcat(cases[i].sql, " -- row by row", NULL);
        assert_false(sql_shape(commented).only_sums);
        g_autofree char *expected = ask_sql(*state, commented);
        assert_sql(*state, cases[i].sql, expected);
    }
}

static void sql_can_only_read(void **state) {
    fill(*state, STORE_RECORDING, 1, NULL);
    g_autoptr(StoreReader) reader = NULL;
    assert_ok(store_reader_open(*state, &reader, ERROR));
    g_autofree char *vacuum = g_strdup_printf("VACUUM INTO '%s.copy'", (char *)*state);
    g_autofree char *attach = g_strdup_printf("ATTACH '%s.other' AS other", (char *)*state);
    const char *const refused[][2] = {
        {"DELETE FROM samples", "read-only"},
        {"DROP TABLE samples", "read-only"},
        {"CREATE TABLE t(a)", "read-only"},
        {"PRAGMA temp_store = FILE", "read-only"},
        {vacuum, "read-only"},
        {attach, "read-only"},
        {"SELECT * FROM buckets", "'samples'"},
        {"SELECT cmd FROM samples", "pid, comm"},
        {"SELECT 1; SELECT 2", "one SQL statement"},
        {" -- nothing", "empty"},
        {"SELEC 1", "syntax"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++)
        assert_fails(store_reader_sql(reader, refused[i][0], NULL, ignore_row, NULL, ERROR), EINVAL,
                     refused[i][1]);
    assert_int_equal(count_files(*state), 1);

#define ENDLESS "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
    store_reader_set_limits(reader, 20 * MILLISECOND, 0);
    assert_fails(
        store_reader_sql(reader, ENDLESS "SELECT max(i) FROM n", NULL, ignore_row, NULL, ERROR),
        ETIMEDOUT, "time");
    store_reader_set_limits(reader, 0, 4 << 20);
    assert_fails(store_reader_sql(reader, ENDLESS "SELECT i, zeroblob(999) FROM n ORDER BY -i",
                                  NULL, ignore_row, NULL, ERROR),
                 E2BIG, "memory");
}

/* Every import calls its one frame image 0, offset 0. */
static Chunk *imported_chunk(const char *name, int64_t start) {
    Chunk *chunk = chunk_new();
    chunk->span = (ChunkSpan){.start = start, .end = start + MINUTE};
    table_intern(&chunk->events,
                 &(ChunkEvent){.name = chunk_add_text(chunk, "cpu-clock"), .period = 1});
    table_intern(&chunk->images, &(ChunkImage){.kind = IMAGE_IMPORTED});
    table_intern(&chunk->processes, &(ChunkProcess){.comm = chunk_add_text(chunk, "app")});
    chunk_name_frame(chunk, chunk_add_frame(chunk, 0, 0), NAMING_SYMBOL, 0,
                     &(ChunkSource){.name = chunk_add_text(chunk, name)}, 1);
    chunk_add_sample(
        chunk,
        &(ChunkSample){.node = chunk_add_node(chunk, CHUNK_NO_NODE, 0), .count = 3, .weight = 3});
    return chunk;
}

static void an_import_is_all_or_nothing(void **state) {
    StoreWriter *writer = open_writer(*state, STORE_IMPORT);
    keep(writer, imported_chunk("lost", EPOCH), NULL);
    store_writer_free(writer);
    assert_int_equal(count_files(*state), 0);

    g_autoptr(Model) model = model_new();
    static const char *const names[] = {"first", "second"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        writer = open_writer(*state, STORE_IMPORT);
        keep(writer, imported_chunk(names[i], EPOCH - (int64_t)i * DAY), model);
        close_writer(writer);
    }
    writer = open_writer(*state, STORE_IMPORT);
    keep(writer, imported_chunk("lost", EPOCH), NULL);
    g_autoptr(Chunk) bad = imported_chunk("too early", -HOUR);
    assert_fails(store_writer_add(writer, bad, ERROR), EDOM, "1970");
    assert_fails(store_writer_finish(writer, ERROR), ECANCELED, "failed");
    store_writer_free(writer);
    assert_holds(*state, model);
    assert_int_equal(count_files(*state), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_restart_keeps_everything),
        STORE_TEST(many_stacks_and_names_come_back),
        STORE_TEST(windows_never_share_samples),
        STORE_TEST(a_timeline_shows_gaps),
        STORE_TEST(filters_take_every_spelling),
        STORE_TEST(totals_count_a_recursive_function_once),
        STORE_TEST(lines_and_full_names_are_kept),
        STORE_TEST(an_empty_answer_says_why),
        STORE_TEST(chunks_are_numbered_once_and_read_back),
        STORE_TEST(there_is_one_writer),
        STORE_TEST(a_recording_is_one_file),
        STORE_TEST(a_backup_is_whole_while_the_writer_runs),
        STORE_TEST(the_group_can_read_without_writing),
        STORE_TEST(limits_end_a_query),
        STORE_TEST(sql_agrees_with_selections),
        STORE_TEST(sums_are_the_same_when_rows_are_merged_first),
        STORE_TEST(sql_can_only_read),
        STORE_TEST(an_import_is_all_or_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
