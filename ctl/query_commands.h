/* The commands of query/ on the command line. */
#pragma once

#include "ctl/command.h"

/* Free it with g_free(). NULL for one that has a Command of its own. */
Command *command_for_query(const QueryCommand *query);
