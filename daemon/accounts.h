/* Privileges: those that the sampler keeps, and the accounts that its helpers run under. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* A user of 0 keeps the sampler's, without its capabilities. */
typedef struct {
    uid_t keeper, server, worker;
    gid_t group;        /* "profd", of the keeper, the server and the people who may ask; or 0. */
    gid_t worker_group; /* The worker has no business with the history. */
} Accounts;

/* Those of an installed profd, if they exist and can reach the state directory. With none,
 * the keeper writes for the caller, and only the worker has an account. */
Accounts accounts_find(const char *state_dir);

/* Gives up every capability that sampling and supervising do not need, raises the limits that they
 * do, and keeps the stacks in this process's memory out of core dumps. */
void limit_own_privileges(void);

/* The capabilities that sampling needs and this process lacks, each with what is lost; or NULL. */
char *missing_capabilities(void);
