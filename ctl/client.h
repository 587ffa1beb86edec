/* HTTP calls to profd, on its socket or at --host. */
#pragma once

#include <jansson.h>

#include "ctl/command.h"

typedef struct {
    const char *path;              /* "/api/v1/status" */
    const char *const *parameters; /* NAME, VALUE, ..., NULL; sent in the URL, for POST too. */
    bool post;
    int body_fd;     /* If above 0, a successful reply's body is written there and not kept. */
    int64_t timeout; /* For the whole call; 0 for none. */
    /* Called at least once a second while the call waits; false abandons it with -ECANCELED. */
    bool (*progress)(void *userdata);
    void *userdata;
    char **bad_parameter; /* If not NULL, gets the parameter that a refusal names. */
} ClientRequest;

/* The answer has the reply's body, notes and exit status; its format is not set. A refusal becomes
 * *error with profd's own words: -EINVAL for 400, -EACCES for 401 and 403, -ENOENT for 404, -EBUSY
 * for 429 and 503. -ECONNREFUSED means that no profd is there. */
int client_call(const Invocation *invocation, const ClientRequest *request, Answer **ret,
                GError **error);

/* For a reply that is a JSON object. The caller owns the reference. */
int client_call_json(const Invocation *invocation, const ClientRequest *request, json_t **ret,
                     GError **error);
