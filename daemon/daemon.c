#include "daemon/daemon.h"

#include <inttypes.h>
#include <signal.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"
#include "common/messages.h"
#include "daemon/control.h"
#include "daemon/flushes.h"
#include "daemon/hotplug.h"
#include "daemon/process/cgroup.h"
#include "daemon/push_link.h"
#include "daemon/server_link.h"
#include "daemon/snapshots.h"
#include "daemon/state_dir.h"

enum {
    USUAL_CPU_BUDGET = CONFIG_PERCENT / 2,
    USUAL_MEMORY = 48 << 20, /* Beside the rings. */
    USUAL_MEMORY_PER_CPU = 96 << 10,
};

static void make_absolute(char **path) {
    g_autofree char *given = *path;
    *path = given ? g_canonicalize_filename(given, NULL) : NULL;
}

int config_source_load(const ConfigSource *source, Config **ret, GError **error) {
    g_autoptr(Config) config = config_new();
    int r = config_load(config, source->path, error);
    for (char **flag = source->flags; r >= 0 && *flag; flag += 2)
        if ((r = config_set(config, flag[0], flag[1], error)) < 0)
            g_prefix_error(error, "--");
    if (r < 0)
        return r;
    make_absolute(&config->state_dir);
    make_absolute(&config->cgroup);
    *ret = g_steal_pointer(&config);
    return 0;
}

static void target_clear(Target *target) {
    g_clear_pointer(&target->events, g_ptr_array_unref);
    fd_clear(&target->cgroup_fd);
}

static int add_event(GPtrArray *events, const char *name, GError **error) {
    g_autoptr(Event) event = NULL;
    if (event_parse(name, &event, NULL) < 0 ||
        !g_strv_contains((const char *[]){"cpu-clock", "off-cpu", "wall", "page-faults", NULL},
                         event->name))
        return fail(error, EINVAL, "events: '%s' is not off-cpu, wall or page-faults", name);
    for (unsigned i = 0; i < events->len; i++)
        if (g_str_equal(((Event *)g_ptr_array_index(events, i))->name, event->name))
            return 0;
    g_ptr_array_add(events, g_steal_pointer(&event));
    return 0;
}

static int target_open(const Config *config, Target *target, GError **error) {
    g_autofree char *list = g_strconcat("cpu-clock,", config->events, NULL);
    g_auto(GStrv) names = g_strsplit_set(list, ", ", -1);
    target->events = g_ptr_array_new_with_free_func((GDestroyNotify)event_free);
    for (char **name = names; *name; name++)
        if (**name && add_event(target->events, *name, error) < 0)
            return -EINVAL;
    if (config->cgroup && (target->cgroup_fd = cgroup_open(config->cgroup, error)) < 0)
        return target->cgroup_fd;
    return 0;
}

static bool is_frequency_chosen(const Daemon *daemon) {
    return daemon->frequency.value || daemon->config->frequency != CONFIG_AUTO;
}

int64_t daemon_frequency(const Daemon *daemon) {
    return is_frequency_chosen(daemon) ? daemon->frequency.value ?: daemon->config->frequency
                                       : CONFIG_USUAL_FREQUENCY;
}

/* A frequency that was chosen is held steady, unless a CPU budget was chosen too. */
static BudgetSettings choose_budgets(const Daemon *daemon, const CaptureFacts *facts) {
    const Config *config = daemon->config;
    int64_t cpu = config->cpu_budget != CONFIG_AUTO ? config->cpu_budget
                  : is_frequency_chosen(daemon)     ? CONFIG_OFF
                                                    : USUAL_CPU_BUDGET;
    return (BudgetSettings){.rate = {daemon_frequency(daemon), !is_frequency_chosen(daemon),
                                     (double)cpu * facts->n_cpus / (100.0 * CONFIG_PERCENT)},
                            .memory = config->memory_budget != CONFIG_AUTO
                                          ? config->memory_budget
                                          : USUAL_MEMORY +
                                                (int64_t)facts->n_cpus * USUAL_MEMORY_PER_CPU +
                                                (int64_t)facts->ring_bytes,
                            .cgroup_fd = daemon->target.cgroup_fd};
}

