/* names_inline SECONDS: main calls outer, into which the hot loop is inlined twice over. With
 * -DBARE it needs no C library, so that it can be built for any architecture. */
#ifdef BARE
#define KEEP __attribute__((noinline, used))
#define SPIN(rounds) for (volatile int turn = 0; turn < (rounds); turn++)
typedef int Amount;
#else
#include "spin.h"
typedef double Amount;
#endif

#ifndef OUTER
#define OUTER outer
#endif

static inline __attribute__((always_inline)) void innermost(Amount amount) {
    SPIN(amount); /* The hot line. */
}

static inline __attribute__((always_inline)) void middle(Amount amount) {
    innermost(amount);
}

#ifdef BARE
void elsewhere(void), seldom(void), OUTER(Amount amount);

/* First, as in a kernel. */
KEEP void _stext(void) {
    OUTER(1000);
    elsewhere();
    seldom();
}
#endif

KEEP void OUTER(Amount amount) {
    middle(amount);
}

#ifdef BARE
__attribute__((section(".text.unlikely"))) KEEP void seldom(void) {
    middle(3);
}

#else
int main(int argc, char **argv) {
#ifdef BALLAST /* Bytes of stack. */
    volatile char ballast[BALLAST] = {1};
#endif
    OUTER(argc > 1 ? atof(argv[1]) : 1);
    return 0;
}
#endif
