#include "storage/fleet/plan.h"

#include <inttypes.h>

#include "common/error.h"

#define LAST_TIME (INT64_C(0xffff0000) * SECOND)

typedef struct {
    uint64_t cell;
    uint64_t durations[N_FLEET_TIERS];
} Cell;

void plan_clear(Plan *plan) {
    g_clear_pointer(&plan->attachments, g_ptr_array_unref);
    for (FleetTier tier = 0; plan->filters && tier < N_FLEET_TIERS; tier++) {
        g_free(plan->buckets[tier]);
        g_free(plan->series[tier]);
        g_string_free(plan->scope[tier], TRUE);
    }
    if (plan->filters)
        g_string_free(plan->filters, TRUE);
}

/* The buckets whose middles are inside; failing that, those that it touches. */
static ProfileSpan whole_buckets(const Selection *selection) {
    int64_t period = fleet_tier_period(FLEET_FINE);
    int64_t start = CLAMP(selection->start, 0, LAST_TIME),
            end = CLAMP(selection->end, 0, LAST_TIME);
    int64_t first = (start + period / 2) / period, touched = (end + period - 1) / period;
    int64_t after = end >= clock_now(CLOCK_REALTIME) ? touched : (end + period / 2) / period;
    return first < after ? (ProfileSpan){first * period, after * period}
                         : (ProfileSpan){start / period * period, touched * period};
}

/* The tier that holds more of the cell is the right one: the coarse one lags behind, and the fine
 * one expires first. Gives N_FLEET_TIERS for an hour that is mostly outside the window. */
static FleetTier choose_tier(const Plan *plan, const Cell *cell) {
    ProfileSpan window = plan->window;
    int64_t start = (int64_t)(cell->cell >> FLEET_CELL_SHIFT) * HOUR, middle = start + HOUR / 2;
    bool is_inside = window.start <= start && start + HOUR <= window.end;
    bool coarse_will_do =
        is_inside && plan->selection->step % HOUR == 0 && !plan->selection->filters[FIELD_PID];
    if (cell->durations[FLEET_FINE] >= cell->durations[FLEET_COARSE] + coarse_will_do)
        return FLEET_FINE;
    bool has_no_middle = (window.start + HOUR / 2 - 1) / HOUR == (window.end + HOUR / 2 - 1) / HOUR;
    return (window.start <= middle && middle < window.end) || has_no_middle ? FLEET_COARSE
                                                                            : N_FLEET_TIERS;
}

static int choose_cells(Plan *plan, GError **error) {
    const char *database = plan->server->database;
    uint64_t first = (uint64_t)(plan->window.start / HOUR) << FLEET_CELL_SHIFT;
    uint64_t after = (uint64_t)MIN((plan->window.end + HOUR - 1) / HOUR, INT32_MAX >> 8)
                     << FLEET_CELL_SHIFT;
    Table cells = TABLE_OF(Cell, durations);
    g_auto(Reply) reply = {0};
    int r = 0;
    for (FleetTier tier = 0; r >= 0 && tier < N_FLEET_TIERS; tier++) {
        r = clickhouse_ask(plan->server, NULL, &reply, error,
                           "SELECT cell, sum(duration) FROM %s.buckets_%s FINAL"
                           " WHERE cell >= %" PRIu64 " AND cell < %" PRIu64 " GROUP BY cell",
                           database, fleet_tier_name(tier), first, after);
        while (reply_has_row(&reply)) {
            uint32_t number = table_intern(&cells, &(Cell){.cell = reply_number(&reply)});
            table_at(&cells, Cell, number)->durations[tier] = reply_number(&reply);
        }
        r = r < 0 ? r : reply_check(&reply, error);
    }
    for (FleetTier tier = 0; r >= 0 && tier < N_FLEET_TIERS; tier++) {
        const char *name = fleet_tier_name(tier);
        g_autofree char *list = g_strconcat("given_cells_", name, NULL);
        GString *rows = attachments_add(plan->attachments, list, "chosen UInt64");
        uint64_t least = UINT64_MAX, most = 0;
        for (uint32_t i = 0; i < cells.length; i++) {
            const Cell *cell = table_at(&cells, Cell, i);
            if (cell->cell < first || cell->cell >= after || choose_tier(plan, cell) != tier)
                continue;
            row_add_u64(rows, cell->cell);
            least = MIN(least, cell->cell);
            most = MAX(most, cell->cell);
        }
        if (rows->len == 0)
            continue;
        plan->buckets[tier] = g_strdup_printf("%s.buckets_%s FINAL", database, name);
        plan->series[tier] = g_strdup_printf("%s.series_%s FINAL", database, name);
        g_string_printf(plan->scope[tier],
                        "cell >= %" PRIu64 " AND cell <= %" PRIu64 " AND cell IN %s", least, most,
                        list);
        if (tier == FLEET_FINE)
            g_string_append_printf(plan->scope[tier],
                                   " AND toUInt32(time) >= %" PRId64
                                   " AND toUInt32(time) < %" PRId64,
                                   plan->window.start / SECOND, plan->window.end / SECOND);
    }
    table_clear(&cells);
    return r;
}

