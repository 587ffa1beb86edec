/* profctl record: samples a command, or whatever is named, without a daemon. */
#include "ctl/preset.h"
#include "ctl/recorder.h"

static int record(const Invocation *invocation, GError **error) {
    Target target;
    g_autoptr(Recording) recording = NULL;
    int r;
    if ((r = target_read(invocation, &target, error)) < 0 ||
        (r = recording_new(invocation, 0, &recording, error)) < 0 ||
        (r = recording_check_output(recording, error)) < 0)
        return r;
    return recorder_run(recording, &target, error);
}

static int run_record(const Invocation *invocation, GError **error) {
    return run_with_preset(invocation, record, error);
}

static const Parameter setup_options[] = {
    {.name = "capture", .argument = "auto|bpf|perf", .help = "how stacks are copied"},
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
               {"Presets", preset_options},
               {"Output", output_options},
               {"Setup", setup_options}},
    .max_arguments = G_MAXUINT,
    .runs_program = true,
    .run = run_record,
};
