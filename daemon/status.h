#pragma once

#include "daemon/daemon.h"

/* The answer to the status command. */
json_t *status_describe(const Daemon *daemon);
