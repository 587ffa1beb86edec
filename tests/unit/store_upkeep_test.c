/* Roll-ups, retention, summaries and renaming.
 *
 * With a path as its argument, this writes the history that tests/data keeps for its format. */
#include "tests/unit/store_fixture.h"

enum { TIER_10S, TIER_1M, TIER_1H };

static void run(StoreWriter *writer, int64_t start, int64_t end, Recipe recipe, Model *model) {
    int64_t length = recipe.length ? recipe.length : BUCKET, uptime = recipe.uptime;
    for (recipe.start = start; recipe.start < end; recipe.start += length) {
        recipe.seed = (uint32_t)(recipe.start / BUCKET);
        recipe.uptime = uptime ? uptime + recipe.start + length - start : 0;
        keep(writer, make_chunk(recipe), model);
        finish_upkeep(writer);
    }
}

/* Three hours in all three tiers, with a pause and a change of rate. */
static void write_three_hours(const char *path, Model *model) {
    StoreWriter *writer = open_writer(path, STORE_HISTORY);
    configure(writer, "retention-10s = 10m\nretention-1m = 40m");
    run(writer, EPOCH, EPOCH + 20 * MINUTE, (Recipe){.n_samples = 4}, model);
    run(writer, EPOCH + 30 * MINUTE, EPOCH + 3 * HOUR,
        (Recipe){.n_samples = 2, .period = SECOND / 99}, model);
    close_writer(writer);
}

static void rollups_keep_totals_exact(void **state) {
    g_autoptr(Model) model = model_new();
    write_three_hours(*state, model);
    assert_holds(*state, model);
    g_autoptr(Profile) all = ask_window(*state, 0, SELECTION_LATEST);
    assert_int_equal(all->duration, 170 * MINUTE);
    assert_int_equal(all->spans->len, 2);
    assert_int_equal(all->period, SECOND / 99);
    assert_int_equal(all->resolution, HOUR);
    assert_int_equal(all->coverage.kernel_weight, all->weight);
    assert_int_equal(all->coverage.sampled_weight, all->weight);
    assert_int_equal(all->coverage.lost_records, 170 * 6);

    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    assert_int_equal(tier_number(writer, TIER_1H, "start"), EPOCH);
    assert_in_range(tier_number(writer, TIER_1M, "start"), EPOCH + 139 * MINUTE,
                    EPOCH + 140 * MINUTE);
    assert_in_range(tier_number(writer, TIER_10S, "start"), EPOCH + 169 * MINUTE,
                    EPOCH + 170 * MINUTE);
    assert_int_equal(tier_number(writer, TIER_10S, "end"), EPOCH + 3 * HOUR);
}

static void one_busy_thread_is_always_one_cpu(void **state) {
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    configure(writer, "retention-10s = 5m\nretention-1m = 20m");
    run(writer, EPOCH, EPOCH + 35 * MINUTE, (Recipe){.n_samples = 10, .period = SECOND}, NULL);
    run(writer, EPOCH + 41 * MINUTE, EPOCH + 90 * MINUTE,
        (Recipe){.n_samples = 4, .period = BUCKET / 4}, NULL);
    for (int64_t at = 0; at < 90 * MINUTE; at += 7 * MINUTE) {
        for (int64_t length = SECOND; length < 2 * HOUR; length *= 9) {
            g_autoptr(Profile) profile =
                ask(*state, &(Selection){EPOCH + at, EPOCH + at + length, .step = MINUTE});
            assert_int_equal(profile->weight, profile->duration);
            assert_true(profile->duration > 0 || (at >= 35 * MINUTE && at < 41 * MINUTE));
        }
    }
}

