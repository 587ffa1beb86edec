/* The daemon's files: its state directory, its token and its socket. */
#pragma once

#include "daemon/accounts.h"

/* Creates the directory if need be, closes it to other users, and locks it for as long as the
 * descriptor is open. */
int state_dir_open(const char *path, const Accounts *accounts, GError **error);

/* A descriptor of the token in the state directory, which is made the first time. */
int state_dir_open_token(int state_fd, const Accounts *accounts, GError **error);

/* Opens a file there for reading and writing, which is the keeper's if it is new; or -1. */
int state_dir_create(int state_fd, const Accounts *accounts, const char *name);

/* Opens and unlinks a file that a keeper wrote there, with anything that SQLite left beside it. */
int state_dir_take_file(int state_fd, const Accounts *accounts, const char *name);

/* A listening socket for root and the group. Refuses to take the place of a live one. */
int listen_on_socket(const char *path, const Accounts *accounts, GError **error);
