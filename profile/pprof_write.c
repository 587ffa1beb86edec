#include <zlib.h>

#include "profile/formats.h"
#include "profile/pprof.pb-c.h"
#include "profile/wording.h"

/* Each mapping gets a made-up range of addresses: real ones are never stored. */
#define MAPPING_SPACING (UINT64_C(1) << 32)

/* A frame with the calls that it was inlined into: what pprof calls a location. */
typedef struct {
    uint32_t outer; /* A Place, or TABLE_NONE. */
    uint32_t frame;
    uint32_t id; /* 0 until a sample uses it. */
} Place;

typedef struct {
    StringId path, build_id;
} Image;

typedef struct {
    const Profile *profile;
    StringPool *strings;
    GPtrArray *owned; /* Every allocation that the message points into. */
    GPtrArray *samples, *mappings, *locations, *functions;
    Table places, images;
    uint32_t *function_ids;
    uint32_t *node_places;
    uint32_t *node_callers; /* The nearest node above that is in another physical frame. */
} Writer;

#define make(writer, Type, n) ((Type *)own(writer, g_new0(Type, n)))
static void *own(Writer *writer, void *memory) {
    g_ptr_array_add(writer->owned, memory);
    return memory;
}

/* Pyroscope refuses a whole profile for one invalid string. */
static int64_t add_string(Writer *writer, const char *text) {
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return string_pool_add(writer->strings, valid);
}

static int64_t add_text(Writer *writer, StringId text) {
    return add_string(writer, profile_text(writer->profile, text));
}

static uint64_t add_mapping(Writer *writer, Image image) {
    uint64_t id = table_intern(&writer->images, &image) + 1;
    if (id > writer->mappings->len) {
        Pprof__Mapping *mapping = make(writer, Pprof__Mapping, 1);
        pprof__mapping__init(mapping);
        mapping->id = id;
        mapping->start = id * MAPPING_SPACING;
        mapping->limit = mapping->start + MAPPING_SPACING / 2;
        mapping->path = add_text(writer, image.path);
        mapping->build_id = add_text(writer, image.build_id);
        /* Without these, pprof looks for the binaries, or asks the server for symbols. */
        mapping->has_functions = mapping->has_files = mapping->has_lines = true;
        mapping->has_inlines = true;
        g_ptr_array_add(writer->mappings, mapping);
    }
    return id;
}

/* Readers take the first mapping for the program: here, the one with the most samples. */
static void add_main_mapping(Writer *writer) {
    const Profile *profile = writer->profile;
    g_autofree uint64_t *weights = g_new0(uint64_t, string_pool_length(profile->strings));
    StringId busiest = 0;
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *sample = profile_sample(profile, i);
        StringId exe = profile_labels(profile, sample->labels)->values[FIELD_EXE];
        if (exe && (weights[exe] += sample->weight) > weights[busiest])
            busiest = exe;
    }
    for (uint32_t i = 0; busiest && i < profile->functions.length; i++)
        if (profile_function(profile, i)->image == busiest) {
            add_mapping(writer, (Image){busiest, profile_function(profile, i)->build_id});
            return;
        }
}

static uint64_t add_function(Writer *writer, int64_t name, int64_t system_name, int64_t file,
                             uint32_t start_line) {
    Pprof__Function *function = make(writer, Pprof__Function, 1);
    pprof__function__init(function);
    g_ptr_array_add(writer->functions, function);
    function->name = name;
    function->system_name = system_name;
    function->file = file;
    function->start_line = start_line;
    return function->id = writer->functions->len;
}

static uint64_t function_id(Writer *writer, const ProfileFrame *frame) {
    const ProfileFunction *function = profile_function(writer->profile, frame->function);
    if (!writer->function_ids[frame->function])
        writer->function_ids[frame->function] =
            add_function(writer, add_text(writer, function->name),
                         add_text(writer, function->linkage ?: function->name),
                         add_text(writer, function->file ?: frame->file), function->start_line);
    return writer->function_ids[frame->function];
}

static Pprof__Location *add_location(Writer *writer, size_t n_lines) {
    Pprof__Location *location = make(writer, Pprof__Location, 1);
    pprof__location__init(location);
    g_ptr_array_add(writer->locations, location);
    location->id = writer->locations->len;
    location->n_lines = n_lines;
    location->lines = make(writer, Pprof__Line *, n_lines);
    Pprof__Line *lines = make(writer, Pprof__Line, n_lines);
    for (size_t i = 0; i < n_lines; i++)
        pprof__line__init(location->lines[i] = &lines[i]);
    return location;
}