/* The values are judged here, so that a filter means just what it does on one host. */
static int add_filter(Plan *plan, Field field, GError **error) {
    bool of_host = field >= N_STORED_FIELDS;
    const char *column = fleet_column(field);
    g_autofree char *list = g_strconcat("given_", column, "_values", NULL);
    GString *rows = attachments_add(plan->attachments, list, "chosen String");
    g_auto(Reply) reply = {0};
    for (FleetTier tier = 0; tier < N_FLEET_TIERS; tier++) {
        if (!plan->series[tier])
            continue;
        int r = clickhouse_ask(plan->server, plan->attachments, &reply, error,
                               "SELECT %s FROM %s.%s_%s WHERE %s GROUP BY %s", column,
                               plan->server->database, of_host ? "buckets" : "series",
                               fleet_tier_name(tier), plan->scope[tier]->str, column);
        while (reply_has_row(&reply)) {
            const char *value = reply_text(&reply);
            if (selection_accepts(plan->selection, field, value, NULL))
                row_add_text(rows, value);
        }
        if (r < 0 || (r = reply_check(&reply, error)) < 0)
            return r;
    }
    g_autofree char *condition =
        rows->len ? g_strdup_printf(" AND %s IN %s", column, list) : g_strdup(" AND cell = 0");
    for (FleetTier tier = 0; of_host && tier < N_FLEET_TIERS; tier++)
        g_string_append(plan->scope[tier], condition);
    if (!of_host)
        g_string_append(plan->filters, condition);
    return 0;
}

int plan_make(Remote *server, const Selection *selection, Plan *plan, GError **error) {
    *plan = (Plan){.server = server,
                   .selection = selection,
                   .window = whole_buckets(selection),
                   .attachments = attachments_new(),
                   .scope = {g_string_new(NULL), g_string_new(NULL)},
                   .filters = g_string_new(NULL)};
    if ((selection->by | selection_filtered_fields(selection)) &
        (FIELD_BIT(FIELD_CPU) | FIELD_BIT(FIELD_TID)))
        return fail(error, EINVAL, "a fleet keeps no CPU numbers or thread IDs");
    int r = choose_cells(plan, error);
    /* The hosts first, which leaves less to look through. */
    for (Field field = N_FIELDS; r >= 0 && field-- > 0;)
        if (selection->filters[field])
            r = add_filter(plan, field, error);
    return r;
}

void plan_choose_event(Plan *plan, const char *event) {
    row_add_text(attachments_add(plan->attachments, "given_event", "chosen String"), event);
    for (FleetTier tier = 0; tier < N_FLEET_TIERS; tier++)
        g_string_append(plan->scope[tier], " AND event IN given_event");
}
