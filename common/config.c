#include "common/config.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/quantity.h"
#include "common/text.h"

enum { MAX_CONFIG_SIZE = 1 << 20 };

static bool is_one_of(const char *text, const char *const *words) {
    g_autofree char *lower = g_ascii_strdown(text, -1);
    return g_strv_contains(words, lower);
}

static int as_text(const char *text, void *field, GError **error) {
    g_free(*(char **)field);
    *(char **)field = *text ? g_strdup(text) : NULL;
    return 0;
}

static int as_required_text(const char *text, void *field, GError **error) {
    return *text ? as_text(text, field, error) : fail(error, EINVAL, "a path is needed");
}

static int as_capture(const char *text, void *field, GError **error) {
    g_autofree char *lower = g_ascii_strdown(text, -1);
    if (!is_one_of(lower, (const char *[]){"auto", "bpf", "perf", NULL}))
        return fail(error, EINVAL, "'%s' is not auto, bpf or perf", text);
    return as_text(lower, field, error);
}

static int as_listen(const char *text, void *field, GError **error) {
    if (is_one_of(text, (const char *[]){"", "off", "no", "none", NULL}))
        return as_text("", field, error);
    const char *colon = strrchr(text, ':');
    if (!colon || colon == text || !g_ascii_string_to_unsigned(colon + 1, 10, 0, 65535, NULL, NULL))
        return fail(error, EINVAL, "'%s' is not ADDR:PORT, such as 127.0.0.1:7763, or off", text);
    return as_text(text, field, error);
}

