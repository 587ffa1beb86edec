/* Names, lines and inlined calls from Go's own table. */
#pragma once

#include "daemon/symbols/name_source.h"

/* It opens that file when it needs it. */
NameSource *go_names_new(const FileOrigin *origin);
