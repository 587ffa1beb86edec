/* What the sampler and its helpers say to each other over their channels.
 *
 * The sampler starts
 *     profd-keeper DB            the history's writer
 *     profd-keeper DB recording  a recording's writer: no roll-ups, retention or WAL left behind
 *     profd-server DB [again]    with the descriptors of ServerFd; "again" after the first start
 *     profd-push DB              with those of PushFd, if a fleet or Pyroscope is configured
 * and sends each MESSAGE_CONFIGURE first. A helper answers MESSAGE_READY, or MESSAGE_FAILED and
 * exits. It finishes its work and exits when its channel closes. One that dies is started again. */
#pragma once

#include <stdint.h>

typedef enum {
    /* config_to_text(). The keeper gets it again at each reload; the server is started anew when
     * one of its own settings or files changed. */
    MESSAGE_CONFIGURE = 1,
    /* The keeper, once the database exists; the server, once it accepts connections. */
    MESSAGE_READY,
    /* One line for the user. */
    MESSAGE_FAILED,

    /* To the keeper: chunk_encode(). Sent again if the keeper dies before it answers, so the store
     * passes over a chunk that it already has. */
    MESSAGE_CHUNK,
    /* From the keeper, with the chunk's id, once queries can see it (or it is in the backlog). The
     * JSON object holds "number", the last committed chunk's, and becomes "storage" in status,
     * without "worker_pid" and "idle_address" (see KeeperFacts). */
    MESSAGE_COMMITTED,
    /* From the keeper: an OpenRequest, then a NUL-terminated path. Always answered, within a few
     * seconds, by MESSAGE_OPENED with the same id. Answers may come out of order. */
    MESSAGE_OPEN,
    /* An int32_t errno, or 0 and a read-only descriptor. */
    MESSAGE_OPENED,
    /* To the keeper: the uint64_t keys of images that no process maps any more. Their descriptors
     * and mappings must go, so that file systems can be unmounted. They may come back. */
    MESSAGE_RELEASE,
    /* To the keeper: a KernelSymbolEvent, then a NUL-terminated name. */
    MESSAGE_KERNEL_SYMBOL,

    /* From the server: a JSON object whose "command" is one of those below. Answered with the same
     * type and id, maybe out of order, by an object; a refusal is {"error": LINE, "errno": N},
     * where EINVAL means a bad value, ESRCH no such process and EBUSY a limit.
     *
     *   flush     Commits what was sampled up to now, at most once a second (later callers wait).
     *             -> {"number": the last committed chunk's, "end": its end}
     *   status    -> {"version", "pid", "state": "sampling"|"paused", "started", "capture":
     *             "bpf"|"perf", "capture_reason"?, "frequency", "events": [], "cpus", "cgroup"?,
     *             "until"? (when a timed pause or set ends), "counters": {"samples", "lost", "cut",
     *             "lost_records", "bursts", "slowdowns", "sheddings"}, "rate"?: "usual"|"burst"|
     *             "slowed", "budgets"?: {"cpu_percent", "memory_bytes", "bursts"},
     *             "cost": {"cpu_ns", "memory_bytes"} (all of profd's processes),
     *             "controls": [{"time", "command", "by"}], "storage": the keeper's object}
     *   pause, resume, reload, set
     *             With "by" (the caller, for the log), "duration"? and, for set, "key" and "value".
     *             -> {"message": LINE}
     *   snapshot  With "pid" (or "unit" or "cgroup"), "duration", "frequency", and "events"?: [] of
     *             "cpu-clock", "off-cpu" or "wall". Answered when it ends, with the descriptor of a
     *             finished recording (an unlinked SQLite file with no WAL).
     *             -> {"notes": [LINE]}
     *   cancel    With "request", a snapshot's id: ends it now; it answers with what it has. -> {}
     *
     * Times are nanoseconds since the epoch, and durations nanoseconds. */
    MESSAGE_CONTROL,

    /* To "profd --record DB", which is started as a helper that keeps its privileges, after
     * MESSAGE_CONFIGURE. A JSON object: "frequency", and optionally "duration", "pid", "tree_root"
     * (what that process starts from now on), "unit", "cgroup", "cpus" (a list such as "0-3"),
     * "scratch" (DB's directory, removed with it if the channel closes early),
     * "accounts" (run the helpers under their own) and "events": [NAME, or for a uprobe or USDT
     * probe {"name", "file", "places": [[OFFSET, SEMAPHORE]]}].
     *
     * It answers MESSAGE_FAILED with the errno as its id, or MESSAGE_READY once it samples, with
     * {"capture", "cpus"}. It ends after the duration, when "pid" exits, at MESSAGE_STOP or when
     * its channel closes. When DB is complete it sends MESSAGE_FAILED, or MESSAGE_RECORD with
     * {"duration", "samples", "cut", "lost", "survivors" (of the tree), "cpu_ns" (the kernel's
     * count, or 0), "notes": [LINE]}.
     */
    MESSAGE_RECORD,
    MESSAGE_STOP,

    /* From profd-push, at its start and after each try: {"host", "pushed" and "held" (numbers of
     * chunks), "pushed_until", "lost_chunks", "sent_bytes", "error"?}. */
    MESSAGE_PUSHED,
    /* To the keeper: an int64_t, above which chunks outlive their retention. With a fleet or
     * Pyroscope configured, a keeper holds them all until it is told. */
    MESSAGE_HOLD,
    /* To the keeper, with no body and no answer: memory is short, so it drops what it can rebuild
     * and ends its worker. */
    MESSAGE_SHED,
} MessageType;

typedef enum {
    PUSH_POSITION_FD = 4, /* For reading and writing. */
    PUSH_CREDENTIALS_FD,
    PUSH_CA_FD,
} PushFd;

/* Those that do not apply are closed. The server binds the TCP port itself. */
typedef enum {
    SERVER_SOCKET_FD = 4, /* The listening Unix socket, whose mode admits root and the group. */
    SERVER_TOKEN_FD,      /* The token's file, as a person may have saved it. */
    SERVER_TLS_CERT_FD,
    SERVER_TLS_KEY_FD,
} ServerFd;

typedef enum {
    /* The file that was mapped, even if it is deleted; the path is empty. Possible from when a
     * chunk names the image until MESSAGE_RELEASE, which never comes before that chunk's commit. */
    OPEN_IMAGE,
    /* An absolute path inside the root of a process that mapped the image. It must be a regular ELF
     * file which that process's user can read. For debug files. */
    OPEN_BESIDE_IMAGE,
    /* /proc/kallsyms, /proc/modules or /sys/module/NAME/sections/.text, with addresses shown. */
    OPEN_KERNEL_FILE,
} OpenKind;

typedef struct {
    uint64_t image_key;
    uint32_t kind;
    uint32_t unused;
} OpenRequest;

/* The kernel made or freed code at run time: a BPF program or a trampoline. */
typedef struct {
    int64_t time; /* Since the epoch. */
    uint64_t address;
    uint32_t size;
    uint32_t removed;
} KernelSymbolEvent;
