#include "query/programs.h"

#include "common/clock.h"
#include "query/moment.h"
#include "query/sheet.h"

/* A program with fewer samples than this may have been missed on the other side by chance. */
enum { ENOUGH_SAMPLES = 10, MAX_CHANGES = 20, SHOWN_ID_LENGTH = 12 };

typedef struct {
    const char *comm;
    uint64_t counts[N_SIDES];
    int64_t first_start;    /* Of its processes on the main side. */
    uint64_t busiest_count; /* This and what follows are of its busiest process there. */
    int64_t busiest_start;
    const char *busiest_pid;
    const char *build_ids[N_SIDES]; /* One of the baseline's; one that the baseline lacks. */
} Program;

static int64_t start_of(const Profile *profile, uint32_t labels) {
    return g_ascii_strtoll(profile_label(profile, labels, FIELD_STARTED), NULL, 10);
}

bool programs_ran_within(const Profile *profile) {
    uint64_t within = 0;
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        int64_t start = start_of(profile, sample->labels);
        within += start && start >= profile->window.start - 50 * MILLISECOND ? sample->weight : 0;
    }
    return within > 0 && (double)within >= 0.9 * (double)profile->weight;
}

static void gather(GHashTable *programs, GHashTable *base_builds, const Profile *profile,
                   Side side) {
    g_autofree uint64_t *counts = g_new0(uint64_t, profile->labels.length);
    for (uint32_t i = 0; i < profile->samples.length; i++)
        counts[profile_sample(profile, i)->labels] += profile_sample(profile, i)->count;
    for (uint32_t labels = 0; labels < profile->labels.length; labels++) {
        const char *comm = profile_label(profile, labels, FIELD_COMM);
        const char *build_id = profile_label(profile, labels, FIELD_BUILD_ID);
        if (!counts[labels] || !*comm)
            continue;
        Program *program = g_hash_table_lookup(programs, comm);
        if (!program) {
            program =
                g_memdup2(&(Program){.comm = comm, .first_start = INT64_MAX}, sizeof(Program));
            g_hash_table_insert(programs, (char *)comm, program);
        }
        program->counts[side] += counts[labels];
        if (*build_id && (side == SIDE_BASE || !g_hash_table_contains(base_builds, build_id)))
            program->build_ids[side] = build_id;
        if (side == SIDE_BASE) {
            g_hash_table_add(base_builds, (char *)build_id);
            continue;
        }
        program->first_start = MIN(program->first_start, start_of(profile, labels));
        if (counts[labels] > program->busiest_count) {
            program->busiest_count = counts[labels];
            program->busiest_start = start_of(profile, labels);
            program->busiest_pid = profile_label(profile, labels, FIELD_PID);
        }
    }
}

static void add_change(json_t *changes, const char *comm, const char *change, char *text) {
    if (json_array_size(changes) < MAX_CHANGES)
        json_array_append_new(changes, json_pack("{s:o,s:s,s:o}", "comm", json_text(comm), "change",
                                                 change, "text", json_text(text)));
    g_free(text);
}

static void add_build_change(json_t *changes, const char *name, const char *before,
                             const char *now) {
    add_change(changes, name, "build-id",
               g_strdup_printf("%s: the build ID changed from %.*s to %.*s.", name, SHOWN_ID_LENGTH,
                               before, SHOWN_ID_LENGTH, now));
}

static double samples_of_one_cpu(const Profile *profile) {
    uint64_t period = profile->count ? profile->weight / profile->count : profile->period;
    if (profile_mixes_rates(profile))
        period = MAX(period, profile->sampling.mean_period);
    return (double)profile->duration / (double)MAX(period, 1);
}

/* Whether the other side, had it run as much, would surely have had samples. */
static bool is_missing(const Program *program, Side from, Profile *const profiles[N_SIDES]) {
    double exposure = samples_of_one_cpu(profiles[from]) / samples_of_one_cpu(profiles[!from]);
    return !program->counts[from] &&
           (double)program->counts[!from] * MIN(exposure, 1) >= ENOUGH_SAMPLES;
}

