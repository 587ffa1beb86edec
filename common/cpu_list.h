/* Sets of CPUs, written as the kernel writes them: "0-3,8". */
#pragma once

#include <glib.h>

/* Of int, ascending. */
int cpu_list_parse(const char *text, GArray **ret, GError **error);

/* The online CPUs; with `wanted`, which may be NULL, only those of them. */
int cpu_list_online(const char *wanted, GArray **ret, GError **error);
