/* What the fuzz targets share. They are one program, since linking takes longer than a short run.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "common/channel.h"
#include "common/cursor.h"

/* Lists of targets end with one whose name is NULL. */
typedef struct {
    const char *name;
    /* Whether the product took the input as good, which shows that the seeds reach past its checks.
     */
    bool (*run)(Cursor input);
    void (*set_up)(void);      /* May be NULL. */
    void (*write_seeds)(void); /* With fuzz_write_seed(); NULL if seeds.py has them all. */
} Target;

extern const Target text_targets[], profile_targets[], storage_targets[], worker_targets[],
    reply_targets[], sampler_targets[], runtime_targets[], http_targets[];

/* An input of several parts has this between them, so that a part can grow and shrink. */
#define FUZZ_SEPARATOR "\xfe|\xfe"

/* What these give lasts until the input is done with. Each part is an allocation of its own, so
 * reading past its end is caught. */
Cursor fuzz_part(Cursor *input);
char *fuzz_text(Cursor bytes);
void *fuzz_keep(void *allocation);

/* 0 at the end of the input. */
uint8_t fuzz_byte(Cursor *input);
/* A new descriptor of a file with these bytes. */
int fuzz_file(Cursor bytes);
Cursor fuzz_cursor(GBytes *bytes);

/* Checks that a failure, and nothing else, came with a message; and gives whether it succeeded. */
bool fuzz_succeeded(int result, GError **error);

void fuzz_write_seed(Cursor bytes);

/* From surroundings.c, which stands in for the clock, /proc, other processes and the helpers. Each
 * is emptied before an input. */
typedef struct {
    int64_t uptime;
    Cursor proc_file;          /* The contents of every file under /proc and /sys. */
    Cursor memory;             /* Of every other process, from FUZZ_MEMORY_START on. */
    GByteArray *helper_output; /* What each helper sends before it exits. */
} Surroundings;
extern Surroundings surroundings;

enum { FUZZ_MEMORY_START = 0x10000 };
/* 2024-01-02 00:00 UTC, in nanoseconds. */
#define FUZZ_NOW (INT64_C(1704153600) * 1000000000)
