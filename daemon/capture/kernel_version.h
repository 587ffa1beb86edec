#pragma once

#include <stdbool.h>

/* Whether this kernel can lock up when BPF reads user memory in an interrupt: 5.19 to 6.3, but for
 * the stable releases that mended copy_from_user_nofault(). It cannot be probed for, since the
 * probe would be the lock-up. The arguments are those of uname -r and uname -v. */
bool kernel_locks_up_on_user_reads(const char *release, const char *version);