static void marks_survive_rollups_and_summaries(void **state) {
    StoreWriter *writer = open_writer(*state, STORE_HISTORY);
    configure(writer, "retention-10s = 10m\nretention-1m = 40m");
    for (int64_t at = EPOCH; at < EPOCH + 5 * HOUR; at += MINUTE) {
        static const struct {
            int64_t start, length, period;
        } parts[N_RATE_KINDS] = {
            [RATE_USUAL] = {0, 6, 50}, [RATE_BURST] = {6, 3, 5}, [RATE_SLOWED] = {9, 1, 185}};
        for (RateKind kind = 0; kind < N_RATE_KINDS; kind++) {
            Chunk *chunk = make_chunk((Recipe){.start = at + parts[kind].start * SECOND,
                                               .length = parts[kind].length * SECOND,
                                               .period = parts[kind].period * MILLISECOND,
                                               .n_samples = 1});
            chunk->span.rate_kind = kind;
            chunk->span.sheddings = kind == RATE_SLOWED;
            keep(writer, chunk, NULL);
        }
        finish_upkeep(writer);
    }
    close_writer(writer);
    /* Totals come from summaries, and stacks from buckets. */
    for (Detail detail = DETAIL_TOTALS; detail <= DETAIL_STACKS; detail += DETAIL_STACKS) {
        g_autoptr(Profile) all =
            ask(*state, &(Selection){0, SELECTION_LATEST, .step = HOUR, .detail = detail});
        assert_int_equal(all->n_slots, 5);
        for (uint32_t slot = 0; slot < all->n_slots; slot++) {
            const Sampling *hour = profile_slot_sampling(all, slot);
            assert_int_equal(hour->burst, 60 * (3 * SECOND));
            assert_int_equal(hour->slowed, 60 * SECOND);
            assert_int_equal(hour->sheddings, 60);
            assert_int_equal(hour->period, 5 * MILLISECOND);
            assert_in_range(hour->mean_period, 50 * MILLISECOND - 999, 50 * MILLISECOND + 999);
        }
        assert_int_equal(all->sampling.burst, 15 * MINUTE);
        assert_true(profile_mixes_rates(all));
    }
}

static void short_lived_processes_are_merged(void **state) {
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    run(writer, EPOCH, EPOCH + 10 * MINUTE, (Recipe){.n_samples = 200}, NULL);
    Selection processes = {0, EPOCH + 5 * MINUTE,
                           .by = FIELD_BIT(FIELD_PID) | FIELD_BIT(FIELD_COMM)};
    g_autoptr(Profile) before = ask(*state, &processes);
    configure(writer, "retention-10s = 1m");
    finish_upkeep(writer);
    g_autoptr(Profile) after = ask(*state, &processes);
    assert_true(before->labels.length > 1000);
    assert_int_equal(after->labels.length, 2);
    assert_int_equal(after->weight, before->weight);
    g_autofree char *rows = ask_sql(
        *state, "SELECT DISTINCT comm, pid, unit FROM samples WHERE duration = 60 ORDER BY 1");
    assert_string_equal(rows, "job||cron.service\nservice|100|web.service");

    g_autoptr(Selection) selection = selection_copy(&processes);
    assert_ok(selection_add_filter(selection, FIELD_PID, "1001", ERROR));
    g_autoptr(Profile) merged = ask(*state, selection);
    assert_int_equal(merged->emptiness, EMPTY_MERGED);
}

static void held_chunks_outlive_their_retention(void **state) {
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    store_writer_hold(writer, 7);
    configure(writer, "retention-10s = 1m");
    run(writer, EPOCH, EPOCH + 10 * MINUTE, (Recipe){.n_samples = 5}, NULL);
    assert_int_equal(tier_number(writer, TIER_10S, "start"), EPOCH + 7 * BUCKET);
    store_writer_hold(writer, 60);
    finish_upkeep(writer);
    assert_int_equal(tier_number(writer, TIER_10S, "start"), EPOCH + 9 * MINUTE);
}

static void a_shorter_retention_shrinks_the_file(void **state) {
    StoreWriter *writer = open_writer(*state, STORE_HISTORY);
    run(writer, EPOCH, EPOCH + 5 * MINUTE,
        (Recipe){.n_samples = 2000, .n_functions = 3000, .library_key = 99}, NULL);
    close_writer(writer);
    int64_t before = file_size(*state);

    writer = open_writer(*state, STORE_HISTORY);
    configure(writer, "retention-10s = 1m\nretention-1m = 1m\nretention-1h = 1m");
    run(writer, EPOCH + 5 * MINUTE, EPOCH + 9 * MINUTE, (Recipe){.n_samples = 0}, NULL);
    g_autoptr(Model) model = model_new();
    run(writer, EPOCH + 9 * MINUTE, EPOCH + 10 * MINUTE, (Recipe){.n_samples = 20}, model);
    assert_true(file_size(*state) < before / 5);
    close_writer(writer);
    assert_holds(*state, model);
    assert_int_equal(raw_sql(*state, "SELECT count(*) FROM names WHERE image IN (99, ~99)"), 0);
    assert_int_equal(raw_sql(*state, "SELECT count(*) FROM images WHERE key = 99"), 0);
}

