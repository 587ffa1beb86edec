/* Seeded chunks, and a model of what the store must answer for them. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/clock.h"
#include "storage/reader.h"
#include "storage/writer.h"

/* 2024-01-01 00:00 UTC. */
#define EPOCH (INT64_C(1704067200) * SECOND)
#define BUCKET (10 * SECOND)
#define PERIOD (SECOND / 19)
#define SERVICE_PID 100
#define BOOT_KEY 7

/* The images: with debug info, with only symbols, and stripped. */
enum { KEY_SERVICE = 11, KEY_LIBRARY, KEY_STRIPPED, KEY_KERNEL };

#define assert_ok(...) check_ok((__VA_ARGS__), &fixture_error, __FILE__, __LINE__)
extern GError *fixture_error;
#define ERROR (&fixture_error)
void check_ok(int result, GError **error, const char *file, int line);
/* Checks the failure's number, and that its message has `words`. */
void assert_fails(int result, int code, const char *words);

/* cmocka's setup and teardown: the state is the path of a database in a new directory. */
int fixture_setup(void **state);
int fixture_teardown(void **state);
#define STORE_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_setup, fixture_teardown)

typedef struct {
    uint32_t seed;
    int64_t start, length; /* A length of 0 is BUCKET. */
    int64_t uptime;        /* 0 follows the wall clock. */
    unsigned n_samples;
    unsigned n_functions; /* 0 is a few. */
    int64_t period;       /* 0 is PERIOD. */
    uint64_t library_key; /* 0 is KEY_LIBRARY. */
} Recipe;

/* A long-lived "service" with two threads, and many short-lived "job"s. */
Chunk *make_chunk(Recipe recipe);
/* The chunk of the `i`th bucket after EPOCH. */
Chunk *nth_chunk(unsigned i, unsigned n_samples);

/* Weights by folded stack. */
typedef GHashTable Model;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Model, g_hash_table_unref)
Model *model_new(void);
void model_add_chunk(Model *model, const Chunk *chunk);
Model *model_of_profile(const Profile *profile);
void assert_models_equal(Model *expected, Model *actual);

/* Adds the chunk as the keeper would, naming only what the store lacks, and frees it. The model may
 * be NULL. */
void keep(StoreWriter *writer, Chunk *chunk, Model *model);
void finish_upkeep(StoreWriter *writer);
StoreWriter *open_writer(const char *path, StoreMode mode);
void close_writer(StoreWriter *writer);
/* Settings as profd.conf has them. */
void configure(StoreWriter *writer, const char *settings);
int64_t status_number(StoreWriter *writer, const char *key);
int64_t tier_number(StoreWriter *writer, size_t tier, const char *key);

Profile *ask(const char *path, const Selection *selection);
/* With DETAIL_STACKS, by comm. */
Profile *ask_window(const char *path, int64_t start, int64_t end);
void assert_holds(const char *path, Model *expected);
/* The rows, with '|' between values. */
char *ask_sql(const char *path, const char *sql);

/* Looks at or changes the file behind the store's back, and gives the first value. */
int64_t raw_sql(const char *path, const char *sql);
int64_t file_size(const char *path);
