/* Query commands, as the routes share them. */
#pragma once

#include "query/query.h"
#include "web/job.h"

/* A prepared query from the request's remaining arguments, or NULL after a 400. */
Query *query_of_arguments(Request *request, const char *command);

/* In a job: answers from the recording in `fd`, or from the history if that is -1. */
int query_to_output(const Request *request, Query *query, int fd, JobOutput *output,
                    GError **error);
