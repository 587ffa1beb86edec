/* The tables, as docs/fleet.md describes them. batch.c writes their columns in this order. */
#include <inttypes.h>

#include "common/error.h"
#include "common/quantity.h"
#include "storage/fleet/clickhouse.h"
#include "storage/fleet/fleet.h"

#define ORIGIN "cell UInt64, time DateTime, host String, label String, chunk UInt64, event String"
#define ORIGIN_KEY "cell, host, time, chunk, event"
#define BUCKETS                                                                                    \
    ORIGIN ", start_ns UInt64, end_ns UInt64, duration UInt64, event_unit UInt8, period UInt64, "  \
           "cpus UInt32, sampled_weight UInt64, kernel_weight UInt64, all_weight UInt64, "         \
           "lost_weight UInt64, lost_records UInt64, burst UInt64, slowed UInt64, "                \
           "sheddings UInt64, mean_period UInt64"
#define SERIES                                                                                     \
    ORIGIN ", number UInt32, pid String, comm String, exe String, build_id String, user String, "  \
           "unit String, container String, pod String, namespace String, started String, "         \
           "thread String, ending UInt8, stacks Array(UInt64), counts Array(UInt32), "             \
           "weights Array(UInt64)"
#define STACKS "time DateTime, id UInt64, frames Array(UInt64)"
#define FRAMES                                                                                     \
    "time DateTime, id UInt64, name String, full_name String, linkage String, file String, "       \
    "image String, build_id String, kind UInt8, naming UInt8, start_line UInt32, line UInt32, "    \
    "inlined UInt8"

typedef struct {
    const char *name, *columns, *key, *shard_key;
    FleetTier kept_with;
    int64_t partition;
    int64_t reach; /* How long after its `time` a row is still in use. */
} Definition;

static const Definition definitions[] = {
    {"frames", FRAMES, "id", "id", FLEET_COARSE, FLEET_DICTIONARY_PERIOD, FLEET_DICTIONARY_PERIOD},
    {"stacks", STACKS, "id", "id", FLEET_COARSE, FLEET_DICTIONARY_PERIOD, FLEET_DICTIONARY_PERIOD},
    {"buckets_10s", BUCKETS, ORIGIN_KEY, "cell", FLEET_FINE, DAY, 0},
    {"series_10s", SERIES, ORIGIN_KEY ", number", "cell", FLEET_FINE, DAY, 0},
    {"buckets_1h", BUCKETS, ORIGIN_KEY, "cell", FLEET_COARSE, DAY, 0},
    {"series_1h", SERIES, ORIGIN_KEY ", number", "cell", FLEET_COARSE, DAY, 0},
};

const char *fleet_column(Field field) {
    return field == FIELD_BUILD_ID ? "build_id" : field_name(field);
}

typedef struct {
    Remote *server;
    const FleetLayout *layout;
    const char *suffix;   /* Of the tables that hold rows. */
    char everywhere[128]; /* The clause that sends a statement to every node, or "". */
    uint64_t n_shards, n_replicas, n_dropped;
    bool has_ttl;
} Setup;

static int inspect(Setup *setup, GError **error) {
    enum { FIRST_VERSION_WITH_TTL = 20 };
    const char *cluster = setup->layout->cluster;
    if (cluster && !g_regex_match_simple("\\A[\\w.-]{1,100}\\z", cluster, G_REGEX_RAW, 0))
        return fail(error, EINVAL, "--cluster: '%s' is not a cluster's name", cluster);
    g_auto(Reply) reply = {0};
    int r = clickhouse_ask(setup->server, NULL, &reply, error, "SELECT version()");
    setup->has_ttl = g_ascii_strtoll(reply_text(&reply), NULL, 10) >= FIRST_VERSION_WITH_TTL;
    if (r < 0 || (r = reply_check(&reply, error)) < 0 || !cluster)
        return r;

    r = clickhouse_ask(setup->server, NULL, &reply, error,
                       "SELECT toUInt64(max(shard_num)), toUInt64(max(replica_num))"
                       " FROM system.clusters WHERE cluster = '%s'",
                       cluster);
    if (r < 0)
        return r;
    setup->n_shards = reply_number(&reply);
    setup->n_replicas = reply_number(&reply);
    if (setup->n_shards == 0)
        return fail(error, EINVAL, "--cluster: %s has no cluster '%s' in its remote_servers",
                    setup->server->url, cluster);
    if (clickhouse_ask(setup->server, NULL, &reply, NULL,
                       "SELECT count() FROM system.zookeeper WHERE path = '/'") >= 0)
        g_snprintf(setup->everywhere, sizeof(setup->everywhere), " ON CLUSTER `%s`", cluster);
    else if (setup->n_replicas > 1)
        return fail(error, EIO, "the cluster '%s' has replicas, but no ZooKeeper that answers",
                    cluster);
    return 0;
}

