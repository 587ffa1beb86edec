#include "daemon/process/file.h"

#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "daemon/unwind/rules.h"

enum {
    MAX_OPENS_PER_DEVICE = 4, /* So that one stalled mount cannot take every thread. */
    MAX_COPY_SIZE = 2 << 20,
    MAX_COPIES_SIZE = 8 << 20,
    MAX_REMEMBERED = 2048,
    MAX_LINGERING = 128,
    NOBODY = 65534,
    STATUS_FIELDS = STATX_BASIC_STATS | STATX_BTIME,
};
#define NEW_FILE_AGE (10 * MINUTE)
/* Unmapping has no record, so a library that was unloaded shows only by its disuse. */
#define DISUSE_TIME (5 * MINUTE)
#define STALL_RETRY_TIME (10 * MINUTE)
#define FILE_CLOCK_LAG (20 * MILLISECOND) /* File times advance at the kernel's tick. */
#define FRESH_CHECK (100 * MILLISECOND)
#define DELETED_SUFFIX " (deleted)"

struct Files {
    Jobs *jobs;
    Rules *rules;
    char *debug_dir;
    GHashTable *current; /* FileId -> the File that new mappings get. */
    GPtrArray *all;
    GPtrArray *opening; /* Of Opening. */
    File *generated, *vdso;
    uint64_t system_device;
    uint32_t last_number;
    size_t copied_bytes;
};

typedef struct {
    Files *files;
    File *file;
    int64_t started;
    Sighting sighting;
    Viewpoint viewpoint;
    bool may_copy;
    int pin, copy, readable;
    struct statx status;
} Opening;

static guint hash_id(gconstpointer key) {
    const FileId *id = key;
    return (guint)(id->inode * 31 + id->device + id->generation);
}

static gboolean ids_equal(gconstpointer left, gconstpointer right) {
    const FileId *a = left, *b = right;
    return a->inode == b->inode && a->device == b->device && a->generation == b->generation &&
           g_str_equal(a->path, b->path);
}

static void set_state(File *file, FileState state) {
    file->state = state;
    file->state_since = clock_now(CLOCK_MONOTONIC);
}

static bool is_system_path(const char *path) {
    return g_str_has_prefix(path, "/usr/") || g_str_has_prefix(path, "/lib/");
}

/* From a mapping, since stat() gives another number on some file systems. */
static uint64_t find_system_device(void) {
    g_autoptr(GArray) own = proc_executable_mappings(getpid());
    for (unsigned i = 0; i < own->len; i++)
        if (is_system_path(g_array_index(own, MappingRecord, i).file.path))
            return g_array_index(own, MappingRecord, i).file.device;
    return 0;
}

static File *add_file(Files *files, const FileId *id) {
    File *file = g_new0(File, 1);
    file->id = *id;
    file->id.path = g_strdup(id->path);
    file->number = ++files->last_number;
    file->is_lasting = id->device == files->system_device && is_system_path(id->path);
    file->pin = file->copy = file->viewpoint.root_fd = -1;
    /* Until it is opened, and for good if it never is. */
    file->key =
        XXH3_64bits_withSeed(id->path, strlen(id->path), XXH3_64bits(id, offsetof(FileId, path)));
    g_ptr_array_add(files->all, file);
    return file;
}

static void close_descriptors(Files *files, File *file) {
    if (file->copy >= 0)
        files->copied_bytes -= MIN(files->copied_bytes, file->status.stx_size);
    /* The last reference to a deleted file frees its blocks, which takes time. */
    fd_close_in_background(g_steal_fd(&file->pin));
    fd_close_in_background(g_steal_fd(&file->viewpoint.root_fd));
    fd_clear(&file->copy);
}

static void file_free(Files *files, File *file) {
    close_descriptors(files, file);
    g_free((char *)file->id.path);
    g_free(file->build_id);
    g_free(file->symbols);
    g_free(file);
}

/* Every process of this word size has the vDSO that this one has. */
static File *add_vdso(Files *files) {
    File *file = add_file(files, &(FileId){.path = "[vdso]"});
    file->is_lasting = true;
    const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);
    if (header)
        file->copy = file_copy_to_memory(header, header->e_shoff +
                                                     (size_t)header->e_shnum * header->e_shentsize);
    return file_ref(file);
}

