#pragma once

#include <glib.h>

/* Closes *fd if it is open and sets it to -1, keeping errno. */
void fd_clear(int *fd);
#define auto_fd __attribute__((cleanup(fd_clear))) int

/* Closing a file on a stalled FUSE or network mount blocks, so users' files are closed on a thread.
 * Accepts -1. */
void fd_close_in_background(int fd);
