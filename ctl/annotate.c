/* profctl annotate: the annotate query, with the source text added. */
#include "common/text.h"
#include "ctl/ask.h"
#include "ctl/import.h"
#include "ctl/output_file.h"
#include "ctl/rows.h"
#include "ctl/source_file.h"

static Answer *make_listing(const Invocation *invocation, const json_t *reply) {
    Answer *answer = answer_new(FORMAT_TABLE);
    GString *body = g_string_new(NULL);
    g_autofree char *heading = rows_describe_answer(invocation, reply);
    if (!*row_text(reply, "empty"))
        g_string_append_printf(body, "%s\n\n", heading);
    g_autoptr(GArray) listing = source_listing(invocation, reply);
    for (unsigned i = 0; i < listing->len; i++)
        g_string_append_printf(body, "%s\n", g_array_index(listing, ListingLine, i).text);
    answer->body = g_string_free_to_bytes(body);
    const json_t *notes = json_object_get(reply, "notes");
    for (size_t i = 0; i < json_array_size(notes); i++)
        g_ptr_array_add(answer->notes,
                        text_printable(json_string_value(json_array_get(notes, i)) ?: ""));
    return answer;
}

static int run_annotate(const Invocation *invocation, GError **error) {
    if (is_same_file(invocation_get(invocation, "output"), invocation->db))
        return fail(error, EINVAL, "-o: %s is the file being read", invocation->db);
    int format = rows_format(invocation, error);
    g_autoptr(ScratchDb) db = NULL;
    int r = format >= 0 && invocation->db ? scratch_db_open(invocation->db, &db, error) : format;
    if (r < 0)
        return r;
    const char *parameters[] = {"name",  invocation->arguments[0],
                                "image", invocation_get(invocation, "image") ?: "",
                                "names", invocation_get(invocation, "names") ?: "",
                                "tz",    invocation_get(invocation, "tz") ?: "",
                                NULL};
    g_autoptr(Answer) answer = NULL;
    json_auto_t *reply = NULL;
    const char *path = db ? db->path : NULL;
    if (format != FORMAT_TABLE)
        r = ask(invocation, path, "annotate", format, parameters, true, &answer, error);
    else if ((r = rows_ask(invocation, path, "annotate", parameters, true, &reply, error)) >= 0)
        answer = make_listing(invocation, reply);
    g_clear_pointer(&db, scratch_db_free);
    return r < 0 ? r : ask_write(answer, invocation_get(invocation, "output"), error);
}

static const Parameter annotate_options[] = {
    {.name = "image", .argument = "PATH", .help = "only in this program or library"},
    {0},
};

const Command annotate_command = {
    .name = "annotate",
    .arguments = "FUNCTION",
    .summary = "Show a function's source, with each line's share of it",
    .details = "FUNCTION is a name or its last part, or else a regular expression.\n"
               "TOTAL counts what a line calls; SELF does not.",
    .examples = "profctl --db profile.db annotate parse_row\n"
                "profctl annotate Parser::next --since 1h --source-dir ~/src/app\n",
    .section = SECTION_HISTORY,
    .sources = SOURCE_ANY,
    .groups = {{"Options", annotate_options},
               {"Listing", source_options},
               {"Window", query_window_parameters},
               {"Filters", query_filter_parameters},
               {"Output", rows_output_options}},
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run_annotate,
};
