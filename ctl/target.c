#include "ctl/target.h"

#include <inttypes.h>

#include "common/error.h"

enum { MAX_REPEATS = 1000000 };

const Parameter target_options[] = {
    {.name = "all",
     .letter = 'a',
     .type = PARAMETER_FLAG,
     .help = "every process; a command then only sets how long"},
    {.name = "pid", .argument = "PID", .letter = 'p', .help = "this process, with all its threads"},
    {.name = "unit", .argument = "UNIT", .help = "this systemd unit"},
    {.name = "cgroup", .argument = "PATH", .help = "this cgroup v2 directory and those below it"},
    {.name = "cpu", .argument = "LIST", .help = "these CPUs, such as 0 or 0-3,8"},
    {.name = "repeat", .argument = "N", .help = "run the command N times and merge the runs"},
    {0},
};

int parse_pid(const char *text, int64_t *ret, GError **error) {
    gint64 pid;
    if (!g_ascii_string_to_signed(text, 10, 1, INT32_MAX, &pid, NULL))
        return fail(error, EINVAL, "'%s' is not a PID", text);
    *ret = pid;
    return 0;
}

int target_read(const Invocation *invocation, Target *target, GError **error) {
    const char *pid = invocation_get(invocation, "pid"),
               *repeat = invocation_get(invocation, "repeat");
    bool all = invocation_get(invocation, "all") != NULL;
    guint64 n_repeats = 1;
    *target = (Target){.unit = invocation_get(invocation, "unit"),
                       .cgroup = invocation_get(invocation, "cgroup"),
                       .cpus = invocation_get(invocation, "cpu"),
                       .command = invocation->n_arguments ? invocation->arguments : NULL};
    if (pid && parse_pid(pid, &target->pid, error) < 0)
        return -EINVAL;
    if (repeat && (!target->command ||
                   !g_ascii_string_to_unsigned(repeat, 10, 1, MAX_REPEATS, &n_repeats, NULL)))
        return fail(error, EINVAL, "--repeat takes a number from 1 to %d, and a command to run",
                    MAX_REPEATS);
    if (!all && !pid && !target->command && !target->unit && !target->cgroup && !target->cpus)
        return fail(
            error, EINVAL,
            "say what to watch: -- COMMAND, --pid, --unit, --cgroup, --cpu, or -a for everything");
    if (pid && target->command && !all)
        return fail(error, EINVAL,
                    "--pid and a command have nothing in common; add -a to watch the PID while "
                    "the command runs");
    if (target->unit && target->cgroup)
        return fail(error, EINVAL, "give a unit or a cgroup, not both");
    if (invocation->host)
        return fail(error, EINVAL, "%s runs on this machine; with --host, use snapshot",
                    invocation->command->name);
    target->only_command = target->command && !all;
    target->n_repeats = n_repeats;
    return 0;
}

char *target_describe(const Target *target) {
    GString *what = g_string_new(target->only_command ? target->command[0] : NULL);
    if (target->pid)
        g_string_append_printf(what, "PID %" PRId64, target->pid);
    if (what->len == 0)
        g_string_append(what, "everything");
    if (target->unit || target->cgroup)
        g_string_append_printf(what, " in %s", target->unit ?: target->cgroup);
    if (target->cpus)
        g_string_append_printf(what, " on CPU %s", target->cpus);
    return g_string_free(what, FALSE);
}

char *target_describe_end(const Target *target) {
    if (target->n_repeats > 1)
        return g_strdup_printf("%s has run %u times",
                               target->only_command ? "it" : target->command[0], target->n_repeats);
    if (target->command && !target->only_command)
        return g_strdup_printf("%s exits", target->command[0]);
    return g_strdup(target->command || target->pid ? "it exits" : "Ctrl-C");
}
