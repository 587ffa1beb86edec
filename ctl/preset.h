/* Named sets of options, from the [preset NAME] sections of the configuration. */
#pragma once

#include "common/config.h"
#include "ctl/command.h"

/* --preset and --config. */
extern const Parameter preset_options[];

/* What --config names, else the machine's configuration if the caller may read it. */
int config_of_invocation(const Invocation *invocation, Config **ret, GError **error);

/* Runs `run` with the preset's options added, except those that were typed and those that the
 * command lacks. */
int run_with_preset(const Invocation *invocation, int (*run)(const Invocation *, GError **),
                    GError **error);
