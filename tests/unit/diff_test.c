/* diff against simulated sampling, whose noise is as large as real sampling's can be. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "common/clock.h"
#include "profile/diff.h"

#define PERIOD (SECOND / 19)
enum { N_BACKGROUND_STACKS = 1500, N_TRIALS = 100 };

typedef struct {
    GRand *random;
    Profile *profiles[2];
    double seconds[2];
    CallTree *tree;
    GArray *changes;
    double burst; /* Seconds of the window that are sampled ten times as fast. */
} Trial;

static uint64_t poisson(GRand *random, double mean) {
    uint64_t count = 0;
    while ((mean += log(1 - g_rand_double(random))) > 0)
        count++;
    return count;
}

/* A stack, root first, that uses so many CPUs in the window and in the baseline. */
static void run(Trial *trial, const char *stack, double current, double base) {
    g_auto(GStrv) names = g_strsplit(stack, ";", 0);
    for (unsigned side = 0; side < 2; side++) {
        Profile *profile = trial->profiles[side];
        double rate = (side ? base : current) * 19, burst = side ? 0 : trial->burst;
        uint64_t usual = poisson(trial->random, rate * (trial->seconds[side] - burst));
        uint64_t light = burst ? poisson(trial->random, 10 * rate * burst) : 0;
        uint64_t count = usual + light, weight = usual * PERIOD + light * (PERIOD / 10);
        uint32_t node = PROFILE_NO_NODE;
        for (char **name = names; count && *name; name++) {
            ProfileFunction function = {.name = profile_add_text(profile, *name),
                                        .naming = NAMING_SYMBOL};
            ProfileFrame frame = {.function = table_intern(&profile->functions, &function)};
            node = profile_add_node(profile, node, table_intern(&profile->frames, &frame));
        }
        if (count)
            profile_add_sample(profile,
                               &(ProfileSample){.node = node, .count = count, .weight = weight});
    }
}

/* Begins with two CPUs of unchanged work, spread unevenly over many stacks. */
static Trial start_with_burst(unsigned seed, double seconds, double base_seconds, double burst) {
    Trial trial = {g_rand_new_with_seed(seed),
                   {profile_new(), profile_new()},
                   {seconds, base_seconds},
                   NULL,
                   NULL,
                   burst};
    Profile *window = trial.profiles[0];
    sampling_add(&window->sampling,
                 &(Sampling){(int64_t)((seconds - burst) * SECOND), .mean_period = PERIOD});
    sampling_add(&window->sampling,
                 &(Sampling){(int64_t)(burst * SECOND), .mean_period = PERIOD / 10});
    window->period = burst ? PERIOD / 10 : PERIOD;
    for (unsigned i = 0; i < N_BACKGROUND_STACKS; i++) {
        g_autofree char *stack =
            g_strdup_printf("main;stage%u;step%u;leaf%u", i % 7, i % 97, i % 301);
        run(&trial, stack, 0.25 / (i + 1), 0.25 / (i + 1));
    }
    return trial;
}

static Trial start(unsigned seed, double seconds, double base_seconds) {
    return start_with_burst(seed, seconds, base_seconds, 0);
}

static void compare(Trial *trial) {
    trial->tree = call_tree_new("all");
    for (unsigned side = 0; side < 2; side++)
        call_tree_add(trial->tree, trial->profiles[side], (CallRoots){0}, side);
    trial->changes = diff_find_changes(trial->tree, trial->seconds[0] / trial->seconds[1]);
}

