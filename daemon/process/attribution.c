#include "daemon/process/attribution.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>

#include "daemon/process/cgroup.h"
#include "daemon/process/proc.h"

enum { CONTAINER_ID_LENGTH = 64, POD_UID_LENGTH = 36, MAX_CACHED = 1024, MAX_SEARCHES = 30 };
#define SEARCH_INTERVAL SECOND
#define HEX_DIGITS "0123456789abcdef"

struct Attributions {
    Jobs *jobs;
    char *pod_log_dir;
    GHashTable *by_text;
    GHashTable *cgroup_paths; /* By id. */
    GHashTable *users;
};

Attribution *attribution_ref(Attribution *attribution) {
    return g_rc_box_acquire(attribution);
}

static void attribution_clear(gpointer data) {
    Attribution *attribution = data;
    g_free(attribution->unit);
    g_free(attribution->container_id);
    g_free(attribution->pod_uid);
    g_free(attribution->container_name);
    g_free(attribution->pod);
    g_free(attribution->pod_namespace);
}

void attribution_unref(Attribution *attribution) {
    if (attribution)
        g_rc_box_release_full(attribution, attribution_clear);
}

/* "ID", or "docker-ID.scope" and the like for other runtimes. Their monitors are not containers. */
static char *container_in(const char *name) {
    if (g_str_has_prefix(name, "lxc.payload."))
        return g_strdup(name + strlen("lxc.payload."));
    size_t length = strlen(name) - (g_str_has_suffix(name, ".scope") ? strlen(".scope") : 0);
    if (length < CONTAINER_ID_LENGTH || strstr(name, "conmon"))
        return NULL;
    const char *id = name + length - CONTAINER_ID_LENGTH;
    bool stands_alone = id == name || id[-1] == '-' || id[-1] == ':';
    return stands_alone && strspn(id, HEX_DIGITS) == CONTAINER_ID_LENGTH
               ? g_strndup(id, CONTAINER_ID_LENGTH)
               : NULL;
}

/* "podUID", or "kubepods-burstable-podUID.slice" with underscores. A static pod's has no dashes. */
static char *pod_in(const char *name) {
    const char *found = g_str_has_prefix(name, "pod") ? name : strstr(name, "-pod");
    const char *uid = found ? strchr(found, 'd') + 1 : "";
    size_t length = strspn(uid, HEX_DIGITS "-_");
    return length == POD_UID_LENGTH || length == POD_UID_LENGTH - 4
               ? g_strdelimit(g_strndup(uid, length), "_", '-')
               : NULL;
}

static void parse_path(Attribution *attribution, const char *path) {
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    const char *unit = NULL;
    for (char **name = names; *name; name++) {
        /* Below a unit is that unit's own business, unless it is a user's service manager. */
        if ((g_str_has_suffix(*name, ".service") || g_str_has_suffix(*name, ".scope")) &&
            (!unit || g_str_has_prefix(unit, "user@")))
            unit = *name;
        if (!attribution->container_id)
            attribution->container_id = container_in(*name);
        if (!attribution->pod_uid)
            attribution->pod_uid = pod_in(*name);
    }
    if (!attribution->unit)
        attribution->unit = g_strdup(unit);
}

Attribution *attribution_parse(const char *cgroups) {
    Attribution *attribution = g_rc_box_new0(Attribution);
    g_auto(GStrv) lines = g_strsplit(cgroups, "\n", -1);
    /* The unified hierarchy comes last, and before it systemd's own; those are the most exact. */
    for (int pass = 0; pass < 2; pass++)
        for (char **line = lines; *line; line++) {
            const char *path = strstr(*line, ":/");
            bool is_systemds = g_str_has_prefix(*line, "0::") || strstr(*line, ":name=systemd:");
            if (path && is_systemds == (pass == 0))
                parse_path(attribution, path + 1);
        }
    return attribution;
}

Attributions *attributions_new(Jobs *jobs, const char *pod_log_dir) {
    Attributions *attributions = g_new(Attributions, 1);
    *attributions = (Attributions){
        jobs,
        g_strdup(pod_log_dir),
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)attribution_unref),
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free),
        g_hash_table_new_full(NULL, NULL, NULL, g_free),
    };
    return attributions;
}

void attributions_free(Attributions *attributions) {
    if (!attributions)
        return;
    g_hash_table_unref(attributions->by_text);
    g_hash_table_unref(attributions->cgroup_paths);
    g_hash_table_unref(attributions->users);
    g_free(attributions->pod_log_dir);
    g_free(attributions);
}

static void insert_bounded(GHashTable *cache, gpointer key, gpointer value) {
    if (g_hash_table_size(cache) >= MAX_CACHED)
        g_hash_table_remove_all(cache);
    g_hash_table_insert(cache, key, value);
}

