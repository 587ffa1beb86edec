/* The page of web/ui as one document, which the server sends and `--format html` saves. */
#pragma once

#include <glib.h>

/* `json` is the object that the page starts from: see Embedded in web/ui/types.js. */
GBytes *html_page_render(const char *json, size_t size);

/* The content security policy that the document declares: only its own script and style run. */
char *html_page_policy(void);