int daemon_apply(Daemon *daemon, GError **error) {
    const Config *config = daemon->config;
    __attribute__((cleanup(target_clear))) Target target = {NULL, -1};
    int r = target_open(config, &target, error);
    if (r < 0)
        return r;
    CaptureSettings settings = {.mode = config->capture,
                                .frequency = daemon_frequency(daemon),
                                .stack_size = config->stack_size,
                                .most_ring_bytes = MAX(config->memory_budget, 0) / 2,
                                .events = target.events,
                                .cgroup_fd = target.cgroup_fd};
    if (daemon->pause.value) {
        sampler_stop(daemon->sampler);
        sd_notify(0, "STATUS=Paused");
        return 0;
    }
    if ((r = sampler_start(daemon->sampler, &settings, error)) < 0)
        return r;
    Target previous = daemon->target;
    daemon->target = target;
    target = previous;
    const CaptureFacts *facts = sampler_facts(daemon->sampler);
    daemon->uses_bpf = facts->is_bpf;
    BudgetSettings budgets = choose_budgets(daemon, facts);
    sampler_set_budgets(daemon->sampler, &budgets);
    g_autofree char *line = g_strdup_printf(
        "sampling %s on %u CPUs at %" PRId64 " Hz with %s%s", config->cgroup ?: "every process",
        facts->n_cpus, settings.frequency, facts->is_bpf ? "BPF capture" : "plain perf capture: ",
        facts->is_bpf ? "" : facts->why_not_bpf);
    log_info("%s", line);
    sd_notifyf(0, "STATUS=%s", line);
    return 0;
}

static int check_fixed(const char *key, const char *old, const char *new, GError **error) {
    return g_strcmp0(old, new) == 0
               ? 0
               : fail(error, EINVAL, "%s can change only when profd is restarted", key);
}

int daemon_reload(Daemon *daemon, GError **error) {
    const Config *old = daemon->config;
    Config *config;
    int r = config_source_load(&daemon->source, &config, error);
    if (r < 0)
        return r;
    int64_t frequency = daemon->frequency.value;
    daemon->config = config;
    daemon->frequency.value = 0;
    if ((r = check_fixed("state-dir", old->state_dir, config->state_dir, error)) < 0 ||
        (r = check_fixed("socket", old->socket, config->socket, error)) < 0 ||
        (r = check_fixed("pod-log-dir", old->pod_log_dir, config->pod_log_dir, error)) < 0 ||
        (r = push_link_check(daemon, error)) < 0 || (r = server_link_check(daemon, error)) < 0 ||
        (r = daemon_apply(daemon, error)) < 0) {
        daemon->config = old;
        daemon->frequency.value = frequency;
        config_free(config);
        return r;
    }
    override_clear(&daemon->frequency);
    config_free((Config *)old);
    supervised_configure(keeper_link_process(sampler_keeper(daemon->sampler)));
    push_link_refresh(daemon);
    return 0;
}

void daemon_answer(Daemon *daemon, Caller caller, json_t *answer, int fd) {
    if (caller.incarnation == daemon->server_incarnation && daemon->server.is_ready) {
        channel_send_json(daemon->server.helper.channel, MESSAGE_CONTROL, caller.id, answer, fd);
        return;
    }
    json_decref(answer);
    fd_clear(&fd);
}

void daemon_refuse(Daemon *daemon, Caller caller, int code, const char *line) {
    g_autofree char *text = g_utf8_make_valid(line, -1);
    daemon_answer(daemon, caller, json_pack("{s:s, s:i}", "error", text, "errno", code), -1);
}

static int on_signal(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
    Daemon *daemon = userdata;
    if (info->ssi_signo == SIGHUP)
        control_reload_by_signal(daemon);
    else
        daemon->must_stop = true;
    return 0;
}

