#include "query/advice.h"

#include "common/text.h"
#include "profile/notices.h"

/* Less than this of the kernel's own count is more than chance, given enough samples. */
#define POOR_COVERAGE 0.9
enum { SAMPLES_TO_JUDGE_COVERAGE = 500 };

typedef struct {
    const char *cause, *remedy, *command;
    bool about_file; /* Otherwise about the program. */
    bool needs_debug_file;
} Advice;

#define SYMBOLIZE "profctl symbolize --symbols DIR"
#define NO_REMEDY "Nothing can be done; the frames that are shown are right."

static const Advice cut_advice[N_STACK_ENDS] = {
    [STACK_CUT_SIZE_LIMIT] = {.cause = "Its stacks are larger than the part that is copied.",
                              "Raise stack-size in profd.conf, to 1M at most, and restart profd. "
                              "Plain perf capture copies under 64K whatever is set."},
    [STACK_CUT_DEPTH_LIMIT] = {.cause = "Its stacks are more than " G_STRINGIFY(
                                   CHUNK_MAX_DEPTH) " frames deep.",
                               "The innermost frames are kept. Check that the recursion is meant."},
    [STACK_CUT_UNREADABLE] =
        {.cause = "Part of its stack was swapped out or had never been touched.",
         "BPF capture reads past untouched pages; see which capture is in use.",
         "profctl status"},
    [STACK_CUT_NO_UNWIND_INFO] = {.cause =
                                      "It has code with neither unwind tables nor a frame pointer.",
                                  "Rebuild it with -funwind-tables or -g and do not strip it of "
                                  "them; give assembly .cfi directives.",
                                  NULL,
                                  true},
    [STACK_CUT_FILE_GONE] =
        {.cause = "The file could not be opened: it was deleted as its process ended, "
                  "or its file system did not answer.",
         "Keep the file for a second after it runs, on a local file system.",
         NULL,
         true},
    [STACK_CUT_BAD_FILE] = {.cause =
                                "The file is damaged, or its unwind tables are beyond the limits.",
                            "Reinstall or rebuild it.",
                            NULL,
                            true},
    [STACK_CUT_RULES_LATE] = {.cause = "Its unwind tables could not be read in time.",
                              "This passes once the file has been read. If it stays, move the file "
                              "off a slow file system or lower the frequency.",
                              NULL,
                              true},
    [STACK_CUT_NO_MAPPING] =
        {.cause = "A return address lay in no known mapping, as when the kernel drops "
                  "mapping records.",
         "See whether records are being lost; if so, lower the frequency.",
         "profctl status"},
    [STACK_CUT_JIT] = {.cause = "It runs generated code that keeps no frame pointer.",
                       "Have the runtime keep them. Java needs no flag."},
    [STACK_CUT_FOREIGN_ABI] = {.cause = "It is a 32-bit program on a 64-bit kernel.",
                               "Profile a 64-bit build of it."},
    [STACK_CUT_SWITCHED_STACK] =
        {.cause = "It runs on stacks of its own (coroutines, or a signal stack) "
                  "that do not lead back to the thread's.",
         NO_REMEDY},
    [STACK_CUT_BAD_FRAME] = {.cause = "Its unwind tables do not match its code.",
                             "If it has assembly, correct that code's .cfi directives.",
                             NULL,
                             true},
    [STACK_CUT_NOT_SAMPLED] = {.cause = "Its events came too fast for each to have a stack taken.",
                               "The counts are exact. For more stacks, raise the frequency."},
    [STACK_CUT_IMPORTED] = {.cause = "Its stacks were already cut in the file that was imported.",
                            "Record it with profd instead.",
                            "profctl record -- COMMAND"},
};

static const Advice unnamed_advice[NAMING_SYMBOL] = {
    [NAMING_PENDING] = {.cause = "Its frames were stored without being looked up.",
                        "Offer the file, or its debug file.",
                        SYMBOLIZE,
                        true,
                        true},
    [NAMING_NO_FILE] =
        {.cause = "The file was gone, changed or out of reach when its frames were named.",
         "Offer a copy of the same build, or its debug file.",
         SYMBOLIZE,
         true,
         true},
    [NAMING_BAD_FILE] = {.cause = "The file is damaged, or too large for the daemon to read.",
                         "Offer a sound copy of the same build, or its debug file.",
                         SYMBOLIZE,
                         true,
                         true},
    [NAMING_HIDDEN] = {.cause =
                           "The kernel hides its addresses, so its frames cannot be told apart.",
                       "Let privileged programs see them, and give profd CAP_SYSLOG. Samples that "
                       "are already stored stay unnamed.",
                       "sudo sysctl kernel.kptr_restrict=1 && sudo profctl reload",
                       true},
    [NAMING_STRIPPED] =
        {.cause = "The file is stripped, and no debug file was found for it.",
         "Install its debug package, or offer its debug file or an unstripped copy. "
         "Stored samples gain the names too.",
         SYMBOLIZE,
         true,
         true},
};

