#include "common/log.h"

#include <errno.h>
#include <stdio.h>

#include "common/text.h"

void log_line(int priority, const char *format, ...) {
    if (priority == LOG_DEBUG && !g_getenv("PROFD_DEBUG"))
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *line = text_printable(raw);
    if (g_getenv("PROFD_JOURNAL"))
        fprintf(stderr, "<%d>%s\n", priority, line);
    else
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
}
