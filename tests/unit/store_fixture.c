#include "tests/unit/store_fixture.h"

#include <glib/gstdio.h>
#include <sqlite3.h>
#include <unistd.h>

GError *fixture_error;

/* Waiting for the disk would be most of the tests' time, and none cuts the power. */
int fdatasync(int fd) {
    return 0;
}

int fsync(int fd) {
    return 0;
}

void check_ok(int result, GError **error, const char *file, int line) {
    if (result < 0)
        fail_msg("%s:%d: %s", file, line, *error ? (*error)->message : g_strerror(-result));
}

void assert_fails(int result, int code, const char *words) {
    assert_int_equal(result, -code);
    assert_non_null(fixture_error);
    if (!strstr(fixture_error->message, words))
        fail_msg("'%s' is not in '%s'", words, fixture_error->message);
    g_clear_error(&fixture_error);
}

int fixture_setup(void **state) {
    g_autofree char *directory = g_dir_make_tmp("profd-store-XXXXXX", NULL);
    *state = g_build_filename(directory, "profd.db", NULL);
    return directory ? 0 : -1;
}

int fixture_teardown(void **state) {
    g_autofree char *path = *state, *directory = g_path_get_dirname(path);
    g_autoptr(GDir) listing = g_dir_open(directory, 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *file = g_build_filename(directory, name, NULL);
        g_remove(file);
    }
    g_clear_error(&fixture_error);
    return g_rmdir(directory);
}

static StringId add_printed(Chunk *chunk, const char *prefix, unsigned number) {
    g_autofree char *text = g_strdup_printf("%s%u", prefix, number);
    return chunk_add_text(chunk, text);
}

static uint32_t add_frame(Chunk *chunk, uint32_t image, unsigned function, unsigned site) {
    uint64_t start = 0x1000 + (uint64_t)function * 0x100;
    uint32_t frame = chunk_add_frame(chunk, image, start + site * 4);
    if (chunk_frame(chunk, frame)->naming != NAMING_PENDING)
        return frame;
    static const char *const prefixes[] = {"serve", "library", "", "kernel"};
    ChunkSource sources[2] = {{.name = add_printed(chunk, prefixes[image], function)}};
    if (image == 0) {
        sources[0].full = add_printed(chunk, "serve(int) #", function);
        sources[0].linkage = add_printed(chunk, "_Z5serve", function);
        sources[0].file = chunk_add_text(chunk, "service.cpp");
        sources[0].start_line = 10 * function + 1;
        sources[0].line = sources[0].start_line + site;
        sources[1] = (ChunkSource){chunk_add_text(chunk, "helper"),   0, 0,
                                   chunk_add_text(chunk, "helper.h"), 7, 5};
        chunk_name_frame(chunk, frame, NAMING_DEBUG_INFO, start, sources, site == 1 ? 2 : 1);
    } else if (image == 2) {
        chunk_name_frame(chunk, frame, NAMING_STRIPPED, start, sources, 0);
    } else {
        chunk_name_frame(chunk, frame, NAMING_SYMBOL, start, sources, 1);
    }
    return frame;
}

static uint32_t add_process(Chunk *chunk, const char *comm, uint32_t pid, int64_t started) {
    bool service = pid == SERVICE_PID;
    g_autofree char *exe = g_strconcat("/usr/bin/", comm, NULL);
    ChunkProcess process = {
        .key = pid,
        .started = started,
        .pid = pid,
        .uid = service ? 33 : 1000,
        .comm = chunk_add_text(chunk, comm),
        .exe = chunk_add_text(chunk, exe),
        .build_id = chunk_add_text(chunk, service ? "abcdef0123" : "99887766"),
        .user = chunk_add_text(chunk, service ? "www-data" : ""),
        .unit = chunk_add_text(chunk, service ? "web.service" : "cron.service"),
        .container_id = chunk_add_text(chunk, service ? "0123456789ab" : ""),
        .container_name = chunk_add_text(chunk, service ? "front" : ""),
        .pod = chunk_add_text(chunk, service ? "front-1" : ""),
        .pod_namespace = chunk_add_text(chunk, service ? "shop" : ""),
    };
    return table_intern(&chunk->processes, &process);
}

