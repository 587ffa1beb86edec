/* Where in a file a uprobe or USDT probe goes. The file is read here, with the caller's privileges,
 * since profd parses no user's file. */
#pragma once

#include "common/event.h"

typedef struct {
    bool is_usdt;
    const char *name; /* A function's symbol, or PROVIDER:NAME. */
    ProbePlace place;
} ProbeSite;

/* Every function and USDT probe of an ELF file. A site may come more than once. */
int probe_each_site(const char *path, void (*visit)(const ProbeSite *site, void *userdata),
                    void *userdata, GError **error);

/* The Events of lists separated by commas, each once, with their places. */
int events_read(char **lists, GPtrArray **ret, GError **error);
