/* runtime_jit SECONDS: a compiler of sorts. It prints its PID and the address of some generated
 * code, and then runs that code for that much CPU time after each line that it reads. A line that
 * is not empty is the path of a file to map, as the writer of a jitdump does. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* Each keeps a frame record and counts its argument down. */
#ifdef __aarch64__
static const uint32_t code[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400,
                                0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#else
static const uint8_t code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#endif

int main(int argc, char **argv) {
    char *page = mmap(NULL, sizeof(code), PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof(code));
    __builtin___clear_cache(page, page + sizeof(code));
    char line[4096];
    printf("%d %p\n", getpid(), (void *)page);
    while (fflush(stdout) == 0 && fgets(line, sizeof(line), stdin)) {
        line[strcspn(line, "\n")] = '\0';
        if (*line && mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(line, O_RDONLY), 0) ==
                         MAP_FAILED)
            return 1;
        for (clock_t end = clock() + (clock_t)(strtod(argv[1], NULL) * CLOCKS_PER_SEC);
             clock() < end;)
            ((void (*)(long))(void *)page)(3000000);
        puts("done");
    }
    return 0;
}
