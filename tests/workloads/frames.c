/* frames CASE: spends CPU time beneath one kind of frame that unwinders get wrong. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "spin.h"

#define SECONDS 0.15

KEEP void hot(void) {
    SPIN(SECONDS);
}

KEEP __attribute__((noreturn)) void hot_then_exit(void) {
    SPIN(SECONDS);
    exit(0);
}

KEEP void ends_with_call(void) {
    hot_then_exit();
}

KEEP void on_signal(int number) {
    hot();
    NO_TAIL_CALL();
}

KEEP void raises(int flags) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = flags}, NULL);
    raise(SIGUSR1);
    NO_TAIL_CALL();
}

KEEP void signal_handler(void) {
    raises(0);
    NO_TAIL_CALL();
}

KEEP void alternate_stack(void) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL);
    raises(SA_ONSTACK);
    NO_TAIL_CALL();
}

KEEP void coroutine_body(void) {
    hot();
    NO_TAIL_CALL();
}

KEEP void coroutine(void) {
    static ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack = (stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20};
    callee.uc_link = &caller;
    makecontext(&callee, coroutine_body, 0);
    swapcontext(&caller, &callee);
}

KEEP void vforks(void) {
    for (double end = thread_seconds() + SECONDS; thread_seconds() < end;) {
        pid_t child = vfork(); // NOLINT: it is what is being tested.
        if (child == 0)
            _exit(0);
        waitpid(child, NULL, 0);
    }
}

KEEP void *thread_body(void *unused) {
    return NULL;
}

KEEP void starts_threads(void) {
    for (double end = thread_seconds() + SECONDS; thread_seconds() < end;) {
        pthread_t thread;
        pthread_create(&thread, NULL, thread_body, NULL);
        pthread_join(thread, NULL);
    }
}

KEEP void realigned(void) {
    volatile int length = 24;
    volatile char aligned[64] __attribute__((aligned(64)));
    volatile char *varying = __builtin_alloca(length);
    aligned[0] = varying[0] = 0;
    hot();
    aligned[1] = varying[0];
}

KEEP void through_plt(void) {
    for (double end = thread_seconds() + SECONDS; thread_seconds() < end;)
        for (volatile int i = 0; i < 100000; i++)
            if (strtol("", NULL, 10) + (long)pthread_self() + sched_getcpu() == 0)
                abort();
}

KEEP void in_vdso(void) {
    struct timespec now;
    for (double end = thread_seconds() + SECONDS; thread_seconds() < end;)
        for (int i = 0; i < 10000; i++)
            clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP void recurse(int depth) {
    if (depth > 0)
        recurse(depth - 1);
    else
        hot();
    NO_TAIL_CALL();
}

KEEP void deep(void) {
    recurse(3000);
    NO_TAIL_CALL();
}

KEEP void too_deep(void) {
    recurse(5000);
    NO_TAIL_CALL();
}

#define WITH_UNTOUCHED(size)                                                                       \
    char untouched[size];                                                                          \
    __asm__ volatile("" ::"r"(untouched));                                                         \
    hot();                                                                                         \
    NO_TAIL_CALL()

KEEP void large_frame(void) {
    WITH_UNTOUCHED(150 << 10);
}

KEEP void too_large_frame(void) {
    WITH_UNTOUCHED(600 << 10);
}

KEEP void *large_frame_thread(void *unused) {
    large_frame();
    return NULL;
}

KEEP void large_frame_in_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, large_frame_thread, NULL);
    pthread_join(thread, NULL);
}

KEEP void many_mappings(void) {
    enum { COUNT = 60000 };
    size_t page = getpagesize();
    char *area = mmap(NULL, COUNT * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < COUNT; i++)
        if (mprotect(area + i * page, page,
                     PROT_EXEC | (i % 2 ? PROT_READ : PROT_READ | PROT_WRITE)) < 0)
            exit(1);
    hot();
    NO_TAIL_CALL();
}

#define CASE(name)                                                                                 \
    if (strcmp(argv[1], #name) == 0)                                                               \
    name()

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    CASE(signal_handler);
    CASE(alternate_stack);
    CASE(coroutine);
    CASE(vforks);
    CASE(starts_threads);
    CASE(realigned);
    CASE(through_plt);
    CASE(in_vdso);
    CASE(deep);
    CASE(too_deep);
    CASE(large_frame);
    CASE(too_large_frame);
    CASE(large_frame_in_thread);
    CASE(many_mappings);
    CASE(ends_with_call);
    return 0;
}
