#include "ctl/options.h"

#include <getopt.h>

#include "common/error.h"

#define DEFAULT_SOCKET RUNSTATEDIR "/profd/profd.sock"
enum { FIRST_LONG_OPTION = 256 };

const Parameter global_options[] = {
    {"socket", "PATH", "profd's socket (default: " DEFAULT_SOCKET ")", PARAMETER_TEXT, 0, false},
    {"host", "URL", "a profd on another machine, such as https://board:7763", PARAMETER_TEXT, 0,
     false},
    {"token-file", "FILE", "the token for --host", PARAMETER_TEXT, 0, false},
    {"db", "FILE", "a recording, a backup or an import, with no profd", PARAMETER_TEXT, 0, false},
    {"fleet", "URL", "many hosts' histories, in ClickHouse", PARAMETER_TEXT, 0, false},
    {"fleet-credentials", "FILE", "USER:PASSWORD for --fleet", PARAMETER_TEXT, 0, false},
    {"fleet-ca", "FILE", "PEM certificates to trust for --fleet", PARAMETER_TEXT, 0, false},
    {"help", NULL, "show this help", PARAMETER_FLAG, 'h', false},
    {"version", NULL, "show the version", PARAMETER_FLAG, 0, false},
    {0},
};

const Parameter output_options[] = {
    {"format", "FORMAT", "table, json, csv, folded, pprof, svg, html or speedscope", PARAMETER_TEXT,
     0, false},
    {"output", "FILE", "write to FILE, whose extension picks the format", PARAMETER_TEXT, 'o',
     false},
    {0},
};

const char *invocation_get(const Invocation *invocation, const char *name) {
    for (unsigned i = 0; invocation->options && i < invocation->options->len; i++) {
        const GivenOption *option = &g_array_index(invocation->options, GivenOption, i);
        if (g_str_equal(option->name, name))
            return option->value;
    }
    return NULL;
}

char **invocation_get_all(const Invocation *invocation, const char *name) {
    g_autoptr(GStrvBuilder) values = g_strv_builder_new();
    for (unsigned i = 0; i < invocation->options->len; i++) {
        const GivenOption *option = &g_array_index(invocation->options, GivenOption, i);
        if (g_str_equal(option->name, name))
            g_strv_builder_add(values, option->value);
    }
    return g_strv_builder_end(values);
}

static void given_option_clear(void *option) {
    g_free(((GivenOption *)option)->name);
}

void invocation_clear(Invocation *invocation) {
    g_clear_pointer(&invocation->options, g_array_unref);
}

bool is_misspelling(const char *typed, const char *name) {
    size_t n_typed = strlen(typed), n_name = strlen(name), head = 0, tail = 0;
    size_t shorter = MIN(n_typed, n_name);
    while (head < shorter && g_ascii_tolower(typed[head]) == name[head])
        head++;
    while (head + tail < shorter && typed[n_typed - 1 - tail] == name[n_name - 1 - tail])
        tail++;
    size_t differing = MAX(n_typed, n_name) - head - tail;
    bool swapped = differing == 2 && n_typed == n_name && typed[head] == name[head + 1] &&
                   typed[head + 1] == name[head];
    return differing <= 1 || swapped || (head == shorter && head >= 3);
}

/* What getopt_long() needs, and the parameter behind each of its entries. */
typedef struct {
    GArray *longs;
    GString *shorts;
    GPtrArray *parameters, *names;
} Grammar;

static void grammar_clear(Grammar *grammar) {
    g_array_unref(grammar->longs);
    g_string_free(grammar->shorts, TRUE);
    g_ptr_array_unref(grammar->parameters);
    g_ptr_array_unref(grammar->names);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Grammar, grammar_clear)

static void grammar_add(Grammar *grammar, const Parameter *parameters, bool as_baseline) {
    for (const Parameter *parameter = parameters; parameter->name; parameter++) {
        char *name = g_strconcat(as_baseline ? "base-" : "", parameter->name, NULL);
        bool has_letter = parameter->letter && !as_baseline;
        struct option entry = {
            .name = name,
            .has_arg = parameter->argument ? required_argument : no_argument,
            .val = has_letter ? parameter->letter : FIRST_LONG_OPTION + (int)grammar->longs->len,
        };
        g_array_append_val(grammar->longs, entry);
        g_ptr_array_add(grammar->parameters, (void *)parameter);
        g_ptr_array_add(grammar->names, name);
        if (has_letter)
            g_string_append_printf(grammar->shorts, "%c%s", parameter->letter,
                                   parameter->argument ? ":" : "");
    }
}

static int grammar_find(const Grammar *grammar, int value) {
    for (unsigned i = 0; i < grammar->longs->len; i++)
        if (g_array_index(grammar->longs, struct option, i).val == value)
            return (int)i;
    return -1;
}

static int unknown_option(const Grammar *grammar, const Command *command, const char *word,
                          GError **error) {
    g_autofree char *typed =
        optopt ? g_strdup_printf("-%c", optopt) : g_strndup(word, strcspn(word, "="));
    for (unsigned i = 0; !optopt && i < grammar->names->len; i++)
        if (is_misspelling(typed + 2, grammar->names->pdata[i]))
            return fail(error, EINVAL, "unknown option %s; did you mean --%s?", typed,
                        (char *)grammar->names->pdata[i]);
    if (command && command->section == SECTION_ON_DEMAND &&
        (g_str_equal(typed, "-g") || g_str_equal(typed, "--call-graph")))
        return fail(error, EINVAL, "unknown option %s; samples always have whole stacks", typed);
    if (!command)
        return fail(error, EINVAL, "unknown option %s before the command; see profctl --help",
                    typed);
    return fail(error, EINVAL, "unknown option %s; see profctl %s --help", typed, command->name);
}

