#include "ctl/doctor_machine.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <sys/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/error.h"
#include "common/event.h"
#include "common/fd.h"
#include "common/text.h"

#define UNKNOWN INT64_MIN
enum { DEFAULT_RECORD_FREQUENCY = 999, ENOUGH_LOCKED_MEMORY = 8 << 20 };
#define INITIAL_PID_NAMESPACE 0xEFFFFFFCU /* The kernel's PROC_PID_INIT_INO. */

void doctor_add_check(json_t *checks, const char *name, const char *remedy, const char *format,
                      ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *text = text_printable(raw);
    json_array_append_new(checks, json_pack("{ss sb ss ss*}", "name", name, "ok", !remedy, "text",
                                            text, "remedy", remedy));
}

static char *read_text(const char *path) {
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

static bool has_capability(cap_value_t capability) {
    cap_t held = cap_get_proc();
    cap_flag_value_t value = CAP_CLEAR;
    cap_get_flag(held, capability, CAP_EFFECTIVE, &value);
    cap_free(held);
    return value == CAP_SET;
}

/* Opens a counter on this process, and never starts it. */
static int try_event(uint32_t type, uint64_t config, bool with_kernel) {
    struct perf_event_attr attributes = {.size = sizeof(attributes),
                                         .type = type,
                                         .config = config,
                                         .disabled = true,
                                         .exclude_kernel = !with_kernel,
                                         .exclude_hv = !with_kernel};
    auto_fd fd = (int)syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0);
    return fd < 0 ? negative_errno() : 0;
}

static void check_privileges(json_t *checks, bool daemon_samples) {
    static const struct {
        cap_value_t value;
        const char *name;
    } needed[] = {{CAP_SYS_ADMIN, "CAP_SYS_ADMIN"},
                  {CAP_SYS_PTRACE, "CAP_SYS_PTRACE"},
                  {CAP_DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH"},
                  {CAP_SYSLOG, "CAP_SYSLOG"}};
    g_autoptr(GString) missing = g_string_new("");
    for (size_t i = 0; i < G_N_ELEMENTS(needed); i++)
        if (!has_capability(needed[i].value))
            g_string_append_printf(missing, "%s%s", missing->len ? ", " : "", needed[i].name);
    if (missing->len == 0)
        doctor_add_check(checks, "privileges", NULL, "enough to sample every process");
    else if (daemon_samples)
        doctor_add_check(checks, "privileges", NULL,
                         "profd samples for you; `record` would need sudo to see everything");
    else
        doctor_add_check(checks, "privileges",
                         geteuid() == 0 ? "Grant them to this container or service."
                                        : "Run profd and `profctl record` with sudo.",
                         "missing %s", missing->str);
}

static bool check_perf_events(json_t *checks) {
    int64_t paranoid = kernel_setting("perf_event_paranoid", UNKNOWN);
    int user = try_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, false);
    int kernel = try_event(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK, true);
    const char *name = "perf events";
    if (paranoid == UNKNOWN && user < 0)
        doctor_add_check(checks, name, "Use a kernel built with CONFIG_PERF_EVENTS.",
                         "this kernel has none");
    else if (user >= 0)
        doctor_add_check(checks, name, NULL, "%s (kernel.perf_event_paranoid=%" PRId64 ")",
                         kernel >= 0 ? "allowed" : "allowed, without the kernel's frames",
                         paranoid);
    else
        doctor_add_check(
            checks, name,
            paranoid > 2 && !has_capability(CAP_SYS_ADMIN)
                ? "Use sudo, or: sudo sysctl kernel.perf_event_paranoid=2"
                : "Allow perf_event_open in this container's seccomp profile or in the "
                  "security policy.",
            "refused: %s (kernel.perf_event_paranoid=%" PRId64 ")", g_strerror(-user), paranoid);

    int64_t rate = kernel_setting("perf_event_max_sample_rate", UNKNOWN);
    if (rate != UNKNOWN)
        doctor_add_check(checks, "sample rate",
                         rate < DEFAULT_RECORD_FREQUENCY
                             ? "sudo sysctl kernel.perf_event_max_sample_rate=10000"
                             : NULL,
                         "at most %" PRId64 " Hz (kernel.perf_event_max_sample_rate)", rate);
    if (user >= 0)
        doctor_add_check(checks, "PMU", NULL, "%s",
                         try_event(PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, false) >= 0
                             ? "hardware events such as cycles can be counted"
                             : "none, as in most virtual machines; CPU time does not need one");
    return user >= 0;
}

