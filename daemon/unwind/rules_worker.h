#pragma once

#include "common/channel.h"

/* Answers the messages of rule.h until the channel closes. */
int rules_serve(Channel *channel);
