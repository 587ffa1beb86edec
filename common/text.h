#pragma once

#include <glib.h>

/* Valid UTF-8 with each control character replaced by '?': safe on a terminal and on one line. */
char *text_printable(const char *raw);

/* The text of a file as an editor saved it, without its byte order mark. */
const char *text_skip_bom(const char *text);
