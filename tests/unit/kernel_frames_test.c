/* The keeper's kernel frames, against made-up /proc and /sys files. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "daemon/keeper/kernel_frames.h"

#define CORE                                                                                       \
    "0000000000000000 A fixed_percpu_data\n"                                                       \
    "ffff1000 T _stext\nffff1000 T startup\nffff10f0 t __pfx_do_idle\nffff1100 t do_idle\n"        \
    "ffff1200 T __softirqentry_text_start\nffff1200 T __do_softirq\n"                              \
    "ffff1300 t net_rx_action.isra.0\nffff1400 T _etext\nffff1500 D jiffies\n"                     \
    "ffff2000 T _sinittext\nffff2000 T start_kernel\nffff2100 T _einittext\n"
#define ALPHA "ffffa010 t alpha_work\t[alpha]\n"
#define BETA "ffffa000 t beta_work\t[beta]\n"

typedef struct {
    char *root, *sys;
    KernelMap *map;
    StoreWriter *store;
    unsigned n_kallsyms_reads, n_uevents;
    int64_t now;
} Machine;

static void put(Machine *machine, const char *path, const char *text) {
    g_autofree char *whole = g_strconcat(machine->root, path, NULL);
    g_autofree char *directory = g_path_get_dirname(whole);
    g_mkdir_with_parents(directory, 0700);
    assert_true(g_file_set_contents(whole, text, -1, NULL));
}

static void set_modules(Machine *machine, const char *modules, const char *kallsyms) {
    g_autofree char *count = g_strdup_printf("%u\n", ++machine->n_uevents);
    put(machine, "/sys/kernel/uevent_seqnum", count);
    put(machine, "/proc/modules", modules);
    put(machine, "/proc/kallsyms", kallsyms);
}

static int open_file(void *userdata, const char *path) {
    Machine *machine = userdata;
    machine->n_kallsyms_reads += g_str_equal(path, "/proc/kallsyms");
    g_autofree char *whole = g_strconcat(machine->root, path, NULL);
    return open(whole, O_RDONLY);
}

static int set_up(void **state) {
    Machine *machine = *state = g_new0(Machine, 1);
    machine->root = g_dir_make_tmp("profd-kernel-XXXXXX", NULL);
    machine->sys = g_strconcat(machine->root, "/sys", NULL);
    machine->map = kernel_map_new((KernelFiles){open_file, machine, machine->sys});
    set_modules(machine, "", CORE);
    g_autofree char *db = g_strconcat(machine->root, "/db", NULL);
    return store_writer_open(db, STORE_RECORDING, &machine->store, NULL);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk) {
    return remove(path);
}

static int tear_down(void **state) {
    Machine *machine = *state;
    kernel_map_free(machine->map);
    store_writer_free(machine->store);
    nftw(machine->root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
    g_free(machine->root);
    g_free(machine->sys);
    g_free(machine);
    return 0;
}

/* Passes one stack, root first, through the next ten seconds. `expected` has "IMAGE+OFFSET:NAME "
 * for each frame, leaf first, and is empty if the sample is to be dropped. */
static void expect_stack(Machine *machine, uint32_t pid, const char *addresses,
                         const char *expected) {
    g_autoptr(Chunk) chunk = chunk_new();
    chunk->span = (ChunkSpan){.start = machine->now, .end = machine->now + 10 * SECOND};
    machine->now = chunk->span.end;
    table_intern(&chunk->images, &(ChunkImage){IMAGE_KEY_KERNEL_ADDRESSES, IMAGE_KERNEL, 0, 0, 0});
    table_intern(&chunk->processes, &(ChunkProcess){.key = 1, .pid = pid});
    uint32_t node = CHUNK_NO_NODE;
    for (char *at = (char *)addresses; *at;)
        node =
            chunk_add_node(chunk, node, chunk_add_frame(chunk, 0, g_ascii_strtoull(at, &at, 16)));
    chunk_add_sample(chunk, &(ChunkSample){.node = node, .count = 1, .weight = 1});

    kernel_frames_resolve(chunk, machine->map, machine->store);
    g_autoptr(GString) found = g_string_new("");
    for (node = chunk->samples.length ? chunk_sample(chunk, 0)->node : CHUNK_NO_NODE;
         node != CHUNK_NO_NODE; node = chunk_node(chunk, node)->parent) {
        const ChunkFrame *frame = chunk_frame(chunk, chunk_node(chunk, node)->frame);
        g_string_append_printf(
            found, "%s+%" PRIx64 ":%s ", chunk_text(chunk, chunk_image(chunk, frame->image)->path),
            frame->offset,
            frame->n_sources ? chunk_text(chunk, chunk_source(chunk, frame->first_source)->name)
            : frame->naming == NAMING_HIDDEN ? "hidden"
                                             : "?");
    }
    assert_string_equal(found->str, expected);
}

