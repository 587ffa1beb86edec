/* main calls middle, of callback.c, which spins and then calls hot. */
#include "spin.h"

void middle(void (*callback)(void), double seconds);

KEEP void hot(void) {
    SPIN(0.1);
}

int main(void) {
    middle(hot, 0.1);
    return 0;
}