Files *files_new(Jobs *jobs, const char *debug_dir) {
    Files *files = g_new0(Files, 1);
    files->jobs = jobs;
    files->debug_dir = g_strdup(debug_dir);
    files->system_device = find_system_device();
    files->current = g_hash_table_new(hash_id, ids_equal);
    files->all = g_ptr_array_new();
    files->opening = g_ptr_array_new();
    files->generated = file_ref(add_file(files, &(FileId){.path = "[jit]"}));
    files->generated->state = FILE_GENERATED;
    files->vdso = add_vdso(files);
    return files;
}

void files_set_rules(Files *files, Rules *rules) {
    files->rules = rules;
}

void files_free(Files *files) {
    if (!files || files->opening->len > 0) /* A stuck thread may yet read its file's path. */
        return;
    for (unsigned i = 0; i < files->all->len; i++)
        file_free(files, g_ptr_array_index(files->all, i));
    g_ptr_array_unref(files->all);
    g_ptr_array_unref(files->opening);
    g_hash_table_unref(files->current);
    g_free(files->debug_dir);
    g_free(files);
}

size_t files_copied_bytes(const Files *files) {
    return files->copied_bytes;
}

File *files_get(Files *files, const FileId *id) {
    if (id->inode == 0)
        return file_ref(g_str_equal(id->path, "[vdso]") ? files->vdso : files->generated);
    FileId plain = *id;
    g_autofree char *undeleted = NULL;
    if (g_str_has_suffix(id->path, DELETED_SUFFIX))
        plain.path = undeleted = g_strndup(id->path, strlen(id->path) - strlen(DELETED_SUFFIX));
    File *file = g_hash_table_lookup(files->current, &plain);
    if (!file) {
        file = add_file(files, &plain);
        g_hash_table_insert(files->current, &file->id, file);
    }
    return file_ref(file);
}

static int64_t nanoseconds(struct statx_timestamp time) {
    return CLAMP(time.tv_sec, 0, INT64_MAX / SECOND - 1) * SECOND + time.tv_nsec;
}

/* The change time also moves when a file is linked, unlinked or renamed; the time of modification
 * alone can be set back, as cp -p does. */
static bool is_rewritten(const struct statx *before, const struct statx *now, bool is_copied) {
    return now->stx_size != before->stx_size ||
           nanoseconds(now->stx_mtime) != nanoseconds(before->stx_mtime) ||
           (is_copied && now->stx_nlink == before->stx_nlink &&
            nanoseconds(now->stx_ctime) != nanoseconds(before->stx_ctime));
}

/* A time of the file system's on the samples' clock. One in the future tells nothing. */
static int64_t monotonic_time(int64_t real_time) {
    int64_t age = clock_now(CLOCK_REALTIME) - real_time;
    return age < 0 ? INT64_MIN : clock_now(CLOCK_MONOTONIC) - age;
}

static void check_content(Files *files, File *file) {
    struct statx now;
    int64_t last_seen_intact = file->checked_at;
    file->checked_at = clock_now(CLOCK_MONOTONIC);
    if (statx(file->pin, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATUS_FIELDS, &now) < 0 ||
        !is_rewritten(&file->status, &now, file->copy >= 0))
        return;
    file->successor = file_ref(add_file(files, &file->id));
    /* If the time of writing was set back, neither content can be trusted since the last look. */
    int64_t written = monotonic_time(nanoseconds(now.stx_mtime));
    bool is_dated = written > last_seen_intact - FILE_CLOCK_LAG;
    file->replaced_at = is_dated ? written : last_seen_intact;
    file->successor->content_since =
        is_dated ? written : monotonic_time(nanoseconds(now.stx_ctime));
    /* By the time that it is opened, it may have no name. */
    file->successor->pin = dup(file->pin);
    file->successor->viewpoint = file->viewpoint;
    if (file->viewpoint.root_fd >= 0)
        file->successor->viewpoint.root_fd = dup(file->viewpoint.root_fd);
    file->successor->status = now;
    file->successor->checked_at = file->checked_at;
    g_hash_table_replace(files->current, &file->successor->id, file->successor);
}

