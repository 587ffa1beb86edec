/* lives CASE [ARGUMENTS]: the ways in which a process begins, changes and ends. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define SPINNER(name)                                                                              \
    KEEP void *name(void *unused) {                                                                \
        SPIN(0.15);                                                                                \
        return (void *)#name;                                                                      \
    }

SPINNER(in_child)
SPINNER(before_exec)
SPINNER(before_rename)
SPINNER(after_rename)

KEEP void *after_main(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    if (getchar() == EOF)
        SPIN(0.15);
    return NULL;
}

/* Runs two programs, one after the other, under the same PID. */
static int reuse_pid(char **programs) {
    pid_t pid = 0;
    for (int i = 0; i < 2; i++) {
        struct clone_args arguments = {
            .exit_signal = SIGCHLD, .set_tid = i ? (size_t)&pid : 0, .set_tid_size = i};
        pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
        if (pid == 0)
            _exit(execl(programs[i], programs[i], "0.15", NULL));
        if (pid < 0 || waitpid(pid, NULL, 0) < 0)
            return 1;
    }
    return 0;
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    pthread_t thread;
    if (strcmp(name, "fork") == 0) {
        if (getchar() == EOF && fork() == 0)
            in_child(NULL);
        wait(NULL);
    } else if (strcmp(name, "exec") == 0) {
        before_exec(NULL);
        return execv(argv[2], argv + 2);
    } else if (strcmp(name, "rename") == 0) {
        before_rename(NULL);
        prctl(PR_SET_NAME, "renamed");
        after_rename(NULL);
    } else if (strcmp(name, "main-exits") == 0) {
        pthread_create(&thread, NULL, after_main, (void *)pthread_self());
        pthread_exit(NULL);
    } else if (strcmp(name, "reuse") == 0) {
        return reuse_pid(argv + 2);
    } else if (strcmp(name, "memfd") == 0) {
        int fd = memfd_create("program", MFD_CLOEXEC);
        sendfile(fd, open(argv[2], O_RDONLY), NULL, 1 << 30);
        return fexecve(fd, argv + 2, environ);
    }
    return 0;
}
