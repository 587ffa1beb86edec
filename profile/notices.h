/* The images of unnamed frames by which the sampler says why a language's own names are missing.
 * Doctor has advice for each. */
#pragma once

#define NOTICE_PYTHON_VERSION "[unknown Python version]"
#define NOTICE_PYTHON_CAPTURE "[Python needs BPF]"
#define NOTICE_GO_VERSION "[unknown Go version]"
#define NOTICE_NODE_FLAGS "[node]"
#define NOTICE_DOTNET_SETTING "[dotnet]"
#define NOTICE_JAVA_CHANGED "[java, changed]"
#define NOTICE_JAVA_ENDED "[java, ended]"
#define NOTICE_JAVA_DENIED "[java, not readable]"
#define NOTICE_JAVA_VERSION "[java, unknown version]"