static void addresses_become_offsets(void **state) {
    expect_stack(*state, 1, "ffff2004", "[kernel]+1004:start_kernel ");
    expect_stack(*state, 1, "ffff1004 ffff10f4 ffff1310",
                 "[kernel]+310:net_rx_action [kernel]+f4:startup [kernel]+4:startup ");
    expect_stack(*state, 1, "ffff1004 ffff9000 ffff9100", "[kernel code]+0:? [kernel]+4:startup ");
}

static void only_the_idle_loop_is_dropped(void **state) {
    expect_stack(*state, 0, "ffff1004 ffff1104", "");
    expect_stack(*state, 0, "ffff1104 ffff1204", "[kernel]+204:__do_softirq [kernel]+104:do_idle ");
}

static void hidden_addresses_are_not_stored(void **state) {
    Machine *machine = *state;
    put(machine, "/proc/kallsyms", "00000000 T _stext\n00000000 t do_idle\n00000000 T _etext\n");
    expect_stack(machine, 1, "ffff1004 ffff1104", "[kernel]+0:hidden ");
    put(machine, "/proc/kallsyms", CORE);
    expect_stack(machine, 1, "ffff1104", "[kernel]+0:hidden ");
    assert_int_equal(machine->n_kallsyms_reads, 1);
    kernel_map_retry(machine->map);
    expect_stack(machine, 1, "ffff1104", "[kernel]+104:do_idle ");
}

static void modules_come_and_go(void **state) {
    Machine *machine = *state;
    put(machine, "/sys/module/alpha/sections/.text", "0xffffa010\n");
    set_modules(machine, "alpha 4096 0 - Live 0xffffa000 (O)\n", CORE ALPHA);
    expect_stack(machine, 1, "ffffa020", "[alpha]+10:alpha_work ");

    set_modules(machine, "other 4096 0 - Live 0xffffc000\nalpha 4096 1 other, Live 0xffffa000\n",
                CORE ALPHA);
    expect_stack(machine, 1, "ffffa020", "[alpha]+10:alpha_work ");
    assert_int_equal(machine->n_kallsyms_reads, 1);

    /* Nothing tells which of the two a sample was in, during the span in which they changed. */
    set_modules(machine, "beta 4096 0 - Live 0xffffa000\n", CORE BETA);
    expect_stack(machine, 1, "ffffa020", "[kernel code]+0:? ");
    expect_stack(machine, 1, "ffffa020", "[beta]+20:beta_work ");

    set_modules(machine, "", CORE);
    expect_stack(machine, 1, "ffffa020", "[beta]+20:beta_work ");
    expect_stack(machine, 1, "ffffa020", "[kernel code]+0:? ");
    assert_int_equal(machine->n_kallsyms_reads, 2);
}

static void note(Machine *machine, uint64_t address, bool removed, const char *name) {
    kernel_map_note(machine->map, &(KernelSymbolEvent){machine->now + SECOND, address, 64, removed},
                    name);
}

static void bpf_programs_come_and_go(void **state) {
    Machine *machine = *state;
    put(machine, "/proc/kallsyms", CORE "ffffe000 t bpf_prog_1_old\t[bpf]\n");
    expect_stack(machine, 1, "ffffe008", "[bpf]+8:bpf_prog_1_old ");
    note(machine, 0xffffe100, false, "bpf_prog_2_brief");
    note(machine, 0xffffe100, true, "bpf_prog_2_brief");
    expect_stack(machine, 1, "ffffe008 ffffe104",
                 "[bpf]+4:bpf_prog_2_brief [bpf]+8:bpf_prog_1_old ");
    note(machine, 0xffffe100, false, "bpf_prog_3_new");
    expect_stack(machine, 1, "ffffe104", "[bpf]+4:bpf_prog_3_new ");
    note(machine, 0xffffe100, true, "bpf_prog_3_new");
    note(machine, 0xffffe100, false, "bpf_prog_4_newer");
    expect_stack(machine, 1, "ffffe104", "[kernel code]+0:? ");
    expect_stack(machine, 1, "ffffe104", "[bpf]+4:bpf_prog_4_newer ");
    assert_int_equal(machine->n_kallsyms_reads, 1);
}

#define ON_A_MACHINE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_A_MACHINE(addresses_become_offsets),        ON_A_MACHINE(only_the_idle_loop_is_dropped),
        ON_A_MACHINE(hidden_addresses_are_not_stored), ON_A_MACHINE(modules_come_and_go),
        ON_A_MACHINE(bpf_programs_come_and_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
