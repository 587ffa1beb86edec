#include "daemon/push/pyroscope.h"

#include <jansson.h>

#include "common/error.h"
#include "common/text.h"
#include "profile/formats.h"
#include "profile/wording.h"

/* Pyroscope's defaults are 16,000 samples and 4 MiB for a profile, and bursts of 2 MB. */
enum { MAX_SAMPLES = 2000, REQUEST_BYTES = 256 << 10, LONGEST_COMPLAINT = 200 };

static StringId service_of(const Profile *profile, const ProfileSample *sample) {
    const StringId *values = profile_labels(profile, sample->labels)->values;
    return values[FIELD_CONTAINER] ?: values[FIELD_UNIT] ?: values[FIELD_COMM];
}

static int compare_services(const void *a, const void *b, void *profile) {
    StringId first = service_of(profile, *(const ProfileSample *const *)a);
    StringId second = service_of(profile, *(const ProfileSample *const *)b);
    return (first > second) - (first < second);
}

static void add_label(json_t *labels, const char *name, const char *value) {
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    json_array_append_new(labels, json_pack("{ss ss}", "name", name, "value", valid));
}

static json_t *make_labels(const FleetOrigin *origin, const Profile *profile, const char *service) {
    g_autofree char *event = g_strcanon(g_strdup(profile_text(profile, profile->event)),
                                        G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
    json_t *labels = json_array();
    add_label(labels, "__name__", profile_is_cpu_time(profile) ? "process_cpu" : event);
    add_label(labels, "service_name", *service ? service : "unknown_service");
    add_label(labels, "host", origin->host);
    g_auto(GStrv) pairs = g_strsplit(origin->labels, ",", 0);
    for (char **pair = pairs; *pair; pair++) {
        g_auto(GStrv) parts = g_strsplit(*pair, "=", 2);
        if (parts[0] && parts[1] && !g_str_equal(parts[0], "host") &&
            !g_str_equal(parts[0], "service_name"))
            add_label(labels, parts[0], parts[1]);
    }
    return labels;
}

/* Gives the size of the encoded profile. */
static size_t add_series(json_t *series, const FleetOrigin *origin, const Profile *profile,
                         const ProfileSample *const *samples, guint n_samples) {
    static const Field labels[] = {FIELD_COMM, FIELD_POD, FIELD_NAMESPACE};
    Profile part = *profile;
    part.samples = TABLE_OF(ProfileSample, count);
    for (guint i = 0; i < n_samples; i++)
        table_intern(&part.samples, samples[i]);
    g_autoptr(GString) pprof = g_string_new(NULL);
    pprof_write(&part, (CallRoots){labels, G_N_ELEMENTS(labels)}, pprof);
    table_clear(&part.samples);
    g_autofree char *encoded = g_base64_encode((const uint8_t *)pprof->str, pprof->len);
    g_autofree char *id = g_uuid_string_random();
    const char *service = profile_text(profile, service_of(profile, samples[0]));
    json_array_append_new(series, json_pack("{so s[{ss ss}]}", "labels",
                                            make_labels(origin, profile, service), "samples", "ID",
                                            id, "rawProfile", encoded));
    return pprof->len;
}

static int send_series(Remote *server, Pyroscope *state, json_t *series, GError **error) {
    if (++state->n_requests <= state->n_accepted)
        return 0;
    json_auto_t *message = json_pack("{sO}", "series", series);
    g_autofree char *text = json_dumps(message, JSON_COMPACT);
    g_autofree char *tenant =
        state->tenant ? g_strconcat("X-Scope-OrgID: ", state->tenant, NULL) : NULL;
    g_autoptr(GString) body = g_string_new(text), reply = g_string_new(NULL);
    RemoteRequest request = {
        .path = "/push.v1.PusherService/Push",
        .headers = (const char *[]){"Content-Type: application/json", tenant, NULL},
        .body = body,
    };
    int status = server->post(server, &request, reply, error);
    bool is_taken = status >= 200 && status < 300;
    bool is_hopeless = status == 400 || status == 413 || status == 422;
    state->n_accepted += is_taken || is_hopeless;
    if (status < 0 || is_taken)
        return MIN(status, 0);
    g_autofree char *line = text_printable(g_string_truncate(reply, LONGEST_COMPLAINT)->str);
    return fail(error, is_hopeless ? EBADMSG : EIO, "%s answered %d: %s", server->url, status,
                line);
}

int pyroscope_push(Remote *server, Pyroscope *state, const FleetOrigin *origin,
                   const Profile *profile, GError **error) {
    g_autoptr(GPtrArray) sorted = g_ptr_array_sized_new(profile->samples.length);
    for (uint32_t i = 0; i < profile->samples.length; i++)
        g_ptr_array_add(sorted, profile_sample(profile, i));
    g_ptr_array_sort_with_data(sorted, compare_services, (void *)profile);
    const ProfileSample *const *samples = (const ProfileSample *const *)sorted->pdata;
    json_auto_t *series = json_array();
    size_t size = 0;
    int r = 0;
    for (guint first = 0, end = 0; first < sorted->len && (r >= 0 || r == -EBADMSG); first = end) {
        while (end < MIN(sorted->len, first + MAX_SAMPLES) &&
               service_of(profile, samples[end]) == service_of(profile, samples[first]))
            end++;
        size += add_series(series, origin, profile, samples + first, end - first);
        if (size < REQUEST_BYTES && end < sorted->len)
            continue;
        g_autoptr(GError) cause = NULL;
        int sent = send_series(server, state, series, &cause);
        if (sent < 0) {
            g_clear_error(error);
            g_propagate_error(error, g_steal_pointer(&cause));
            r = sent;
        }
        json_array_clear(series);
        size = 0;
    }
    return r;
}
