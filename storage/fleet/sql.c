/* A user's statement, in ClickHouse's dialect, over the same table `samples` as on one host. */
#include <inttypes.h>
#include <jansson.h>

#include "common/error.h"
#include "storage/fleet/plan.h"

#define EXPANDED " ARRAY JOIN stacks AS stack_id, counts AS n, weights AS w"
#define STORED_COLUMNS                                                                             \
    "host, label, event, comm, exe, build_id, user, unit, container, pod, namespace, thread"

/* Attaches the text of every stack in the plan that passes the function filter. */
static int attach_names(Plan *plan, GError **error) {
    Table stacks = TABLE_OF(FleetStack, node);
    g_autoptr(Profile) profile = profile_new();
    g_auto(Reply) reply = {0};
    int r = 0;
    for (FleetTier tier = 0; r >= 0 && tier < N_FLEET_TIERS; tier++) {
        if (plan->series[tier])
            r = clickhouse_ask(plan->server, plan->attachments, &reply, error,
                               "SELECT stack_id FROM %s ARRAY JOIN stacks AS stack_id WHERE %s%s"
                               " GROUP BY stack_id",
                               plan->series[tier], plan->scope[tier]->str, plan->filters->str);
        while (reply_has_row(&reply))
            table_intern(&stacks, &(FleetStack){reply_number(&reply), PROFILE_NO_NODE, false});
    }
    r = r < 0 ? r : plan_name_stacks(plan, &stacks, profile, error);
    GString *rows = attachments_add(plan->attachments, "given_names",
                                    "stack_id UInt64, function String, stack String");
    g_autoptr(GString) folded = g_string_new(NULL);
    for (uint32_t i = 0; r >= 0 && i < stacks.length; i++) {
        const FleetStack *stack = table_at(&stacks, FleetStack, i);
        if (plan->selection->function && !stack->is_selected)
            continue;
        StringId leaf =
            stack->node == PROFILE_NO_NODE
                ? 0
                : profile_function(profile, profile_node_function(profile, stack->node))->name;
        profile_append_folded(profile, "", stack->node, STACK_WHOLE, g_string_truncate(folded, 0));
        row_add_u64(rows, stack->id);
        row_add_text(rows, profile_text(profile, leaf));
        row_add_text(rows, folded->str);
    }
    table_clear(&stacks);
    return r;
}

static char *samples_subquery(const Plan *plan, bool with_names) {
    GString *sql = g_string_new("(SELECT seconds AS time, duration, toUInt32OrNull(process) AS pid,"
                                " toUInt64OrNull(start_ns) / 1e9 AS started, " STORED_COLUMNS ", ");
    g_string_append(sql, with_names ? "function, stack, [" : "[");
    for (StackEnd end = 0; end < N_STACK_ENDS; end++) {
        g_autoptr(GString) reason = g_string_new(stack_end_reason(end));
        g_string_replace(reason, "'", "\\'", 0);
        g_string_append_printf(sql, "%s'%s'", end ? "," : "", reason->str);
    }
    g_string_append(sql, "][ending + 1] AS truncated, n AS count, w AS weight FROM (");
    /* A tier that has no part gives no rows, but still its columns. */
    for (FleetTier tier = 0; tier < N_FLEET_TIERS; tier++)
        g_string_append_printf(
            sql,
            "%sSELECT toUInt32(time) AS seconds, toUInt32(%" PRId64 ") AS duration, pid AS process,"
            " started AS start_ns, " STORED_COLUMNS ", ending, stack_id, n, w"
            " FROM %s.series_%s FINAL" EXPANDED " WHERE %s%s",
            tier ? " UNION ALL " : "", fleet_tier_period(tier) / SECOND, plan->server->database,
            fleet_tier_name(tier), plan->series[tier] ? plan->scope[tier]->str : "cell = 0",
            plan->filters->str);
    g_string_append(sql, with_names ? ") AS stored ALL INNER JOIN given_names USING stack_id)"
                                    : ") AS stored)");
    return g_string_free(sql, FALSE);
}

