/* Debug files from debuginfod servers, through profd-debuginfod and a cache of bounded size.
 * Nothing here waits for the network unless it is asked to. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* To the helper: a build ID, with a file to fill. From it: one of these, as the message's type. */
typedef enum { FETCH_REQUEST = 1, FETCH_FOUND, FETCH_NOT_FOUND, FETCH_FAILED } FetchMessage;

#define FETCH_MAX_FILE (INT64_C(1) << 30)

typedef struct Fetcher Fetcher;

/* Call it before entering a sandbox that forbids the network. `urls` are separated by spaces. */
int fetcher_new(const char *urls, const char *cache_dir, Fetcher **ret, GError **error);
void fetcher_free(Fetcher *fetcher);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fetcher, fetcher_free)

/* The cached file. If there is none, returns -ENOENT and starts to fetch it for that image, unless
 * that was tried lately. */
int fetcher_open(Fetcher *fetcher, const char *build_id, uint64_t image_key);
/* Drops the file that fetcher_open() last gave, which was not what it should be. */
void fetcher_discard_last(Fetcher *fetcher);

/* To be polled for input; -1 while nothing is being fetched. */
int fetcher_fd(const Fetcher *fetcher);
/* Waits `timeout` milliseconds for a fetch to end. If it brought a file, appends the keys of the
 * images that wanted it. */
void fetcher_collect(Fetcher *fetcher, int timeout, GArray *image_keys);

/* The cache for a person's own runs. */
char *fetcher_user_cache_dir(void);
