/* From the IDs of stacks to a profile's nodes, through the two dictionaries. */
#include <inttypes.h>

#include "common/error.h"
#include "storage/fleet/plan.h"

typedef struct {
    uint64_t id;
    uint32_t frame; /* The profile's, or TABLE_NONE. */
    uint32_t is_selected;
} FleetFrame;

/* `wanted` is a table whose rows begin with their IDs. */
static int look_up(const Plan *plan, const char *table, const char *columns, const Table *wanted,
                   Reply *ret, GError **error) {
    g_autoptr(GPtrArray) attachments = attachments_new();
    GString *ids = attachments_add(attachments, "given_ids", "chosen UInt64");
    for (uint32_t i = 0; i < wanted->length; i++)
        row_add_u64(ids, *(const uint64_t *)(void *)(wanted->rows + (size_t)i * wanted->row_size));
    if (ids->len == 0)
        return 0;
    int64_t start = plan->window.start - plan->window.start % FLEET_DICTIONARY_PERIOD;
    return clickhouse_ask(plan->server, attachments, ret, error,
                          "SELECT id, %s FROM %s.%s WHERE id IN given_ids"
                          " AND time >= toDateTime(%" PRId64 ") AND time < toDateTime(%" PRId64 ")"
                          " LIMIT 1 BY id",
                          columns, plan->server->database, table, start / SECOND,
                          MIN(plan->window.end / SECOND, INT32_MAX));
}

static StringId read_text(Reply *reply, Profile *profile) {
    return profile_add_text(profile, reply_text(reply));
}

static uint32_t read_frame(Reply *reply, const Selection *selection, Table *variants,
                           Profile *profile) {
    ProfileFunction function = {.name = read_text(reply, profile)};
    function.full = read_text(reply, profile);
    function.linkage = read_text(reply, profile);
    function.file = read_text(reply, profile);
    function.image = read_text(reply, profile);
    function.build_id = read_text(reply, profile);
    function.kind = reply_number(reply) % N_IMAGE_KINDS;
    function.naming = reply_number(reply) % N_NAMINGS;
    function.start_line = (uint32_t)reply_number(reply);
    uint32_t line = (uint32_t)reply_number(reply);
    ProfileFrame frame = {.inlined = reply_number(reply) != 0};
    if (selection->full_names && function.full)
        function.name = function.full;
    if (selection->detail == DETAIL_LINES) {
        function.variant =
            table_intern(variants, (uint32_t[]){function.full, function.linkage, function.build_id,
                                                function.start_line});
        frame.line = line;
        frame.file = function.file;
    }
    frame.function = table_intern(&profile->functions, &function);
    return table_intern(&profile->frames, &frame);
}

static int name_frames(const Plan *plan, Table *frames, Profile *profile, GError **error) {
    g_auto(Reply) reply = {0};
    int r = look_up(plan, "frames",
                    "name, full_name, linkage, file, image, build_id, toUInt64(kind), "
                    "toUInt64(naming), toUInt64(start_line), toUInt64(line), toUInt64(inlined)",
                    frames, &reply, error);
    Table variants = TABLE_SET_OF(uint32_t[4]);
    while (reply_has_row(&reply)) {
        FleetFrame frame = {.id = reply_number(&reply)};
        frame.frame = read_frame(&reply, plan->selection, &variants, profile);
        uint32_t function = profile_frame(profile, frame.frame)->function;
        frame.is_selected = selection_accepts_function(
            plan->selection, profile_text(profile, profile_function(profile, function)->name));
        uint32_t number = table_intern(frames, &frame);
        *table_at(frames, FleetFrame, number) = frame;
    }
    table_clear(&variants);
    return r < 0 ? r : reply_check(&reply, error);
}

/* A stack with a frame that is missing, as on a replica that lags, is left without frames. */
static FleetStack read_stack(Reply *reply, const Table *frames, Profile *profile) {
    FleetStack stack = {reply_number(reply), PROFILE_NO_NODE, false};
    bool is_whole = true;
    for (uint64_t n = reply_length(reply); n > 0; n--) {
        uint32_t number = table_find(frames, &(uint64_t){reply_number(reply)});
        const FleetFrame *frame = table_at(frames, FleetFrame, number);
        is_whole &= frame->frame != TABLE_NONE;
        stack.node =
            is_whole ? profile_add_node(profile, stack.node, frame->frame) : PROFILE_NO_NODE;
        stack.is_selected |= frame->is_selected;
    }
    return stack;
}

int plan_name_stacks(const Plan *plan, Table *stacks, Profile *profile, GError **error) {
    g_auto(Reply) reply = {0};
    int r = look_up(plan, "stacks", "frames", stacks, &reply, error);
    Cursor beginning = reply.rest;
    Table frames = TABLE_OF(FleetFrame, frame);
    while (reply_has_row(&reply)) {
        reply_number(&reply);
        for (uint64_t n = reply_length(&reply); n > 0; n--)
            table_intern(&frames, &(FleetFrame){reply_number(&reply), TABLE_NONE, false});
    }
    if (r >= 0 && (r = reply_check(&reply, error)) >= 0)
        r = name_frames(plan, &frames, profile, error);
    for (reply.rest = beginning; r >= 0 && reply_has_row(&reply);) {
        FleetStack stack = read_stack(&reply, &frames, profile);
        uint32_t number = table_intern(stacks, &stack);
        *table_at(stacks, FleetStack, number) = stack;
    }
    table_clear(&frames);
    return r;
}