typedef struct {
    Attribution *attribution;
    char *log_dir;
    char **container, **pod; /* The parts of the names that were found. */
} Search;

/* The three parts of the first name in the directory that ends with `suffix`, without that. */
static char **find_entry(const char *log_dir, const char *directory, const char *suffix) {
    g_autofree char *path = g_build_filename(log_dir, directory, NULL);
    g_autoptr(GDir) entries = g_dir_open(path, 0, NULL);
    for (const char *name; entries && (name = g_dir_read_name(entries));) {
        if (!g_str_has_suffix(name, suffix))
            continue;
        g_autofree char *stem = g_strndup(name, strlen(name) - strlen(suffix));
        g_auto(GStrv) parts = g_strsplit(stem, "_", 3);
        if (g_strv_length(parts) == 3)
            return g_steal_pointer(&parts);
    }
    return NULL;
}

/* The kubelet names them containers/POD_NAMESPACE_CONTAINER-ID.log and pods/NAMESPACE_POD_UID. */
static void search_on_thread(void *data) {
    Search *search = data;
    const Attribution *attribution = search->attribution;
    g_autofree char *suffix = g_strconcat("-", attribution->container_id, ".log", NULL);
    if (attribution->container_id)
        search->container = find_entry(search->log_dir, "containers", suffix);
    if (!search->container)
        search->pod = find_entry(search->log_dir, "pods", attribution->pod_uid);
}

static void on_searched(void *data) {
    g_autofree Search *search = data;
    Attribution *attribution = search->attribution;
    if (search->container && !attribution->container_name)
        attribution->container_name = g_strdup(search->container[2]);
    if ((search->container || search->pod) && !attribution->pod) {
        attribution->pod = g_strdup(search->container ? search->container[0] : search->pod[1]);
        attribution->pod_namespace =
            g_strdup(search->container ? search->container[1] : search->pod[0]);
    }
    g_strfreev(search->container);
    g_strfreev(search->pod);
    g_free(search->log_dir);
    attribution_unref(attribution);
}

void attributions_complete(Attributions *attributions, Attribution *attribution) {
    if (!attribution->pod_uid || attribution->container_name ||
        attribution->n_searches >= MAX_SEARCHES)
        return;
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (now - attribution->searched_at < SEARCH_INTERVAL)
        return;
    attribution->searched_at = now;
    attribution->n_searches++;
    Search search = {attribution_ref(attribution), g_strdup(attributions->pod_log_dir), NULL, NULL};
    jobs_submit(attributions->jobs, search_on_thread, on_searched,
                g_memdup2(&search, sizeof(search)));
}

static Attribution *of_text(Attributions *attributions, const char *text) {
    Attribution *attribution = g_hash_table_lookup(attributions->by_text, text);
    if (!attribution) {
        attribution = attribution_parse(text);
        insert_bounded(attributions->by_text, g_strdup(text), attribution);
    }
    return attribution_ref(attribution);
}

Attribution *attributions_of_process(Attributions *attributions, uint32_t pid) {
    g_autofree char *text = proc_read(pid, "cgroup");
    return text ? of_text(attributions, text) : NULL;
}

void attributions_add_cgroup(Attributions *attributions, uint64_t cgroup_id, const char *path) {
    insert_bounded(attributions->cgroup_paths, g_memdup2(&cgroup_id, sizeof(cgroup_id)),
                   g_strconcat("0::", path, NULL));
}

Attribution *attributions_of_cgroup(Attributions *attributions, uint64_t cgroup_id) {
    if (!g_hash_table_contains(attributions->cgroup_paths, &cgroup_id)) {
        g_autofree char *path = cgroup_path_of_id(cgroup_id);
        if (!path)
            return NULL;
        attributions_add_cgroup(attributions, cgroup_id, path);
    }
    return of_text(attributions, g_hash_table_lookup(attributions->cgroup_paths, &cgroup_id));
}

/* The file is read directly: other sources of accounts may be on the network. In a container,
 * the numbers are the host's, and so is the first process. */
static char *look_up_user(uint32_t uid) {
    char *name = NULL;
    FILE *file = fopen("/proc/1/root/etc/passwd", "re") ?: fopen("/etc/passwd", "re");
    for (const struct passwd *entry; file && !name && (entry = fgetpwent(file));)
        name = entry->pw_uid == uid ? g_strdup(entry->pw_name) : NULL;
    if (file)
        fclose(file);
    return name ? name : g_strdup_printf("%" PRIu32, uid);
}

const char *attributions_user(Attributions *attributions, uint32_t uid) {
    char *name = g_hash_table_lookup(attributions->users, GUINT_TO_POINTER(uid));
    if (!name)
        insert_bounded(attributions->users, GUINT_TO_POINTER(uid), name = look_up_user(uid));
    return name;
}
