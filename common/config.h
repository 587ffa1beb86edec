/* The settings of profd.conf. Every key is also a flag of profd. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define CONFIG_DEFAULT_PATH SYSCONFDIR "/profd.conf"

enum {
    CONFIG_AUTO = -1,
    CONFIG_OFF = 0,
    CONFIG_USUAL_FREQUENCY = 19,
    CONFIG_PERCENT = 10000, /* Shares are in millionths. */
};

/* A text setting that is not set is NULL. Durations are nanoseconds and sizes bytes. */
typedef struct {
    char *state_dir, *socket, *listen, *token_file;
    char *tls_cert, *tls_key;
    bool allow_plain_http;

    int64_t frequency, cpu_budget, memory_budget; /* These may be CONFIG_AUTO. */
    int64_t stack_size;
    char *cgroup, *capture;
    char *events; /* Always on beside CPU time, separated by commas. */
    char *pod_log_dir;

    char *debug_dir, *debuginfod;

    int64_t retention_10s, retention_1m, retention_1h, max_size;
    int64_t snapshot_max_frequency, snapshot_max_duration;
    int64_t query_timeout, query_memory;

    char *fleet, *pyroscope, *pyroscope_tenant, *fleet_credentials, *fleet_ca;
    char *host_name, *labels; /* Labels are sorted: "region=eu,role=web". */
    int64_t fleet_interval;

    GKeyFile *presets; /* One group for each [preset NAME]. */
} Config;

typedef struct {
    const char *name, *argument, *help, *initial;
    int (*parse)(const char *text, void *field, GError **error);
    size_t offset;
    int64_t least, most; /* For numbers. */
} ConfigKey;

/* Ends with a key whose name is NULL. */
extern const ConfigKey config_keys[];

/* The defaults. */
Config *config_new(void);
void config_free(Config *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Config, config_free)

/* "yes", "off" and the like. */
int config_parse_switch(const char *text, bool *ret, GError **error);

int config_set(Config *config, const char *key, const char *value, GError **error);
int config_parse(Config *config, const char *text, GError **error);
/* NULL reads CONFIG_DEFAULT_PATH, if that exists. */
int config_load(Config *config, const char *path, GError **error);

/* Text for config_parse(), which is how helpers get their settings. Leaves out the presets. */
char *config_to_text(const Config *config);
