/* The half of profd-worker that gives offsets their names. */
#pragma once

#include "common/channel.h"

/* Answers requests until the channel closes. */
int names_serve(Channel *channel);