File *files_content_at(Files *files, File *file, int64_t time, int64_t began) {
    for (;; file = file->successor) {
        if (time > file->checked_at && file->pin >= 0 && !file->successor)
            check_content(files, file);
        if (!file->successor ||
            time < file->replaced_at + (began < file->replaced_at ? FILE_CLOCK_LAG : 0))
            return file;
    }
}

bool files_still_readable(Files *files, File *file) {
    if (file->copy >= 0)
        return true;
    files_content_at(files, file, clock_now(CLOCK_MONOTONIC) - FRESH_CHECK, 0);
    return !file->successor;
}

static void copy_if_new(Opening *opening) {
    size_t size = opening->status.stx_size;
    if (!opening->may_copy || opening->status.stx_size > MAX_COPY_SIZE ||
        clock_now(CLOCK_REALTIME) - nanoseconds(opening->status.stx_ctime) > NEW_FILE_AGE)
        return;
    g_autofree char *bytes = g_malloc(size + 1);
    if (pread(opening->readable, bytes, size, 0) != (ssize_t)size)
        return;
    opening->copy = file_copy_to_memory(bytes, size);
    if (opening->copy >= 0) {
        close(opening->readable);
        opening->readable = dup(opening->copy);
    }
}

static void open_on_thread(void *data) {
    Opening *opening = data;
    if (opening->pin < 0)
        opening->pin = file_pin(&opening->file->id, &opening->sighting, &opening->viewpoint);
    if (opening->pin < 0 ||
        statx(opening->pin, "", AT_EMPTY_PATH, STATUS_FIELDS, &opening->status) < 0)
        return;
    opening->readable = file_reopen(opening->pin);
    /* A stalled mount should hold up this thread, not the worker that every process needs. */
    char last;
    if (opening->readable >= 0 &&
        pread(opening->readable, &last, 1, MAX((off_t)opening->status.stx_size, 1) - 1) < 0)
        fd_clear(&opening->readable);
    if (opening->readable >= 0)
        copy_if_new(opening);
}

static void on_opened(void *data) {
    g_autofree Opening *opening = data;
    Files *files = opening->files;
    File *file = opening->file;
    g_ptr_array_remove_fast(files->opening, opening);
    file_unref(file);
    file->is_on_thread = false;
    file->pin = MAX(opening->pin, -1);
    file->copy = MAX(opening->copy, -1);
    file->viewpoint = opening->viewpoint;
    if (opening->readable < 0) {
        log_debug("cannot open %s", file->id.path);
        close_descriptors(files, file);
        set_state(file, FILE_GONE);
        return;
    }
    file->status = opening->status;
    file->checked_at = opening->started;
    int64_t written = monotonic_time(nanoseconds(file->status.stx_mtime));
    int64_t born = monotonic_time(nanoseconds(file->status.stx_btime));
    file->content_since = MAX(file->content_since, MAX(written, born));
    if (file->copy >= 0)
        files->copied_bytes += file->status.stx_size;
    rules_open(files->rules, file, opening->readable);
}

bool files_open(Files *files, File *file, const Sighting *sighting, uid_t uid) {
    if (file->copy >= 0) {
        set_state(file, FILE_OPENING);
        rules_open(files->rules, file, dup(file->copy));
        return true;
    }
    int64_t now = clock_now(CLOCK_MONOTONIC);
    unsigned n_on_device = 0, n_stalled = 0;
    for (unsigned i = 0; i < files->opening->len; i++) {
        const Opening *other = g_ptr_array_index(files->opening, i);
        n_on_device += other->file->id.device == file->id.device;
        n_stalled +=
            other->file->id.device == file->id.device && now - other->started > JOB_DEADLINE;
    }
    if (n_on_device >= MAX_OPENS_PER_DEVICE)
        return n_stalled < n_on_device;

    Opening *opening = g_new(Opening, 1);
    *opening = (Opening){.files = files,
                         .file = file_ref(file),
                         .started = now,
                         .sighting = *sighting,
                         .viewpoint = {-1, uid == CHUNK_NO_UID ? NOBODY : uid, NOBODY},
                         .may_copy = files->copied_bytes < MAX_COPIES_SIZE,
                         .pin = g_steal_fd(&file->pin),
                         .copy = -1,
                         .readable = -1};
    if (opening->pin >= 0) {
        opening->viewpoint = file->viewpoint;
        file->viewpoint.root_fd = -1;
    }
    set_state(file, FILE_OPENING);
    file->is_on_thread = true;
    g_ptr_array_add(files->opening, opening);
    jobs_submit(files->jobs, open_on_thread, on_opened, opening);
    return true;
}

