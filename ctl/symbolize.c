#include <unistd.h>

#include "common/error.h"
#include "common/helper.h"
#include "ctl/client.h"

static const Parameter symbolize_options[] = {
    {"symbols", "DIR", "unstripped programs, debug files and kernel modules; or one such file",
     PARAMETER_TEXT, 0, true},
    {"vmlinux", "FILE", "the profiled kernel, with its symbols", PARAMETER_TEXT, 0, false},
    {"debuginfod", "URLS", "servers to ask, in place of those in profd.conf", PARAMETER_TEXT, 0,
     false},
    {0},
};

static int find_history(const Invocation *invocation, char **ret, GError **error) {
    json_auto_t *status = NULL;
    g_autoptr(GError) failure = NULL;
    int r =
        client_call_json(invocation, &(ClientRequest){.path = "/api/v1/status"}, &status, &failure);
    const char *path =
        json_string_value(json_object_get(json_object_get(status, "storage"), "path"));
    if (r < 0 || !path)
        return fail(error, r < 0 ? -r : ENOENT, "give the history or recording with --db: %s",
                    r < 0 ? failure->message : "profd has stored nothing yet");
    *ret = g_strdup(path);
    return 0;
}

static int run_symbolize(const Invocation *invocation, GError **error) {
    if (invocation->host)
        return fail(error, EINVAL,
                    "symbolize changes a file, so it cannot take --host; run it on that machine, "
                    "or on a copy from `profctl backup`");
    g_autofree char *db = g_strdup(invocation->db);
    int r = db ? 0 : find_history(invocation, &db, error);
    if (r < 0)
        return r;
    g_autofree char *program = helper_path("profd-symbolize");
    const char *fixed[] = {"profctl", db, invocation_get(invocation, "debuginfod"),
                           invocation_get(invocation, "vmlinux")};
    g_autoptr(GStrvBuilder) command = g_strv_builder_new();
    for (size_t i = 0; i < G_N_ELEMENTS(fixed); i++)
        g_strv_builder_add(command, fixed[i] ? fixed[i] : "");
    g_auto(GStrv) directories = invocation_get_all(invocation, "symbols");
    for (char **directory = directories; directory && *directory; directory++)
        g_strv_builder_add(command, *directory);
    g_auto(GStrv) arguments = g_strv_builder_end(command);
    execv(program, arguments);
    return fail_errno(error, "cannot start %s", program);
}

const Command symbolize_command = {
    .name = "symbolize",
    .summary = "improve the names in a history or recording, from debug files",
    .details =
        "Looks for each profiled file's build ID among the files given, in this machine's "
        "debug directory, and on debuginfod servers if any are set. The profile may come "
        "from another machine or architecture. A file with the right name but another build "
        "ID is refused, and listed with both IDs. Only names change, and never for the worse.",
    .examples = "profctl --db profile.db symbolize --symbols build/\n"
                "profctl --db board.db symbolize --symbols sysroot/ --vmlinux linux/vmlinux\n"
                "sudo profctl symbolize --symbols /srv/debug\n",
    .section = SECTION_UPKEEP,
    .sources = SOURCE_SOCKET | SOURCE_DB,
    .groups = {{"Sources of names", symbolize_options, false}},
    .run = run_symbolize,
};
