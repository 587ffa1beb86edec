#include "ctl/help.h"

#include <stdio.h>

#include "ctl/options.h"

enum { HELP_COLUMN = 26, HELP_WIDTH = 100 };

/* Continues a line that has reached `column`; the text keeps to the right of `margin`. */
static void print_wrapped(int column, int margin, const char *text) {
    g_auto(GStrv) words = g_strsplit(text, " ", 0);
    for (char **word = words; *word; word++) {
        bool too_far = word == words ? column > 0 && column >= margin
                                     : column + 1 + (int)strlen(*word) > HELP_WIDTH;
        if (too_far) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%s", MAX(margin - column, column > 0), "", *word);
    }
    putchar('\n');
}

static void print_entry(const char *term, const char *text) {
    print_wrapped(printf("  %s", term), HELP_COLUMN, text);
}

static void print_details(const char *details) {
    g_autofree char *text = g_strchomp(g_strdup(details));
    g_auto(GStrv) lines = g_strsplit(text, "\n", 0);
    putchar('\n');
    for (char **line = lines; *line; line++)
        print_wrapped(0, 0, *line);
}

static void print_parameter(const Parameter *parameter) {
    g_autoptr(GString) term = g_string_new(NULL);
    if (parameter->letter)
        g_string_append_printf(term, "-%c, ", parameter->letter);
    g_string_append_printf(term, "--%s", parameter->name);
    if (parameter->argument)
        g_string_append_printf(term, " %s", parameter->argument);
    print_entry(term->str, parameter->help);
}

static void print_parameters(const Parameter *parameters) {
    for (const Parameter *parameter = parameters; parameter->name; parameter++)
        print_parameter(parameter);
}

static void print_sources(unsigned sources) {
    if (sources)
        printf("\nSource:\n");
    for (const Parameter *option = global_options; option->argument; option++) {
        unsigned source = g_str_equal(option->name, "socket")       ? SOURCE_SOCKET
                          : g_str_equal(option->name, "db")         ? SOURCE_DB
                          : g_str_has_prefix(option->name, "fleet") ? SOURCE_FLEET
                                                                    : SOURCE_HOST;
        if (sources & source)
            print_parameter(option);
    }
}

static void print_baseline(const Parameter *parameters) {
    g_autoptr(GString) names = g_string_new(NULL);
    for (const Parameter *parameter = parameters; parameter->name; parameter++)
        g_string_append_printf(names, "%s--base-%s", names->len ? " " : "", parameter->name);
    print_entry("the same, prefixed:", names->str);
}

static void print_examples(const char *examples) {
    printf("\nExamples:\n");
    g_auto(GStrv) lines = g_strsplit(examples, "\n", 0);
    for (char **line = lines; *line; line++)
        if (**line)
            printf("  %s\n", *line);
}

void help_print_overview(const GPtrArray *commands) {
    static const char *const titles[N_SECTIONS] = {"History", "On demand", "Control", "Upkeep"};
    printf("Usage: profctl [--socket PATH | --host URL | --db FILE | --fleet URL] COMMAND "
           "[OPTION...]\n\n"
           "Ask profd what used the CPU, now or in the past, or profile a program on demand.\n");
    for (CommandSection section = 0; section < N_SECTIONS; section++) {
        printf("\n%s:\n", titles[section]);
        for (unsigned i = 0; i < commands->len; i++) {
            const Command *command = commands->pdata[i];
            if (command->section == section)
                printf("  %-11s%c%s\n", command->name, g_ascii_toupper(command->summary[0]),
                       command->summary + 1);
        }
    }
    printf("\nOptions:\n");
    print_parameters(global_options);
    print_examples("profctl top --since 1m\n"
                   "profctl top --at 14:00\n"
                   "profctl flame --since 10m --comm postgres -o cpu.svg\n"
                   "profctl diff --at 14:00\n"
                   "profctl snapshot 1234 --duration 5s\n");
    printf("\n'profctl COMMAND --help' shows a command's options and examples.\n");
}

void help_print_command(const Command *command) {
    printf("Usage: profctl %s [OPTION...]%s%s\n\n%c%s.\n", command->name,
           command->arguments ? " " : "", command->arguments ?: "",
           g_ascii_toupper(command->summary[0]), command->summary + 1);
    if (command->details)
        print_details(command->details);
    const char *title = "";
    for (const ParameterGroup *group = command->groups; group->title; group++) {
        if (!g_str_equal(title, group->title))
            printf("\n%s:\n", title = group->title);
        if (group->as_baseline)
            print_baseline(group->parameters);
        else
            print_parameters(group->parameters);
    }
    print_sources(command->sources);
    if (command->examples)
        print_examples(command->examples);
}