static const char **source_field(Invocation *invocation, const char *name) {
    return g_str_equal(name, "socket")              ? &invocation->socket
           : g_str_equal(name, "host")              ? &invocation->host
           : g_str_equal(name, "token-file")        ? &invocation->token_file
           : g_str_equal(name, "db")                ? &invocation->db
           : g_str_equal(name, "fleet")             ? &invocation->fleet
           : g_str_equal(name, "fleet-credentials") ? &invocation->fleet_credentials
           : g_str_equal(name, "fleet-ca")          ? &invocation->fleet_ca
                                                    : NULL;
}

static int take_option(Invocation *invocation, const Parameter *parameter, const char *name,
                       GError **error) {
    const char **field = source_field(invocation, name);
    /* An unset shell variable must not widen a filter or change the source unnoticed. */
    if (optarg && !*optarg)
        return fail(error, EINVAL, "--%s is empty", name);
    if (parameter->argument && !parameter->repeatable &&
        (field ? *field : invocation_get(invocation, name)))
        return fail(error, EINVAL, "--%s is given twice", name);
    if (field) {
        *field = optarg;
        return 0;
    }
    GivenOption given = {g_strdup(name), parameter->argument ? optarg : "true"};
    g_array_append_val(invocation->options, given);
    return 0;
}

/* Returns the index of the first argument. */
static int parse(Invocation *invocation, int argc, char **argv, GError **error) {
    const Command *command = invocation->command;
    g_auto(Grammar) grammar = {
        .longs = g_array_new(TRUE, FALSE, sizeof(struct option)),
        .shorts = g_string_new(!command || command->runs_program ? "+:" : ":"),
        .parameters = g_ptr_array_new(),
        .names = g_ptr_array_new_with_free_func(g_free),
    };
    grammar_add(&grammar, global_options, false);
    for (const ParameterGroup *group = command ? command->groups : NULL; group && group->title;
         group++)
        grammar_add(&grammar, group->parameters, group->as_baseline);

    optind = 0;
    for (;;) {
        optarg = NULL;
        int value = getopt_long(argc, argv, grammar.shorts->str, (void *)grammar.longs->data, NULL);
        if (value == -1)
            return optind;
        int index = grammar_find(&grammar, value == ':' || value == '?' ? optopt : value);
        if (index < 0)
            return unknown_option(&grammar, command, argv[optind - 1], error);
        const Parameter *parameter = grammar.parameters->pdata[index];
        const char *name = grammar.names->pdata[index];
        if (value == ':')
            return fail(error, EINVAL, "--%s needs a value: %s", name, parameter->argument);
        if (value == '?')
            return fail(error, EINVAL, "--%s takes no value", name);
        int r = take_option(invocation, parameter, name, error);
        if (r < 0)
            return r;
    }
}

int options_parse_globals(Invocation *invocation, int argc, char **argv, GError **error) {
    invocation->options = g_array_new(FALSE, FALSE, sizeof(GivenOption));
    g_array_set_clear_func(invocation->options, given_option_clear);
    return parse(invocation, argc, argv, error);
}

static int unexpected_argument(const Invocation *invocation, GError **error) {
    const Command *command = invocation->command;
    const char *word = invocation->arguments[command->max_arguments];
    if (command->sources & SOURCE_DB && !invocation->db &&
        g_file_test(word, G_FILE_TEST_IS_REGULAR))
        return fail(error, EINVAL,
                    "unexpected argument '%s'; to read that file, put --db before it", word);
    return fail(error, EINVAL, "unexpected argument '%s'; see profctl %s --help", word,
                command->name);
}

int options_parse_command(Invocation *invocation, int argc, char **argv, GError **error) {
    const Command *command = invocation->command;
    int first = parse(invocation, argc, argv, error);
    if (first < 0)
        return first;
    invocation->arguments = argv + first;
    invocation->n_arguments = argc - first;
    if (invocation_get(invocation, "help") || invocation_get(invocation, "version"))
        return 0;

    if (invocation->n_arguments < command->min_arguments)
        return fail(error, EINVAL, "%s needs %s; see profctl %s --help", command->name,
                    command->arguments, command->name);
    if (!command->runs_program && invocation->n_arguments > command->max_arguments)
        return unexpected_argument(invocation, error);
    if (!!invocation->socket + !!invocation->host + !!invocation->db + !!invocation->fleet > 1)
        return fail(error, EINVAL, "give only one of --socket, --host, --db and --fleet");
    if ((invocation->fleet_credentials || invocation->fleet_ca) && !invocation->fleet)
        return fail(error, EINVAL, "--fleet-credentials and --fleet-ca are for --fleet");
    if (invocation->fleet && !(command->sources & SOURCE_FLEET))
        return fail(error, EINVAL, "%s is for one host, and does not take --fleet", command->name);
    if (invocation->token_file && !invocation->host)
        return fail(error, EINVAL, "--token-file is for --host");
    if (!invocation->socket)
        invocation->socket = DEFAULT_SOCKET;
    return 0;
}
