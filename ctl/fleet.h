#pragma once

#include "ctl/command.h"
#include "storage/fleet/remote.h"

/* Copies --fleet and the options that go with it. */
int fleet_options_apply(const Invocation *invocation, Config *config, GError **error);
int fleet_options_connect(const Invocation *invocation, Remote **ret, GError **error);
