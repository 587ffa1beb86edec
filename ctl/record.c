/* profctl record: samples a command, or whatever is named, without a daemon. */
#include "common/error.h"
#include "ctl/recorder.h"

enum { MAX_REPEATS = 1000000 };

static int read_target(const Invocation *invocation, RecordTarget *target, GError **error) {
    const char *pid = invocation_get(invocation, "pid"),
               *repeat = invocation_get(invocation, "repeat");
    bool all = invocation_get(invocation, "all") != NULL;
    guint64 n_repeats = 1;
    *target = (RecordTarget){.unit = invocation_get(invocation, "unit"),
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
            "say what to record: -- COMMAND, --pid, --unit, --cgroup, --cpu, or -a for everything");
    if (pid && target->command && !all)
        return fail(error, EINVAL,
                    "--pid and a command have nothing in common; add -a to record the PID while "
                    "the command runs");
    if (invocation->host)
        return fail(error, EINVAL, "record runs on this machine; with --host, use snapshot");
    target->only_command = target->command && !all;
    target->n_repeats = n_repeats;
    return 0;
}

static int run_record(const Invocation *invocation, GError **error) {
    RecordTarget target;
    g_autoptr(Recording) recording = NULL;
    int r;
    if ((r = read_target(invocation, &target, error)) < 0 ||
        (r = recording_new(invocation, 0, &recording, error)) < 0)
        return r;
    return recorder_run(recording, &target, error);
}

static const Parameter target_options[] = {
    {.name = "all",
     .letter = 'a',
     .type = PARAMETER_FLAG,
     .help = "Every process; a command then only sets how long"},
    {.name = "pid", .argument = "PID", .letter = 'p', .help = "This process, with all its threads"},
    {.name = "unit", .argument = "UNIT", .help = "This systemd unit"},
    {.name = "cgroup", .argument = "PATH", .help = "This cgroup v2 directory and those below it"},
    {.name = "cpu", .argument = "LIST", .help = "These CPUs, such as 0 or 0-3,8"},
    {.name = "repeat", .argument = "N", .help = "Run the command N times and merge the runs"},
    {0},
};

static const Parameter setup_options[] = {
    {.name = "capture", .argument = "auto|bpf|perf", .help = "How stacks are copied"},
    {.name = "config", .argument = "FILE", .help = "Read this in place of profd.conf"},
    {0},
};

const Command record_command = {
    .name = "record",
    .arguments = "[-- COMMAND...]",
    .summary = "Sample a command, a process, a unit or everything; needs no daemon",
    .details =
        "A command is sampled with all that it starts, and its exit status becomes profctl's.\n"
        "With no output option, prints the top functions and saves profile.db.",
    .examples = "sudo profctl record -- make -j8\n"
                "sudo profctl record -F 5000 -o cpu.svg -- ./app --fast\n"
                "sudo profctl record --unit postgresql --duration 30s -e wall\n"
                "sudo profctl record -a --duration 10s -o all.db\n",
    .section = SECTION_ON_DEMAND,
    .groups = {{"Targets, which intersect", target_options},
               {"Sampling", sampling_options},
               {"Output", output_options},
               {"Setup", setup_options}},
    .max_arguments = G_MAXUINT,
    .runs_program = true,
    .run = run_record,
};
