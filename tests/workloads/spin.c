/* spin SECONDS: main calls outer calls HOT, which uses that much CPU time. */
#include "spin.h"

#ifndef HOT
#define HOT hot
#endif

KEEP void HOT(double seconds) {
    SPIN(seconds);
}

KEEP void outer(double seconds) {
    HOT(seconds);
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    outer(argc > 1 ? atof(argv[1]) : 1);
    return 0;
}