static void on_cpus_changed(void *userdata) {
    g_autoptr(GError) error = NULL;
    if (daemon_apply(userdata, &error) < 0)
        log_error("cannot follow a change of CPUs: %s", error->message);
}

static int start(Daemon *daemon, GError **error) {
    const Config *config = daemon->config;
    g_autofree char *missing = missing_capabilities();
    if (missing && geteuid() != 0 && strstr(missing, "CAP_SYS_PTRACE"))
        return fail(error, EPERM,
                    "sampling other processes needs root: run it with sudo, or "
                    "profile one program of your own with 'profctl record'");
    daemon->accounts = accounts_find(config->state_dir);
    daemon->db = g_build_filename(config->state_dir, "profd.db", NULL);
    int r;
    if ((r = daemon->state_fd = state_dir_open(config->state_dir, &daemon->accounts, error)) < 0 ||
        (r = server_link_check(daemon, error)) < 0 || (r = push_link_check(daemon, error)) < 0 ||
        (r = daemon->socket_fd = listen_on_socket(config->socket, &daemon->accounts, error)) < 0)
        return r;
    limit_own_privileges();
    SamplerSettings settings = {daemon->loop,     &daemon->config,      daemon->db, false,
                                daemon->accounts, flushes_on_committed, daemon};
    if ((r = sampler_new(&settings, &daemon->sampler, error)) < 0 ||
        (r = supervised_await_ready(keeper_link_process(sampler_keeper(daemon->sampler)), error)) <
            0 ||
        (r = server_link_start(daemon, error)) < 0 || (r = push_link_start(daemon, error)) < 0 ||
        (r = daemon_apply(daemon, error)) < 0)
        return r;
    if (missing)
        log_warning("stacks will be cut or unnamed: profd lacks %s", missing);
    return 0;
}

static int serve(Daemon *daemon, GError **error) {
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        sd_event_add_signal(daemon->loop, NULL, signals[i], on_signal, daemon);
    sd_event_set_watchdog(daemon->loop, true);
    Hotplug *hotplug = hotplug_watch(daemon->loop, on_cpus_changed, daemon);
    sd_notify(0, "READY=1");
    int r = 0;
    while (!daemon->must_stop && r >= 0)
        r = sd_event_run(daemon->loop, UINT64_MAX);
    sd_notify(0, "STOPPING=1");
    hotplug_free(hotplug);
    return r < 0 ? fail(error, -r, "the event loop failed: %s", g_strerror(-r)) : 0;
}

int daemon_run(const ConfigSource *source, GError **error) {
    Config *config;
    int r = config_source_load(source, &config, error);
    if (r < 0)
        return r;
    Daemon daemon = {.source = *source,
                     .config = config,
                     .state_fd = -1,
                     .socket_fd = -1,
                     .started = clock_now(CLOCK_REALTIME),
                     .target.cgroup_fd = -1,
                     .flushes = flushes_new(),
                     .snapshots = g_ptr_array_new(),
                     .controls = json_array()};
    if ((r = sd_event_new(&daemon.loop)) < 0)
        error_set(error, -r, "cannot set up the event loop: %s", g_strerror(-r));
    if (r >= 0 && (r = start(&daemon, error)) >= 0)
        r = serve(&daemon, error);

    if (daemon.socket_fd >= 0)
        unlink(daemon.config->socket);
    fd_clear(&daemon.socket_fd);
    server_link_stop(&daemon);
    snapshots_abandon(&daemon);
    override_clear(&daemon.pause);
    override_clear(&daemon.frequency);
    flushes_forget(&daemon);
    if (daemon.sampler && sampler_finish(daemon.sampler, NULL, r < 0 ? NULL : error) < 0)
        r = r < 0 ? r : -EIO;
    push_link_stop(&daemon);
    flushes_free(daemon.flushes);
    target_clear(&daemon.target);
    g_ptr_array_unref(daemon.snapshots);
    json_decref(daemon.controls);
    sd_event_unref(daemon.loop);
    fd_clear(&daemon.state_fd);
    g_free(daemon.db);
    config_free((Config *)daemon.config);
    return r;
}