static void check_kernel_names(json_t *checks) {
    int64_t restriction = kernel_setting("kptr_restrict", 0);
    if (!g_file_test("/proc/kallsyms", G_FILE_TEST_IS_REGULAR))
        doctor_add_check(checks, "kernel names",
                         "Use a kernel built with CONFIG_KALLSYMS, and do not mask the file.",
                         "there is no /proc/kallsyms");
    else if (restriction >= 2)
        doctor_add_check(checks, "kernel names", "sudo sysctl kernel.kptr_restrict=1",
                         "hidden even from root (kernel.kptr_restrict=%" PRId64 ")", restriction);
    else
        doctor_add_check(checks, "kernel names", NULL, "visible with CAP_SYSLOG");
    g_autofree char *lists_bpf = read_text("/proc/sys/net/core/bpf_jit_kallsyms");
    if (lists_bpf[0] == '0')
        doctor_add_check(checks, "BPF names", "sudo sysctl net.core.bpf_jit_kallsyms=1",
                         "BPF programs that were loaded before profd have none");
}

static void check_kernel_features(json_t *checks) {
    struct utsname system = {0};
    uname(&system);
    doctor_add_check(checks, "kernel", NULL, "%s %s", system.release, system.machine);
    g_autofree char *lockdown = read_text("/sys/kernel/security/lockdown");
    const char *obstacle = strstr(lockdown, "[confidentiality]") ? "the kernel is locked down"
                           : access("/sys/kernel/btf/vmlinux", F_OK) < 0 ? "the kernel has no BTF"
                                                                         : NULL;
    if (obstacle)
        doctor_add_check(
            checks, "BPF capture",
            "Plain perf capture is used, which cuts stacks over 64K. BPF capture needs "
            "CONFIG_DEBUG_INFO_BTF and no lockdown=confidentiality.",
            "not possible: %s", obstacle);
    else
        doctor_add_check(checks, "BPF capture", NULL, "the kernel has BTF");

    g_autofree char *mounts = read_text("/proc/self/mounts");
    bool has_cgroup2 = strstr(mounts, " cgroup2 ") != NULL;
    doctor_add_check(checks, "cgroup v2", NULL, "%s",
                     has_cgroup2 ? "mounted" : "not mounted; only --cgroup needs it");
    struct stat status;
    if (stat("/proc/self/ns/pid", &status) == 0 && status.st_ino != INITIAL_PID_NAMESPACE)
        doctor_add_check(
            checks, "PID namespace",
            "To see the host's processes, share its namespace: --pid=host, or hostPID.",
            "this is not the host's");
}

static void check_locked_memory(json_t *checks) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (has_capability(CAP_IPC_LOCK) || has_capability(CAP_SYS_RESOURCE) ||
        limit.rlim_max == RLIM_INFINITY)
        doctor_add_check(checks, "locked memory", NULL, "no limit");
    else
        doctor_add_check(checks, "locked memory",
                         limit.rlim_max < ENOUGH_LOCKED_MEMORY
                             ? "Raise it for the sample rings: ulimit -l 65536, or LimitMEMLOCK=."
                             : NULL,
                         "%" PRIu64 " KiB", (uint64_t)limit.rlim_max >> 10);
}

bool doctor_check_machine(json_t *checks, bool daemon_samples) {
    check_privileges(checks, daemon_samples);
    bool can_sample = check_perf_events(checks);
    check_locked_memory(checks);
    check_kernel_features(checks);
    check_kernel_names(checks);
    return can_sample;
}
