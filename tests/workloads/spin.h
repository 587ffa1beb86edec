/* Burning CPU time in a way that the compiler keeps, for the small programs that tests profile. */
#pragma once

#include <stdlib.h>
#include <time.h>

#define KEEP __attribute__((noinline, used))
/* After a call, stops it from becoming a jump. */
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

static inline double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A macro, so that the time is spent in the function that uses it, with or without debug info. */
#define SPIN(seconds)                                                                              \
    for (double spin_end = thread_seconds() + (seconds); thread_seconds() < spin_end;)             \
        for (int spin_turn = 0; spin_turn < 300000; spin_turn++)                                   \
    __asm__ volatile("")
