/* The readers of ARM code, built for this machine. Makefile.inc builds each with its own prefix. */
#pragma once

#include "common/cursor.h"

bool aarch64_has_rule(Cursor file, uint64_t offset, bool after_call);
bool arm_has_rule(Cursor file, uint64_t offset, bool after_call);
