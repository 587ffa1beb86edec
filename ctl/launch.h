/* Starting the command that is to be profiled. */
#pragma once

#include <glib.h>
#include <sys/types.h>

/* Under sudo it runs as the invoking user. Fails with the reason if it cannot be executed. */
int launch_command(char **argv, pid_t *ret, GError **error);

/* For a descriptor on each thread or CPU. Commands still get the limit that profctl was given. */
void launch_raise_own_file_limit(void);

/* As a shell gives it: the exit code, or 128 plus the signal's number. */
int exit_status_of(int wait_status);
