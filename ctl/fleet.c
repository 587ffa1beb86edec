/* --fleet, and profctl fleet-init. */
#include "ctl/fleet.h"

#include <stdio.h>

#include "common/error.h"
#include "common/quantity.h"
#include "storage/fleet/fleet.h"

int fleet_options_apply(const Invocation *invocation, Config *config, GError **error) {
    int r = config_set(config, "fleet", invocation->fleet, error);
    if (r < 0)
        g_prefix_error(error, "--");
    config->fleet_credentials = g_strdup(invocation->fleet_credentials);
    config->fleet_ca = g_strdup(invocation->fleet_ca);
    return r;
}

int fleet_options_connect(const Invocation *invocation, Remote **ret, GError **error) {
    g_autoptr(Config) config = config_new();
    int r = fleet_options_apply(invocation, config, error);
    return r < 0 ? r : remote_new(config, -1, -1, ret, error);
}

static int read_retention(const Invocation *invocation, const char *option, int64_t *retention,
                          GError **error) {
    const char *text = invocation_get(invocation, option);
    int r = text ? parse_duration(text, retention, error) : 0;
    if (r >= 0 && (*retention < HOUR || *retention > 3650 * DAY))
        r = fail(error, EINVAL, "'%s' is not between an hour and ten years", text);
    if (r < 0)
        g_prefix_error(error, "--%s: ", option);
    return r;
}

static int run_fleet_init(const Invocation *invocation, GError **error) {
    if (!invocation->fleet)
        return fail(error, EINVAL, "fleet-init needs --fleet URL");
    FleetLayout layout = {.cluster = invocation_get(invocation, "cluster")};
    int64_t *fine = &layout.retention[FLEET_FINE], *coarse = &layout.retention[FLEET_COARSE];
    g_autoptr(Remote) server = NULL;
    int r = fleet_options_connect(invocation, &server, error);
    if (r < 0 || (r = fleet_retention(server, layout.retention, error)) < 0 ||
        (r = read_retention(invocation, "retention-10s", fine, error)) < 0 ||
        (r = read_retention(invocation, "retention-1h", coarse, error)) < 0)
        return r;
    if (*coarse < *fine)
        return fail(error, EINVAL, "--retention-1h must be at least --retention-10s");
    g_autoptr(GString) report = g_string_new(NULL);
    r = fleet_init(server, &layout, report, error);
    fputs(report->str, stdout);
    return r;
}

static const Parameter fleet_init_options[] = {
    {"cluster", "NAME", "shard, and replicate, over this cluster of ClickHouse's", PARAMETER_TEXT,
     0, false},
    {"retention-10s", "DUR", "how long 10-second buckets are kept (at first: 2d)",
     PARAMETER_DURATION, 0, false},
    {"retention-1h", "DUR", "how long 1-hour buckets are kept (at first: 90d)", PARAMETER_DURATION,
     0, false},
    {0},
};

const Command fleet_init_command = {
    .name = "fleet-init",
    .summary = "create a fleet's tables in ClickHouse, and apply their retention",
    .details = "It may be run again at any time. A retention that is not given stays as it was.",
    .examples = "profctl --fleet http://127.0.0.1:8123 fleet-init\n"
                "profctl --fleet https://db.example.org:8443 --fleet-credentials admin.txt "
                "fleet-init --cluster main\n",
    .section = SECTION_UPKEEP,
    .sources = SOURCE_FLEET,
    .groups = {{"Options", fleet_init_options, false}},
    .run = run_fleet_init,
};