typedef struct {
    int source;          /* To open again, if there are no paths. */
    struct statx status; /* As the source must still be. */
    bool is_copy;
    char *paths[4];
    Viewpoint viewpoints[4];
    int fd;
    FileOpened done;
    void *userdata;
} Errand;

static Errand *errand_new(const File *file, FileOpened done, void *userdata) {
    Errand *errand = g_new(Errand, 1);
    *errand = (Errand){
        .source = -1, .status = file->status, .fd = -ENOENT, .done = done, .userdata = userdata};
    return errand;
}

/* Takes `path`. */
static void errand_add_path(Errand *errand, const Viewpoint *viewpoint, char *path) {
    size_t i = 0;
    while (errand->paths[i])
        i++;
    errand->paths[i] = path;
    errand->viewpoints[i] = *viewpoint;
    if (viewpoint->root_fd >= 0 && (errand->viewpoints[i].root_fd = dup(viewpoint->root_fd)) < 0)
        g_clear_pointer(&errand->paths[i], g_free);
}

static void run_errand(void *data) {
    Errand *errand = data;
    struct statx now;
    if (errand->source >= 0 &&
        (errand->is_copy || (statx(errand->source, "", AT_EMPTY_PATH, STATUS_FIELDS, &now) == 0 &&
                             !is_rewritten(&errand->status, &now, false))))
        errand->fd = file_reopen(errand->source);
    fd_clear(&errand->source);
    for (size_t i = 0; i < G_N_ELEMENTS(errand->paths) && errand->paths[i]; i++) {
        if (errand->fd < 0)
            errand->fd =
                file_open_debug(&errand->viewpoints[i], errand->paths[i], errand->status.stx_uid);
        fd_clear(&errand->viewpoints[i].root_fd);
        g_free(errand->paths[i]);
    }
}

static void on_errand_done(void *data) {
    g_autofree Errand *errand = data;
    errand->done(errand->fd, errand->userdata);
}

void files_open_for_keeper(Files *files, uint64_t key, const char *path, FileOpened done,
                           void *userdata) {
    for (unsigned i = 0; i < files->all->len; i++) {
        const File *file = g_ptr_array_index(files->all, i);
        if (file->key != key || (file->pin < 0 && file->copy < 0))
            continue;
        if (file->state == FILE_BAD && !file->killed_worker)
            break;
        Errand *errand = errand_new(file, done, userdata);
        errand->is_copy = file->copy >= 0;
        if (path)
            errand_add_path(errand, &file->viewpoint, g_strdup(path));
        else
            errand->source = dup(errand->is_copy ? file->copy : file->pin);
        jobs_submit(files->jobs, run_errand, on_errand_done, errand);
        return;
    }
    done(-ENOENT, userdata);
}

typedef struct {
    Files *files;
    File *file;
    int64_t identified_at;
} DebugSearch;

static void on_debug_found(int fd, void *userdata) {
    g_autofree DebugSearch *search = userdata;
    File *file = search->file;
    file_unref(file);
    if (file->state != FILE_OPENING || file->state_since != search->identified_at) {
        fd_close_in_background(fd);
        return;
    }
    if (fd >= 0)
        rules_add_debug(search->files->rules, file, fd);
    set_state(file, FILE_READY);
}

static void find_debug_tables(Files *files, File *file, const char *debuglink) {
    set_state(file, FILE_OPENING);
    DebugSearch search = {files, file_ref(file), file->state_since};
    Errand *errand = errand_new(file, on_debug_found, g_memdup2(&search, sizeof(search)));
    g_autofree char *name =
        g_strdup_printf(".build-id/%.2s/%s.debug", file->build_id, file->build_id + 2);
    errand_add_path(errand, &(Viewpoint){-1, geteuid(), getegid()},
                    g_build_filename(files->debug_dir, name, NULL));
    errand_add_path(errand, &file->viewpoint, g_build_filename("/usr/lib/debug", name, NULL));
    if (*debuglink && !strchr(debuglink, '/')) {
        g_autofree char *directory = g_path_get_dirname(file->id.path);
        errand_add_path(errand, &file->viewpoint, g_build_filename(directory, debuglink, NULL));
        errand_add_path(errand, &file->viewpoint,
                        g_build_filename(directory, ".debug", debuglink, NULL));
    }
    jobs_submit(files->jobs, run_errand, on_errand_done, errand);
}

