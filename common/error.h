/* Failures that a person will read: a negative errno for the caller, one line for the person. */
#pragma once

#include <errno.h>
#include <glib.h>

/* Sets *error (code: the errno) and yields -code. A macro, so that analysers see the sign. */
#define fail(error, code, ...) (error_set((error), (code), __VA_ARGS__), -(code))

/* As fail(), with the current errno, whose text is appended after a colon. */
#define fail_errno(error, ...) (error_set_errno((error), __VA_ARGS__), negative_errno())

void error_set(GError **error, int code, const char *format, ...) G_GNUC_PRINTF(3, 4);
void error_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

static inline int negative_errno(void) {
    int code = errno;
    return code > 0 ? -code : -EIO;
}
