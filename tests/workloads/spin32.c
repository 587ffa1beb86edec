/* An i386 program that needs no C library. */
__attribute__((noinline)) void hot(void) {
    for (int turn = 0; turn < 300000000; turn++)
        __asm__ volatile("");
}

void _start(void) {
    hot();
    __asm__ volatile("int $0x80" ::"a"(1), "b"(0));
}
