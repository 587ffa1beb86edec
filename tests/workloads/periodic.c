/* periodic SECONDS: always busy, in `brief` for the first fifth of each two milliseconds of the
 * clock and in `rest` for the others. */
#include "spin.h"

enum { CYCLE = 2000000, BRIEF = CYCLE / 5 };

static long phase(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_nsec % CYCLE;
}

KEEP void brief(void) {
    while (phase() < BRIEF)
        NO_TAIL_CALL();
}

KEEP void rest(void) {
    while (phase() >= BRIEF)
        NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    while (argc > 1 && thread_seconds() < atof(argv[1])) {
        brief();
        rest();
    }
    return 0;
}