static void unused_names_go_from_images_that_stay(void **state) {
    g_autoptr(Model) model = model_new();
    StoreWriter *writer = open_writer(*state, STORE_IMPORT);
    for (unsigned i = 0; i < 24; i++)
        keep(writer,
             make_chunk((Recipe){i, EPOCH + i * HOUR, HOUR, .n_samples = i < 20 ? 1000 : 50,
                                 .n_functions = 20000}),
             i < 20 ? NULL : model);
    close_writer(writer);
    raw_sql(*state, "UPDATE state SET clock = 0");
    int64_t before = file_size(*state);

    /* Chunks that come between the steps use names that were about to go. */
    writer = open_writer(*state, STORE_HISTORY);
    configure(writer, "retention-1h = 4h");
    unsigned i = 0;
    do
        keep(writer,
             make_chunk(
                 (Recipe){i % 20, EPOCH + DAY + i * BUCKET, .n_samples = 20, .n_functions = 20000}),
             model);
    while (store_writer_upkeep(writer, NULL) > 0 && ++i < 100);
    assert_in_range(i, 8, 99);
    assert_true(file_size(*state) < before / 5);
    close_writer(writer);
    assert_holds(*state, model);
}

static void the_size_cap_holds_and_every_tier_has_a_share(void **state) {
    enum { CAP = 4 << 20 };
    g_autoptr(StoreWriter) writer = open_writer(*state, STORE_HISTORY);
    configure(writer, "max-size = 4M");
    g_autoptr(Model) latest = model_new();
    int64_t end = EPOCH;
    for (unsigned i = 0; i < 360; i++, end += BUCKET) {
        run(writer, end, end + BUCKET, (Recipe){.n_samples = 3000, .n_functions = 1000},
            i >= 350 ? latest : NULL);
        assert_in_range(status_number(writer, "bytes"), 1, CAP);
    }
    for (size_t tier = TIER_10S; tier <= TIER_1H; tier++)
        assert_in_range(tier_number(writer, tier, "bytes"), CAP / 8, CAP / 2);
    g_autoptr(Profile) all = ask_window(*state, 0, SELECTION_LATEST);
    assert_true(all->window.start > EPOCH);
    assert_int_equal(all->spans->len, 1);
    assert_int_equal(all->count, all->duration / BUCKET * 3000);
    g_autoptr(Profile) profile = ask_window(*state, end - 10 * BUCKET, end);
    g_autoptr(Model) actual = model_of_profile(profile);
    assert_models_equal(latest, actual);
}

static void clock_steps_lose_nothing(void **state) {
    static const int64_t wall_clocks[] = {0, 365 * DAY, HOUR, 0, -365 * DAY, -HOUR, 10 * MINUTE};
    g_autoptr(Model) model = model_new();
    StoreWriter *writer = NULL;
    int64_t uptime = DAY;
    for (size_t i = 0; i < G_N_ELEMENTS(wall_clocks); i++, uptime += 5 * MINUTE) {
        if (i % 2 == 0) {
            g_clear_pointer(&writer, close_writer);
            writer = open_writer(*state, STORE_HISTORY);
            configure(writer, "retention-10s = 8m\nretention-1m = 20m\nretention-1h = 3h");
        }
        run(writer, EPOCH + wall_clocks[i], EPOCH + wall_clocks[i] + 5 * MINUTE,
            (Recipe){.n_samples = 5, .uptime = uptime}, model);
        assert_holds(*state, model);
    }
    g_autoptr(Profile) twice =
        ask(*state, &(Selection){EPOCH, EPOCH + 5 * MINUTE, .detail = DETAIL_FUNCTIONS});
    assert_int_equal(twice->duration, 10 * MINUTE);

    /* A year in suspend; then a new boot whose clock is a year further on. */
    run(writer, EPOCH + 400 * DAY, EPOCH + 400 * DAY + MINUTE,
        (Recipe){.n_samples = 5, .uptime = 400 * DAY}, model);
    Chunk *chunk =
        make_chunk((Recipe){.start = EPOCH + 800 * DAY, .uptime = MINUTE, .n_samples = 5});
    chunk->span.boot_key++;
    keep(writer, chunk, model);
    finish_upkeep(writer);
    assert_holds(*state, model);

    /* They still age, whatever their times say. */
    g_autoptr(Model) recent = model_new();
    run(writer, EPOCH + DAY, EPOCH + DAY + 4 * HOUR, (Recipe){.length = 10 * MINUTE}, NULL);
    close_writer(writer);
    assert_holds(*state, recent);
}

