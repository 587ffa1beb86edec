#include "profile/wording.h"

#include <jansson.h>
#include <math.h>

#include "common/clock.h"
#include "common/text.h"

bool profile_is_cpu_time(const Profile *profile) {
    const char *event = profile_text(profile, profile->event);
    return profile->unit == UNIT_NANOSECONDS &&
           (!*event || g_str_equal(event, "cpu-clock") || g_str_equal(event, "task-clock"));
}

char *wording_number(double value) {
    double size = fabs(value);
    return g_strdup_printf("%.*f",
                           size >= 1000               ? 0
                           : size >= 100              ? 1
                           : size >= 0.1 || size == 0 ? 2
                                                      : 3,
                           value);
}

char *wording_weight(const Profile *profile, double weight) {
    g_autofree char *event = text_printable(profile_text(profile, profile->event));
    if (profile->unit == UNIT_COUNT)
        return g_strdup_printf("%.0f %s", weight, event);
    g_autofree char *seconds = wording_number(weight / SECOND);
    return g_strdup_printf("%s %s seconds", seconds, profile_is_cpu_time(profile) ? "CPU" : event);
}

char *wording_rate(const Profile *profile, double rate) {
    g_autofree char *number = wording_number(rate);
    return g_strconcat(number,
                       profile_is_cpu_time(profile)  ? " CPUs"
                       : profile->unit == UNIT_COUNT ? " a second"
                                                     : " threads",
                       NULL);
}

static int append_piece(const char *piece, size_t size, void *out) {
    g_string_append_len(out, piece, (gssize)size);
    return 0;
}

void wording_append_json(GString *out, const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    json_auto_t *string = json_string_nocheck(valid);
    json_dump_callback(string, append_piece, out, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
}

/* printf would be most of the cost of a large flame graph or export. */
void wording_append_integer(GString *out, uint64_t value) {
    char digits[20], *first = digits + sizeof digits;
    do
        *--first = (char)('0' + value % 10);
    while (value /= 10);
    g_string_append_len(out, first, digits + sizeof digits - first);
}