/* Tables of one layout under the names of another would hold a part of the rows, silently. */
static int check_existing(const Setup *setup, GError **error) {
    g_auto(Reply) reply = {0};
    int r = clickhouse_ask(setup->server, NULL, &reply, error,
                           "SELECT engine FROM system.tables WHERE database = '%s' AND name = '%s'",
                           setup->server->database, definitions[0].name);
    if (r < 0 || !reply_has_row(&reply) ||
        g_str_equal(reply_text(&reply), "Distributed") == (setup->layout->cluster != NULL))
        return r;
    return fail(error, EINVAL, "the database %s was set up %s --cluster", setup->server->database,
                setup->layout->cluster ? "without" : "with");
}

static char *engine_of(const Setup *setup, const char *table) {
    if (setup->n_replicas <= 1)
        return g_strdup("ReplacingMergeTree");
    return g_strdup_printf(
        "ReplicatedReplacingMergeTree('/clickhouse/tables/{shard}/%s/%s', '{replica}')",
        setup->server->database, table);
}

static int create(const Setup *setup, const Definition *table, GError **error) {
    const char *database = setup->server->database;
    g_autofree char *engine = engine_of(setup, table->name);
    g_auto(Reply) reply = {0};
    /* A row of series holds arrays, so the usual 8192 would make a host's hour drag in others'. */
    int r = clickhouse_ask(setup->server, NULL, &reply, error,
                           "CREATE TABLE IF NOT EXISTS %s.%s%s%s (%s) ENGINE = %s"
                           " PARTITION BY intDiv(toUInt32(time), %" PRId64 ") ORDER BY (%s)"
                           " SETTINGS index_granularity = 1024",
                           database, table->name, setup->suffix, setup->everywhere, table->columns,
                           engine, table->partition / SECOND, table->key);
    if (r < 0 || !setup->layout->cluster)
        return r;
    return clickhouse_ask(
        setup->server, NULL, &reply, error,
        "CREATE TABLE IF NOT EXISTS %s.%s%s (%s) ENGINE = Distributed('%s', %s, %s%s, %s)",
        database, table->name, setup->everywhere, table->columns, setup->layout->cluster, database,
        table->name, setup->suffix, table->shard_key);
}

static int apply_retention(Setup *setup, const Definition *table, GError **error) {
    const char *database = setup->server->database;
    int64_t life = setup->layout->retention[table->kept_with] + table->reach;
    g_auto(Reply) old = {0}, reply = {0};
    /* By the partition, so that a cell's buckets and series go together. */
    if (setup->has_ttl)
        return clickhouse_ask(setup->server, NULL, &reply, error,
                              "ALTER TABLE %s.%s%s%s MODIFY TTL toDateTime(toUInt32(time)"
                              " - toUInt32(time) %% %" PRId64 " + %" PRId64 ")",
                              database, table->name, setup->suffix, setup->everywhere,
                              table->partition / SECOND, (life + table->partition) / SECOND);
    int64_t first_kept = MAX(clock_now(CLOCK_REALTIME) - life, 0) / table->partition;
    int r = clickhouse_ask(setup->server, NULL, &old, error,
                           "SELECT DISTINCT toUInt64(intDiv(toUInt32(time), %" PRId64 "))"
                           " FROM %s.%s%s WHERE time < toDateTime(%" PRId64 ")",
                           table->partition / SECOND, database, table->name,
                           *setup->everywhere ? "" : setup->suffix,
                           first_kept * table->partition / SECOND);
    for (; r >= 0 && reply_has_row(&old); setup->n_dropped++)
        r = clickhouse_ask(setup->server, NULL, &reply, error,
                           "ALTER TABLE %s.%s%s%s DROP PARTITION %" PRIu64, database, table->name,
                           setup->suffix, setup->everywhere, reply_number(&old));
    return r;
}