static const Advice generated_code = {
    .cause = "It runs generated code, which has no symbol table.",
    "Have its runtime write a perf map (/tmp/perf-PID.map) or a jitdump file."};
static const struct {
    const char *notice;
    Advice advice;
} runtime_advice[] = {
    {NOTICE_PYTHON_VERSION,
     {.cause =
          "It runs a version of Python that profd does not know, so only native frames are shown.",
      "Run it with CPython 3.9 to 3.14."}},
    {NOTICE_PYTHON_CAPTURE,
     {.cause = "Python's frames can be read only by BPF capture, on Linux 5.17 or later.",
      "Record as root; for the daemon, see why it does not use BPF.",
      "profctl status"}},
    {NOTICE_JAVA_VERSION,
     {.cause = "It runs a Java VM that profd does not know, so only native frames are shown.",
      "Run it with a 64-bit HotSpot 17 or 21."}},
    {NOTICE_JAVA_CHANGED,
     {.cause = "Its Java code may have been replaced or unloaded before profd could read it.",
      "This passes as the VM warms up. If it has -XX:-UsePerfData, leave that out."}},
    {NOTICE_JAVA_ENDED,
     {.cause = "It ended before profd could read its Java code.",
      "Record it, which reads the code sooner.",
      "profctl record -- COMMAND"}},
    {NOTICE_JAVA_DENIED,
     {.cause = "profd may not read its memory, where the names of Java methods are.",
      "Run profd as root, or with CAP_SYS_PTRACE."}},
    {NOTICE_GO_VERSION,
     {.cause = "Its table of Go functions is missing, or of a version that profd does not know.",
      "Build it with Go 1.18 or later."}},
    {NOTICE_NODE_FLAGS,
     {.cause = "Node.js tells the names of JavaScript functions only when it is asked to.",
      "Start it with these flags, or put them in NODE_OPTIONS.",
      "node --perf-basic-prof --interpreted-frames-native-stack"}},
    {NOTICE_DOTNET_SETTING,
     {.cause = ".NET tells the names of its methods only when it is asked to.",
      "Start it with these in its environment.",
      "DOTNET_PerfMapEnabled=3 DOTNET_ReadyToRun=0"}},
};
static const Advice unlisted_kernel_code = {
    .cause = "The kernel no longer listed this code, or never did: a module's init code, a module "
             "that was soon removed, or a hidden BPF program.",
    "Keep a module loaded for 10 seconds after it is profiled. Have the kernel list BPF programs.",
    "sudo sysctl net.core.bpf_jit_kallsyms=1",
    true};
static const Advice imported_addresses = {.cause = "It had no names in the file that was imported.",
                                          "Name the profile with the tool that made it.",
                                          NULL,
                                          true};
static const Advice lost_samples = {.cause = "Samples came faster than profd could take them in.",
                                    "Lower the frequency, or sample fewer processes.",
                                    "sudo profctl set frequency=HZ"};
static const Advice unsampled_time = {
    .cause =
        "The kernel counted CPU time in which no sample was taken: it throttled sampling, ran with "
        "interrupts off, or the hypervisor had the CPU.",
    "Keep the frequency under the kernel's limit.",
    "sysctl kernel.perf_event_max_sample_rate"};

typedef struct {
    const Advice *advice;
    StringId subject, build_id;
    uint64_t weight, stack_weight;
    uint32_t last_sample; /* Plus one. */
    bool is_cut;
} Tally;

static Tally *tally_for(Table *tallies, const Profile *profile, const ProfileSample *sample,
                        const Advice *advice, const ProfileFunction *function) {
    Tally sought = {.advice = advice,
                    .subject = profile_labels(profile, sample->labels)->values[FIELD_COMM]};
    if (advice->about_file && function && function->image) {
        sought.subject = function->image;
        sought.build_id = function->build_id;
    }
    uint32_t number = table_intern(tallies, &sought);
    return table_at(tallies, Tally, number);
}

