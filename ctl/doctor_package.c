#include "ctl/doctor_package.h"

#include <fcntl.h>
#include <glib.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "common/fd.h"

enum { NOTES_WITHIN = 64 << 10 };

typedef struct {
    json_t *finding;
    const char *path;
    char *package; /* Without its architecture. */
} Wanted;

static void wanted_clear(gpointer data) {
    g_free(((Wanted *)data)->package);
}

/* A container's file, or one from before an upgrade, has the same path but another build ID. */
static bool is_this_build(const char *path, const char *build_id) {
    uint8_t id[64];
    size_t size = strlen(build_id) / 2;
    if (size == 0 || size > sizeof(id) || path[0] != '/' ||
        !g_file_test(path, G_FILE_TEST_IS_REGULAR))
        return false;
    for (size_t i = 0; i < size; i++)
        id[i] =
            g_ascii_xdigit_value(build_id[2 * i]) * 16 + g_ascii_xdigit_value(build_id[2 * i + 1]);
    auto_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    g_autofree char *head = g_malloc(NOTES_WITHIN);
    ssize_t got = fd < 0 ? -1 : read(fd, head, NOTES_WITHIN);
    return got > 0 && memmem(head, got, id, size);
}

/* Each command fails if any one argument is unknown to it, so only the output counts. */
static char **lines_from(GStrvBuilder *command) {
    g_auto(GStrv) arguments = g_strv_builder_end(command);
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "LC_ALL", "C", TRUE);
    g_autofree char *output = NULL;
    g_spawn_sync(NULL, arguments, environment, G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL,
                 NULL, NULL, &output, NULL, NULL, NULL);
    return g_strsplit(output ? output : "", "\n", -1);
}

/* Packages may list a file under /lib although it is in /usr/lib. */
static const char *without_usr(const char *path) {
    return g_str_has_prefix(path, "/usr/") ? path + strlen("/usr") : path;
}

static void find_owners(GArray *wanted) {
    g_autoptr(GStrvBuilder) command = g_strv_builder_new();
    g_strv_builder_add(command, "dpkg-query");
    g_strv_builder_add(command, "--search");
    for (guint i = 0; i < wanted->len; i++) {
        g_strv_builder_add(command, g_array_index(wanted, Wanted, i).path);
        g_strv_builder_add(command, without_usr(g_array_index(wanted, Wanted, i).path));
    }
    g_auto(GStrv) lines = lines_from(command);
    for (char **line = lines; *line; line++) {
        const char *path = strstr(*line, ": /");
        size_t length = strspn(*line, "abcdefghijklmnopqrstuvwxyz0123456789+-.");
        for (guint i = 0; path && (*line)[length] == ':' && i < wanted->len; i++) {
            Wanted *file = &g_array_index(wanted, Wanted, i);
            if (!file->package && g_str_equal(without_usr(path + 2), without_usr(file->path)))
                file->package = g_strndup(*line, length);
        }
    }
}

/* Most packages have NAME-dbgsym in an archive of its own; a few have NAME-dbg in the main one, and
 * Python's serves all its parts. */
static char *older_style_name(const char *package) {
    const char *python = strstr(package, "python3.");
    if (python)
        return g_strdup_printf("%.*s-dbg", (int)strcspn(python, "-"), python);
    return g_strconcat(package, "-dbg", NULL);
}

static char **ask_apt(const GArray *wanted) {
    g_autoptr(GStrvBuilder) command = g_strv_builder_new();
    g_strv_builder_add(command, "apt-cache");
    g_strv_builder_add(command, "policy");
    for (guint i = 0; i < wanted->len; i++) {
        const char *package = g_array_index(wanted, Wanted, i).package;
        if (!package)
            continue;
        g_autofree char *older = older_style_name(package);
        g_autofree char *newer = g_strconcat(package, "-dbgsym", NULL);
        g_strv_builder_add(command, older);
        g_strv_builder_add(command, newer);
    }
    return lines_from(command);
}

/* apt prints "NAME:", the installed version, then the candidate. */
static bool is_available(char **policy, const char *package) {
    g_autofree char *heading = g_strconcat(package, ":", NULL);
    for (char **line = policy; line[0] && line[1] && line[2]; line++)
        if (g_str_equal(line[0], heading))
            return !strstr(line[2], "(none)");
    return false;
}

static void advise(const Wanted *file, char **policy, bool is_recording) {
    g_autofree char *older = older_style_name(file->package);
    g_autofree char *newer = g_strconcat(file->package, "-dbgsym", NULL);
    bool use_older = is_available(policy, older) && !is_available(policy, newer);
    g_autoptr(GString) command = g_string_new("");
    g_autoptr(GString) remedy = g_string_new("Install its debug package");
    if (!use_older && !is_available(policy, newer)) {
        g_autofree char *system = g_get_os_info(G_OS_INFO_KEY_ID);
        g_autofree char *release = g_get_os_info(G_OS_INFO_KEY_VERSION_CODENAME);
        g_string_append(remedy, ", from the distribution's archive of debug packages");
        /* The symbols of security updates are in the second suite. */
        if (g_strcmp0(system, "debian") == 0 && release)
            g_string_printf(
                command,
                "printf 'deb http://deb.debian.org/debian-debug %s%%s-debug main\\n' '' "
                "-proposed-updates | sudo tee /etc/apt/sources.list.d/debug.list && "
                "sudo apt update && ",
                release);
    }
    g_string_append(remedy, ". Stored samples gain the names too.");
    g_string_append_printf(command, "sudo apt install %s", use_older ? older : newer);
    if (is_recording)
        g_string_append(command, " && profctl symbolize");
    json_object_set_new(file->finding, "package", json_string(use_older ? older : newer));
    json_object_set_new(file->finding, "remedy", json_string(remedy->str));
    json_object_set_new(file->finding, "command", json_string(command->str));
}

void doctor_name_packages(json_t *findings, bool is_recording) {
    g_autoptr(GArray) wanted = g_array_new(FALSE, FALSE, sizeof(Wanted));
    g_array_set_clear_func(wanted, wanted_clear);
    for (size_t i = 0; i < json_array_size(findings); i++) {
        json_t *finding = json_array_get(findings, i);
        Wanted file = {finding, json_string_value(json_object_get(finding, "subject")), NULL};
        const char *build_id = json_string_value(json_object_get(finding, "build_id"));
        if (file.path && build_id && is_this_build(file.path, build_id))
            g_array_append_val(wanted, file);
    }
    if (wanted->len > 0)
        find_owners(wanted);
    g_auto(GStrv) policy = NULL;
    for (guint i = 0; i < wanted->len; i++) {
        const Wanted *file = &g_array_index(wanted, Wanted, i);
        if (file->package)
            advise(file, policy ? policy : (policy = ask_apt(wanted)), is_recording);
    }
}
