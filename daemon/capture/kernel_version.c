#include "daemon/capture/kernel_version.h"

#include <stdio.h>
#include <string.h>

bool kernel_locks_up_on_user_reads(const char *release, const char *version) {
    /* Debian's release always ends in .0; the true one follows its name in the version. */
    const char *debian = strstr(version, "Debian ");
    unsigned major = 0, minor = 0, patch = 0;
    if (!debian || sscanf(debian, "Debian %u.%u.%u", &major, &minor, &patch) != 3)
        sscanf(release, "%u.%u.%u", &major, &minor, &patch);
    if (major == 6)
        return minor == 0 || minor == 2 || (minor == 1 && patch < 36) || (minor == 3 && patch < 10);
    return major == 5 && minor == 19;
}
