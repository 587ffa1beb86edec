#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/log.h"
#include "daemon/daemon.h"
#include "daemon/one_shot.h"

enum { EXIT_USAGE = 2, OWN_MAPPING_THRESHOLD = 512 << 10, TRIM_THRESHOLD = 4 << 20 };

static const char examples[] =
    "Every flag but --config is also a key of " CONFIG_DEFAULT_PATH "; the flag wins.\n"
    "\n"
    "Examples:\n"
    "  sudo profd\n"
    "  sudo profd --frequency 99 --listen off\n"
    "  sudo profd --cgroup /sys/fs/cgroup/system.slice/postgresql.service\n"
    "\n"
    "Then ask it: sudo profctl top --since 1m. See profd(8), profd.conf(5) and profctl(1).";

typedef struct {
    char *config_path, *recording;
    gboolean version;
    GPtrArray *settings; /* KEY, VALUE, ... */
} Arguments;

static gboolean take_setting(const char *flag, const char *value, gpointer data, GError **error) {
    GPtrArray *settings = ((Arguments *)data)->settings;
    g_ptr_array_add(settings, g_strdup(flag + strlen("--")));
    g_ptr_array_add(settings, g_strdup(value));
    return TRUE;
}

static int parse_arguments(int argc, char **argv, Arguments *arguments, GError **error) {
    g_autoptr(GOptionContext) context =
        g_option_context_new("- sample every CPU, all the time, and keep the stacks");
    GOptionGroup *group = g_option_group_new("profd", "", "", arguments, NULL);
    GOptionEntry own[] = {
        {"config", 0, 0, G_OPTION_ARG_FILENAME, &arguments->config_path,
         "Read this in place of " CONFIG_DEFAULT_PATH, "FILE"},
        {"version", 0, 0, G_OPTION_ARG_NONE, &arguments->version, "Show the version", NULL},
        {"record", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_FILENAME, &arguments->recording, NULL,
         NULL},
        {0},
    };
    g_option_group_add_entries(group, own);
    g_autoptr(GStringChunk) help = g_string_chunk_new(1024);
    for (const ConfigKey *key = config_keys; key->name; key++) {
        g_autofree char *line = *key->initial ? g_strdup_printf("%s (%s)", key->help, key->initial)
                                              : g_strdup(key->help);
        GOptionEntry entry[] = {{key->name, 0, G_OPTION_FLAG_FILENAME, G_OPTION_ARG_CALLBACK,
                                 take_setting, g_string_chunk_insert(help, line), key->argument},
                                {0}};
        g_option_group_add_entries(group, entry);
    }
    g_option_context_set_main_group(context, group);
    g_option_context_set_description(context, examples);
    if (!g_option_context_parse(context, &argc, &argv, error))
        return -EINVAL;
    g_ptr_array_add(arguments->settings, NULL);
    return argc > 1 ? fail(error, EINVAL,
                           "profd takes no argument such as '%s'; commands go to profctl", argv[1])
                    : 0;
}

/* JOURNAL_STREAM is inherited by whatever a service starts, so it counts only if it is stderr. */
static void detect_journal(void) {
    struct stat status;
    g_autofree char *stream =
        fstat(STDERR_FILENO, &status) == 0
            ? g_strdup_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino)
            : NULL;
    if (stream && g_strcmp0(stream, g_getenv("JOURNAL_STREAM")) == 0)
        g_setenv("PROFD_JOURNAL", "1", TRUE);
}

static void prepare_process(void) {
    detect_journal();
    umask(027);
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, OWN_MAPPING_THRESHOLD);
    mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD);
    signal(SIGPIPE, SIG_IGN);
    /* The event loop reads these, which no thread may then take. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

int main(int argc, char **argv) {
    g_autoptr(GPtrArray) settings = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GError) error = NULL;
    Arguments arguments = {.settings = settings};
    int r = parse_arguments(argc, argv, &arguments, &error);
    g_autofree char *config_path = arguments.config_path;
    g_autofree char *recording = arguments.recording;
    if (r >= 0 && arguments.version)
        return puts(PACKAGE_STRING) < 0;
    prepare_process();
    if (r >= 0 && recording)
        return one_shot_run(recording);
    if (r >= 0)
        r = daemon_run(&(ConfigSource){config_path, (char **)settings->pdata}, &error);
    if (r < 0)
        log_error("%s", error->message);
    return r >= 0 ? EXIT_SUCCESS : r == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}
