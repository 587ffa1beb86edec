/* The answer to a Selection, with names: every view and format is computed from one of these.
 *
 * Rows refer to each other by their numbers in the profile's tables, and to text by StringId. Text
 * is bytes as the profiled program gave them: not necessarily UTF-8, and not safe to print. The
 * tables may hold functions, frames and nodes that no sample uses. */
#pragma once

#include "profile/chunk.h"
#include "profile/selection.h"

#define PROFILE_NO_NODE TABLE_NONE

typedef struct {
    StringId name;  /* "file+0xOFFSET" if it has none; with parameters under `full_names`. */
    StringId image; /* The path. */
    uint32_t kind;  /* An ImageKind. */
    /* 0 below DETAIL_LINES, where a name in one path is one function, whatever its overload or
     * build. The members that follow then describe one of those, and below DETAIL_STACKS `full`
     * and `linkage` are empty. */
    uint32_t variant;
    StringId full, linkage; /* Empty if the same as the short name. */
    StringId file, build_id;
    uint32_t start_line;
    uint32_t naming; /* A Naming: below NAMING_SYMBOL, why it has no name. */
} ProfileFunction;

typedef struct {
    uint32_t function;
    uint32_t line;    /* 0 if unknown. For a caller, the line of the call. */
    StringId file;    /* That the line is in; 0 below DETAIL_LINES. */
    uint32_t inlined; /* 1 if it was inlined into the frame of the parent node. */
} ProfileFrame;

typedef struct {
    uint32_t parent; /* The caller: a lower number, or PROFILE_NO_NODE. */
    uint32_t frame;
} ProfileNode;

/* Text for the fields in Selection.by, numbers in decimal. The others are empty, as are unknown
 * values: the PID and start of short-lived processes that a roll-up has merged, for one. */
typedef struct {
    StringId values[N_FIELDS];
} ProfileLabels;

typedef struct {
    uint32_t node;   /* The leaf; PROFILE_NO_NODE for no frames, and below DETAIL_STACKS. */
    uint32_t labels; /* A row of Profile.labels. */
    uint32_t slot;   /* It begins at Profile.origin + slot * Profile.step. */
    uint32_t end;    /* A StackEnd. */
    uint64_t count;  /* Samples taken, at whatever rates: the measure of sampling noise. */
    uint64_t weight; /* In the event's unit. */
} ProfileSample;

/* A recursive function counts once in the total of each stack. */
typedef struct {
    uint32_t function, labels, slot, unused;
    uint64_t self_count, self_weight;
    uint64_t total_count, total_weight;
} ProfileTotal;

typedef struct {
    int64_t start, end;
} ProfileSpan;

typedef struct {
    /* Of every process in the window, whatever the filters. `sampled_weight` is that of the
     * buckets for which the kernel's count is known, so that the two can be compared. */
    uint64_t sampled_weight, kernel_weight;
    uint64_t unfiltered_weight, lost_weight, lost_records;
    /* Of the selected samples. */
    uint64_t end_weight[N_STACK_ENDS];
    uint64_t unnamed_weight; /* Whose leaf has no name. Not known with DETAIL_TOTALS. */
} ProfileCoverage;

/* How some time was sampled. In a fleet, the times are sums over the hosts. */
typedef struct {
    int64_t duration;
    int64_t burst, slowed; /* The parts of it with that RateKind. */
    uint64_t sheddings;
    /* The weight of one sample: the least, and the mean over time, on which noise depends. */
    uint64_t period, mean_period;
} Sampling;

void sampling_add(Sampling *sum, const Sampling *more);

typedef struct {
    StringId name;
    int64_t duration; /* How long it sampled within the window. */
} ProfileHost;

typedef enum {
    EMPTY_NOT,
    EMPTY_NO_HISTORY, /* Nothing is stored at all. */
    EMPTY_WINDOW,     /* Nothing was being sampled then; see Profile.history. */
    EMPTY_IDLE,       /* Sampling was on, and took no sample of this event. */
    EMPTY_FILTERED,   /* There are samples, but none passes the filters. */
    EMPTY_MERGED,     /* The same, but a PID was asked for, and roll-ups had dropped some PIDs. */
} Emptiness;