Chunk *make_chunk(Recipe recipe) {
    Chunk *chunk = chunk_new();
    int64_t end = recipe.start + (recipe.length ? recipe.length : BUCKET);
    uint64_t period = (uint64_t)(recipe.period ? recipe.period : PERIOD);
    chunk->span = (ChunkSpan){
        recipe.start, end, BOOT_KEY, recipe.uptime ? recipe.uptime : end, 2, 1, RATE_USUAL, 0};
    table_intern(&chunk->events, &(ChunkEvent){chunk_add_text(chunk, "cpu-clock"), UNIT_NANOSECONDS,
                                               period, 5, recipe.n_samples * period});
    static const char *const paths[] = {"/usr/bin/service", "/lib/library.so", "/lib/bare.so",
                                        "[kernel]"};
    for (unsigned i = 0; i < G_N_ELEMENTS(paths); i++)
        table_intern(
            &chunk->images,
            &(ChunkImage){i == 1 && recipe.library_key ? recipe.library_key : KEY_SERVICE + i,
                          i == 3 ? IMAGE_KERNEL : IMAGE_NATIVE, chunk_add_text(chunk, paths[i]),
                          add_printed(chunk, "b1d", i), 0});

    g_autoptr(GRand) random = g_rand_new_with_seed(recipe.seed);
#define BELOW(limit) ((unsigned)g_rand_int_range(random, 0, (gint32)(limit)))
    for (unsigned i = 0; i < recipe.n_samples; i++) {
        bool job = BELOW(4) == 0;
        ChunkSample sample = {
            .process =
                job ? add_process(chunk, "job", 1000 + (recipe.seed % 4000) * 1000 + i % 1000,
                                  recipe.start)
                    : add_process(chunk, "service", SERVICE_PID, EPOCH - DAY),
            .node = CHUNK_NO_NODE,
            .cpu = (uint16_t)BELOW(2),
            .end = BELOW(20) == 0 ? STACK_CUT_FILE_GONE : STACK_WHOLE,
            .count = 1,
            .weight = period,
        };
        bool worker = !job && BELOW(2);
        sample.thread = chunk_add_text(chunk, job ? "job" : worker ? "worker" : "service");
        sample.tid = chunk_process(chunk, sample.process)->pid + worker;
        for (unsigned depth = 0, n = BELOW(7); depth < n; depth++) {
            uint32_t image = depth < 2 ? 0 : BELOW(4);
            unsigned function = BELOW(depth >= 2 && recipe.n_functions ? recipe.n_functions : 3);
            sample.node =
                chunk_add_node(chunk, sample.node, add_frame(chunk, image, function, BELOW(3)));
        }
        chunk_add_sample(chunk, &sample);
    }
    return chunk;
}

Chunk *nth_chunk(unsigned i, unsigned n_samples) {
    return make_chunk((Recipe){.seed = i, .start = EPOCH + i * BUCKET, .n_samples = n_samples});
}

Model *model_new(void) {
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static void model_add(Model *model, const char *stack, uint64_t weight) {
    uint64_t *sum = g_hash_table_lookup(model, stack);
    if (!sum)
        g_hash_table_insert(model, g_strdup(stack), sum = g_new0(uint64_t, 1));
    *sum += weight;
}

static void append_stack(const Chunk *chunk, uint32_t node, GString *line) {
    if (node == CHUNK_NO_NODE)
        return;
    append_stack(chunk, chunk_node(chunk, node)->parent, line);
    const ChunkFrame *frame = chunk_frame(chunk, chunk_node(chunk, node)->frame);
    const ChunkImage *image = chunk_image(chunk, frame->image);
    if (frame->n_sources == 0)
        g_string_append_printf(line, ";%s+0x%x", strrchr(chunk_text(chunk, image->path), '/') + 1,
                               (unsigned)frame->function_offset);
    for (uint32_t i = 0; i < frame->n_sources; i++)
        g_string_append_printf(
            line, ";%s%s", chunk_text(chunk, chunk_source(chunk, frame->first_source + i)->name),
            image->kind == IMAGE_KERNEL ? "_[k]" : "");
}

void model_add_chunk(Model *model, const Chunk *chunk) {
    for (uint32_t i = 0; i < chunk->samples.length; i++) {
        const ChunkSample *sample = chunk_sample(chunk, i);
        g_autoptr(GString) line =
            g_string_new(chunk_text(chunk, chunk_process(chunk, sample->process)->comm));
        if (stack_end_reason(sample->end))
            g_string_append_printf(line, ";[truncated: %s]", stack_end_reason(sample->end));
        append_stack(chunk, sample->node, line);
        model_add(model, line->str, sample->weight);
    }
}

Model *model_of_profile(const Profile *profile) {
    Model *model = model_new();
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        g_autoptr(GString) line = g_string_new(NULL);
        profile_append_folded(profile, profile_label(profile, sample->labels, FIELD_COMM),
                              sample->node, sample->end, line);
        model_add(model, line->str, sample->weight);
    }
    return model;
}

