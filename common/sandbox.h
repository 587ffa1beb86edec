#pragma once

/* Confines this process, and its threads, to the system calls that any program needs (memory,
 * clocks, signals, threads, and reading or writing descriptors it already has) and those named in
 * `extra`, separated by spaces. Others fail with EPERM. Names that this architecture lacks are
 * passed over. Also makes the process not dumpable. */
int sandbox_enter(const char *extra);

/* Opening and inspecting paths. */
#define SANDBOX_PATHS                                                                              \
    " open openat openat2 stat stat64 lstat lstat64 newfstatat fstatat64 statx statfs statfs64"    \
    " fstatfs fstatfs64 access faccessat faccessat2 readlink readlinkat getcwd getdents64 "
/* What SQLite needs beyond that in order to write. */
#define SANDBOX_WRITE_FILES                                                                        \
    " fsync fdatasync ftruncate ftruncate64 fallocate flock unlink unlinkat rename renameat"       \
    " renameat2 mkdir mkdirat fchmod fchown fchown32 umask "
/* Starting and ending a helper, which inherits the filter and then adds its own. */
#define SANDBOX_SPAWN                                                                              \
    " clone fork vfork execve execveat socketpair wait4 waitid kill prctl seccomp capget capset"   \
    " close_range dup2 dup3 setsid arch_prctl set_tls set_tid_address prlimit64 setrlimit "        \
    "setpriority getrlimit ugetrlimit "
/* Serving or making connections. */
#define SANDBOX_NETWORK                                                                            \
    " socket bind listen accept accept4 connect getsockname getpeername getsockopt setsockopt"     \
    " shutdown sendto recvfrom send recv sendmmsg sendfile sendfile64 uname "