static uint64_t place_id(Writer *writer, uint32_t number) {
    Place *place = table_at(&writer->places, Place, number);
    if (place->id)
        return place->id;
    size_t n_lines = 0;
    for (uint32_t at = number; at != TABLE_NONE; at = table_at(&writer->places, Place, at)->outer)
        n_lines++;
    Pprof__Location *location = add_location(writer, n_lines);
    for (size_t i = 0; i < n_lines; i++, number = table_at(&writer->places, Place, number)->outer) {
        const ProfileFrame *frame =
            profile_frame(writer->profile, table_at(&writer->places, Place, number)->frame);
        location->lines[i]->function_id = function_id(writer, frame);
        location->lines[i]->line = frame->line;
    }
    const ProfileFunction *function =
        profile_function(writer->profile, profile_frame(writer->profile, place->frame)->function);
    location->mapping_id = add_mapping(writer, (Image){function->image, function->build_id});
    location->address = location->mapping_id * MAPPING_SPACING + location->id;
    return place->id = location->id;
}

static uint64_t add_marker(Writer *writer, const char *text) {
    int64_t name = add_string(writer, text);
    Pprof__Location *location = add_location(writer, 1);
    location->lines[0]->function_id = add_function(writer, name, name, 0, 0);
    return location->id;
}

static void place_nodes(Writer *writer) {
    const Profile *profile = writer->profile;
    for (uint32_t i = 0; i < profile->nodes.length; i++) {
        const ProfileNode *node = profile_node(profile, i);
        bool inlined =
            profile_frame(profile, node->frame)->inlined && node->parent != PROFILE_NO_NODE;
        Place place = {inlined ? writer->node_places[node->parent] : TABLE_NONE, node->frame, 0};
        writer->node_places[i] = table_intern(&writer->places, &place);
        writer->node_callers[i] = inlined ? writer->node_callers[node->parent] : node->parent;
    }
}

/* For each row of the profile's labels, a sample that has only those. */
static Pprof__Sample *make_templates(Writer *writer, CallRoots fields) {
    const Profile *profile = writer->profile;
    Pprof__Sample *templates = make(writer, Pprof__Sample, profile->labels.length);
    for (uint32_t row = 0; row < profile->labels.length; row++) {
        Pprof__Sample *sample = &templates[row];
        pprof__sample__init(sample);
        sample->labels = make(writer, Pprof__Label *, fields.n_fields);
        for (unsigned i = 0; i < fields.n_fields; i++) {
            const char *value = profile_label(profile, row, fields.fields[i]);
            if (!*value)
                continue;
            Pprof__Label *label = sample->labels[sample->n_labels++] =
                make(writer, Pprof__Label, 1);
            pprof__label__init(label);
            g_autofree char *key = g_strdelimit(g_strdup(field_name(fields.fields[i])), "-", '_');
            label->key = add_string(writer, key);
            label->text = add_string(writer, value);
        }
    }
    return templates;
}

static void add_samples(Writer *writer, CallRoots labels) {
    const Profile *profile = writer->profile;
    Pprof__Sample *templates = make_templates(writer, labels);
    Pprof__Sample *samples = make(writer, Pprof__Sample, profile->samples.length);
    uint64_t markers[N_STACK_ENDS] = {0};
    bool mixed = profile_mixes_rates(profile);
    for (uint32_t i = 0; i < profile->samples.length; i++) {
        const ProfileSample *from = profile_sample(profile, i);
        Pprof__Sample *sample = &samples[i];
        *sample = templates[from->labels];
        size_t depth = 0;
        for (uint32_t at = from->node; at != PROFILE_NO_NODE; at = writer->node_callers[at])
            depth++;
        uint64_t *numbers = make(writer, uint64_t, 2 + depth + 1);
        /* Tools that read only the counts, such as Go's compiler, would overrate a burst. */
        numbers[0] =
            mixed ? MAX((from->weight + profile->period / 2) / profile->period, 1) : from->count;
        numbers[1] = from->weight;
        sample->values = (int64_t *)numbers;
        sample->n_values = 2;
        sample->location_ids = numbers + 2;
        for (uint32_t at = from->node; at != PROFILE_NO_NODE; at = writer->node_callers[at])
            sample->location_ids[sample->n_location_ids++] =
                place_id(writer, writer->node_places[at]);

        const char *reason = stack_end_reason(from->end);
        if ((reason || depth == 0) && !markers[from->end]) {
            g_autofree char *name = reason ? g_strdup_printf("[truncated: %s]", reason) : NULL;
            markers[from->end] = add_marker(writer, name ?: "[no stack]");
        }
        if (reason || depth == 0)
            sample->location_ids[sample->n_location_ids++] = markers[from->end];
        g_ptr_array_add(writer->samples, sample);
    }
}

