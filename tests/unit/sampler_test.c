/* The sampler's parts that need no kernel. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "common/config.h"
#include "common/quantity.h"
#include "daemon/capture/fleeting.h"
#include "daemon/capture/kernel_version.h"
#include "daemon/process/tracker.h"
#include "daemon/unwind/rule_cache.h"

static void a_space_agrees_with_a_page_table(void **state) {
    enum { N_PAGES = 64, N_FILES = 3 };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    File files[N_FILES] = {0};
    struct {
        const File *file;
        uint64_t offset;
    } model[N_PAGES] = {0};
    Space *space = space_new(NULL);
    for (int turn = 0; turn < 2000; turn++) {
        Space *before = turn % 3 == 0 ? space_ref(space) : NULL;
        int first = g_rand_int_range(random, 0, N_PAGES);
        int after = g_rand_int_range(random, first, MIN(first + 12, N_PAGES)) + 1;
        File *file = &files[g_rand_int_range(random, 0, N_FILES)];
        Mapping mapping = {first, after, first + g_rand_int_range(random, 0, 2), file_ref(file)};
        space_map(&space, &mapping);
        const Mapping *old = before ? space_find(before, first) : NULL;
        if (before)
            assert_ptr_equal(old ? old->file : NULL, model[first].file);
        space_unref(before);
        for (int page = first; page < after; page++) {
            model[page].file = file;
            model[page].offset = mapping.offset + (page - first);
        }
        for (int page = 0; page < N_PAGES; page++) {
            const Mapping *found = space_find(space, page);
            assert_ptr_equal(found ? found->file : NULL, model[page].file);
            assert_int_equal(found ? found->offset + (page - found->start) : 0, model[page].offset);
        }
    }
    space_unref(space);
    for (int i = 0; i < N_FILES; i++)
        assert_int_equal(files[i].n_references, 0);
}

static void processes_that_began_during_a_loss_are_not_trusted(void **state) {
    Files *files = files_new(NULL, "/");
    Tracker *tracker = tracker_new(files, NULL, NULL, NULL);
    MappingRecord code = {0x1000, 0x2000, 0, {1, 2, 3, "/bin/program"}};
    tracker_lose(tracker, 200);
    for (uint32_t pid = 1; pid <= 2; pid++) {
        tracker_comm(tracker, 150 * (int64_t)pid, pid, pid, "program", true);
        tracker_map(tracker, pid, &code);
    }
    assert_null(space_find(tracker_find(tracker, 1, 160)->space, 0x1800));
    assert_non_null(space_find(tracker_find(tracker, 2, 310)->space, 0x1800));

    tracker_comm(tracker, 400, 2, 2, "next", true);
    assert_string_equal(tracker_find(tracker, 2, 399)->comm, "program");
    assert_string_equal(tracker_find(tracker, 2, 401)->comm, "next");
    tracker_free(tracker);
    files_free(files);
}

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define POD "0a1b2c3d-1111-2222-3333-444455556666"

static void only_a_life_that_nothing_needs_is_passed_over(void **state) {
    enum {
        SHELL = 1,
        PLAIN,
        SAMPLED,
        PARENT,
        CHILD,
        JUST_ENDED,
        OLDER,
        REUSED,
        THREADED,
        CLASHING
    };
    g_autofree Fleeting *fleeting = g_new0(Fleeting, 1);
    fleeting_begin(fleeting, SECOND);
    fleeting_note_needed(fleeting, SAMPLED);
    for (uint32_t pid = PLAIN; pid <= CLASHING; pid++) {
        fleeting_note_exit(fleeting, pid == JUST_ENDED ? SECOND - 1 : 300, pid);
        if (pid != OLDER)
            fleeting_note_fork(fleeting, 100, pid, pid == CHILD ? PARENT : SHELL);
    }
    fleeting_note_fork(fleeting, 400, REUSED, SHELL);
    fleeting_note_fork(fleeting, 200, THREADED, THREADED);
    fleeting_note_needed(fleeting, CLASHING + FLEETING_SLOTS);
    for (uint32_t pid = SHELL; pid <= CLASHING; pid++) {
        assert_int_equal(fleeting_covers(fleeting, pid, 200), pid == PLAIN || pid == CHILD);
        assert_false(fleeting_covers(fleeting, pid + FLEETING_SLOTS, 200));
        assert_false(fleeting_covers(fleeting, pid, 99) || fleeting_covers(fleeting, pid, 301));
    }
    fleeting_begin(fleeting, 2 * SECOND);
    assert_false(fleeting_covers(fleeting, PLAIN, 200));
}

static void cgroup_paths_give_units_containers_and_pods(void **state) {
    static const struct {
        const char *text, *unit, *container, *pod;
    } cases[] = {
        {"0::/\n", "", "", ""},
        {"0::/system.slice/system-postgresql.slice/postgresql@15-main.service\n",
         "postgresql@15-main.service", "", ""},
        {"0::/user.slice/user-1.slice/user@1.service/app.slice/sync.service\n", "sync.service", "",
         ""},
        {"0::/system.slice/docker-" ID ".scope/init.scope\n", "docker-" ID ".scope", ID, ""},
        {"0::/machine.slice/libpod-conmon-" ID ".scope\n", "libpod-conmon-" ID ".scope", "", ""},
        {"0::/lxc.payload.web/system.slice/cron.service\n", "cron.service", "web", ""},
        {"4:cpu:/docker/" ID "\n1:name=systemd:/system.slice/containerd.service\n0::/\n",
         "containerd.service", ID, ""},
        {"3:memory:/kubepods/burstable/pod" POD "/" ID "\n", "", ID, POD},
        {"0::/kubepods.slice/kubepods-pod0a1b2c3d_1111_2222_3333_444455556666.slice/crio-" ID
         ".scope\n",
         "crio-" ID ".scope", ID, POD},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Attribution *found = attribution_parse(cases[i].text);
        assert_string_equal(found->unit ?: "", cases[i].unit);
        assert_string_equal(found->container_id ?: "", cases[i].container);
        assert_string_equal(found->pod_uid ?: "", cases[i].pod);
        attribution_unref(found);
    }
}

static void kernels_that_lock_up_are_known(void **state) {
    static const char *const unsafe[] = {"5.19.0-50-generic", "6.0.12", "6.1.35", "6.2.16",
                                         "6.3.9-arch1"};
    static const char *const safe[] = {"5.15.148-tegra", "5.18.19", "6.1.36", "6.3.10", "6.12.9"};
    for (size_t i = 0; i < G_N_ELEMENTS(unsafe); i++) {
        assert_true(kernel_locks_up_on_user_reads(unsafe[i], "#1 SMP"));
        assert_false(kernel_locks_up_on_user_reads(safe[i], "#1 SMP"));
    }
    assert_true(
        kernel_locks_up_on_user_reads("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)"));
    assert_false(
        kernel_locks_up_on_user_reads("6.1.0-10-amd64", "#1 SMP Debian 6.1.38-1 (2023-07-14)"));
}

static void the_workers_rules_are_checked(void **state) {
    RuleCache *cache = rule_cache_new();
    for (int bad = 1; bad >= 0; bad--) {
        g_autoptr(GByteArray) reply = g_byte_array_new();
        g_byte_array_append(reply, (const void *)&(uint32_t){3}, sizeof(uint32_t));
        for (uint16_t start = 0; start < 30; start += 10) {
            Rule rule = {
                .kind = RULE_STEP, .cfa_register = bad ? N_REGS : REG_SP, .cfa_offset = start};
            g_byte_array_append(reply, (const void *)&start, sizeof(start));
            g_byte_array_append(reply, (const void *)&rule, rule_size(&rule));
        }
        assert_null(rule_cache_find(cache, 7, 0, 0));
        assert_false(rule_cache_add(cache, 8, 0, &(Cursor){reply->data, reply->len - 1}));
        assert_int_equal(rule_cache_add(cache, 7, 0, &(Cursor){reply->data, reply->len}), !bad);
    }
    for (unsigned position = 0; position < RULE_WINDOW_SIZE; position++)
        assert_int_equal(rule_cache_find(cache, 7, 0, position)->cfa_offset,
                         MIN(position / 10, 2) * 10);
    rule_cache_free(cache);
}

static void settings_survive_being_passed_to_a_helper(void **state) {
    g_autoptr(Config) typed = config_new();
    g_autoptr(Config) passed = config_new();
    assert_int_equal(
        config_parse(typed,
                     "\xEF\xBB\xBF  MAX_SIZE =\u00a0"
                     "1.5 GiB\r\n\r\nlisten=Off\r\ncpu-budget=0,05 %\nmemory-budget=OFF\n"
                     "state-dir = \"/srv/a #1\" # why\nretention-10s=1 day 6h\n",
                     NULL),
        0);
    g_autofree char *text = config_to_text(typed);
    assert_int_equal(config_parse(passed, text, NULL), 0);
    assert_int_equal(passed->max_size, INT64_C(3) << 29);
    assert_int_equal(passed->retention_10s, 30 * HOUR);
    assert_string_equal(passed->state_dir, "/srv/a #1");
    assert_null(passed->listen);
    assert_int_equal(passed->cpu_budget, CONFIG_PERCENT / 20);
    assert_int_equal(passed->memory_budget, CONFIG_OFF);
    assert_int_equal(passed->frequency, CONFIG_AUTO);

    static const char *const bad[] = {"", "1h30", "-5s", "1..5s", "5 parsecs", "1e9d", "1,5h"};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        assert_int_equal(parse_duration(bad[i], &(int64_t){0}, NULL), -EINVAL);
}

static void a_damaged_chunk_is_refused_or_safe(void **state) {
    g_autoptr(Chunk) chunk = chunk_new();
    uint32_t image = table_intern(&chunk->images,
                                  &(ChunkImage){.key = 1, .path = chunk_add_text(chunk, "/bin/x")});
    table_intern(&chunk->processes, &(ChunkProcess){.key = 1});
    table_intern(&chunk->events, &(ChunkEvent){0});
    uint32_t node = CHUNK_NO_NODE;
    for (int depth = 0; depth < 5; depth++)
        node = chunk_add_node(chunk, node, chunk_add_frame(chunk, image, depth));
    chunk_add_sample(chunk, &(ChunkSample){.node = node, .count = 1, .weight = 9});
    g_autoptr(GBytes) bytes = chunk_encode(chunk);
    size_t size = g_bytes_get_size(bytes), n_refused = 0;
    for (size_t at = 0; at < size; at++) {
        g_autofree uint8_t *copy = g_memdup2(g_bytes_get_data(bytes, NULL), size);
        g_autoptr(Chunk) decoded = NULL;
        assert_int_equal(chunk_decode(copy, at, &decoded), -EBADMSG);
        copy[at] ^= 0x40;
        if (chunk_decode(copy, size, &decoded) < 0) {
            n_refused++;
            continue;
        }
        for (node = chunk_sample(decoded, 0)->node; node != CHUNK_NO_NODE;
             node = chunk_node(decoded, node)->parent)
            assert_int_equal(chunk_frame(decoded, chunk_node(decoded, node)->frame)->image, 0);
    }
    assert_in_range(n_refused, 1, size - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_space_agrees_with_a_page_table),
        cmocka_unit_test(processes_that_began_during_a_loss_are_not_trusted),
        cmocka_unit_test(only_a_life_that_nothing_needs_is_passed_over),
        cmocka_unit_test(cgroup_paths_give_units_containers_and_pods),
        cmocka_unit_test(kernels_that_lock_up_are_known),
        cmocka_unit_test(the_workers_rules_are_checked),
        cmocka_unit_test(settings_survive_being_passed_to_a_helper),
        cmocka_unit_test(a_damaged_chunk_is_refused_or_safe),
    };
    return cmocka_run_group_tests_name("sampler", tests, NULL, NULL);
}
