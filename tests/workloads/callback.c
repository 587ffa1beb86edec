/* The middle of a stack, to be built in ways that differ from those of its caller and callee. */
#include "spin.h"

#ifndef MIDDLE
#define MIDDLE middle
#endif

KEEP void MIDDLE(void (*callback)(void), double seconds) {
    SPIN(seconds);
    if (callback)
        callback();
    NO_TAIL_CALL();
}