void gzip_append(const void *data, size_t size, GString *out) {
    enum { GZIP_WINDOW = 15 + 16, MEMORY_LEVEL = 8, LEVEL = 3 };
    z_stream stream = {.next_in = (uint8_t *)data, .avail_in = size};
    if (deflateInit2(&stream, LEVEL, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL, Z_DEFAULT_STRATEGY))
        g_error("out of memory");
    size_t start = out->len;
    stream.avail_out = deflateBound(&stream, size);
    g_string_set_size(out, start + stream.avail_out);
    stream.next_out = (uint8_t *)out->str + start;
    deflate(&stream, Z_FINISH);
    g_string_truncate(out, start + stream.total_out);
    deflateEnd(&stream);
}

static void append_message(Writer *writer, GString *out) {
    const Profile *profile = writer->profile;
    /* Pyroscope takes no hyphen in a type. */
    g_autofree char *type = g_strcanon(
        g_strdup(profile_is_cpu_time(profile) ? "cpu" : profile_text(profile, profile->event)),
        G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
    Pprof__ValueType count = PPROF__VALUE_TYPE__INIT, weight = PPROF__VALUE_TYPE__INIT;
    count.type = add_string(writer, "samples");
    count.unit = add_string(writer, "count");
    weight.type = add_string(writer, type);
    weight.unit = add_string(writer, profile->unit == UNIT_COUNT ? "count" : "nanoseconds");

    Pprof__Profile message = PPROF__PROFILE__INIT;
    message.sample_types = (Pprof__ValueType *[]){&count, &weight};
    message.n_sample_types = 2;
    message.period_type = &weight;
    message.period = (int64_t)profile->period;
    message.time_nanos = profile->window.start;
    message.duration_nanos = profile->duration;
    message.samples = (Pprof__Sample **)writer->samples->pdata;
    message.n_samples = writer->samples->len;
    message.mappings = (Pprof__Mapping **)writer->mappings->pdata;
    message.n_mappings = writer->mappings->len;
    message.locations = (Pprof__Location **)writer->locations->pdata;
    message.n_locations = writer->locations->len;
    message.functions = (Pprof__Function **)writer->functions->pdata;
    message.n_functions = writer->functions->len;
    message.n_strings = string_pool_length(writer->strings);
    message.strings = make(writer, char *, message.n_strings);
    for (size_t i = 0; i < message.n_strings; i++)
        message.strings[i] = (char *)string_pool_get(writer->strings, i);

    g_autofree uint8_t *packed = g_malloc(pprof__profile__get_packed_size(&message));
    gzip_append(packed, pprof__profile__pack(&message, packed), out);
}

void pprof_write(const Profile *profile, CallRoots labels, GString *out) {
    g_autoptr(StringPool) strings = string_pool_new();
    g_autoptr(GPtrArray) owned = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) samples = g_ptr_array_new(), mappings = g_ptr_array_new();
    g_autoptr(GPtrArray) locations = g_ptr_array_new(), functions = g_ptr_array_new();
    Writer writer = {
        .profile = profile,
        .strings = strings,
        .owned = owned,
        .samples = samples,
        .mappings = mappings,
        .locations = locations,
        .functions = functions,
        .places = TABLE_OF(Place, id),
        .images = TABLE_SET_OF(Image),
    };
    writer.function_ids = make(&writer, uint32_t, profile->functions.length);
    writer.node_places = make(&writer, uint32_t, profile->nodes.length);
    writer.node_callers = make(&writer, uint32_t, profile->nodes.length);
    add_main_mapping(&writer);
    place_nodes(&writer);
    add_samples(&writer, labels);
    append_message(&writer, out);
    table_clear(&writer.places);
    table_clear(&writer.images);
}
