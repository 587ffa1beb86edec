/* kernel-work hash ALGORITHM | bpf NAME | udp -: keeps that part of the kernel busy for 2 seconds.
 * kernel-work without CAPABILITY COMMAND...: runs a command without that capability, by number. */
#include <err.h>
#include <linux/bpf.h>
#include <linux/if_alg.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../workloads/spin.h"

enum { SECONDS = 2, PROGRAM_LENGTH = 4000 };
static char data[1 << 16];

static long check(long result, const char *what) {
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static void hash(const char *algorithm) {
    struct sockaddr_alg address = {.salg_family = AF_ALG, .salg_type = "hash"};
    snprintf((char *)address.salg_name, sizeof(address.salg_name), "%s", algorithm);
    int fd = socket(AF_ALG, SOCK_SEQPACKET, 0);
    check(bind(fd, (struct sockaddr *)&address, sizeof(address)), algorithm);
    for (fd = accept(fd, NULL, NULL); thread_seconds() < SECONDS;)
        check(write(fd, data, sizeof(data)), "hashing");
}

static void run_bpf(const char *name) {
    static struct bpf_insn code[PROGRAM_LENGTH] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1}};
    for (int i = 1; i < PROGRAM_LENGTH; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_DIV | BPF_K, .imm = 3};
    code[PROGRAM_LENGTH - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    static union bpf_attr load, run;
    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    load.insn_cnt = PROGRAM_LENGTH;
    load.insns = (uintptr_t)code;
    load.license = (uintptr_t) "Dual MIT/GPL";
    snprintf(load.prog_name, sizeof(load.prog_name), "%s", name);
    run.test.prog_fd = check(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load)), "loading");
    run.test.data_in = (uintptr_t)data;
    run.test.repeat = 1000;
    while (thread_seconds() < SECONDS) {
        run.test.data_size_in = 64;
        check(syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)), "running");
    }
}

static void send_to_self(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    check(bind(fd, (struct sockaddr *)&address, size), "bind");
    getsockname(fd, (struct sockaddr *)&address, &size);
    while (thread_seconds() < SECONDS)
        sendto(fd, data, 64, 0, (struct sockaddr *)&address, size);
}

int main(int argc, char **argv) {
    if (argc < 3)
        errx(2, "see the head of kernel_work.c");
    if (strcmp(argv[1], "without") == 0) {
        check(prctl(PR_CAPBSET_DROP, atoi(argv[2])), "dropping");
        check(execvp(argv[3], argv + 3), argv[3]);
    }
    if (strcmp(argv[1], "hash") == 0)
        hash(argv[2]);
    else if (strcmp(argv[1], "bpf") == 0)
        run_bpf(argv[2]);
    else
        send_to_self();
    return 0;
}
