/* Finding the file in which a process lists its generated code. For a job's thread. */
#pragma once

#include "daemon/process/file_open.h"
#include "daemon/runtime/notes_abi.h"

typedef struct {
    uint32_t pid, tid;
    uid_t uid;
    int64_t began;     /* Since the epoch. A file last written before this is another process's. */
    bool has_own_root; /* It is known to share profd's root, should it be gone. */
    char *dump_path;   /* Of the jitdump file that it has mapped, or NULL. */
    uint64_t dump_inode;
} CodeListOwner;

/* A readable descriptor of a regular file that is the process's own, or a negative errno. */
int code_list_open(const CodeListOwner *owner, bool *ret_is_jitdump);

/* The process's own descriptor of the perf map that `fd` reads. Its PID is 0 if there is none. */
struct bpf_perf_map code_list_find_writer(const CodeListOwner *owner, int fd);
