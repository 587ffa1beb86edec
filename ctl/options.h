/* From the command line to an Invocation. */
#pragma once

#include "ctl/command.h"

/* Where profiles are, and --help. They may come before the command or after it. */
extern const Parameter global_options[];

/* Reads the options before the command. Returns the index of the command's name, or `argc`. */
int options_parse_globals(Invocation *invocation, int argc, char **argv, GError **error);
/* Reads the rest, from the command's name on, once invocation->command is set. */
int options_parse_command(Invocation *invocation, int argc, char **argv, GError **error);

void invocation_clear(Invocation *invocation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Invocation, invocation_clear)

/* Whether the two are so alike that one is probably a slip for the other. */
bool is_misspelling(const char *typed, const char *name);