typedef struct {
    StringPool *strings;
    Table functions, frames, nodes, labels, samples;
    Table totals; /* With DETAIL_FUNCTIONS, or after profile_sum_functions(). */
    Table hosts;  /* In a fleet: those that pass the filters. */
    Detail detail;
    uint32_t by;

    StringId event;
    EventUnit unit;
    uint64_t period; /* One sample's weight at the window's highest rate; never 0. */
    GArray *events;  /* The StringId of each event in the window; the first is the default. */
    uint64_t count, weight; /* The sums over `samples`. */

    ProfileSpan window; /* What is really covered: from the first bucket to the last. */
    GArray *spans; /* The ProfileSpans within it that were sampled, in order; the rest is gaps. */
    /* How long sampling was on. Divide a weight in nanoseconds by this for CPUs used. It exceeds
     * the spans' length where the clock was set back and a time occurred twice. */
    int64_t duration;
    int64_t resolution; /* The length of the coarsest bucket that was read. */
    uint32_t n_cpus;

    /* With Selection.step: that step, raised to a multiple of the stored buckets' length; else 0.
     * The origin is a multiple of it. There are n_slots, from the window's first to its last. */
    int64_t origin, step;
    uint32_t n_slots;
    GArray *slot_durations; /* An int64_t for each slot: how long sampling was on. 0 is a gap. */
    GArray *slot_samplings; /* A Sampling for each slot. */

    Sampling sampling;
    ProfileCoverage coverage;
    Emptiness emptiness;
    ProfileSpan history; /* All that the source holds. */
} Profile;

Profile *profile_new(void);
void profile_free(Profile *profile);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Profile, profile_free)

#define profile_function(profile, number) table_at(&(profile)->functions, ProfileFunction, number)
#define profile_frame(profile, number) table_at(&(profile)->frames, ProfileFrame, number)
#define profile_node(profile, number) table_at(&(profile)->nodes, ProfileNode, number)
#define profile_labels(profile, number) table_at(&(profile)->labels, ProfileLabels, number)
#define profile_sample(profile, number) table_at(&(profile)->samples, ProfileSample, number)
#define profile_total(profile, number) table_at(&(profile)->totals, ProfileTotal, number)
#define profile_host(profile, number) table_at(&(profile)->hosts, ProfileHost, number)
#define profile_text(profile, id) string_pool_get((profile)->strings, id)
#define profile_add_text(profile, text) string_pool_add((profile)->strings, text)
/* The number of a node's function. */
#define profile_node_function(profile, node)                                                       \
    (profile_frame(profile, profile_node(profile, node)->frame)->function)
#define profile_label(profile, labels, field)                                                      \
    profile_text(profile, profile_labels(profile, labels)->values[field])

/* Functions, frames and labels are added with table_intern(). */
uint32_t profile_add_node(Profile *profile, uint32_t parent, uint32_t frame);
/* Adds to an equal sample, and to the profile's count, weight and coverage.end_weight. */
void profile_add_sample(Profile *profile, const ProfileSample *sample);
/* Adds to the row with the same function, labels and slot. */
void profile_add_total(Profile *profile, const ProfileTotal *total);
/* Notes that sampling was on; spans may come in any order. Sets `window`, but not `duration`. */
void profile_add_span(Profile *profile, int64_t start, int64_t end);
/* The same for any array of ProfileSpans, which it keeps in order and joined where they meet. */
void spans_add(GArray *spans, int64_t start, int64_t end);

/* Adds the stacks of `samples` to `totals`. Call it once, and not with DETAIL_FUNCTIONS. */
void profile_sum_functions(Profile *profile);
/* The same for samples that are kept elsewhere, with the profile's nodes and labels. */
void profile_sum_stacks(Profile *profile, const ProfileSample *stacks, uint32_t n_stacks);

/* The stack's frames, root first, as uint32_t in `frames`, which is emptied first. */
void profile_stack(const Profile *profile, uint32_t node, GArray *frames);

/* Appends a folded line without its count: "comm;[truncated: REASON];root;...;leaf_[k]". An empty
 * comm is left out. Semicolons and control characters in names are replaced. */
void profile_append_folded(const Profile *profile, const char *comm, uint32_t node, StackEnd end,
                           GString *line);

#define profile_slot_sampling(profile, slot)                                                       \
    (&g_array_index((profile)->slot_samplings, Sampling, slot))
/* Makes `n_slots` slots, all gaps. */
void profile_set_slots(Profile *profile, uint32_t n_slots);
/* Whether samples of CPU time were taken at several rates, so that counts are no guide to time. */
bool profile_mixes_rates(const Profile *profile);

/* The sum of the hosts' durations; `duration` outside a fleet. */
int64_t profile_host_time(const Profile *profile);

/* The tables' memory, without the text. */
size_t profile_bytes(const Profile *profile);
