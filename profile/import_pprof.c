#include <inttypes.h>

#include "common/clock.h"
#include "profile/importer.h"
#include "profile/pprof.pb-c.h"

#define MAX_MESSAGE_BYTES (512 << 20)

typedef struct {
    uint64_t id;
    void *message;
    uint32_t frame_plus_one; /* For a location, once a sample has used it. */
} Indexed;

typedef struct {
    Importer *importer;
    Pprof__Profile *message;
    Table mappings, locations, functions;
    size_t value;    /* Which of a sample's values is its weight. */
    ssize_t counted; /* Which is its number of samples, or -1. */
    uint64_t scale, period;
} Parser;

static void parser_clear(Parser *parser) {
    if (parser->message)
        pprof__profile__free_unpacked(parser->message, NULL);
    table_clear(&parser->mappings);
    table_clear(&parser->locations);
    table_clear(&parser->functions);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Parser, parser_clear)

static const char *text(const Parser *parser, int64_t index) {
    return (uint64_t)index < parser->message->n_strings ? parser->message->strings[index] : "";
}

static Indexed *find(const Table *table, uint64_t id) {
    uint32_t number = table_find(table, &id);
    return number == TABLE_NONE ? NULL : table_at(table, Indexed, number);
}

static int read_message(Parser *parser, GError **error) {
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    uint8_t block[1 << 16];
    for (int n; (n = gzread(parser->importer->input, block, sizeof block)) > 0;) {
        if (bytes->len >= MAX_MESSAGE_BYTES)
            return fail(error, EFBIG, "it is larger than %d MiB", MAX_MESSAGE_BYTES >> 20);
        g_byte_array_append(bytes, block, n);
    }
    int r = importer_check_input(parser->importer, error);
    if (r < 0)
        return r;
    Pprof__Profile *message = parser->message =
        pprof__profile__unpack(NULL, bytes->len, bytes->data);
    if (!message || message->n_sample_types == 0 || message->n_strings == 0)
        return fail(error, EBADMSG,
                    "it is damaged, or is not folded stacks, pprof or 'perf script' text");
    for (size_t i = 0; i < message->n_mappings; i++)
        table_intern(&parser->mappings,
                     &(Indexed){message->mappings[i]->id, message->mappings[i], 0});
    for (size_t i = 0; i < message->n_locations; i++)
        table_intern(&parser->locations,
                     &(Indexed){message->locations[i]->id, message->locations[i], 0});
    for (size_t i = 0; i < message->n_functions; i++)
        table_intern(&parser->functions,
                     &(Indexed){message->functions[i]->id, message->functions[i], 0});
    return 0;
}

/* Nanoseconds in the unit, or 0 if it is not one of time. */
static uint64_t time_scale(const Parser *parser, const Pprof__ValueType *type) {
    const char *unit = type ? text(parser, type->unit) : "";
    return g_str_has_prefix(unit, "nanosecond")    ? 1
           : g_str_has_prefix(unit, "microsecond") ? MICROSECOND
           : g_str_has_prefix(unit, "millisecond") ? MILLISECOND
           : g_str_has_prefix(unit, "second")      ? SECOND
                                                   : 0;
}

static void choose_event(Parser *parser) {
    const Pprof__Profile *message = parser->message;
    parser->value = message->n_sample_types - 1;
    parser->counted = -1;
    for (size_t i = 0; i < message->n_sample_types; i++) {
        const Pprof__ValueType *type = message->sample_types[i];
        if (g_str_has_prefix(text(parser, type->type), "sample") && !time_scale(parser, type))
            parser->counted = (ssize_t)i;
        else if (message->default_sample_type && type->type == message->default_sample_type)
            parser->value = i;
    }
    const Pprof__ValueType *type = message->sample_types[parser->value];
    const char *name = text(parser, type->type);
    bool only_samples = (ssize_t)parser->value == parser->counted;
    uint64_t period = message->period > 0 && message->period < HOUR ? message->period : 0;
    parser->period = MIN(period, DAY / MAX(time_scale(parser, message->period_type), 1)) *
                     time_scale(parser, message->period_type);
    if (only_samples && !parser->period)
        parser->period = importer_usual_period(parser->importer);
    parser->scale = only_samples ? parser->period : time_scale(parser, type);
    if (!parser->scale)
        parser->period = parser->counted >= 0 ? period : 1;
    bool is_cpu = only_samples || (parser->scale && g_str_equal(name, "cpu"));
    importer_event(parser->importer,
                   is_cpu                         ? "cpu-clock"
                   : g_str_equal(name, "off_cpu") ? "off-cpu"
                   : *name                        ? name
                                                  : "events",
                   parser->scale ? UNIT_NANOSECONDS : UNIT_COUNT, parser->period, NULL);
}