void files_identified(Files *files, File *file, const RulesIdentity *identity) {
    if (identity->error) {
        /* JIT compilers map their code from memfds and temporary files, and .NET from DLLs. */
        bool is_generated = identity->error == ENOEXEC && (file->status.stx_nlink == 0 ||
                                                           g_str_has_suffix(file->id.path, ".dll"));
        file->killed_worker = !is_generated;
        set_state(file, is_generated ? FILE_GENERATED : FILE_BAD);
        if (is_generated)
            close_descriptors(files, file);
        return;
    }
    file->traits = identity->traits & ~TRAIT_GENERATED;
    file->code_stamp = identity->code_stamp;
    g_free(file->build_id);
    file->build_id = g_strndup(identity->build_id, strspn(identity->build_id, "0123456789abcdef"));
    const struct statx *status = &file->status;
    uint64_t facts[] = {file->id.device,
                        file->id.inode,
                        status->stx_dev_minor,
                        status->stx_size,
                        status->stx_uid,
                        nanoseconds(status->stx_mtime),
                        nanoseconds(status->stx_btime),
                        XXH3_64bits(file->id.path, strlen(file->id.path))};
    file->key = XXH3_64bits_withSeed(file->build_id, strlen(file->build_id),
                                     XXH3_64bits(facts, sizeof(facts)));
    file->key_number = ++files->last_number;
    file->bucket_image = TABLE_NONE;
    if (identity->wants_debug && strlen(file->build_id) > 2 && file != files->vdso)
        find_debug_tables(files, file, identity->debuglink);
    else
        set_state(file, FILE_READY);
}

void files_worker_lost(Files *files, File *culprit, bool stalled) {
    for (unsigned i = 0; i < files->all->len; i++) {
        File *file = g_ptr_array_index(files->all, i);
        if (file->state == FILE_READY || (file->state == FILE_OPENING && !file->is_on_thread))
            set_state(file, FILE_CLOSED);
    }
    if (culprit) {
        log_warning("%s %s the unwind worker; its stacks are marked as cut", culprit->id.path,
                    stalled ? "stalled" : "crashed");
        culprit->killed_worker = !stalled;
        set_state(culprit, FILE_BAD);
    }
}

static void release(Files *files, File *file, GArray *released) {
    if (file->state == FILE_READY) {
        rules_close(files->rules, file);
        set_state(file, FILE_CLOSED);
    }
    close_descriptors(files, file);
    g_array_append_val(released, file->key);
}

void files_sweep(Files *files, uint64_t bucket, bool is_short, GArray *released) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    unsigned n_remembered = 0, n_lingering = is_short ? MAX_LINGERING : 0;
    for (unsigned i = files->all->len; i-- > 0;) {
        File *file = g_ptr_array_index(files->all, i);
        if (file == files->vdso || file->state == FILE_OPENING || file->bucket > bucket)
            continue;
        if (file->state == FILE_BAD && !file->killed_worker &&
            now - file->state_since > STALL_RETRY_TIME)
            set_state(file, FILE_CLOSED);
        bool may_linger = file->is_lasting && file->copy < 0 && !file->successor;
        if (file->pin >= 0 &&
            (now - file->used_at > DISUSE_TIME ||
             (file->n_references == 0 && !(may_linger && n_lingering++ < MAX_LINGERING))))
            release(files, file, released);
        if (file->n_references > 0 || file->pin >= 0 ||
            (file->state == FILE_BAD && n_remembered++ < MAX_REMEMBERED))
            continue;
        if (g_hash_table_lookup(files->current, &file->id) == file)
            g_hash_table_remove(files->current, &file->id);
        if (!file->is_lasting)
            rules_forget(files->rules, file);
        file_unref(file->successor);
        file_free(files, g_ptr_array_remove_index_fast(files->all, i));
    }
}
