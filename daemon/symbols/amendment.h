/* How `symbolize` reaches a history whose keeper is running, and so is its only writer: a socket
 * beside the database, open to those who could write the file. */
#pragma once

#include <glib.h>

/* The first three are requests for the store_writer function of that name, answered with the same
 * type or with AMEND_FAILED. */
typedef enum {
    AMEND_LIST_IMAGES = 1, /* -> a chunk */
    AMEND_LIST_FRAMES,     /* An image's uint64_t key -> a chunk */
    AMEND_RENAME,          /* A chunk -> nothing */
    AMEND_FAILED,          /* One line. */
} AmendMessage;

enum { AMEND_MAX_MESSAGE = 512 << 20 };

/* Each gives a socket or a negative errno. */
int amendment_listen(const char *db);
int amendment_connect(const char *db);
char *amendment_socket_path(const char *db);
