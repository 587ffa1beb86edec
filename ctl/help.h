#pragma once

#include "ctl/command.h"

/* `commands` holds Command pointers. */
void help_print_overview(const GPtrArray *commands);
void help_print_command(const Command *command);