static void import_days(const char *path, unsigned n_days) {
    StoreWriter *writer = open_writer(path, STORE_IMPORT);
    for (unsigned i = 0; i < n_days * 24; i++)
        keep(writer, make_chunk((Recipe){i, EPOCH + i * HOUR, HOUR, .n_samples = 20}), NULL);
    close_writer(writer);
}

static int compare_lines(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static char *describe_totals(const char *path, const Selection *selection) {
    g_autoptr(Profile) profile = ask(path, selection);
    assert_true(profile->totals.length > 0);
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    for (uint32_t i = 0; i < profile->totals.length; i++) {
        const ProfileTotal *total = profile_total(profile, i);
        const ProfileFunction *function = profile_function(profile, total->function);
        g_ptr_array_add(lines,
                        g_strdup_printf("%s %s %u %s %u %.0f %.0f %.0f",
                                        profile_text(profile, function->name),
                                        profile_text(profile, function->image), function->naming,
                                        profile_label(profile, total->labels, FIELD_COMM),
                                        total->slot, (double)total->self_weight,
                                        (double)total->total_weight, (double)total->total_count));
    }
    g_ptr_array_sort(lines, compare_lines);
    g_autofree char *coverage =
        g_base64_encode((const guchar *)&profile->coverage, sizeof(profile->coverage));
    g_ptr_array_add(lines, g_strdup_printf("%s %.0f %.0f %.0f", coverage, (double)profile->duration,
                                           (double)profile->weight, (double)profile->window.start));
    g_ptr_array_add(lines, NULL);
    return g_strjoinv("\n", (char **)lines->pdata);
}

static GPtrArray *ask_many_ways(const char *path) {
    GPtrArray *answers = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (unsigned i = 0; i < 12; i++) {
        g_autoptr(Selection) selection = selection_new();
        selection->detail = DETAIL_FUNCTIONS;
        selection->start = EPOCH + g_rand_int_range(random, -50, 100) * 50 * MINUTE;
        selection->end = selection->start + g_rand_int_range(random, 100, 800) * HOUR;
        selection->by = i % 2 ? FIELD_BIT(FIELD_COMM) : 0;
        selection->step = i % 3 ? 0 : 2 * DAY;
        if (i % 4 == 0)
            assert_ok(selection_add_filter(selection, FIELD_USER, "33", ERROR));
        if (i % 5 == 0)
            assert_ok(selection_add_filter(selection, FIELD_CONTAINER, "012345", ERROR));
        g_ptr_array_add(answers, describe_totals(path, selection));
    }
    return answers;
}

static void assert_summaries_agree(const char *path) {
    assert_int_equal(raw_sql(path, "SELECT count(DISTINCT length) FROM summaries"), 7);
    g_autoptr(GPtrArray) fast = ask_many_ways(path);
    raw_sql(path, "DELETE FROM summaries");
    g_autoptr(GPtrArray) slow = ask_many_ways(path);
    for (guint i = 0; i < fast->len; i++)
        assert_string_equal(fast->pdata[i], slow->pdata[i]);
}

static void summaries_follow_late_imports(void **state) {
    import_days(*state, 33);
    StoreWriter *writer = open_writer(*state, STORE_IMPORT);
    keep(writer, make_chunk((Recipe){1, EPOCH + 9 * DAY + 7 * MINUTE, .n_samples = 50}), NULL);
    close_writer(writer);
    assert_summaries_agree(*state);
}

static void summaries_follow_retention(void **state) {
    import_days(*state, 33);
    raw_sql(*state, "UPDATE state SET clock = 0");
    StoreWriter *writer = open_writer(*state, STORE_HISTORY);
    configure(writer, "retention-1h = 31d");
    run(writer, EPOCH + 33 * DAY, EPOCH + 33 * DAY + BUCKET, (Recipe){.n_samples = 5}, NULL);
    assert_int_equal(tier_number(writer, TIER_1H, "start"), EPOCH + 2 * DAY);
    close_writer(writer);
    assert_summaries_agree(*state);
}

static void summaries_spare_the_buckets(void **state) {
    import_days(*state, 2);
    raw_sql(*state, "UPDATE buckets SET head = x'00'");
    g_autoptr(Profile) profile =
        ask(*state, &(Selection){0, SELECTION_LATEST, .detail = DETAIL_FUNCTIONS});
    assert_int_equal(profile->count, 48 * 20);
}

static void better_names_reach_all_of_the_history(void **state) {
    import_days(*state, 33);
    StoreWriter *writer = open_writer(*state, STORE_AMEND);
    g_autoptr(Chunk) images = NULL, frames = NULL, after = NULL;
    assert_ok(store_writer_list_images(writer, NAMING_SYMBOL, &images, ERROR));
    assert_int_equal(images->images.length, 1);
    assert_string_equal(chunk_text(images, chunk_image(images, 0)->path), "/lib/bare.so");
    assert_ok(store_writer_list_frames(writer, KEY_STRIPPED, NAMING_SYMBOL, &frames, ERROR));
    assert_int_equal(frames->frames.length, 9);
    for (uint32_t i = 0; i < frames->frames.length; i++)
        chunk_name_frame(frames, i, NAMING_SYMBOL, chunk_frame(frames, i)->function_offset,
                         &(ChunkSource){.name = chunk_add_text(frames, "found")}, 1);
    assert_int_equal(store_writer_rename(writer, frames, ERROR), 9);
    assert_int_equal(store_writer_rename(writer, frames, ERROR), 0);
    for (uint32_t i = 0; i < frames->frames.length; i++)
        chunk_name_frame(frames, i, NAMING_NO_FILE, 0, &(ChunkSource){0}, 0);
    assert_int_equal(store_writer_rename(writer, frames, ERROR), 0);
    assert_ok(store_writer_list_images(writer, NAMING_SYMBOL, &after, ERROR));
    assert_int_equal(after->images.length, 0);
    close_writer(writer);

    g_autofree char *totals =
        describe_totals(*state, &(Selection){0, SELECTION_LATEST, .detail = DETAIL_FUNCTIONS});
    assert_non_null(strstr(totals, "found /lib/bare.so"));
    assert_null(strstr(totals, "bare.so+0x"));
    assert_summaries_agree(*state);
}

static void the_committed_history_still_reads(void **state) {
    g_autoptr(Model) model = model_new();
    write_three_hours(*state, model);
    /* Tests run in the build directory, where this file's name leads to the sources. */
    g_autofree char *here = g_path_get_dirname(__FILE__);
    g_autofree char *committed = g_build_filename(here, "../data/format-1.db", NULL);
    assert_holds(committed, model);
    Selection top = {0, SELECTION_LATEST, .detail = DETAIL_FUNCTIONS};
    g_autofree char *expected = describe_totals(*state, &top);
    g_autofree char *actual = describe_totals(committed, &top);
    assert_string_equal(actual, expected);
}

int main(int argc, char **argv) {
    if (argc == 2) {
        write_three_hours(argv[1], NULL);
        raw_sql(argv[1], "PRAGMA journal_mode = DELETE; VACUUM");
        return 0;
    }
    const struct CMUnitTest tests[] = {
        STORE_TEST(rollups_keep_totals_exact),
        STORE_TEST(one_busy_thread_is_always_one_cpu),
        STORE_TEST(marks_survive_rollups_and_summaries),
        STORE_TEST(short_lived_processes_are_merged),
        STORE_TEST(held_chunks_outlive_their_retention),
        STORE_TEST(a_shorter_retention_shrinks_the_file),
        STORE_TEST(unused_names_go_from_images_that_stay),
        STORE_TEST(the_size_cap_holds_and_every_tier_has_a_share),
        STORE_TEST(clock_steps_lose_nothing),
        STORE_TEST(summaries_follow_late_imports),
        STORE_TEST(summaries_follow_retention),
        STORE_TEST(summaries_spare_the_buckets),
        STORE_TEST(better_names_reach_all_of_the_history),
        STORE_TEST(the_committed_history_still_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
