#include "common/error.h"

static GQuark error_domain(void) {
    return g_quark_from_static_string("profd-errno");
}

void error_set(GError **error, int code, const char *format, ...) {
    int saved = errno;
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(error_domain(), code, format, arguments));
    va_end(arguments);
    errno = saved;
}

void error_set_errno(GError **error, const char *format, ...) {
    int code = errno;
    va_list arguments;
    va_start(arguments, format);
    char *cause = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_set_error(error, error_domain(), code, "%s: %s", cause, g_strerror(code));
    g_free(cause);
    errno = code;
}
