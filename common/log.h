/* One line on stderr per message: with a priority under the journal, else with the program's name.
 */
#pragma once

#include <glib.h>
#include <syslog.h>

#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
/* Shown only when PROFD_DEBUG is set in the environment. */
#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)

/* Control characters are replaced, so names from profiled programs may be passed as they are. */
void log_line(int priority, const char *format, ...) G_GNUC_PRINTF(2, 3);