/* Text in quotes is matched, so that it is passed over. */
static gboolean replace_table(const GMatchInfo *match, GString *out, void *subquery) {
    g_autofree char *all = g_match_info_fetch(match, 0), *keyword = g_match_info_fetch(match, 1);
    if (keyword && *keyword)
        g_string_append_printf(out, "%s %s", keyword, (const char *)subquery);
    else
        g_string_append(out, all);
    return FALSE;
}

static int give_rows(const json_t *answer, SqlRowHandler *handler, void *data, GError **error) {
    const json_t *meta = json_object_get(answer, "meta"), *rows = json_object_get(answer, "data");
    unsigned n_columns = json_array_size(meta);
    g_autofree const char **names = g_new(const char *, n_columns);
    g_autofree SqlValue *values =
        g_new0(SqlValue, n_columns + 1); /* NULL would mean the heading. */
    g_autofree bool *is_integer = g_new(bool, n_columns);
    for (unsigned i = 0; i < n_columns; i++) {
        const json_t *column = json_array_get(meta, i);
        names[i] = json_string_value(json_object_get(column, "name")) ?: "";
        is_integer[i] =
            g_regex_match_simple("^(Nullable\\()?U?Int\\d",
                                 json_string_value(json_object_get(column, "type")) ?: "", 0, 0);
    }
    int r = handler(n_columns, names, NULL, data, error);
    for (size_t row = 0; r >= 0 && row < json_array_size(rows); row++) {
        g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(free);
        for (unsigned i = 0; i < n_columns; i++) {
            const json_t *cell = json_array_get(json_array_get(rows, row), i) ?: json_null();
            const char *text = json_is_null(cell) ? "" : json_string_value(cell);
            if (!text) {
                g_ptr_array_add(texts, json_dumps(cell, JSON_ENCODE_ANY | JSON_COMPACT |
                                                            JSON_REAL_PRECISION(15)));
                text = texts->pdata[texts->len - 1];
            }
            values[i] = (SqlValue){json_is_null(cell)     ? SQL_NULL
                                   : is_integer[i]        ? SQL_INTEGER
                                   : json_is_number(cell) ? SQL_REAL
                                                          : SQL_TEXT,
                                   g_ascii_strtoll(text, NULL, 10), json_number_value(cell), text};
        }
        r = handler(n_columns, names, values, data, error);
    }
    return r;
}

int fleet_sql(Remote *server, const char *sql, const Selection *within, SqlRowHandler *handler,
              void *data, GError **error) {
    g_auto(Plan) plan = {0};
    int r = plan_make(server, within, &plan, error);
    if (r >= 0 && within->event)
        plan_choose_event(&plan, within->event);
    bool with_names =
        within->function || g_regex_match_simple("\\b(function|stack)\\b|(select|[,.])\\s*\\*", sql,
                                                 G_REGEX_CASELESS | G_REGEX_RAW, 0);
    if (r < 0 || (with_names && (r = attach_names(&plan, error)) < 0))
        return r;
    g_autofree char *subquery = samples_subquery(&plan, with_names);
    g_autoptr(GRegex) table = g_regex_new("'(?:[^'\\\\]|\\\\.)*'|\\b(from|join)\\s+samples\\b",
                                          G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_autofree char *statement =
        g_regex_replace_eval(table, sql, -1, 0, 0, replace_table, subquery, NULL);
    for (size_t end = strlen(statement); end > 0 && strchr("; \t\r\n", statement[end - 1]);)
        statement[--end] = '\0';

    /* Only a SELECT can be a subquery, so nothing can be changed, whatever the account may do. */
    g_auto(Reply) reply = {0};
    r = clickhouse_ask(server, plan.attachments, &reply, error,
                       "SELECT * FROM (%s\n) AS asked FORMAT JSONCompact", statement);
    if (r < 0)
        return r;
    json_auto_t *answer = json_loadb(reply.bytes->str, reply.bytes->len, JSON_ALLOW_NUL, NULL);
    if (!answer)
        return fail(error, EBADMSG, "ClickHouse's answer is not JSON that can be read");
    return give_rows(answer, handler, data, error);
}
