/* Prints the seconds that one interrupt of a sampling timer takes from a program, with no profiler
 * behind it: the gaps in a loop that only reads the clock, with the timer and without. */
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { PERIOD_NS = 500000, LENGTH_NS = 1000000000, SHORTEST_GAP_NS = 500, LONGEST_GAP_NS = 200000 };

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* A longer gap is another task's turn, and is left out altogether. */
static int64_t time_in_gaps(void) {
    int64_t total = 0;
    for (int64_t last = now_ns(), seen = 0, gap; seen < LENGTH_NS; last += gap) {
        gap = now_ns() - last;
        seen += gap < LONGEST_GAP_NS ? gap : 0;
        total += gap > SHORTEST_GAP_NS && gap < LONGEST_GAP_NS ? gap : 0;
    }
    return total;
}

int main(void) {
    int64_t without = time_in_gaps();
    struct perf_event_attr timer = {.size = sizeof(timer),
                                    .type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_CPU_CLOCK,
                                    .sample_period = PERIOD_NS};
    if (syscall(SYS_perf_event_open, &timer, 0, -1, -1, 0) < 0) {
        perror("perf_event_open");
        return 1;
    }
    printf("%g\n", (double)(time_in_gaps() - without) * PERIOD_NS / LENGTH_NS / 1e9);
    return 0;
}