static void trial_clear(Trial *trial) {
    g_rand_free(trial->random);
    profile_free(trial->profiles[0]);
    profile_free(trial->profiles[1]);
    call_tree_free(trial->tree);
    g_array_unref(trial->changes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Trial, trial_clear)

static const Change *change_at(const Trial *trial, unsigned rank) {
    assert_true(rank < trial->changes->len);
    return &g_array_index(trial->changes, Change, rank);
}

static const char *name_at(const Trial *trial, unsigned rank) {
    return rank < trial->changes->len ? call_name(trial->tree, change_at(trial, rank)->node) : "";
}

static void unchanged_pairs_report_nothing(void **state) {
    static const double lengths[][2] = {{300, 300}, {60, 3600}, {10, 10}};
    for (unsigned i = 0; i < G_N_ELEMENTS(lengths); i++) {
        unsigned alarms = 0;
        for (unsigned seed = 0; seed < N_TRIALS; seed++) {
            g_auto(Trial) trial = start(seed, lengths[i][0], lengths[i][1]);
            compare(&trial);
            alarms += trial.changes->len > 0;
        }
        assert_in_range(alarms, 0, N_TRIALS / 20);
    }
}

static void a_burst_alone_is_no_change(void **state) {
    static const double lengths[][3] = {{60, 3600, 10}, {10, 300, 3}, {300, 300, 60}};
    for (unsigned i = 0; i < G_N_ELEMENTS(lengths); i++) {
        unsigned alarms = 0;
        for (unsigned seed = 0; seed < N_TRIALS; seed++) {
            g_auto(Trial) trial =
                start_with_burst(seed, lengths[i][0], lengths[i][1], lengths[i][2]);
            compare(&trial);
            alarms += trial.changes->len > 0;
        }
        assert_in_range(alarms, 0, N_TRIALS / 20);
    }
}

static void a_tenth_of_a_cpu_is_found_in_five_minutes(void **state) {
    static const double before[] = {0, 0.1, 0.4};
    for (unsigned i = 0; i < G_N_ELEMENTS(before); i++) {
        unsigned found = 0;
        for (unsigned seed = 0; seed < 20; seed++) {
            g_auto(Trial) trial = start(seed, 300, 300);
            run(&trial, "main;stage3;wrapper;planted", before[i] + 0.1, before[i]);
            compare(&trial);
            found += g_str_equal(name_at(&trial, 0), "planted");
        }
        assert_in_range(found, 19, 20);
    }
}

static void a_caller_is_named_when_all_its_callees_rise_alike(void **state) {
    g_auto(Trial) trial = start(1, 300, 300);
    run(&trial, "main;outer;request;parse", 0.2, 0.05);
    run(&trial, "main;outer;request;plan", 0.2, 0.05);
    run(&trial, "main;outer;request;execute", 0.4, 0.1);
    compare(&trial);
    assert_int_equal(trial.changes->len, 1);
    assert_string_equal(name_at(&trial, 0), "request");
}

static void a_new_program_is_named_by_its_hot_function(void **state) {
    g_auto(Trial) trial = start(4, 60, 3600);
    run(&trial, "cron;main;backup;compress", 0.95, 0);
    run(&trial, "cron;main;backup;write", 0.02, 0);
    run(&trial, "cron;main;scan", 0.02, 0);
    compare(&trial);
    assert_string_equal(name_at(&trial, 0), "compress");
}

static void a_function_is_named_when_it_rises_under_many_callers(void **state) {
    g_auto(Trial) trial = start(2, 300, 300);
    for (unsigned i = 0; i < 97; i++) {
        g_autofree char *stack = g_strdup_printf("main;stage%u;step%u;xmalloc;malloc", i % 7, i);
        run(&trial, stack, 0.002, 0.001);
    }
    compare(&trial);
    assert_int_equal(trial.changes->len, 1);
    assert_string_equal(name_at(&trial, 0), "malloc");
    assert_int_equal(change_at(&trial, 0)->n_places, 97);
}

static void separate_changes_stay_apart_and_are_ranked(void **state) {
    g_auto(Trial) trial = start(3, 300, 3600);
    run(&trial, "main;request;parse", 0.5, 0.1);
    run(&trial, "main;request;plan", 0.1, 0.3);
    run(&trial, "main;request;execute", 0.4, 0.4);
    run(&trial, "main;request", 0.1, 0.01);
    compare(&trial);
    assert_int_equal(trial.changes->len, 3);
    assert_string_equal(name_at(&trial, 0), "parse");
    assert_string_equal(name_at(&trial, 1), "plan");
    assert_true(change_at(&trial, 1)->current < change_at(&trial, 1)->base);
    assert_string_equal(name_at(&trial, 2), "request");
    assert_true(change_at(&trial, 2)->own_code);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unchanged_pairs_report_nothing),
        cmocka_unit_test(a_burst_alone_is_no_change),
        cmocka_unit_test(a_tenth_of_a_cpu_is_found_in_five_minutes),
        cmocka_unit_test(a_caller_is_named_when_all_its_callees_rise_alike),
        cmocka_unit_test(a_new_program_is_named_by_its_hot_function),
        cmocka_unit_test(a_function_is_named_when_it_rises_under_many_callers),
        cmocka_unit_test(separate_changes_stay_apart_and_are_ranked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
