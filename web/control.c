/* The sampler's state, and the commands that change it. */
#include <pwd.h>
#include <sys/socket.h>

#include "common/quantity.h"
#include "web/routes.h"
#include "web/sampler.h"
#include "web/tcp.h"

/* A chunk is committed every ten seconds, even while nothing runs. */
static bool history_has_stalled(const json_t *status) {
    const json_t *controls = json_object_get(status, "controls");
    const json_t *tiers = json_object_get(json_object_get(status, "storage"), "tiers");
    const json_t *signs_of_life[] = {
        json_object_get(status, "started"), json_object_get(json_array_get(tiers, 0), "end"),
        json_object_get(json_array_get(controls, json_array_size(controls) - 1), "time")};
    for (size_t i = 0; i < G_N_ELEMENTS(signs_of_life); i++)
        if (json_integer_value(signs_of_life[i]) > clock_now(CLOCK_REALTIME) - MINUTE)
            return false;
    return true;
}

/* Anyone may ask, so the words are general. */
static const char *ailment(const json_t *status) {
    const json_t *storage = json_object_get(status, "storage");
    if (json_object_get(status, "error"))
        return "the sampler does not answer";
    if (g_strcmp0(json_string_value(json_object_get(status, "state")), "sampling") != 0)
        return "sampling is paused";
    if (json_integer_value(json_object_get(status, "cpus")) == 0)
        return "no CPU is being sampled";
    if (json_object_get(storage, "error") ||
        json_integer_value(json_object_get(storage, "backlog")))
        return "the history cannot be written";
    return history_has_stalled(status) ? "nothing has been stored for a minute" : NULL;
}

static void reply_health(Request *request, json_t *status, int fd) {
    const char *problem = status ? ailment(status) : NULL;
    if (problem)
        reply_error(request, 503, "%s; see 'profctl status'", problem);
    else
        reply_bytes(request, 200, "text/plain; charset=utf-8", "ok\n", 3);
}

void serve_health(Request *request) {
    if (request->server->sampler)
        sampler_status(request, SECOND, reply_health);
    else
        reply_health(request, NULL, -1);
}

static void reply_status(Request *request, json_t *answer, int fd) {
    if (reply_if_refused(request, answer))
        return;
    json_t *status = json_copy(answer);
    json_object_set_new(status, "host", json_string(g_get_host_name()));
    json_object_set_new(status, "http", tcp_describe(request->server->tcp));
    reply_json(request, status);
}

void serve_status(Request *request) {
    if (!request_has_no_more_arguments(request))
        return;
    if (request->server->sampler) {
        sampler_status(request, 0, reply_status);
        return;
    }
    g_autofree char *name = g_filename_display_basename(request->server->db);
    json_auto_t *status =
        json_pack("{ss ss ss}", "version", PACKAGE_VERSION, "state", "file", "file", name);
    reply_status(request, status, -1);
}

static json_t *peer_name(const Request *request) {
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (getsockopt(request_socket(request), SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return json_string("an unknown user");
    const struct passwd *account = getpwuid(peer.uid);
    json_t *name = account ? json_string(account->pw_name) : NULL;
    return name ? name : json_sprintf("uid %u", (unsigned)peer.uid);
}

static void reply_control(Request *request, json_t *answer, int fd) {
    sampler_forget_status(request->server->sampler);
    if (!reply_if_refused(request, answer))
        reply_json(request, json_incref(answer));
}

static bool take_required(Request *request, const char *name, json_t *question) {
    g_autofree char *value = request_take(request, name);
    if (value)
        json_object_set_new(question, name, json_string(value));
    else
        reply_bad_parameter(request, name, "this parameter is needed");
    return value != NULL;
}

void serve_control(Request *request) {
    const char *command = request->path + strlen(API_PREFIX);
    json_auto_t *question = json_pack("{ss so}", "command", command, "by", peer_name(request));
    bool is_set = g_str_equal(command, "set");
    if (is_set &&
        !(take_required(request, "key", question) && take_required(request, "value", question)))
        return;
    int64_t duration = -1;
    if ((is_set || g_str_equal(command, "pause")) &&
        !request_take_number(request, "duration", parse_duration, &duration))
        return;
    if (duration == 0) {
        reply_bad_parameter(request, "duration", "it must be more than zero");
        return;
    }
    if (duration > 0)
        json_object_set_new(question, "duration", json_integer(duration));
    if (request_has_no_more_arguments(request))
        sampler_ask(request->server->sampler, json_incref(question), SAMPLER_PATIENCE,
                    reply_control, request);
}
