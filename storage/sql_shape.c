/* SQLite tells a virtual table which columns are read, but not how. A statement only sums if it is
 * one SELECT over one table, `count` and `weight` occur in it just as sum(count) and sum(weight),
 * and nothing else in it could depend on the number of rows. */
#include "storage/sql_shape.h"

#include <glib.h>

#define TOKEN                                                                                      \
    "(?<doubt>--|/\\*|(?:\\b(?:select|distinct|all)|[,.])\\s*\\*)"                                 \
    "|(?<sum>\\b(?:sum|total)\\s*\\(\\s*(?:weight|count)\\s*\\))"                                  \
    "|(?|'(?<word>[^']*)'|\"(?<word>[^\"]*)\"|`(?<word>[^`]*)`|\\[(?<word>[^]]*)]|(?<word>\\w+))"  \
    "(?=\\s*(?<call>\\(?))"

static bool is_among(const char *word, const char *list) {
    g_autofree char *spaced = g_strconcat(" ", word, " ", NULL);
    return strstr(list, spaced) != NULL;
}

static bool is_harmless(const char *word, bool is_call) {
    static const char *const before_brackets =
        " min max abs round cast coalesce ifnull nullif iif date time datetime strftime unixepoch"
        " substr instr length lower upper replace trim printf format like glob regexp"
        " select where having by filter in and or not between when then else ";
    return is_call ? is_among(word, before_brackets)
                   : !is_among(word, " weight count over join values rowid oid _rowid_ ");
}

SqlShape sql_shape(const char *sql) {
    g_autoptr(GRegex) token = g_regex_new(TOKEN, G_REGEX_RAW, 0, NULL);
    g_autofree char *text = g_ascii_strdown(sql, -1);
    g_autoptr(GMatchInfo) match = NULL;
    g_autoptr(GError) error = NULL;
    unsigned n_sums = 0, n_selects = 0, n_tables = 0;
    bool has_or = false, is_alias = false;
    for (g_regex_match_full(token, text, -1, 0, 0, &match, &error); g_match_info_matches(match);
         g_match_info_next(match, &error)) {
        g_autofree char *doubt = g_match_info_fetch_named(match, "doubt");
        g_autofree char *sum = g_match_info_fetch_named(match, "sum");
        g_autofree char *word = g_match_info_fetch_named(match, "word");
        g_autofree char *call = g_match_info_fetch_named(match, "call");
        g_autofree char *whole = g_match_info_fetch(match, 0);
        if ((doubt && *doubt) || (word && !is_harmless(word, call && *call)))
            return (SqlShape){0};
        n_sums += sum && *sum;
        n_selects += g_str_equal(whole, "select");
        n_tables += g_strcmp0(word, "samples") == 0 && !is_alias;
        has_or |= g_str_equal(whole, "or");
        is_alias = g_str_equal(whole, "as") || g_str_equal(whole, "by");
    }
    return (SqlShape){!error && n_sums > 0 && n_selects == 1 && n_tables == 1, has_or};
}
