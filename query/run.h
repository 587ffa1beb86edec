/* What a command's `answer` works with. It loads profiles, then fills in what its format needs;
 * query_run() puts the parts together. */
#pragma once

#include <jansson.h>

#include "common/error.h"
#include "profile/profile.h"
#include "query/request.h"
#include "storage/reader.h"

struct QueryRun {
    Query *query;
    const QuerySource *source;
    Format format;
    const char *page_part; /* The member of an HTML page's data that this run makes, or NULL. */
    StoreReader *readers[N_SIDES];
    StoreInfo infos[N_SIDES];

    json_t *reply;    /* FORMAT_JSON's object. */
    GString *body;    /* The other formats. With FORMAT_JSON: more members, each after a comma. */
    GString *heading; /* Lines that say what the answer covers. */
    GPtrArray *notes; /* Lines that follow it. */
    char *empty;      /* Why there is nothing to show, or NULL. */
    int fd;           /* See Answer. */
    int exit_status;
};

/* The side's window and filters, to which the caller adds `detail`, `by` and `step`. */
Selection *run_selection(const QueryRun *run, Side side);
/* Refuses hosts and labels outside a fleet. */
int run_check_fields(QueryRun *run, const Selection *selection, GError **error);
/* The one place where profiles come from. */
int run_select(QueryRun *run, Side side, const Selection *selection, Profile **ret, GError **error);
/* Selects the main side, and describes the result in the reply, the heading and the notes. */
int run_load(QueryRun *run, const Selection *selection, Profile **ret, GError **error);
/* The usual way to both. */
int run_load_detail(QueryRun *run, Detail detail, uint32_t by, Profile **ret, GError **error);

/* The value of "by"; a page's parts take `usual` whatever it is. */
const char *run_by(const QueryRun *run, const char *usual);

void run_note(QueryRun *run, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Makes the body a page of JSON answers. `parts` are MEMBER, COMMAND, ..., NULL. */
int run_html(QueryRun *run, const char *const *parts, GError **error);

#define NAMES_PARAMETER                                                                            \
    { "names", "short|full", "full adds parameter lists to C++ names", PARAMETER_TEXT, 0, false }
#define SCOPE_GROUPS                                                                               \
    {"Window", query_window_parameters, false}, {                                                  \
        "Filters", query_filter_parameters, false                                                  \
    }
#define OUTPUT_GROUP                                                                               \
    { "Output", query_output_parameters, false }
#define TABULAR_FORMATS (FORMAT_BIT(JSON) | FORMAT_BIT(TABLE) | FORMAT_BIT(CSV))
