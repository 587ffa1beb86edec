/* Bursts and the CPU budget, over simulated hours. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "common/clock.h"
#include "daemon/governor.h"

enum { USUAL = 19 };
static const GovernorSettings two_cpus = {USUAL, true, 0.01};

/* Gives how many of the seconds were sampled in a burst. */
static int hold(Governor *governor, int seconds, Load load) {
    int n_fast = 0;
    for (int i = 0; i < seconds; i++) {
        n_fast += governor->kind == RATE_BURST;
        governor_observe(governor, SECOND, load);
    }
    return n_fast;
}

static void a_spike_brings_one_burst_and_a_cool_down(void **state) {
    Governor governor = governor_new(&two_cpus);
    assert_int_equal(hold(&governor, 100, (Load){0.2, 0}), 0);
    assert_int_equal(hold(&governor, 3, (Load){1.2, 0}), 2);
    assert_int_equal(governor.frequency, 10 * USUAL);
    assert_int_equal(hold(&governor, 30, (Load){0.2, 0}), 1);
    assert_int_equal(governor.frequency, USUAL);
    assert_int_equal(hold(&governor, 3, (Load){2, 0}), 0);
    assert_int_equal(hold(&governor, 100, (Load){0.2, 0}), 0);
    assert_int_equal(hold(&governor, 3600, (Load){2, 0}), 5);
}

static void pressure_on_a_full_machine_brings_a_burst(void **state) {
    Governor governor = governor_new(&two_cpus);
    assert_int_equal(hold(&governor, 100, (Load){2, 0.05}), 0);
    assert_int_equal(hold(&governor, 100, (Load){2, 0.9}), 5);
}

static void a_load_that_always_swings_brings_few(void **state) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    Governor governor = governor_new(&two_cpus);
    int n_fast = 0;
    for (int i = 0; i < 3600; i++)
        n_fast += hold(&governor, 1, (Load){2 * g_rand_double(random), g_rand_double(random)});
    assert_in_range(n_fast, 0, 5);
}

static void no_burst_is_made_without_room_for_it(void **state) {
    Governor steady = governor_new(&(GovernorSettings){USUAL, false, 0});
    Governor spent = governor_new(&two_cpus), crowded = spent, stopped = spent;
    governor_charge(&spent, 10 * SECOND, 1200 * MILLISECOND);
    crowded.is_short_of_memory = true;
    Governor *all[] = {&steady, &spent, &crowded, &stopped};
    for (size_t i = 0; i < G_N_ELEMENTS(all); i++) {
        hold(all[i], 100, (Load){0, 0});
        assert_int_equal(hold(all[i], 2, (Load){2, 0}), all[i] == &stopped);
    }
    governor_charge(&stopped, SECOND, 2 * SECOND);
    assert_int_equal(stopped.kind, RATE_USUAL);
    assert_int_equal(stopped.frequency, USUAL);
}

/* Gives the CPUs that it used. */
static double run(Governor *governor, int n_buckets, double fixed, double per_hertz) {
    double used = 0;
    for (int i = 0; i < n_buckets; i++) {
        double cpus = fixed + per_hertz * (double)governor->frequency;
        governor_charge(governor, 10 * SECOND, (int64_t)(cpus * 10 * SECOND));
        used += cpus / n_buckets;
    }
    return used;
}

static void the_rate_settles_within_the_budget_and_comes_back(void **state) {
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (int turn = 0; turn < 200; turn++) {
        double fixed = g_rand_double_range(random, 0, 0.003);
        double per_hertz = g_rand_double_range(random, 0.0006, 0.005);
        Governor governor = governor_new(&two_cpus);
        run(&governor, 60, fixed, per_hertz);
        double used = run(&governor, 360, fixed, per_hertz);
        assert_true(used <= two_cpus.cpu_budget && used > two_cpus.cpu_budget / 4);
        assert_int_equal(governor.kind, RATE_SLOWED);
        run(&governor, 6, 0, 0.00001);
        assert_int_equal(governor.kind, RATE_USUAL);
        assert_int_equal(governor.frequency, USUAL);
    }
}

static void one_dear_moment_does_not_lower_the_rate(void **state) {
    Governor governor = governor_new(&two_cpus);
    governor_charge(&governor, 10 * SECOND, SECOND);
    assert_int_equal(governor.frequency, USUAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spike_brings_one_burst_and_a_cool_down),
        cmocka_unit_test(pressure_on_a_full_machine_brings_a_burst),
        cmocka_unit_test(a_load_that_always_swings_brings_few),
        cmocka_unit_test(no_burst_is_made_without_room_for_it),
        cmocka_unit_test(the_rate_settles_within_the_budget_and_comes_back),
        cmocka_unit_test(one_dear_moment_does_not_lower_the_rate),
    };
    return cmocka_run_group_tests_name("governor", tests, NULL, NULL);
}