/* A wrong URL may hold a password, so it is not repeated. */
static int as_server(const char *text, void *field, GError **error) {
    if (*text && !g_regex_match_simple("\\Ahttps?://[^\\s@?#/\"]+(/[^\\s@?#\"]*)?"
                                       "(\\?database=[A-Za-z_]\\w*)?\\z",
                                       text, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        return fail(error, EINVAL,
                    "give a URL such as https://db.example.org:8443, with no user or password: "
                    "those go in the file that fleet-credentials names");
    return as_text(text, field, error);
}

static int as_name(const char *text, void *field, GError **error) {
    if (!g_regex_match_simple("\\A[\\w.:-]{0,253}\\z", text, G_REGEX_RAW, 0))
        return fail(error, EINVAL, "'%s' is not a name of letters, digits and . : _ -", text);
    return as_text(text, field, error);
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int as_labels(const char *text, void *field, GError **error) {
    enum { MAX_LABELS = 16 };
    g_auto(GStrv) pairs = g_regex_split_simple("(?<![=\\s])\\s*,\\s*|(?<![=\\s])\\s+(?![=\\s])",
                                               text, G_REGEX_RAW, 0);
    unsigned n = g_strv_length(pairs);
    qsort(pairs, n, sizeof(char *), compare_texts);
    g_autoptr(GString) sorted = g_string_new(NULL);
    for (unsigned i = 0; i < n; i++) {
        if (!*g_strstrip(pairs[i]))
            continue;
        g_auto(GStrv) parts = g_regex_split_simple(
            "\\A([A-Za-z]\\w{0,31}) *= *([\\w.:/+@-]{1,63})\\z", pairs[i], G_REGEX_RAW, 0);
        if (g_strv_length(parts) < 3 || n > MAX_LABELS)
            return fail(error, EINVAL, "'%s' is not up to %d labels such as region=eu,role=web",
                        text, MAX_LABELS);
        g_autofree char *key = g_strconcat(",", parts[1], "=", NULL);
        if (strstr(sorted->str, key))
            return fail(error, EINVAL, "the label %s is given twice", parts[1]);
        g_string_append(g_string_append(sorted, key), parts[2]);
    }
    return as_text(sorted->str + (sorted->len > 0), field, error);
}

int config_parse_switch(const char *text, bool *ret, GError **error) {
    bool on = is_one_of(text, (const char *[]){"yes", "true", "on", "1", NULL});
    if (!on && !is_one_of(text, (const char *[]){"no", "false", "off", "0", NULL}))
        return fail(error, EINVAL, "'%s' is not yes or no", text);
    *ret = on;
    return 0;
}

static int as_switch(const char *text, void *field, GError **error) {
    return config_parse_switch(text, field, error);
}

static int as_duration(const char *text, void *field, GError **error) {
    return parse_duration(text, field, error);
}

static int as_size(const char *text, void *field, GError **error) {
    return parse_size(text, field, error);
}

static int as_frequency(const char *text, void *field, GError **error) {
    return parse_frequency(text, field, error);
}

static bool take_auto(const char *text, int64_t *field) {
    if (g_ascii_strcasecmp(text, "auto") != 0)
        return false;
    *field = CONFIG_AUTO;
    return true;
}

static bool take_off(const char *text, int64_t *field) {
    if (!is_one_of(text, (const char *[]){"off", "no", "none", NULL}))
        return false;
    *field = CONFIG_OFF;
    return true;
}

static int as_own_frequency(const char *text, void *field, GError **error) {
    return take_auto(text, field) ? 0 : parse_frequency(text, field, error);
}

static int as_cpu_budget(const char *text, void *field, GError **error) {
    if (take_auto(text, field) || take_off(text, field))
        return 0;
    g_autofree char *number = g_strdelimit(g_strdup(text), ",", '.');
    double percent = g_ascii_strtod(number, NULL);
    if (!g_regex_match_simple("\\A\\d*\\.?\\d+ *%?\\z", number, G_REGEX_RAW, 0) ||
        percent < 0.001 || percent > 100)
        return fail(
            error, EINVAL,
            "'%s' is not a share of the machine from 0.001%% to 100%%, such as 0.5%%, or off",
            text);
    *(int64_t *)field = (int64_t)(percent * CONFIG_PERCENT + 0.5);
    return 0;
}

static int as_memory_budget(const char *text, void *field, GError **error) {
    enum { LEAST = 8 << 20 };
    int64_t size;
    if (take_auto(text, field) || take_off(text, field))
        return 0;
    if (parse_size(text, &size, error) < 0)
        return -EINVAL;
    if (size < LEAST)
        return fail(error, EINVAL, "'%s' is less than the 8M that profd needs; off sets no budget",
                    text);
    *(int64_t *)field = size;
    return 0;
}

#define AT(member) offsetof(Config, member)
#define ANY 0, 0

const ConfigKey config_keys[] = {
    {"state-dir", "DIR", "Where the history and the token are kept", LOCALSTATEDIR "/lib/profd",
     as_required_text, AT(state_dir), ANY},
    {"socket", "PATH", "The socket that profctl uses", RUNSTATEDIR "/profd/profd.sock",
     as_required_text, AT(socket), ANY},
    {"listen", "ADDR:PORT", "Where to serve HTTP, or off", "127.0.0.1:7763", as_listen, AT(listen),
     ANY},
    {"token-file", "FILE", "The HTTP token, in place of one made in the state directory", "",
     as_text, AT(token_file), ANY},
    {"tls-cert", "FILE", "Serve HTTPS with this PEM certificate chain", "", as_text, AT(tls_cert),
     ANY},
    {"tls-key", "FILE", "The certificate's PEM key", "", as_text, AT(tls_key), ANY},
    {"allow-plain-http", "yes|no", "Listen beyond loopback without TLS", "no", as_switch,
     AT(allow_plain_http), ANY},
    {"frequency", "HZ", "Samples a second on each CPU; auto is 19, with bursts", "auto",
     as_own_frequency, AT(frequency), ANY},
    {"cpu-budget", "PERCENT",
     "The share of the machine near which the rate is lowered; auto is 0.5%", "auto", as_cpu_budget,
     AT(cpu_budget), ANY},
    {"memory-budget", "SIZE", "The memory near which caches are emptied", "auto", as_memory_budget,
     AT(memory_budget), ANY},
    {"stack-size", "SIZE", "The most that is copied of one stack", "256K", as_size, AT(stack_size),
     4 << 10, 1 << 20},
    {"cgroup", "PATH", "Sample only this cgroup v2 directory and those below it", "", as_text,
     AT(cgroup), ANY},
    {"capture", "auto|bpf|perf", "How stacks are copied", "auto", as_capture, AT(capture), ANY},
    {"events", "LIST", "Events kept beside CPU time: off-cpu, page-faults", "", as_text, AT(events),
     ANY},
    {"pod-log-dir", "DIR", "The directory that holds Kubernetes' pods and containers logs",
     "/var/log", as_required_text, AT(pod_log_dir), ANY},
    {"debug-dir", "DIR", "The host's root-owned directory of debug files", "/usr/lib/debug",
     as_required_text, AT(debug_dir), ANY},
    {"debuginfod", "URLS", "Servers to fetch debug files from, separated by spaces", "", as_text,
     AT(debuginfod), ANY},
    {"retention-10s", "DUR", "How long 10-second buckets are kept", "2d", as_duration,
     AT(retention_10s), MINUTE, 3650 * DAY},
    {"retention-1m", "DUR", "How long 1-minute buckets are kept", "14d", as_duration,
     AT(retention_1m), MINUTE, 3650 * DAY},
    {"retention-1h", "DUR", "How long 1-hour buckets are kept", "90d", as_duration,
     AT(retention_1h), MINUTE, 3650 * DAY},
    {"max-size", "SIZE", "The most that the history takes on disk", "1G", as_size, AT(max_size),
     4 << 20, INT64_C(1) << 42},
    {"snapshot-max-frequency", "HZ", "The highest rate that a snapshot may ask for", "10000",
     as_frequency, AT(snapshot_max_frequency), ANY},
    {"snapshot-max-duration", "DUR", "The longest that a snapshot may last", "10m", as_duration,
     AT(snapshot_max_duration), SECOND, DAY},
    {"query-timeout", "DUR", "The longest that the server works on one query", "60s", as_duration,
     AT(query_timeout), SECOND, DAY},
    {"query-memory", "SIZE", "The most memory that the server gives one query", "1G", as_size,
     AT(query_memory), 16 << 20, INT32_MAX *INT64_C(32)},
    {"fleet", "URL", "Push the history to this ClickHouse server", "", as_server, AT(fleet), ANY},
    {"pyroscope", "URL", "Push it to this Pyroscope server instead", "", as_server, AT(pyroscope),
     ANY},
    {"pyroscope-tenant", "NAME", "The tenant, for a Pyroscope that has several", "", as_name,
     AT(pyroscope_tenant), ANY},
    {"fleet-credentials", "FILE", "Holds USER:PASSWORD for either server", "", as_text,
     AT(fleet_credentials), ANY},
    {"fleet-ca", "FILE", "PEM certificates to trust in place of the system's", "", as_text,
     AT(fleet_ca), ANY},
    {"fleet-interval", "DUR", "The time between pushes", "60s", as_duration, AT(fleet_interval),
     SECOND, 10 * MINUTE},
    {"host-name", "NAME", "This host's name in the fleet, in place of the kernel's", "", as_name,
     AT(host_name), ANY},
    {"labels", "LIST", "This host's labels in the fleet: region=eu,role=web", "", as_labels,
     AT(labels), ANY},
    {0},
};

static bool may_be_auto(const ConfigKey *key) {
    return key->parse == as_own_frequency || key->parse == as_cpu_budget ||
           key->parse == as_memory_budget;
}

static bool holds_number(const ConfigKey *key) {
    return key->parse == as_duration || key->parse == as_size || key->parse == as_frequency ||
           may_be_auto(key);
}

static bool holds_text(const ConfigKey *key) {
    return !holds_number(key) && key->parse != as_switch;
}

Config *config_new(void) {
    Config *config = g_new0(Config, 1);
    for (const ConfigKey *key = config_keys; key->name; key++)
        key->parse(key->initial, G_STRUCT_MEMBER_P(config, key->offset), NULL);
    config->presets = g_key_file_new();
    return config;
}

void config_free(Config *config) {
    if (!config)
        return;
    for (const ConfigKey *key = config_keys; key->name; key++)
        if (holds_text(key))
            g_free(G_STRUCT_MEMBER(char *, config, key->offset));
    g_key_file_unref(config->presets);
    g_free(config);
}

static char *describe_bound(const ConfigKey *key, int64_t bound) {
    return key->parse == as_duration ? format_duration(bound)
                                     : g_format_size_full(bound, G_FORMAT_SIZE_IEC_UNITS);
}

static int set_key(Config *config, const ConfigKey *key, const char *value, GError **error) {
    void *field = G_STRUCT_MEMBER_P(config, key->offset);
    /* config_to_text() could not quote it. */
    if (strpbrk(value, "\r\n") || (strchr(value, '"') && strchr(value, '\'')))
        return fail(error, EINVAL, "a value cannot hold a line break, or both kinds of quote");
    if (key->most == 0)
        return key->parse(value, field, error);
    int64_t number;
    int r = key->parse(value, &number, error);
    if (r < 0)
        return r;
    if (number < key->least || number > key->most) {
        g_autofree char *least = describe_bound(key, key->least);
        g_autofree char *most = describe_bound(key, key->most);
        return fail(error, EINVAL, "'%s' is not between %s and %s", value, least, most);
    }
    *(int64_t *)field = number;
    return 0;
}

static char *canonical_key(const char *typed) {
    return g_strdelimit(g_ascii_strdown(typed, -1), "_", '-');
}

int config_set(Config *config, const char *name, const char *value, GError **error) {
    g_autofree char *canonical = canonical_key(name);
    for (const ConfigKey *key = config_keys; key->name; key++) {
        if (!g_str_equal(key->name, canonical))
            continue;
        int r = set_key(config, key, value, error);
        if (r < 0)
            g_prefix_error(error, "%s: ", key->name);
        return r;
    }
    return fail(error, EINVAL, "unknown key '%s'; profd.conf(5) lists the keys", name);
}

/* A value without its quotes, or else without a comment after it. */
static char *bare_value(char *value) {
    char *closing = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
    if (closing && strchr("#", closing[1 + strspn(closing + 1, " \t")])) {
        *closing = '\0';
        return value + 1;
    }
    for (char *at = value; *at; at++)
        if (*at == '#' && (at == value || g_ascii_isspace(at[-1]))) {
            *at = '\0';
            break;
        }
    return g_strchomp(value);
}

static int parse_group(Config *config, GKeyFile *file, const char *group, GError **error) {
    bool is_preset = g_ascii_strncasecmp(group, "preset ", 7) == 0;
    if (!is_preset && g_ascii_strcasecmp(group, "profd") != 0)
        return fail(error, EINVAL, "unknown section [%s]; only [preset NAME] is known", group);
    g_auto(GStrv) names = g_key_file_get_keys(file, group, NULL, NULL);
    for (char **name = names; *name; name++) {
        g_autofree char *value = g_key_file_get_value(file, group, *name, NULL);
        g_autofree char *key = canonical_key(*name);
        if (is_preset)
            g_key_file_set_value(config->presets, group + 7, key, bare_value(value));
        else if (config_set(config, *name, bare_value(value), error) < 0)
            return -EINVAL;
    }
    return 0;
}

int config_parse(Config *config, const char *text, GError **error) {
    g_autoptr(GString) grouped = g_string_append(g_string_new("[profd]\n"), text_skip_bom(text));
    g_string_replace(grouped, "\u00a0", " ", 0); /* As pasted from a web page. */
    g_autoptr(GKeyFile) file = g_key_file_new();
    if (!g_key_file_load_from_data(file, g_strdelimit(grouped->str, "\r", '\n'), -1, 0, error))
        return -EINVAL;
    g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
    for (char **group = groups; *group; group++)
        if (parse_group(config, file, *group, error) < 0)
            return -EINVAL;
    return 0;
}

int config_load(Config *config, const char *path, GError **error) {
    if (!path && !g_file_test(CONFIG_DEFAULT_PATH, G_FILE_TEST_EXISTS))
        return 0;
    path = path ? path : CONFIG_DEFAULT_PATH;
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_errno(error, "cannot read %s", path);
    g_autofree char *text = g_malloc(MAX_CONFIG_SIZE + 1);
    size_t size = fread(text, 1, MAX_CONFIG_SIZE, file);
    int r = ferror(file) ? fail_errno(error, "cannot read %s", path) : 0;
    fclose(file);
    if (r < 0)
        return r;
    text[size] = '\0';
    if (size == MAX_CONFIG_SIZE || strlen(text) != size)
        return fail(error, EINVAL, "%s is not UTF-8 text of less than 1 MiB", path);
    r = config_parse(config, text, error);
    if (r < 0)
        g_prefix_error(error, "%s: ", path);
    return r;
}

static void append_number(GString *text, const ConfigKey *key, int64_t number) {
    if (may_be_auto(key) && number <= CONFIG_OFF)
        g_string_append(text, number == CONFIG_AUTO ? "auto" : "off");
    else if (key->parse == as_cpu_budget)
        g_string_append_printf(text, "%" PRId64 ".%04" PRId64, number / CONFIG_PERCENT,
                               number % CONFIG_PERCENT);
    else
        g_string_append_printf(text, "%" PRId64, number / (key->parse == as_duration ? SECOND : 1));
}

char *config_to_text(const Config *config) {
    GString *text = g_string_new(NULL);
    for (const ConfigKey *key = config_keys; key->name; key++) {
        const void *field = (const char *)config + key->offset;
        g_string_append_printf(text, "%s=", key->name);
        if (holds_text(key) && *(char *const *)field)
            g_string_append_printf(text, strchr(*(char *const *)field, '"') ? "'%s'" : "\"%s\"",
                                   *(char *const *)field);
        else if (key->parse == as_switch)
            g_string_append(text, *(const bool *)field ? "yes" : "no");
        else if (holds_number(key))
            append_number(text, key, *(const int64_t *)field);
        g_string_append_c(text, '\n');
    }
    return g_string_free(text, FALSE);
}
