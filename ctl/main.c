#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/log.h"
#include "ctl/help.h"
#include "ctl/options.h"
#include "ctl/query_commands.h"

static GPtrArray *list_commands(void) {
    GPtrArray *commands = g_ptr_array_new_with_free_func(g_free);
    for (const QueryCommand *const *query = query_commands; *query; query++) {
        Command *command = command_for_query(*query);
        if (command)
            g_ptr_array_add(commands, command);
    }
    for (const Command *const *command = ctl_commands; *command; command++)
        g_ptr_array_add(commands, g_memdup2(*command, sizeof(Command)));
    return commands;
}

static int find_command(const GPtrArray *commands, const char *name, const Command **ret,
                        GError **error) {
    const char *meant = NULL;
    for (unsigned i = 0; i < commands->len; i++) {
        const Command *command = commands->pdata[i];
        if (g_str_equal(command->name, name)) {
            *ret = command;
            return 0;
        }
        if (!meant && is_misspelling(name, command->name))
            meant = command->name;
    }
    if (meant)
        return fail(error, EINVAL, "unknown command '%s'; did you mean '%s'?", name, meant);
    return fail(error, EINVAL, "unknown command '%s'; see profctl --help", name);
}

static int run(int argc, char **argv, GError **error) {
    g_autoptr(GPtrArray) commands = list_commands();
    g_auto(Invocation) invocation = {0};
    int at = options_parse_globals(&invocation, argc, argv, error);
    if (at < 0)
        return at;
    bool help_word = at < argc && g_str_equal(argv[at], "help");
    at += help_word;

    int r = 0;
    if (at < argc && (r = find_command(commands, argv[at], &invocation.command, error)) == 0 &&
        !help_word)
        r = options_parse_command(&invocation, argc - at, argv + at, error);
    if (r < 0)
        return r;

    bool help = help_word || invocation_get(&invocation, "help");
    if (invocation_get(&invocation, "version"))
        puts("profctl " PACKAGE_VERSION);
    else if (help && invocation.command)
        help_print_command(invocation.command);
    else if (invocation.command)
        return invocation.command->run(&invocation, error);
    else if (help || argc == 1)
        help_print_overview(commands);
    else
        return fail(error, EINVAL, "no command is given; see profctl --help");
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    g_autoptr(GError) error = NULL;
    int r = run(argc, argv, &error);
    if (r >= 0 && fflush(stdout) != 0)
        r = fail_errno(&error, "cannot write the output");
    if (r >= 0)
        return r;
    log_error("%s", error ? error->message : g_strerror(-r));
    return r == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}
