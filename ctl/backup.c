#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "ctl/client.h"
#include "ctl/output_file.h"
#include "storage/reader.h"

static int copy_file(const char *db, int fd, GError **error) {
    g_autoptr(StoreReader) reader = NULL;
    int r = store_reader_open(db, &reader, error);
    return r < 0 ? r : store_reader_backup(reader, fd, error);
}

static char unfinished[PATH_MAX];

/* A copy can take minutes, so it may well be interrupted. */
static void remove_unfinished(int number) {
    unlink(unfinished);
    signal(number, SIG_DFL);
    raise(number);
}

static int run_backup(const Invocation *invocation, GError **error) {
    const char *path = invocation->arguments[0];
    /* SQLite would read an open database's log into the copy that replaced it. */
    g_autofree char *log = g_strconcat(path, "-wal", NULL);
    if (access(log, F_OK) == 0)
        return fail(error, EBUSY, "%s is a database in use (%s exists); choose another name", path,
                    log);
    if (g_str_equal(path, "-") && isatty(STDOUT_FILENO))
        return fail(error, EINVAL, "a database is not for a terminal; name a file");

    g_autoptr(OutputFile) file = NULL;
    int r = output_file_open(path, 0600, &file, error);
    if (r < 0)
        return r;
    if (file->temporary) {
        g_strlcpy(unfinished, file->temporary, sizeof unfinished);
        signal(SIGINT, remove_unfinished);
        signal(SIGTERM, remove_unfinished);
    }
    g_autoptr(Answer) answer = NULL;
    ClientRequest request = {.path = "/api/v1/backup", .body_fd = file->fd};
    r = invocation->db ? copy_file(invocation->db, file->fd, error)
                       : client_call(invocation, &request, &answer, error);
    if (r < 0)
        return r;
    struct stat status;
    if (fstat(file->fd, &status) < 0 || (S_ISREG(status.st_mode) && fsync(file->fd) < 0))
        return fail_errno(error, "cannot write %s", path);
    if ((r = output_file_commit(file, error)) < 0)
        return r;
    g_autofree char *size = g_format_size_full(status.st_size, G_FORMAT_SIZE_IEC_UNITS);
    if (file->path && S_ISREG(status.st_mode))
        printf("Wrote %s (%s). Read it with: profctl --db %s top%s\n", path, size, path,
               invocation->db ? "" : " --since 1h");
    return 0;
}

const Command backup_command = {
    .name = "backup",
    .arguments = "FILE",
    .summary = "copy the history to a file, while profd runs",
    .details = "The copy is consistent, and is a single file that every query reads with --db.",
    .examples = "profctl backup history.db\n"
                "profctl --host board:7763 --token-file token backup board.db\n",
    .section = SECTION_UPKEEP,
    .sources = SOURCE_ONE_HOST,
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run_backup,
};
