/* record_shares [SECONDS]: four functions work 2:3:4:5, for 140 ms in all by default. */
#include "spin.h"

KEEP void two(double unit) {
    SPIN(2 * unit);
}

KEEP void three(double unit) {
    SPIN(3 * unit);
}

KEEP void four(double unit) {
    SPIN(4 * unit);
}

KEEP void five(double unit) {
    SPIN(1 * unit); /* the light line */
    SPIN(4 * unit); /* the heavy line */
}

int main(int argc, char **argv) {
    double unit = (argc > 1 ? atof(argv[1]) : 0.14) / 14;
    two(unit);
    three(unit);
    four(unit);
    five(unit);
    return 0;
}
