#include "ctl/preset.h"

#include <unistd.h>

#include "common/error.h"

const Parameter preset_options[] = {
    {.name = "preset", .argument = "NAME", .help = "take options from [preset NAME] in profd.conf"},
    {.name = "config", .argument = "FILE", .help = "read this in place of profd.conf"},
    {0},
};

static const struct {
    const char *key, *option;
} preset_keys[] = {
    {"events", "event"},   {"event", "event"},       {"frequency", "frequency"},
    {"rate", "frequency"}, {"duration", "duration"}, {"all", "all"},
    {"pid", "pid"},        {"unit", "unit"},         {"cgroup", "cgroup"},
    {"cpu", "cpu"},        {"cpus", "cpu"},
};

int config_of_invocation(const Invocation *invocation, Config **ret, GError **error) {
    g_autoptr(Config) config = config_new();
    const char *path = invocation_get(invocation, "config");
    bool is_needed = path || invocation_get(invocation, "preset");
    int r =
        is_needed || access(CONFIG_DEFAULT_PATH, R_OK) == 0 ? config_load(config, path, error) : 0;
    if (r >= 0)
        *ret = g_steal_pointer(&config);
    return r;
}

static int find_preset(GKeyFile *presets, const char *name, char **ret, GError **error) {
    g_auto(GStrv) groups = g_key_file_get_groups(presets, NULL);
    for (char **group = groups; *group; group++) {
        g_autofree char *bare = g_strstrip(g_strdup(*group));
        if (g_ascii_strcasecmp(bare, name) == 0) {
            *ret = g_strdup(*group);
            return 0;
        }
    }
    g_autofree char *list = g_strjoinv(", ", groups);
    return fail(error, EINVAL, "the configuration has no [preset %s]; it has %s", name,
                *list ? list : "no presets");
}

static bool takes_option(const Command *command, const char *name) {
    for (const ParameterGroup *group = command->groups; group->title; group++)
        if (parameter_find(group->parameters, name))
            return true;
    return false;
}

static int add_option(Invocation *invocation, const char *key, const char *value, GError **error) {
    const char *option = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(preset_keys); i++)
        option = g_str_equal(key, preset_keys[i].key) ? preset_keys[i].option : option;
    if (!option)
        return fail(error, EINVAL,
                    "unknown key '%s'; the keys are events, frequency, duration, all, pid, unit, "
                    "cgroup and cpu",
                    key);
    if (!*value)
        return fail(error, EINVAL, "%s is empty", key);
    bool is_on = true;
    if (g_str_equal(option, "all") && config_parse_switch(value, &is_on, error) < 0)
        return -EINVAL;
    GivenOption given = {(char *)option, value};
    if (is_on && !invocation_get(invocation, option) && takes_option(invocation->command, option))
        g_array_append_val(invocation->options, given);
    return 0;
}

int run_with_preset(const Invocation *invocation, int (*run)(const Invocation *, GError **),
                    GError **error) {
    const char *name = invocation_get(invocation, "preset");
    if (!name)
        return run(invocation, error);
    g_autoptr(Config) config = NULL;
    g_autofree char *group = NULL;
    int r;
    if ((r = config_of_invocation(invocation, &config, error)) < 0 ||
        (r = find_preset(config->presets, name, &group, error)) < 0)
        return r;

    g_autoptr(GArray) options = g_array_new(FALSE, FALSE, sizeof(GivenOption));
    g_autoptr(GPtrArray) values = g_ptr_array_new_with_free_func(g_free);
    Invocation merged = *invocation;
    merged.options =
        g_array_append_vals(options, invocation->options->data, invocation->options->len);
    g_auto(GStrv) keys = g_key_file_get_keys(config->presets, group, NULL, NULL);
    for (char **key = keys; *key; key++) {
        char *value = g_key_file_get_value(config->presets, group, *key, NULL);
        g_ptr_array_add(values, value);
        if ((r = add_option(&merged, *key, value, error)) < 0) {
            g_prefix_error(error, "[preset %s]: ", name);
            return r;
        }
    }
    return run(&merged, error);
}