int fleet_retention(Remote *server, int64_t ret[N_FLEET_TIERS], GError **error) {
    ret[FLEET_FINE] = 2 * DAY;
    ret[FLEET_COARSE] = 90 * DAY;
    g_auto(Reply) reply = {0};
    int r = clickhouse_ask(server, NULL, &reply, error,
                           "SELECT default_expression FROM system.columns WHERE database = '%s'"
                           " AND table = 'retention' AND name != 'unused' ORDER BY name DESC",
                           server->database);
    for (FleetTier tier = 0; tier < N_FLEET_TIERS && reply_has_row(&reply); tier++) {
        const char *seconds = reply_text(&reply);
        ret[tier] = g_ascii_strtoll(seconds + strcspn(seconds, "0123456789"), NULL, 10) * SECOND;
    }
    return r < 0 ? r : reply_check(&reply, error);
}

/* A later run that names no retention must not fall back to a shorter one. It is kept in an empty
 * table's defaults, since a definition reaches every node of a cluster and a row does not. */
static int keep_retention(const Setup *setup, GError **error) {
    const char *database = setup->server->database;
    int64_t fine = setup->layout->retention[FLEET_FINE] / SECOND;
    int64_t coarse = setup->layout->retention[FLEET_COARSE] / SECOND;
    g_autofree char *engine = engine_of(setup, "retention");
    g_auto(Reply) reply = {0};
    int r = clickhouse_ask(setup->server, NULL, &reply, error,
                           "CREATE TABLE IF NOT EXISTS %s.retention%s (unused UInt8,"
                           " fine UInt32 DEFAULT %" PRId64 ", coarse UInt32 DEFAULT %" PRId64 ")"
                           " ENGINE = %s ORDER BY unused",
                           database, setup->everywhere, fine, coarse, engine);
    if (r < 0)
        return r;
    return clickhouse_ask(setup->server, NULL, &reply, error,
                          "ALTER TABLE %s.retention%s MODIFY COLUMN fine UInt32 DEFAULT %" PRId64
                          ", MODIFY COLUMN coarse UInt32 DEFAULT %" PRId64,
                          database, setup->everywhere, fine, coarse);
}

static void describe(const Setup *setup, GString *report) {
    g_autofree char *fine = format_duration(setup->layout->retention[FLEET_FINE]);
    g_autofree char *coarse = format_duration(setup->layout->retention[FLEET_COARSE]);
    StoreInfo info;
    if (setup->layout->cluster && !*setup->everywhere && fleet_info(setup->server, &info, NULL) < 0)
        g_string_append(report, "This node is set up, but not all of the others. The cluster has "
                                "no ZooKeeper, so run this with each node's URL.\n");
    else if (setup->layout->cluster)
        g_string_append_printf(report,
                               "The database %s is ready, on %" PRIu64 " shard(s) of %" PRIu64
                               " replica(s).\n",
                               setup->server->database, setup->n_shards, setup->n_replicas);
    else
        g_string_append_printf(report, "The database %s is ready.\n", setup->server->database);
    g_string_append_printf(report, "10-second buckets are kept for %s, and 1-hour ones for %s.\n",
                           fine, coarse);
    if (!setup->has_ttl)
        g_string_append_printf(report,
                               "This ClickHouse deletes nothing by itself: run this command daily. "
                               "Expired partitions dropped now: %" PRIu64 ".\n",
                               setup->n_dropped);
}

int fleet_init(Remote *server, const FleetLayout *layout, GString *report, GError **error) {
    Setup setup = {.server = server, .layout = layout, .suffix = layout->cluster ? "_local" : ""};
    g_auto(Reply) reply = {0};
    int r = inspect(&setup, error);
    if (r >= 0 && (r = check_existing(&setup, error)) >= 0)
        r = clickhouse_ask(server, NULL, &reply, error, "CREATE DATABASE IF NOT EXISTS %s%s",
                           server->database, setup.everywhere);
    if (r >= 0)
        r = keep_retention(&setup, error);
    for (size_t i = 0; r >= 0 && i < G_N_ELEMENTS(definitions); i++)
        if ((r = create(&setup, &definitions[i], error)) >= 0)
            r = apply_retention(&setup, &definitions[i], error);
    if (r >= 0)
        describe(&setup, report);
    return r;
}
