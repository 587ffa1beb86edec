#include "daemon/control.h"

#include <inttypes.h>

#include "common/error.h"
#include "common/log.h"
#include "common/quantity.h"
#include "daemon/flushes.h"
#include "daemon/server_link.h"
#include "daemon/snapshots.h"
#include "daemon/status.h"

enum { REMEMBERED_CONTROLS = 10 };

void override_clear(Override *override) {
    sd_event_source_disable_unref(override->expiry);
    *override = (Override){0};
}

static void remember(Daemon *daemon, const char *command, const char *by) {
    log_info("%s, by %s", command, by);
    json_array_append_new(daemon->controls, json_pack("{s:I, s:s, s:s}", "time",
                                                      (json_int_t)clock_now(CLOCK_REALTIME),
                                                      "command", command, "by", by));
    if (json_array_size(daemon->controls) > REMEMBERED_CONTROLS)
        json_array_remove(daemon->controls, 0);
}

static int on_expiry(sd_event_source *source, uint64_t time, void *userdata) {
    Daemon *daemon = userdata;
    bool is_pause = source == daemon->pause.expiry;
    g_autoptr(GError) error = NULL;
    override_clear(is_pause ? &daemon->pause : &daemon->frequency);
    remember(daemon, is_pause ? "resume" : "back to the configured frequency", "its timer");
    if (daemon_apply(daemon, &error) < 0)
        log_error("%s", error->message);
    return 0;
}

static int change(Daemon *daemon, Override *override, int64_t value, int64_t duration,
                  GError **error) {
    int64_t before = override->value;
    override->value = value;
    int r = value == before && (daemon->pause.value || sampler_facts(daemon->sampler))
                ? 0
                : daemon_apply(daemon, error);
    if (r < 0) {
        override->value = before;
        return r;
    }
    override_clear(override);
    override->value = value;
    if (duration > 0) {
        override->until = clock_now(CLOCK_REALTIME) + duration;
        sd_event_add_time_relative(daemon->loop, &override->expiry, CLOCK_BOOTTIME,
                                   duration / MICROSECOND, 1, on_expiry, daemon);
    }
    return 0;
}

static const char *text_in(const json_t *request, const char *key) {
    const char *text = json_string_value(json_object_get(request, key));
    return text ? text : "";
}

static int set_frequency(Daemon *daemon, const json_t *request, int64_t duration, GError **error) {
    int64_t frequency, most = kernel_setting("perf_event_max_sample_rate", INT64_MAX);
    if (g_ascii_strcasecmp(text_in(request, "key"), "frequency") != 0)
        return fail(
            error, EINVAL,
            "'%s' cannot be set; only frequency can. Change other keys in profd.conf, then reload",
            text_in(request, "key"));
    if (parse_frequency(text_in(request, "value"), &frequency, error) < 0)
        return -EINVAL;
    if (frequency > most)
        return fail(error, EINVAL,
                    "%" PRId64 " Hz is above the kernel's limit of %" PRId64
                    " (kernel.perf_event_max_sample_rate)",
                    frequency, most);
    return change(daemon, &daemon->frequency, frequency, duration, error);
}

static int reload(Daemon *daemon, GError **error) {
    int r = daemon_reload(daemon, error);
    if (r < 0)
        g_prefix_error(error, "keeping the old configuration: ");
    else
        server_link_refresh(daemon);
    return r;
}

void control_reload_by_signal(Daemon *daemon) {
    g_autoptr(GError) error = NULL;
    if (reload(daemon, &error) < 0)
        log_error("%s", error->message);
    else
        remember(daemon, "reload", "SIGHUP");
}

static int run_change(Daemon *daemon, Caller caller, const json_t *request, GError **error) {
    const char *command = text_in(request, "command");
    int64_t duration = json_integer_value(json_object_get(request, "duration"));
    g_autoptr(GString) done = g_string_new(command);
    int r;
    if (g_str_equal(command, "pause")) {
        r = change(daemon, &daemon->pause, true, duration, error);
    } else if (g_str_equal(command, "resume")) {
        r = change(daemon, &daemon->pause, false, duration = 0, error);
    } else if (g_str_equal(command, "set")) {
        r = set_frequency(daemon, request, duration, error);
        g_string_append_printf(done, " frequency=%" PRId64, daemon->frequency.value);
    } else if (g_str_equal(command, "reload")) {
        r = reload(daemon, error);
        duration = 0;
    } else {
        r = fail(error, EINVAL, "there is no control command '%s'", command);
    }
    if (r < 0)
        return r;

    g_autofree char *length = format_duration(duration);
    g_autofree char *how_long =
        g_strconcat(duration > 0 ? " for " : "", duration > 0 ? length : "", NULL);
    remember(daemon, g_string_append(done, how_long)->str, text_in(request, "by"));
    const char *lead = g_str_equal(command, "reload") ? "Reloaded. " : "";
    json_t *message = daemon->pause.value
                          ? json_sprintf("%sPaused%s.", lead,
                                         g_str_equal(command, "pause") && duration > 0 ? how_long
                                         : daemon->pause.until                         ? ""
                                                               : " until 'profctl resume'")
                          : json_sprintf("%sSampling at %" PRId64 " Hz%s.", lead,
                                         daemon_frequency(daemon), how_long);
    daemon_answer(daemon, caller, json_pack("{s:o}", "message", message), -1);
    return 0;
}

void control_handle(Daemon *daemon, Caller caller, const json_t *request) {
    const char *command = text_in(request, "command");
    g_autoptr(GError) error = NULL;
    int r = 0;
    if (g_str_equal(command, "flush")) {
        flushes_request(daemon, caller);
    } else if (g_str_equal(command, "status")) {
        daemon_answer(daemon, caller, status_describe(daemon), -1);
    } else if (g_str_equal(command, "snapshot")) {
        r = snapshots_start(daemon, caller, request, &error);
    } else if (g_str_equal(command, "cancel")) {
        snapshots_cancel(daemon, json_integer_value(json_object_get(request, "request")));
        daemon_answer(daemon, caller, json_object(), -1);
    } else {
        r = run_change(daemon, caller, request, &error);
    }
    if (r < 0)
        daemon_refuse(daemon, caller, -r, error->message);
}
