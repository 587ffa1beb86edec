/* Asking a query command from the command line, and writing out its answer. */
#pragma once

#include "ctl/command.h"

/* The Format that --format names, else the one that the name after -o suggests, else `fallback`;
 * or -EINVAL. */
int ask_format(const Invocation *invocation, Format fallback, GError **error);

/* Runs a query command on `db`, or, if that is NULL, where the invocation says: --db, --host or the
 * socket. `parameters` are NAME, VALUE, ..., NULL, and may be NULL. With `inherit`, those of the
 * invocation's options that are a window or a filter are passed too. Times are the caller's local
 * ones. */
int ask(const Invocation *invocation, const char *db, const char *command, Format format,
        const char *const *parameters, bool inherit, Answer **ret, GError **error);

/* As ask(), for a diff whose baseline is in another file; `db` must not be NULL then. */
int ask_with_base(const Invocation *invocation, const char *db, const char *base_db,
                  const char *command, Format format, const char *const *parameters, bool inherit,
                  Answer **ret, GError **error);

/* Writes the body to `path`, whole or not at all, or to stdout for NULL or "-", and the notes to
 * stderr. Returns the exit status. */
int ask_write(const Answer *answer, const char *path, GError **error);

/* Shows all of a recording as --format and -o say, with whichever query command suits that format:
 * by default, the top functions on stdout. Returns the exit status. */
int ask_show_recording(const Invocation *invocation, const char *db, GError **error);