static int location_frame(Parser *parser, Indexed *indexed, GError **error) {
    const Pprof__Location *location = indexed->message;
    const Indexed *found = find(&parser->mappings, location->mapping_id);
    const Pprof__Mapping *mapping = found ? found->message : &(Pprof__Mapping){0};
    ImportImage image = {text(parser, mapping->path), text(parser, mapping->build_id), false};
    image.kernel = g_str_has_prefix(image.path, "[kernel") || strstr(image.path, "vmlinux") ||
                   (location->address >> 63 && ~location->address > 4096);
    if (location->n_lines > IMPORT_MAX_DEPTH)
        return fail(error, EBADMSG, "a location has too many inlined calls");

    g_autofree ImportSource *sources = g_new0(ImportSource, location->n_lines + 1);
    for (size_t i = 0; i < location->n_lines; i++) {
        const Pprof__Line *line = location->lines[location->n_lines - 1 - i];
        if (!(found = find(&parser->functions, line->function_id)))
            return fail(error, EBADMSG, "it is damaged: function %" PRIu64 " is missing",
                        line->function_id);
        const Pprof__Function *function = found->message;
        sources[i] =
            (ImportSource){text(parser, function->name ?: function->system_name),
                           text(parser, function->system_name), text(parser, function->file),
                           (uint32_t)MAX(line->line, 0), (uint32_t)MAX(function->start_line, 0)};
    }
    g_autofree char *unnamed = NULL;
    if (location->n_lines == 0) {
        g_autofree char *file = g_path_get_basename(image.path);
        unnamed = g_strdup_printf("%s+0x%" PRIx64, file,
                                  location->address - mapping->start + mapping->file_offset);
        sources[0].name = *image.path && !image.kernel ? unnamed : "[unknown]";
    }
    indexed->frame_plus_one =
        1 + importer_frame(parser->importer, image, sources, MAX(location->n_lines, 1));
    return 0;
}

static void read_labels(const Parser *parser, const Pprof__Sample *from, ChunkSample *sample) {
    Chunk *chunk = parser->importer->chunk;
    ChunkProcess process = {0};
    const struct {
        const char *key;
        StringId *field;
    } fields[] = {
        {"comm", &process.comm},
        {"exe", &process.exe},
        {"build_id", &process.build_id},
        {"user", &process.user},
        {"unit", &process.unit},
        {"container", &process.container_name},
        {"namespace", &process.pod_namespace},
        {"pod", &process.pod},
        {"thread", &sample->thread},
    };
    for (size_t i = 0; i < from->n_labels; i++) {
        const char *key = text(parser, from->labels[i]->key),
                   *value = text(parser, from->labels[i]->text);
        int64_t number = *value ? g_ascii_strtoll(value, NULL, 10) : from->labels[i]->number;
        for (unsigned field = 0; field < G_N_ELEMENTS(fields); field++)
            if (g_str_equal(key, fields[field].key))
                *fields[field].field = chunk_add_text(chunk, value);
        if (g_str_equal(key, "pid"))
            process.pid = (uint32_t)number;
        else if (g_str_equal(key, "started"))
            process.started = MAX(number, 0);
    }
    if (!process.comm && !process.exe && parser->message->n_mappings > 0) {
        const Pprof__Mapping *program = parser->message->mappings[0];
        const char *path = text(parser, program->path), *slash = strrchr(path, '/');
        process.exe = chunk_add_text(chunk, path);
        process.comm = chunk_add_text(chunk, slash ? slash + 1 : path);
        process.build_id = chunk_add_text(chunk, text(parser, program->build_id));
    }
    sample->thread = sample->thread ?: process.comm;
    sample->process = importer_process(parser->importer, process);
}

/* Whether the frame is one that profd's own export adds in place of missing ones. */
static bool is_marker(const Chunk *chunk, uint32_t number, uint8_t *ret_end) {
    const ChunkFrame *frame = chunk_frame(chunk, number);
    const char *name = frame->n_sources == 1
                           ? chunk_text(chunk, chunk_source(chunk, frame->first_source)->name)
                           : "";
    return importer_is_cut_marker(name, ret_end) || g_str_equal(name, "[no stack]");
}

static int read_sample(Parser *parser, const Pprof__Sample *from, GError **error) {
    Chunk *chunk = parser->importer->chunk;
    if (from->n_values != parser->message->n_sample_types)
        return fail(error, EBADMSG, "it is damaged: a sample has the wrong number of values");
    if (from->values[parser->value] < 0)
        return fail(error, EBADMSG, "it has negative values, as a difference of two profiles does");
    if (from->n_location_ids > IMPORT_MAX_DEPTH)
        return fail(error, EBADMSG, "a stack has more than %d frames", IMPORT_MAX_DEPTH);
    ChunkSample sample = {.node = CHUNK_NO_NODE, .cpu = CHUNK_NO_CPU};
    if (__builtin_mul_overflow(from->values[parser->value], parser->scale ?: 1, &sample.weight))
        sample.weight = UINT64_MAX;
    read_labels(parser, from, &sample);
    for (size_t i = from->n_location_ids; i-- > 0;) {
        Indexed *location = find(&parser->locations, from->location_ids[i]);
        if (!location)
            return fail(error, EBADMSG, "it is damaged: location %" PRIu64 " is missing",
                        from->location_ids[i]);
        int r = location->frame_plus_one ? 0 : location_frame(parser, location, error);
        if (r < 0)
            return r;
        if (i + 1 < from->n_location_ids ||
            !is_marker(chunk, location->frame_plus_one - 1, &sample.end))
            sample.node = chunk_add_node(chunk, sample.node, location->frame_plus_one - 1);
    }
    int64_t count = parser->counted >= 0 ? from->values[parser->counted]
                    : parser->period     ? (int64_t)(sample.weight / parser->period)
                                         : 1;
    return importer_add_sample(parser->importer, sample, MAX(count, 1), error);
}

int import_pprof(Importer *importer, GError **error) {
    Table index = TABLE_OF(Indexed, message);
    g_auto(Parser)
        parser = {.importer = importer, .mappings = index, .locations = index, .functions = index};
    int r = read_message(&parser, error);
    if (r < 0)
        return r;
    choose_event(&parser);
    importer->start = parser.message->time_nanos;
    importer->duration = parser.message->duration_nanos;
    for (size_t i = 0; r >= 0 && i < parser.message->n_samples; i++)
        r = read_sample(&parser, parser.message->samples[i], error);
    return r;
}
