/* pause, resume, set and reload. */
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/quantity.h"
#include "common/text.h"
#include "ctl/client.h"

static int run_control(const Invocation *invocation, GError **error) {
    const char *parameters[7] = {0}, **next = parameters;
    const char *duration = invocation_get(invocation, "duration");
    int64_t length;
    if (duration && parse_duration(duration, &length, error) < 0) {
        g_prefix_error(error, "--duration: ");
        return -EINVAL;
    }
    if (duration) {
        *next++ = "duration";
        *next++ = duration;
    }
    g_auto(GStrv) setting = NULL;
    if (invocation->n_arguments > 0) {
        setting = g_strsplit(invocation->arguments[0], "=", 2);
        if (!setting[0] || !setting[1] || !*g_strstrip(setting[0]) || !*g_strstrip(setting[1]))
            return fail(error, EINVAL, "'%s' is not KEY=VALUE, such as frequency=99",
                        invocation->arguments[0]);
        *next++ = "key";
        *next++ = setting[0];
        *next++ = "value";
        *next++ = setting[1];
    }

    g_autofree char *path = g_strconcat("/api/v1/", invocation->command->name, NULL);
    ClientRequest request = {
        .path = path, .parameters = parameters, .post = true, .timeout = MINUTE};
    json_auto_t *reply = NULL;
    int r = client_call_json(invocation, &request, &reply, error);
    if (r < 0)
        return r;
    g_autofree char *message =
        text_printable(json_string_value(json_object_get(reply, "message")) ?: "Done.");
    puts(message);
    return 0;
}

static const Parameter timed_options[] = {
    {"duration", "DUR", "undo it after this long, such as 10m", PARAMETER_DURATION, 0, false},
    {0},
};

const Command pause_command = {
    .name = "pause",
    .summary = "stop sampling; the history can still be asked",
    .examples = "profctl pause\nprofctl pause --duration 10m\n",
    .section = SECTION_CONTROL,
    .sources = SOURCE_SOCKET,
    .groups = {{"Options", timed_options, false}},
    .run = run_control,
};

const Command resume_command = {
    .name = "resume",
    .summary = "start sampling again after a pause",
    .examples = "profctl resume\n",
    .section = SECTION_CONTROL,
    .sources = SOURCE_SOCKET,
    .run = run_control,
};

const Command set_command = {
    .name = "set",
    .arguments = "KEY=VALUE",
    .summary = "change the running profd's frequency",
    .details = "The change is not saved. For that, and for other settings, edit profd.conf and run "
               "'profctl reload'.",
    .examples = "profctl set frequency=99\nprofctl set frequency=999 --duration 5m\n",
    .section = SECTION_CONTROL,
    .sources = SOURCE_SOCKET,
    .groups = {{"Options", timed_options, false}},
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run_control,
};

const Command reload_command = {
    .name = "reload",
    .summary = "make profd read its configuration file again",
    .examples = "profctl reload\n",
    .section = SECTION_CONTROL,
    .sources = SOURCE_SOCKET,
    .run = run_control,
};
