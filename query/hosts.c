/* hosts: a fleet's hosts, those that differ most from their peers first.
 *
 * A host's use of each function is compared with the median of all the hosts'. An excess counts
 * when it is well beyond both the spread among them and what sampling noise explains. */
#include <math.h>
#include <stdlib.h>

#include "common/clock.h"
#include "query/sheet.h"

#define DEVIATIONS 5.0
#define MAD_TO_DEVIATION 1.4826
enum { DEFAULT_LIMIT = 25, FEWEST_PEERS = 3 };

typedef struct {
    StringId name;
    double seconds; /* Sampled. */
    double rate;    /* This and the others below are weight for each second. */
    double excess, largest;
    uint32_t function; /* Where the largest excess is, or TABLE_NONE. */
} Host;

typedef struct {
    uint32_t function, host;
    double rate, sample_rate; /* The latter is what one sample adds. */
} Use;

static int compare_numbers(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Of `values`, which it sorts, and `n_extra` more that are all `extra`. */
static double median(double *values, size_t n, double extra, size_t n_extra) {
    qsort(values, n, sizeof(double), compare_numbers);
    size_t below = 0, middle = (n + n_extra - 1) / 2;
    while (below < n && values[below] < extra)
        below++;
    return middle < below             ? values[middle]
           : middle < below + n_extra ? extra
                                      : values[middle - n_extra];
}

static void judge_function(const Use *uses, size_t n, Host *hosts, size_t n_hosts,
                           double *scratch) {
    for (size_t i = 0; i < n; i++)
        scratch[i] = uses[i].rate;
    double usual = median(scratch, n, 0, n_hosts - n);
    for (size_t i = 0; i < n; i++)
        scratch[i] = fabs(uses[i].rate - usual);
    double spread = MAD_TO_DEVIATION * median(scratch, n, usual, n_hosts - n);
    for (size_t i = 0; i < n; i++) {
        Host *host = &hosts[uses[i].host];
        double excess = uses[i].rate - usual, noise = sqrt(uses[i].rate * uses[i].sample_rate);
        if (excess <= DEVIATIONS * MAX(spread, noise))
            continue;
        host->excess += excess;
        if (excess > host->largest) {
            host->largest = excess;
            host->function = uses[i].function;
        }
    }
}

static int compare_uses(const void *a, const void *b) {
    const Use *first = a, *second = b;
    return (first->function > second->function) - (first->function < second->function);
}

static uint32_t host_of(const Profile *profile, uint32_t labels) {
    return table_find(&profile->hosts, &profile_labels(profile, labels)->values[FIELD_HOST]);
}

static void find_excesses(const Profile *profile, Host *hosts) {
    g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(Use));
    for (uint32_t i = 0; i < profile->totals.length; i++) {
        const ProfileTotal *total = profile_total(profile, i);
        uint32_t host = host_of(profile, total->labels);
        if (host == TABLE_NONE || total->self_count == 0)
            continue;
        double rate = (double)total->self_weight / hosts[host].seconds;
        g_array_append_val(found,
                           ((Use){total->function, host, rate, rate / (double)total->self_count}));
    }
    g_array_sort(found, compare_uses);
    const Use *uses = (const Use *)(void *)found->data;
    g_autofree double *scratch = g_new(double, profile->hosts.length);
    for (guint first = 0, end = 0; first < found->len; first = end) {
        while (end < found->len && uses[end].function == uses[first].function)
            end++;
        judge_function(uses + first, end - first, hosts, profile->hosts.length, scratch);
    }
}

static int compare_hosts(const void *a, const void *b) {
    const Host *first = a, *second = b;
    return compare_numbers(&second->excess, &first->excess)
               ?: compare_numbers(&second->rate, &first->rate);
}

static json_t *host_json(const Profile *profile, const Host *host, double usual) {
    StringId function =
        host->function == TABLE_NONE ? 0 : profile_function(profile, host->function)->name;
    return json_pack("{so so so so so so}", "host", json_text(profile_text(profile, host->name)),
                     "recorded_seconds", json_number(host->seconds), "rate",
                     json_number(summary_amount(profile, host->rate)), "median_rate",
                     json_number(summary_amount(profile, usual)), "excess_rate",
                     json_number(summary_amount(profile, host->excess)), "function",
                     json_text(profile_text(profile, function)));
}

static int answer_hosts(QueryRun *run, GError **error) {
    g_autoptr(Profile) profile = NULL;
    uint32_t by = run->source->fleet ? FIELD_BIT(FIELD_HOST) : 0;
    int r = run_load_detail(run, DETAIL_FUNCTIONS, by, &profile, error);
    if (r < 0)
        return r;
    uint32_t n_hosts = profile->hosts.length;
    g_autofree Host *hosts = g_new0(Host, n_hosts + 1);
    g_autofree double *rates = g_new(double, n_hosts + 1);
    for (uint32_t i = 0; i < n_hosts; i++)
        hosts[i] = (Host){profile_host(profile, i)->name,
                          (double)MAX(profile_host(profile, i)->duration, 1) / SECOND,
                          .function = TABLE_NONE};
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        uint32_t host = host_of(profile, profile_sample(profile, i)->labels);
        if (host != TABLE_NONE)
            hosts[host].rate += (double)profile_sample(profile, i)->weight / hosts[host].seconds;
    }
    for (uint32_t i = 0; i < n_hosts; i++)
        rates[i] = hosts[i].rate;
    double usual = n_hosts ? median(rates, n_hosts, 0, 0) : 0;
    if (n_hosts >= FEWEST_PEERS)
        find_excesses(profile, hosts);
    else if (run->source->fleet)
        run_note(run, "It takes %d hosts to tell which differ.", FEWEST_PEERS);
    else if (!run->empty)
        run->empty =
            g_strdup("No hosts: this is one host's history. Ask a fleet, with --fleet URL.");
    qsort(hosts, n_hosts, sizeof(Host), compare_hosts);

    json_t *rows = json_array();
    for (unsigned i = 0, n = sheet_limit(run, n_hosts, DEFAULT_LIMIT); i < n; i++)
        json_array_append_new(rows, host_json(profile, &hosts[i], usual));
    Column columns[] = {
        {"excess_rate", "EXCESS", CELL_NUMBER},
        {"rate", summary_rate_heading(profile), CELL_NUMBER},
        {"median_rate", "MEDIAN", CELL_NUMBER},
        {"recorded_seconds", NULL, CELL_NUMBER},
        {"host", "HOST", CELL_TEXT},
        {"function", "MOSTLY IN", CELL_TEXT},
    };
    json_object_set_new(run->reply, "row_count", json_integer(n_hosts));
    sheet_answer(run, columns, G_N_ELEMENTS(columns), rows);
    return 0;
}

static const Parameter hosts_parameters[] = {LIMIT_PARAMETER("25"), NAMES_PARAMETER, {0}};

const QueryCommand hosts_query = {
    .name = "hosts",
    .summary = "list a fleet's hosts, those that differ from their peers first",
    .examples = "profctl --fleet https://db.example.org:8443 hosts --label role=web --since 1h\n",
    .groups = {{"Options", hosts_parameters, false}, SCOPE_GROUPS, OUTPUT_GROUP},
    .formats = TABULAR_FORMATS,
    .http_format = FORMAT_JSON,
    .terminal_format = FORMAT_TABLE,
    .answer = answer_hosts,
};
