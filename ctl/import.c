#include "ctl/import.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/quantity.h"
#include "ctl/command.h"
#include "profile/import.h"
#include "query/moment.h"
#include "storage/writer.h"

#define SQLITE_MAGIC "SQLite format 3"

static int store(const char *db, const Imported *imported, GError **error) {
    g_autoptr(StoreWriter) writer = NULL;
    int r = store_writer_open(db, STORE_IMPORT, &writer, error);
    for (unsigned i = 0; r >= 0 && i < imported->chunks->len; i++)
        r = store_writer_add(writer, imported->chunks->pdata[i], error);
    return r < 0 ? r : store_writer_finish(writer, error);
}

static int scratch_db_import(int fd, const char *name, ImportOptions options, ScratchDb **ret,
                             GError **error) {
    g_autoptr(Imported) imported = NULL;
    int r = import_read(fd, &options, &imported, error);
    if (r < 0) {
        g_prefix_error(error, "%s is not a profd database, and cannot be imported: ", name);
        return r;
    }
    g_autoptr(ScratchDb) db = g_new0(ScratchDb, 1);
    if (!(db->directory = g_dir_make_tmp("profctl-XXXXXX", error)))
        return -EIO;
    db->path = g_build_filename(db->directory, "import.db", NULL);
    if ((r = store(db->path, imported, error)) < 0)
        return r;
    *ret = g_steal_pointer(&db);
    return 0;
}

int scratch_db_open(const char *path, ScratchDb **ret, GError **error) {
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char magic[sizeof SQLITE_MAGIC] = "";
    struct stat status;
    /* Whatever cannot be looked at is left to the store, which says what is wrong with it. */
    bool known = fd >= 0 && fstat(fd, &status) == 0;
    bool is_pipe = known && S_ISFIFO(status.st_mode) && fcntl(fd, F_SETFL, 0) == 0;
    if (is_pipe || (known && pread(fd, magic, sizeof magic, 0) > 0 &&
                    memcmp(magic, SQLITE_MAGIC, sizeof magic) != 0))
        return scratch_db_import(fd, path, (ImportOptions){.usual_end = status.st_mtime * SECOND},
                                 ret, error);
    *ret = g_new0(ScratchDb, 1);
    (*ret)->path = g_strdup(path);
    return 0;
}

int scratch_db_from_bytes(GBytes *profile, ScratchDb **ret, GError **error) {
    size_t size;
    const void *data = g_bytes_get_data(profile, &size);
    auto_fd fd = memfd_create("profile", MFD_CLOEXEC);
    if (fd < 0 || pwrite(fd, data, size, 0) != (ssize_t)size)
        return fail_errno(error, "cannot keep profd's answer");
    return scratch_db_import(fd, "profd's answer",
                             (ImportOptions){.usual_end = clock_now(CLOCK_REALTIME)}, ret, error);
}

void scratch_db_free(ScratchDb *db) {
    if (!db)
        return;
    g_autoptr(GDir) directory = db->directory ? g_dir_open(db->directory, 0, NULL) : NULL;
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        g_autofree char *path = g_build_filename(db->directory, name, NULL);
        unlink(path);
    }
    if (db->directory)
        rmdir(db->directory);
    g_free(db->directory);
    g_free(db->path);
    g_free(db);
}

static int refuse(const char *option, GError **error) {
    g_prefix_error(error, "--%s: ", option);
    return -EINVAL;
}

static int read_options(const Invocation *invocation, GTimeZone *zone, ImportOptions *options,
                        GError **error) {
    const char *at = invocation_get(invocation, "at"),
               *duration = invocation_get(invocation, "duration");
    const char *frequency = invocation_get(invocation, "frequency");
    Moment moment = {0};
    options->usual_end = clock_now(CLOCK_REALTIME);
    if (at && moment_parse(at, options->usual_end, zone, &moment, error) < 0)
        return refuse("at", error);
    options->has_start = at != NULL;
    options->start = moment.time;
    if (duration && parse_duration(duration, &options->duration, error) < 0)
        return refuse("duration", error);
    if (duration && options->duration == 0)
        return fail(error, EINVAL, "--duration: it must be more than 0");
    if (frequency && parse_frequency(frequency, &options->frequency, error) < 0)
        return refuse("frequency", error);
    return 0;
}

static int run_import(const Invocation *invocation, GError **error) {
    const char *path = invocation->arguments[0];
    if (!invocation->db)
        return fail(error, EINVAL, "import needs a database to fill: profctl --db FILE import %s",
                    path);
    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    ImportOptions options = {0};
    int r = read_options(invocation, zone, &options, error);
    if (r < 0)
        return r;
    bool from_stdin = g_str_equal(path, "-");
    auto_fd fd = from_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot read %s", path);
    g_autoptr(Imported) imported = NULL;
    if ((r = import_read(fd, &options, &imported, error)) < 0) {
        g_prefix_error(error, "%s: ", from_stdin ? "standard input" : path);
        return r;
    }
    if ((r = store(invocation->db, imported, error)) < 0)
        return r;

    g_autofree char *span = moment_format_span(imported->start, imported->end, zone);
    printf("Imported %" PRIu64 " sample%s (%s) as %s.\n", imported->n_samples,
           imported->n_samples == 1 ? "" : "s", imported->format, span);
    if (imported->assumed_frequency)
        printf("The file gives no rate, so %d Hz is assumed; -F sets it.\n",
               IMPORT_USUAL_FREQUENCY);
    if (imported->assumed_duration)
        printf("The file gives no duration, so a minute is assumed; --duration sets it.\n");
    return 0;
}

static const Parameter import_options[] = {
    {"at", "TIME", "when it began (default: the file's own time, else so that it ends now)",
     PARAMETER_TIME, 0, false},
    {"duration", "DUR", "how long it ran (default: the file's own, else 1m)", PARAMETER_DURATION, 0,
     false},
    {"frequency", "HZ", "samples a second, for a file that does not say (default: 99)",
     PARAMETER_TEXT, 'F', false},
    {0},
};

const Command import_command = {
    .name = "import",
    .arguments = "INPUT",
    .summary = "load folded stacks, pprof or 'perf script' text into the file named by --db",
    .details = "The database is created if need be. All of INPUT is loaded, or none of it.\n"
               "INPUT may be gzipped, and '-' is standard input.",
    .examples =
        "profctl --db old.db import --at '2027-01-03 14:00' --duration 30s -F 99 out.folded\n"
        "profctl --db go.db import cpu.pprof\n"
        "perf script | profctl --db perf.db import -\n",
    .section = SECTION_UPKEEP,
    .sources = SOURCE_DB,
    .groups = {{"Options", import_options, false}},
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run_import,
};
