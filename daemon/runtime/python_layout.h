/* Where each release of CPython keeps things. These read a process's memory, so they are for a
 * job's thread. */
#pragma once

#include "daemon/runtime/notes_abi.h"
#include "daemon/unwind/arch.h"

/* -ENOTSUP for a release that is not known; -ESRCH if the memory cannot be read. */
int python_layout_find(uint32_t pid, unsigned minor_version, Word runtime,
                       struct python_layout *ret);

/* Each thread's state is a value of a pthread key, which glibc keeps at a fixed distance from the
 * thread pointer. Gives that distance, or 0. */
int32_t python_find_slot(uint32_t pid, const struct python_layout *layout, Word runtime,
                         Word thread_pointer);
