/* names_bpf SECONDS: spends that long in a BPF program called "spinner", which is attached to
 * nothing and only test-run. */
#include <linux/bpf.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

enum { LENGTH = 2000 };

int main(int argc, char **argv) {
    static struct bpf_insn code[LENGTH];
    code[0] = (struct bpf_insn){.code = BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_prandom_u32};
    for (int i = 1; i < LENGTH - 1; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 7};
    code[LENGTH - 1].code = BPF_JMP | BPF_EXIT;
    static union bpf_attr load = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = LENGTH, .prog_name = "spinner"};
    load.insns = (uintptr_t)code;
    load.license = (uintptr_t) "Dual MIT/GPL";

    static char packet[64];
    static union bpf_attr run = {.test = {.data_size_in = sizeof(packet), .repeat = 1000}};
    run.test.data_in = (uintptr_t)packet;
    run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
    while (thread_seconds() < (argc > 1 ? atof(argv[1]) : 1))
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)) < 0)
            return 1;
    return 0;
}
