/* One HTTP request, from its first line to its reply. */
#pragma once

#include <microhttpd.h>
#include <stdbool.h>

#include "web/server.h"

enum { REQUEST_MAX_PARAMETER_BYTES = 16 << 10 };

typedef struct {
    char *name, *value;
} Argument;

typedef struct Request Request;
typedef void (*RequestStep)(Request *request);

struct Request {
    Server *server;
    struct MHD_Connection *connection;
    GSource *listener;
    bool on_socket;
    char *path;
    GString *form;     /* The query string and the body, still encoded. */
    GArray *arguments; /* Of Argument. */

    /* What the route keeps between its steps. */
    void *state;
    GDestroyNotify free_state;

    /* A request lives until it is answered, even if its client has gone. `hurry` is then called,
     * and should make the current step end soon. */
    bool gone;
    RequestStep hurry;

    bool admitted, suspended;
    guint hangup_watch;
    unsigned status;
    struct MHD_Response *response;
    int64_t unsent_bytes;
};

Request *request_new(Server *server, struct MHD_Connection *connection, const char *uri);
void request_free(Request *request);

const char *request_header(const Request *request, const char *name);
int request_socket(const Request *request);
bool request_accepts_gzip(const Request *request);

/* Has answered the request when it returns false. */
bool request_parse_arguments(Request *request);
bool request_has(const Request *request, const char *name);
/* Adds the argument unless there is one of that name. */
void request_add_default(Request *request, const char *name, const char *value);
/* Removes the first argument of that name and returns its value; NULL if there is none, or if it is
 * empty, as a form's unused field is. */
char *request_take(Request *request, const char *name);
/* Leaves *value alone if the argument is absent. This and the next answer the request when they
 * return false. */
bool request_take_number(Request *request, const char *name,
                         int (*parse)(const char *, int64_t *, GError **), int64_t *value);
bool request_has_no_more_arguments(Request *request);

/* Every request gets exactly one of these. Headers may be added until the loop's next turn. */
void reply_bytes(Request *request, unsigned status, const char *type, const void *data,
                 size_t size);
/* Takes the reference. */
void reply_json(Request *request, json_t *value);
/* Takes the descriptor. False if too much is unsent already, and a refusal was given instead. */
bool reply_file(Request *request, const char *type, int fd);
void reply_error(Request *request, unsigned status, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* `parameter`, which may be NULL, is the one at fault. */
void reply_refusal(Request *request, unsigned status, const char *message, const char *parameter);
/* A 400 that names the parameter. */
void reply_bad_parameter(Request *request, const char *name, const char *problem);
/* If `answer` is {"error", "errno", "parameter"?}, passes that on and returns true. */
bool reply_if_refused(Request *request, const json_t *answer);

void reply_add_header(Request *request, const char *name, const char *value);
/* Each of an array of lines, as a Profd-Note header. */
void reply_add_notes(Request *request, const json_t *notes);

/* For the listener: queues the reply, or suspends the connection until there is one. */
enum MHD_Result request_proceed(Request *request);
