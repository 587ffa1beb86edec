/* Exports what CPython of HEX_VERSION does. Every pointer in its runtime leads back to the runtime,
 * so its lists never end. */
#include <stddef.h>
#include <time.h>

enum { RUNTIME_WORDS = 128 };

#ifndef HEX_VERSION
#define HEX_VERSION 0
#endif

const unsigned long Py_Version = HEX_VERSION;
void *_PyRuntime[RUNTIME_WORDS]; /* NOLINT: the name is CPython's. */

void PyCMethod_New(void) {
}

__attribute__((noinline)) void PyEval_EvalCode(void) {
    while (clock() < CLOCKS_PER_SEC / 3)
        for (volatile int i = 0; i < 100000; i++)
            continue;
}

int main(void) {
    for (size_t i = 0; i < RUNTIME_WORDS; i++)
        _PyRuntime[i] = _PyRuntime;
    PyEval_EvalCode();
    return 0;
}