static const Advice *advice_for_unnamed(const Profile *profile, const ProfileFunction *function) {
    if (function->naming >= NAMING_SYMBOL)
        return NULL;
    for (size_t i = 0; function->kind != IMAGE_NATIVE && i < G_N_ELEMENTS(runtime_advice); i++)
        if (g_str_equal(profile_text(profile, function->image), runtime_advice[i].notice))
            return &runtime_advice[i].advice;
    if (function->kind == IMAGE_JIT || function->kind == IMAGE_INTERPRETED)
        return &generated_code;
    if (function->kind == IMAGE_IMPORTED)
        return &imported_addresses;
    if (function->kind == IMAGE_KERNEL && function->naming != NAMING_HIDDEN)
        return &unlisted_kernel_code;
    return &unnamed_advice[function->naming];
}

static void tally_sample(Table *tallies, const Profile *profile, uint32_t number) {
    const ProfileSample *sample = profile_sample(profile, number);
    const ProfileFunction *outermost = NULL;
    for (uint32_t node = sample->node; node != PROFILE_NO_NODE;
         node = profile_node(profile, node)->parent) {
        const ProfileFunction *function =
            profile_function(profile, profile_node_function(profile, node));
        outermost = function->kind == IMAGE_KERNEL ? NULL : function;
        const Advice *advice = advice_for_unnamed(profile, function);
        if (!advice)
            continue;
        Tally *tally = tally_for(tallies, profile, sample, advice, function);
        /* An interpreter's notice stands for all of the stack. */
        bool is_to_blame = node == sample->node || (function->kind == IMAGE_INTERPRETED &&
                                                    tally->last_sample != number + 1);
        tally->weight += is_to_blame ? sample->weight : 0;
        tally->stack_weight += tally->last_sample != number + 1 ? sample->weight : 0;
        tally->last_sample = number + 1;
    }
    if (sample->end < N_STACK_ENDS && cut_advice[sample->end].cause) {
        Tally *tally = tally_for(tallies, profile, sample, &cut_advice[sample->end], outermost);
        tally->weight += sample->weight;
        tally->is_cut = true;
    }
}

static Finding finding_from(const Advice *advice, const char *kind, const char *subject,
                            double share) {
    return (Finding){.kind = kind,
                     .share = share,
                     .subject = text_printable(subject),
                     .cause = advice->cause,
                     .remedy = advice->remedy,
                     .command = advice->command};
}

static void add_losses(GArray *findings, const Profile *profile) {
    const ProfileCoverage *coverage = &profile->coverage;
    double lost = (double)coverage->lost_weight;
    if (lost > 0) {
        double share = lost / (lost + (double)coverage->unfiltered_weight);
        Finding finding = finding_from(&lost_samples, "lost", "all processes", share);
        g_array_append_val(findings, finding);
    }
    double counted = (double)coverage->kernel_weight,
           seen = (double)coverage->sampled_weight + lost;
    if (counted / (double)MAX(profile->sampling.mean_period, profile->period) >=
            SAMPLES_TO_JUDGE_COVERAGE &&
        seen < POOR_COVERAGE * counted) {
        Finding finding =
            finding_from(&unsampled_time, "lost", "all processes", 1 - seen / counted);
        g_array_append_val(findings, finding);
    }
}

static void finding_clear(gpointer data) {
    g_free(((Finding *)data)->subject);
    g_free(((Finding *)data)->build_id);
}

static int compare_findings(gconstpointer one, gconstpointer other) {
    const Finding *a = one, *b = other;
    if (a->share != b->share)
        return a->share < b->share ? 1 : -1;
    if (a->stack_share != b->stack_share)
        return a->stack_share < b->stack_share ? 1 : -1;
    return strcmp(a->subject, b->subject);
}

GArray *advice_for(const Profile *profile) {
    Table tallies = TABLE_OF(Tally, weight);
    for (uint32_t i = 0; i < profile->samples.length; i++)
        tally_sample(&tallies, profile, i);
    GArray *findings = g_array_new(FALSE, FALSE, sizeof(Finding));
    g_array_set_clear_func(findings, finding_clear);
    double total = (double)MAX(profile->weight, 1);
    for (uint32_t i = 0; i < tallies.length; i++) {
        const Tally *tally = table_at(&tallies, Tally, i);
        Finding finding =
            finding_from(tally->advice, tally->is_cut ? "cut" : "unnamed",
                         profile_text(profile, tally->subject), (double)tally->weight / total);
        finding.stack_share = (double)tally->stack_weight / total;
        if (tally->advice->needs_debug_file)
            finding.build_id = text_printable(profile_text(profile, tally->build_id));
        g_array_append_val(findings, finding);
    }
    table_clear(&tallies);
    add_losses(findings, profile);
    g_array_sort(findings, compare_findings);
    return findings;
}
