#include "daemon/runtime/perf_map.h"

const Runtime perf_map_runtime = {0};
