#include "common/quantity.h"

#include <stdbool.h>

#include "common/clock.h"
#include "common/error.h"

typedef struct {
    const char *spellings; /* Each between spaces; two spaces in a row allow a bare number. */
    int64_t scale;
} Unit;

static const Unit time_units[] = {
    {" w week weeks ", 7 * DAY},
    {" d day days ", DAY},
    {" h hr hrs hour hours ", HOUR},
    {" m min mins minute minutes ", MINUTE},
    {" s sec secs second seconds  ", SECOND},
    {" ms msec millisecond milliseconds ", MILLISECOND},
    {NULL, 0},
};
static const Unit size_units[] = {
    {" b byte bytes  ", 1},  {" k kb kib ", 1 << 10},          {" m mb mib ", 1 << 20},
    {" g gb gib ", 1 << 30}, {" t tb tib ", INT64_C(1) << 40}, {NULL, 0},
};
static const Unit rate_units[] = {{" hz  ", 1}, {" k khz ", 1000}, {NULL, 0}};

/* Sums terms of the form NUMBER UNIT. A bare number must stand alone: "1h30" is ambiguous. */
static bool sum_terms(const char *text, const Unit *units, double *ret) {
    double sum = 0;
    unsigned n_terms = 0;
    for (text += strspn(text, " \t"); *text; text += strspn(text, " \t\r\n"), n_terms++) {
        size_t n_digits = strspn(text, "0123456789.");
        g_autofree char *digits = g_strndup(text, n_digits);
        char *end;
        double number = g_ascii_strtod(digits, &end);
        text += n_digits + strspn(text + n_digits, " \t");
        size_t n_letters = strspn(text, G_CSET_a_2_z G_CSET_A_2_Z);
        if (n_digits == 0 || *end || (n_letters == 0 && (n_terms > 0 || *text)))
            return false;
        g_autofree char *word = g_ascii_strdown(text, n_letters);
        g_autofree char *padded = g_strdup_printf(" %s ", word);
        const Unit *unit = units;
        while (unit->spellings && !strstr(unit->spellings, padded))
            unit++;
        if (!unit->spellings)
            return false;
        sum += number * (double)unit->scale;
        text += n_letters;
    }
    *ret = sum;
    return n_terms > 0;
}

int parse_duration(const char *text, int64_t *ret, GError **error) {
    double value;
    if (!sum_terms(text, time_units, &value))
        return fail(error, EINVAL, "'%s' is not a duration such as 90s, 5m, 1h30m or 2d", text);
    if (value > (double)(36525 * DAY))
        return fail(error, EINVAL, "'%s' is longer than 100 years", text);
    *ret = (int64_t)(value + 0.5);
    return 0;
}

int parse_size(const char *text, int64_t *ret, GError **error) {
    double value;
    if (!sum_terms(text, size_units, &value) || value > 1e18)
        return fail(error, EINVAL, "'%s' is not a size such as 256K, 64M or 1G", text);
    *ret = (int64_t)value;
    return 0;
}

int parse_frequency(const char *text, int64_t *ret, GError **error) {
    double value;
    if (!sum_terms(text, rate_units, &value) || value < 1 || value > 1e9 ||
        value != (double)(int64_t)value)
        return fail(error, EINVAL, "'%s' is not a whole number of samples a second, such as 99",
                    text);
    *ret = (int64_t)value;
    return 0;
}

char *format_duration(int64_t duration) {
    static const Unit units[] = {{"d", DAY}, {"h", HOUR}, {"m", MINUTE}, {"s", SECOND}};
    if (duration < SECOND)
        return g_strdup_printf("%dms", (int)(duration / MILLISECOND));
    const Unit *large = units;
    while (duration < large->scale)
        large++;
    int whole = (int)(duration / large->scale);
    int rest = large->scale == SECOND ? 0 : (int)(duration % large->scale / large[1].scale);
    if (rest == 0)
        return g_strdup_printf("%d%s", whole, large->spellings);
    return g_strdup_printf("%d%s%d%s", whole, large->spellings, rest, large[1].spellings);
}
