#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"
#include "ctl/ask.h"
#include "ctl/client.h"
#include "ctl/doctor_machine.h"
#include "ctl/doctor_package.h"
#include "ctl/rows.h"

enum { WIDTH = 100, CHECK_INDENT = 22, FINDING_INDENT = 8 };

static const Parameter doctor_options[] = {
    {"format", "table|json", "how to print the report", PARAMETER_TEXT, 0, false},
    {"limit", "N", "the most findings, or 0 for all (default: 10)", PARAMETER_INTEGER, 'n', false},
    {0},
};

/* Returns whether it is sampling. */
static bool check_status(json_t *checks, const json_t *status) {
    bool paused = g_str_equal(row_text(status, "state"), "paused");
    doctor_add_check(
        checks, "daemon", paused ? "sudo profctl resume" : NULL,
        "%s, at %" JSON_INTEGER_FORMAT " Hz with %s capture", row_text(status, "state"),
        json_integer_value(json_object_get(status, "frequency")), row_text(status, "capture"));
    if (*row_text(status, "capture_reason"))
        doctor_add_check(checks, "capture", "Stacks over 64K are cut until that is mended.",
                         "not BPF: %s", row_text(status, "capture_reason"));
    if (*row_text(status, "missing_capabilities"))
        doctor_add_check(checks, "privileges", "Start profd with them, as its systemd unit does.",
                         "profd lacks %s", row_text(status, "missing_capabilities"));
    const char *failure = row_text(json_object_get(status, "storage"), "error");
    if (*failure)
        doctor_add_check(checks, "history", "Make room on its disk; profd recovers by itself.",
                         "%s", failure);
    return !paused;
}

static int ask_for_findings(const Invocation *invocation, json_t **ret, GError **error) {
    const char *limit = invocation_get(invocation, "limit");
    const char *parameters[] = {"limit", limit ? limit : "", "pid",
                                invocation->n_arguments ? invocation->arguments[0] : "", NULL};
    g_autoptr(Answer) answer = NULL;
    int r = ask(invocation, NULL, "doctor", FORMAT_JSON, parameters, true, &answer, error);
    if (r < 0)
        return r;
    size_t size;
    const char *body = g_bytes_get_data(answer->body, &size);
    json_t *report = json_loadb(body, size, 0, NULL);
    if (!json_is_object(report)) {
        json_decref(report);
        return fail(error, EBADMSG, "the answer is not profd's");
    }
    *ret = report;
    return 0;
}

/* With no daemon to ask, a mistake would otherwise go unremarked. */
static int check_options(const Invocation *invocation, GError **error) {
    g_autoptr(Query) query = NULL;
    int r = query_new("doctor", &query, error);
    for (guint i = 0; r >= 0 && i < invocation->options->len; i++) {
        const GivenOption *option = &g_array_index(invocation->options, GivenOption, i);
        if (!g_str_equal(option->name, "format"))
            r = query_set(query, option->name, option->value, error);
    }
    if (r >= 0 && invocation->n_arguments > 0)
        r = query_set(query, "pid", invocation->arguments[0], error);
    return r < 0 ? r : query_prepare(query, clock_now(CLOCK_REALTIME), error);
}

/* From column `indent`, where the cursor already is. */
static void print_wrapped(int indent, const char *raw) {
    g_autofree char *text = text_printable(raw);
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    int column = indent;
    for (char **word = words; *word; word++) {
        if (word > words && column + 1 + (int)strlen(*word) > WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        else if (word > words)
            column += printf(" ");
        column += printf("%s", *word);
    }
    printf("\n");
}

static void print_checks(const json_t *checks) {
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        bool ok = json_is_true(json_object_get(check, "ok"));
        printf("%-6s%-*s", ok ? "ok" : "MEND", CHECK_INDENT - 6, row_text(check, "name"));
        print_wrapped(CHECK_INDENT, row_text(check, "text"));
        if (!ok) {
            printf("%*s", CHECK_INDENT, "");
            print_wrapped(CHECK_INDENT, row_text(check, "remedy"));
        }
    }
}

static double percent_of(const json_t *object, const char *key) {
    return 100 * json_number_value(json_object_get(object, key));
}

static void print_finding(const json_t *finding) {
    g_autoptr(GString) line = g_string_new("");
    g_string_printf(line, "%s: %s", row_text(finding, "kind"), row_text(finding, "subject"));
    if (percent_of(finding, "stack_share") > percent_of(finding, "share"))
        g_string_append_printf(line, " (in %.1f%% of stacks)", percent_of(finding, "stack_share"));
    g_autofree char *heading = text_printable(line->str);
    printf("\n%5.1f%%  %s\n%*s", percent_of(finding, "share"), heading, FINDING_INDENT, "");
    g_string_printf(line, "%s %s", row_text(finding, "cause"), row_text(finding, "remedy"));
    print_wrapped(FINDING_INDENT, line->str);
    g_autofree char *command = text_printable(row_text(finding, "command"));
    if (*command)
        printf("%*s$ %s\n", FINDING_INDENT, "", command);
}

