/* Generated code that its compiler lists in a perf map or a jitdump file. */
#pragma once

#include "daemon/runtime/runtime.h"

extern const Runtime perf_map_runtime;
