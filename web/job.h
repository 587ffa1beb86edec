/* Work that is done in a child process, within query-timeout and query-memory. */
#pragma once

#include "web/request.h"

typedef struct {
    GBytes *body; /* NULL if it is in `file`. */
    int file;
    const char *type;
    bool is_compressed;        /* Already, so that it is not done again. */
    json_t *notes;             /* An empty array at first. */
    json_t *headers;           /* An empty object at first. */
    const char *bad_parameter; /* With a failure. */
} JobOutput;

/* Runs in the child, which exits next, so the output need never be freed. */
typedef int (*JobWork)(Request *request, JobOutput *output, GError **error);

Jobs *jobs_new(void);
/* Ends the children that are still running. */
void jobs_stop(Jobs *jobs);

/* Answers the request with what `work` writes, when its turn comes. Of the server's descriptors,
 * the child has only `fd` (or none, if that is -1), which must stay open until the reply. */
void job_submit(Request *request, JobWork work, int fd);

/* For a child whose work grows with the history and cannot be narrowed. */
void job_lift_time_limit(void);
