/* awkward SECONDS: spends its time where ARM stacks are hard to follow: in prologues, epilogues,
 * leaves and the PLT, under frames of varying size, in the vDSO, a signal handler and a thread.
 * Every function has one caller, so a skipped or invented frame shows. */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "../workloads/spin.h"

#define OPAQUE __attribute__((noipa))

static double seconds;
static volatile double sink;
static volatile int sizes = 200; /* Where the CPU cannot divide, libgcc does. */
static const char *volatile word = "a";

OPAQUE static int leaf(int value) {
    return value * 3;
}

OPAQUE static int leaves_early(int value) {
    if (value % 3 == 0)
        return 1;
    return leaf(value) + leaf(value + 1) + (int)strlen(word);
}

OPAQUE static double keeps_floats(int value) {
    double before = sink * 0.5;
    volatile char large[5000];
    large[value % 16] = 1;
    return leaves_early(value) + before + large[value % 16];
}

OPAQUE static void grows_its_frame(int value) {
    volatile char *bytes = alloca(value % sizes + 1);
    *bytes = 1;
    sink = keeps_floats(value) + *bytes;
}

OPAQUE static void *work(void *unused) {
    struct timespec now;
    for (double end = thread_seconds() + seconds / 3; thread_seconds() < end;)
        for (int i = 0; i < 20000; i++) {
            grows_its_frame(i);
            if (i % 64 == 0)
                clock_gettime(CLOCK_MONOTONIC, &now);
        }
    return NULL;
}

static void on_signal(int number) {
    work(NULL);
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    seconds = atof(argv[1]);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(NULL);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    return pthread_join(thread, NULL);
}