static void print_findings(const Invocation *invocation, const json_t *report) {
    const json_t *findings = json_object_get(report, "findings");
    g_autofree char *window = rows_window(invocation, report);
    const json_t *coverage = json_object_get(report, "coverage");
    g_autofree char *summary =
        *row_text(report, "empty")
            ? g_strdup(row_text(report, "empty"))
            : g_strdup_printf("From %s, %.1f%% of samples are cut, %.1f%% unnamed and %.1f%% "
                              "lost.%s",
                              window, percent_of(coverage, "cut"), percent_of(coverage, "unnamed"),
                              percent_of(coverage, "lost"),
                              json_array_size(findings) ? "" : " There is nothing to mend.");
    print_wrapped(0, summary);
    for (size_t i = 0; i < json_array_size(findings); i++)
        print_finding(json_array_get(findings, i));
    json_int_t more = json_integer_value(json_object_get(report, "finding_count")) -
                      (json_int_t)json_array_size(findings);
    if (more > 0)
        printf("\n%" JSON_INTEGER_FORMAT " more; --limit 0 lists them all.\n", more);
}

static void print_report(const Invocation *invocation, const json_t *report, Format format) {
    if (format == FORMAT_JSON) {
        json_dumpf(report, stdout, JSON_COMPACT | JSON_REAL_PRECISION(6));
        printf("\n");
        return;
    }
    const json_t *checks = json_object_get(report, "checks");
    print_checks(checks);
    if (json_object_get(report, "findings")) {
        printf("%s", json_array_size(checks) ? "\n" : "");
        print_findings(invocation, report);
    }
}

/* The commands are the same for every source, but must be told of a file. */
static void point_commands_at(json_t *findings, const char *db) {
    g_autofree char *quoted = g_shell_quote(db);
    g_autofree char *printable = text_printable(quoted);
    for (size_t i = 0; i < json_array_size(findings); i++) {
        json_t *finding = json_array_get(findings, i);
        const char *command = row_text(finding, "command"), *verb = g_strrstr(command, "symbolize");
        if (verb)
            json_object_set_new(
                finding, "command",
                json_sprintf("%.*s--db %s %s", (int)(verb - command), command, printable, verb));
    }
}

static int run_doctor(const Invocation *invocation, GError **error) {
    int format = ask_format(invocation, FORMAT_TABLE, error);
    if (format < 0)
        return format;
    if (format != FORMAT_TABLE && format != FORMAT_JSON)
        return fail(error, EINVAL, "--format: doctor prints table or json");
    json_auto_t *checks = json_array();
    json_auto_t *status = NULL;
    g_autoptr(GError) absence = NULL;
    int reached = invocation->db || invocation->fleet
                      ? 0
                      : client_call_json(invocation, &(ClientRequest){.path = "/api/v1/status"},
                                         &status, invocation->host ? error : &absence);
    if (reached < 0 && invocation->host)
        return reached;
    bool samples = status && check_status(checks, status);
    if (reached < 0 && check_options(invocation, error) < 0)
        return -EINVAL;
    if (reached == -ECONNREFUSED)
        doctor_add_check(
            checks, "daemon",
            "Start it for a history. Without it, see what one process lacks with: sudo "
            "profctl snapshot PID -o one.db && profctl --db one.db doctor",
            "not running at %s", invocation->socket);
    else if (absence)
        doctor_add_check(checks, "daemon", "Use sudo, or join the group profd.", "%s",
                         absence->message);
    bool is_local = !invocation->db && !invocation->host && !invocation->fleet;
    bool healthy = !is_local || doctor_check_machine(checks, samples) || samples;

    json_auto_t *report = NULL;
    int r = reached >= 0 ? ask_for_findings(invocation, &report, error) : 0;
    if (r < 0)
        return r;
    report = report ? report : json_object();
    json_object_set(report, "checks", checks);
    if (!invocation->host && !invocation->fleet)
        doctor_name_packages(json_object_get(report, "findings"), invocation->db != NULL);
    if (invocation->db)
        point_commands_at(json_object_get(report, "findings"), invocation->db);
    print_report(invocation, report, format);
    return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}

const Command doctor_command = {
    .name = "doctor",
    .arguments = "[PID]",
    .summary = "check the machine, and explain cut stacks and missing names",
    .details = "Checks privileges, sysctls, kernel features and the PMU, with or without a running "
               "daemon. For a window or a process, it then ranks what was cut, unnamed or lost by "
               "its share of the samples, each with its cause and remedy. It exits with 1 only if "
               "nothing can be sampled.",
    .examples = "profctl doctor\n"
                "profctl doctor --since 1h --comm postgres\n"
                "profctl --db profile.db doctor\n",
    .section = SECTION_UPKEEP,
    .sources = SOURCE_ANY,
    .groups = {{"Window", query_window_parameters, false},
               {"Filters", query_filter_parameters, false},
               {"Output", doctor_options, false}},
    .max_arguments = 1,
    .run = run_doctor,
};