static void describe_start(const Program *program, Profile *const profiles[N_SIDES],
                           GTimeZone *zone, json_t *changes) {
    const char *comm = program->comm;
    ProfileSpan base = profiles[SIDE_BASE]->window;
    bool is_new = is_missing(program, SIDE_BASE, profiles);
    int64_t start = is_new ? program->first_start : program->busiest_start;
    bool began_since = start > base.start && start <= profiles[SIDE_MAIN]->window.end;
    g_autofree char *when = began_since ? moment_format(start, zone, "%F %T") : NULL;
    if (is_new && began_since)
        add_change(changes, comm, "started", g_strdup_printf("%s started at %s.", comm, when));
    else if (is_new)
        add_change(
            changes, comm, "started",
            g_strdup_printf("%s started to use the CPU; the baseline has none of it.", comm));
    else if (is_missing(program, SIDE_MAIN, profiles))
        add_change(changes, comm, "stopped",
                   g_strdup_printf("%s stopped or went idle; only the baseline has it.", comm));
    else if (began_since && program->busiest_count >= ENOUGH_SAMPLES &&
             program->busiest_count * 2 >= program->counts[SIDE_MAIN])
        add_change(changes, comm, "started",
                   g_strdup_printf("%s: its busiest process, PID %s, started at %s.", comm,
                                   program->busiest_pid, when));
}

static int compare_programs(const void *a, const void *b) {
    const Program *first = a, *second = b;
    uint64_t counts[] = {first->counts[0] + first->counts[1],
                         second->counts[0] + second->counts[1]};
    return (counts[0] < counts[1]) - (counts[0] > counts[1]) ?: strcmp(first->comm, second->comm);
}

void programs_compare(Profile *const processes[N_SIDES], bool with_starts, GTimeZone *zone,
                      json_t *changes) {
    g_autoptr(GHashTable) programs = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_autoptr(GHashTable) base_builds = g_hash_table_new(g_str_hash, g_str_equal);
    gather(programs, base_builds, processes[SIDE_BASE], SIDE_BASE);
    gather(programs, base_builds, processes[SIDE_MAIN], SIDE_MAIN);
    g_autoptr(GList) ranked = g_list_sort(g_hash_table_get_values(programs), compare_programs);
    for (GList *item = ranked; item; item = item->next) {
        const Program *program = item->data;
        if (with_starts)
            describe_start(program, processes, zone, changes);
        if (program->build_ids[SIDE_BASE] && program->build_ids[SIDE_MAIN])
            add_build_change(changes, program->comm, program->build_ids[SIDE_BASE],
                             program->build_ids[SIDE_MAIN]);
    }
}

/* From each path in the profile's stacks to its build ID; to "" if it had several. */
static GHashTable *image_builds(const Profile *profile) {
    g_autofree bool *used = g_new0(bool, profile->nodes.length);
    g_autofree bool *seen = g_new0(bool, profile->functions.length);
    GHashTable *builds = g_hash_table_new(g_str_hash, g_str_equal);
    for (uint32_t i = 0; i < profile->samples.length; i++)
        for (uint32_t at = profile_sample(profile, i)->node; at != PROFILE_NO_NODE && !used[at];
             at = profile_node(profile, at)->parent)
            used[at] = seen[profile_node_function(profile, at)] = true;
    for (uint32_t i = 0; i < profile->functions.length; i++) {
        const ProfileFunction *function = profile_function(profile, i);
        const char *path = profile_text(profile, function->image);
        const char *build_id = profile_text(profile, function->build_id);
        if (!seen[i] || (function->kind != IMAGE_KERNEL && !strstr(path, ".so")))
            continue;
        const char *known = g_hash_table_lookup(builds, path);
        g_hash_table_insert(builds, (char *)path,
                            !known || known == build_id ? (char *)build_id : "");
    }
    return builds;
}

void programs_compare_images(Profile *const stacks[N_SIDES], json_t *changes) {
    g_autoptr(GHashTable) now = image_builds(stacks[SIDE_MAIN]);
    g_autoptr(GHashTable) before = image_builds(stacks[SIDE_BASE]);
    g_autoptr(GList) paths = g_list_sort(g_hash_table_get_keys(now), (GCompareFunc)strcmp);
    for (GList *path = paths; path; path = path->next) {
        const char *new_id = g_hash_table_lookup(now, path->data);
        const char *old_id = g_hash_table_lookup(before, path->data);
        if (old_id && *old_id && *new_id && !g_str_equal(old_id, new_id))
            add_build_change(changes, path->data, old_id, new_id);
    }
}