void assert_models_equal(Model *expected, Model *actual) {
    GHashTableIter each;
    g_hash_table_iter_init(&each, expected);
    for (void *stack, *weight; g_hash_table_iter_next(&each, &stack, &weight);) {
        const uint64_t *found = g_hash_table_lookup(actual, stack);
        if (!found || *found != *(uint64_t *)weight)
            fail_msg("%s is %s", (char *)stack, found ? "wrongly weighted" : "missing");
    }
    assert_int_equal(g_hash_table_size(actual), g_hash_table_size(expected));
}

void keep(StoreWriter *writer, Chunk *chunk, Model *model) {
    if (model)
        model_add_chunk(model, chunk);
    for (uint32_t i = 0; i < chunk->frames.length; i++) {
        ChunkFrame *frame = chunk_frame(chunk, i);
        if (store_writer_naming(writer, chunk_image(chunk, frame->image)->key, frame->offset) !=
            NAMING_PENDING)
            *frame = (ChunkFrame){frame->offset, frame->image, NAMING_PENDING, frame->offset, 0, 0};
    }
    assert_ok(store_writer_add(writer, chunk, ERROR));
    chunk_free(chunk);
}

void finish_upkeep(StoreWriter *writer) {
    for (int r = 1, n_steps = 0; r > 0; n_steps++) {
        assert_ok(r = store_writer_upkeep(writer, ERROR));
        assert_true(n_steps < 10000);
    }
}

StoreWriter *open_writer(const char *path, StoreMode mode) {
    StoreWriter *writer;
    assert_ok(store_writer_open(path, mode, &writer, ERROR));
    return writer;
}

void close_writer(StoreWriter *writer) {
    assert_ok(store_writer_finish(writer, ERROR));
    store_writer_free(writer);
}

void configure(StoreWriter *writer, const char *settings) {
    g_autoptr(Config) config = config_new();
    assert_ok(config_parse(config, settings, ERROR));
    store_writer_configure(writer, config);
}

int64_t status_number(StoreWriter *writer, const char *key) {
    json_auto_t *status = store_writer_status(writer);
    json_t *value = json_object_get(status, key);
    return json_is_string(value) ? 1 : json_integer_value(value);
}

int64_t tier_number(StoreWriter *writer, size_t tier, const char *key) {
    json_auto_t *status = store_writer_status(writer);
    return json_integer_value(
        json_object_get(json_array_get(json_object_get(status, "tiers"), tier), key));
}

Profile *ask(const char *path, const Selection *selection) {
    g_autoptr(StoreReader) reader = NULL;
    assert_ok(store_reader_open(path, &reader, ERROR));
    Profile *profile;
    assert_ok(store_reader_select(reader, selection, &profile, ERROR));
    return profile;
}

Profile *ask_window(const char *path, int64_t start, int64_t end) {
    return ask(path,
               &(Selection){start, end, .by = FIELD_BIT(FIELD_COMM), .detail = DETAIL_STACKS});
}

void assert_holds(const char *path, Model *expected) {
    g_autoptr(Profile) profile = ask_window(path, SELECTION_EARLIEST, SELECTION_LATEST);
    g_autoptr(Model) actual = model_of_profile(profile);
    assert_models_equal(expected, actual);
}

static int append_row(unsigned n_columns, const char *const *names, const SqlValue *values,
                      void *text, GError **error) {
    for (unsigned i = 0; values && i < n_columns; i++)
        g_string_append_printf(text, "%s%c", values[i].text, i + 1 < n_columns ? '|' : '\n');
    return 0;
}

char *ask_sql(const char *path, const char *sql) {
    g_autoptr(StoreReader) reader = NULL;
    assert_ok(store_reader_open(path, &reader, ERROR));
    GString *text = g_string_new(NULL);
    assert_ok(store_reader_sql(reader, sql, NULL, append_row, text, ERROR));
    return g_strchomp(g_string_free(text, FALSE));
}

static int take_first(void *first, int n_columns, char **values, char **names) {
    *(int64_t *)first = values[0] ? g_ascii_strtoll(values[0], NULL, 10) : 0;
    return 0;
}

int64_t raw_sql(const char *path, const char *sql) {
    sqlite3 *sqlite;
    int64_t first = 0;
    assert_int_equal(sqlite3_open(path, &sqlite), SQLITE_OK);
    assert_int_equal(sqlite3_exec(sqlite, sql, take_first, &first, NULL), SQLITE_OK);
    sqlite3_close(sqlite);
    return first;
}

int64_t file_size(const char *path) {
    GStatBuf status;
    return g_stat(path, &status) == 0 ? status.st_size : -1;
}
