/* turnover fork|switch SECONDS: keeps every CPU starting programs, or passing a byte between two
 * processes, and prints how many times a second that was done. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double start_programs(double seconds) {
    double began = now(), count = 0;
    for (; now() < began + seconds; count++) {
        if (fork() == 0)
            _exit(execl("/bin/true", "true", NULL));
        int status;
        if (wait(&status) < 0 || status != 0)
            exit(1);
    }
    return count / (now() - began);
}

static double pass_byte(double seconds) {
    int there[2], back[2];
    char byte = 0;
    if (pipe(there) < 0 || pipe(back) < 0)
        exit(1);
    if (fork() == 0) {
        close(there[1]);
        while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
            continue;
        _exit(0);
    }
    double began = now(), count = 0;
    for (; now() < began + seconds; count += 2)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
            exit(1);
    double rate = count / (now() - began);
    close(there[1]);
    wait(NULL);
    return rate;
}

int main(int argc, char **argv) {
    cpu_set_t allowed, one;
    double *rates = mmap(NULL, CPU_SETSIZE * sizeof(double), PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (argc != 3 || rates == MAP_FAILED || sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        return 2;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed) || fork() != 0)
            continue;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        sched_setaffinity(0, sizeof(one), &one);
        rates[cpu] = (strcmp(argv[1], "fork") == 0 ? start_programs : pass_byte)(atof(argv[2]));
        return 0;
    }
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return 1;
    double total = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        total += rates[cpu];
    printf("%f\n", total);
    return 0;
}
