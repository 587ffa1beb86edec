/* The commands of MESSAGE_CONTROL. */
#pragma once

#include "daemon/daemon.h"

void control_handle(Daemon *daemon, Caller caller, const json_t *request);
void control_reload_by_signal(Daemon *daemon);

void override_clear(Override *override);
