// record_events MODE N
//   threads   two threads work 2:1, the lighter for N milliseconds
//   calls     three threads each call shop::add N times, 3:1 from two callers, and fire shop:sale
//   pages     touches N new pages
//   pingpong  two threads wake each other N times
//   watch     says whether a probe is on shop::add, for each line of input
#define _SDT_HAS_SEMAPHORES 1
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sdt.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <thread>

#include "spin.h"

__attribute__((section(".probes"))) volatile unsigned short shop_sale_semaphore;

namespace shop {

template <typename T, int Share> struct Till {
    KEEP static void ring_up(const char *name, T seconds) {
        pthread_setname_np(pthread_self(), name);
        SPIN(Share * seconds);
    }
};

__attribute__((noipa)) int add(int value) {
    return value + 1;
}

__attribute__((noipa)) double add(double value) {
    return value + 1;
}

KEEP void often() {
    add(1);
    NO_TAIL_CALL();
}

KEEP void seldom() {
    add(1.0);
    if (shop_sale_semaphore)
        DTRACE_PROBE(shop, sale);
    NO_TAIL_CALL();
}

KEEP void serve(long n) {
    for (long i = 0; i < n; i++)
        i % 4 ? often() : seldom();
}

KEEP void touch(long n) {
    long size = sysconf(_SC_PAGESIZE);
    void *pages = mmap(nullptr, n * size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, n * size, MADV_NOHUGEPAGE);
    for (long i = 0; i < n; i++)
        static_cast<volatile char *>(pages)[i * size] = 1;
}

KEEP void bounce(int from, int to, long n) {
    char ball = 0;
    while (n-- > 0 && write(to, &ball, 1) == 1 && read(from, &ball, 1) == 1)
        continue;
}

} // namespace shop

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    long n = argc > 2 ? atol(argv[2]) : 0;
    int there[2], back[2];
    if (!strcmp(mode, "threads")) {
        std::thread heavy(shop::Till<double, 2>::ring_up, "heavy", (double)n / 1000);
        std::thread(shop::Till<double, 1>::ring_up, "light", (double)n / 1000).join();
        heavy.join();
    } else if (!strcmp(mode, "calls")) {
        std::thread first(shop::serve, n), second(shop::serve, n);
        shop::serve(n);
        first.join();
        second.join();
    } else if (!strcmp(mode, "pages")) {
        shop::touch(n);
    } else if (!strcmp(mode, "pingpong") && pipe(there) == 0 && pipe(back) == 0) {
        std::thread other(shop::bounce, there[0], back[1], n);
        shop::bounce(back[0], there[1], n);
        other.join();
    } else if (!strcmp(mode, "watch")) {
        int (*function)(int) = shop::add;
        auto *code = reinterpret_cast<volatile const unsigned *>(function);
        for (unsigned original = *code; getchar() == '\n'; fflush(stdout))
            printf("%d %d\n", *code != original, shop_sale_semaphore);
    }
    return 0;
}
