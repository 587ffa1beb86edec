/* What a perf map or a jitdump file calls a piece of code. */
#pragma once

#include "daemon/runtime/named_frame.h"

/* V8's and .NET's names are taken apart, so that a function is one function in every tier of
 * compilation. */
NamedFrame *code_name_to_frame(const char *name, bool is_dotnet);
