/* The always-on profd: a sampler, the server beside it, and what may be asked of them. */
#pragma once

#include "daemon/sampler.h"

/* Where settings come from, again at each reload: the file, then the flags. */
typedef struct {
    const char *path;
    char **flags; /* KEY, VALUE, ..., NULL */
} ConfigSource;

/* What the capture was opened with, and must outlive it. */
typedef struct {
    GPtrArray *events;
    int cgroup_fd;
} Target;

/* A pause or a rate that was asked for while profd runs. */
typedef struct {
    int64_t value; /* 0: none. */
    int64_t until; /* Since the epoch; 0: until it is changed. */
    sd_event_source *expiry;
} Override;

typedef struct {
    sd_event *loop;
    ConfigSource source;
    const Config *config;
    Accounts accounts;
    int state_fd, socket_fd;
    char *db;
    int64_t started;

    Sampler *sampler;
    Target target;
    bool uses_bpf;
    Override pause, frequency;

    Supervised server;
    unsigned server_incarnation;
    char *server_settings; /* What it was started with, to tell when it must be started anew. */
    Supervised pusher;
    json_t *pushed; /* Its last report. */
    struct Flushes *flushes;
    GPtrArray *snapshots;
    json_t *controls; /* The latest commands, for status. */
    bool must_stop;
} Daemon;

/* Someone waiting for the answer to a control message. */
typedef struct {
    unsigned incarnation;
    uint32_t id;
} Caller;

int config_source_load(const ConfigSource *source, Config **ret, GError **error);

/* Runs until SIGTERM or SIGINT. */
int daemon_run(const ConfigSource *source, GError **error);

/* The usual rate, from which bursts and the budget depart. */
int64_t daemon_frequency(const Daemon *daemon);

/* Starts, restarts or stops sampling to suit the configuration and the overrides. If that fails,
 * it goes on as before. */
int daemon_apply(Daemon *daemon, GError **error);

/* A bad configuration changes nothing. */
int daemon_reload(Daemon *daemon, GError **error);

/* Takes the object and the descriptor. */
void daemon_answer(Daemon *daemon, Caller caller, json_t *answer, int fd);
void daemon_refuse(Daemon *daemon, Caller caller, int code, const char *line);
