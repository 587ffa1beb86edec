#include <inttypes.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/clock.h"
#include "common/text.h"
#include "profile/importer.h"

#define MAX_LINE_BYTES (16 << 20)
#define BUCKET (CHUNK_BUCKET_SECONDS * SECOND)
#define LATEST_TIME (53325 * DAY) /* The end of 2115, after which nothing can be stored. */
enum { QUOTED_LENGTH = 60, SNIFFED_BYTES = 256 };

void imported_free(Imported *imported) {
    if (imported)
        g_ptr_array_unref(imported->chunks);
    g_free(imported);
}

static void importer_clear(Importer *importer) {
    for (unsigned i = 0; i < importer->n_events; i++)
        g_free(importer->events[i].name);
    imported_free(importer->result);
    g_string_free(importer->line, TRUE);
    if (importer->input)
        gzclose(importer->input);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Importer, importer_clear)

int importer_check_input(const Importer *importer, GError **error) {
    int code;
    gzerror(importer->input, &code);
    if (code == Z_ERRNO)
        return fail_errno(error, "cannot read it");
    return code == Z_OK ? 0 : fail(error, EBADMSG, "the gzip data is damaged or cut short");
}

/* The next byte, which is not taken; -1 at the end of the input. */
static int peek(Importer *importer) {
    if (importer->unread == importer->read_end) {
        int size = gzread(importer->input, importer->buffer, IMPORT_BUFFER_BYTES);
        importer->unread = importer->buffer;
        importer->read_end = importer->buffer + MAX(size, 0);
        *importer->read_end = '\0';
    }
    return importer->unread < importer->read_end ? (uint8_t)*importer->unread : -1;
}

int importer_next_line(Importer *importer, GError **error) {
    GString *line = importer->line;
    g_string_truncate(line, 0);
    importer->line_number++;
    int byte;
    while ((byte = peek(importer)) > 0 && byte != '\n' && byte != '\r') {
        size_t length = strcspn(importer->unread, "\r\n");
        g_string_append_len(line, importer->unread, (gssize)length);
        importer->unread += length;
        if (line->len > MAX_LINE_BYTES)
            return importer_bad_line(importer, "is longer than 16 MiB", error);
    }
    importer->unread += byte >= 0;
    if (byte == 0)
        return fail(error, EBADMSG,
                    "line %" PRIu64
                    " has a NUL byte, so it is binary or UTF-16; text must be UTF-8",
                    importer->line_number);
    if (byte == '\r' && peek(importer) == '\n')
        importer->unread++;
    /* Files that were joined may each begin with a byte order mark. */
    g_string_erase(line, 0, text_skip_bom(line->str) - line->str);
    while (line->len && g_ascii_isspace(line->str[line->len - 1]))
        g_string_truncate(line, line->len - 1);
    int r = byte < 0 ? importer_check_input(importer, error) : 0;
    return r < 0 ? r : byte >= 0 || line->len > 0;
}

int importer_bad_line(const Importer *importer, const char *why, GError **error) {
    const GString *line = importer->line;
    bool is_long = line->len > QUOTED_LENGTH;
    return fail(error, EBADMSG, "line %" PRIu64 " %s: '%.*s%s%s'", importer->line_number, why,
                is_long ? QUOTED_LENGTH / 2 : QUOTED_LENGTH, line->str, is_long ? "..." : "",
                is_long ? line->str + line->len - QUOTED_LENGTH / 2 : "");
}

uint64_t importer_usual_period(Importer *importer) {
    int64_t frequency = importer->options->frequency ?: IMPORT_USUAL_FREQUENCY;
    importer->result->assumed_frequency = !importer->options->frequency;
    return (SECOND + frequency / 2) / frequency;
}

int importer_event(Importer *importer, const char *name, EventUnit unit, uint64_t period,
                   GError **error) {
    for (unsigned i = 0; i < importer->n_events; i++)
        if (g_str_equal(importer->events[i].name, name))
            return (int)i;
    if (importer->n_events == IMPORT_MAX_EVENTS)
        return fail(error, EBADMSG, "it has more than %d events", IMPORT_MAX_EVENTS);
    importer->events[importer->n_events] =
        (ImportEvent){.name = g_strdup(name), .unit = unit, .period = period};
    return (int)importer->n_events++;
}

static void begin_chunk(Importer *importer, int64_t start, int64_t end) {
    importer->chunk = chunk_new();
    importer->chunk->span = (ChunkSpan){.start = start, .end = end};
    g_ptr_array_add(importer->result->chunks, importer->chunk);
}

void importer_advance(Importer *importer, int64_t time) {
    int64_t end = importer->chunk->span.end, start = time - time % BUCKET;
    if (time < end)
        return;
    if (start > end)
        begin_chunk(importer, end, start);
    begin_chunk(importer, start, start + BUCKET);
}

static uint64_t mix(uint64_t hash, const char *text) {
    return XXH3_64bits_withSeed(text ?: "", text ? strlen(text) : 0, hash);
}

/* Splits "libfoo.so+0x1a2b", if writing it again would give the same text. */
static char *unnamed_file(const char *name, uint64_t *ret_offset) {
    const char *plus = strrchr(name, '+');
    if (!plus || plus == name || !g_str_has_prefix(plus, "+0x") || strchr(name, '/'))
        return NULL;
    char again[24];
    *ret_offset = g_ascii_strtoull(plus + 3, NULL, 16);
    g_snprintf(again, sizeof again, "+0x%" PRIx64, *ret_offset);
    return g_str_equal(again, plus) && *ret_offset < IMPORT_MAX_WEIGHT
               ? g_strndup(name, plus - name)
               : NULL;
}

/* The store tells frames apart by image key and offset, across imports, so both are made from the
 * names. */
uint32_t importer_frame(Importer *importer, ImportImage from, const ImportSource *sources,
                        unsigned n_sources) {
    Chunk *chunk = importer->chunk;
    uint64_t offset = 0;
    g_autofree char *file = n_sources == 1 ? unnamed_file(sources[0].name, &offset) : NULL;
    const char *slash = from.path ? strrchr(from.path, '/') : NULL;
    if (file && (!slash || !g_str_equal(slash + 1, file)))
        from.path = file;
    ChunkImage image = {
        .key = mix(mix(1 + from.kernel + 2 * !!file, from.path), from.build_id),
        .kind = from.kernel ? IMAGE_KERNEL : IMAGE_IMPORTED,
    };
    uint32_t image_number = table_find(&chunk->images, &image);
    if (image_number == TABLE_NONE) {
        image.path = chunk_add_text(chunk, from.path ?: from.kernel ? "[kernel]" : NULL);
        image.build_id = chunk_add_text(chunk, from.build_id);
        image_number = table_intern(&chunk->images, &image);
    }
    for (unsigned i = 0; !file && i < n_sources; i++)
        offset = mix(mix(mix(offset + ((uint64_t)sources[i].line << 32) + sources[i].start_line,
                             sources[i].name),
                         sources[i].linkage),
                     sources[i].file) %
                 IMPORT_MAX_WEIGHT;

    uint32_t frame = chunk_add_frame(chunk, image_number, offset);
    if (chunk_frame(chunk, frame)->naming != NAMING_PENDING)
        return frame;
    g_autofree ChunkSource *named = g_new0(ChunkSource, n_sources);
    for (unsigned i = 0; i < n_sources; i++)
        named[i] = (ChunkSource){
            .name = chunk_add_text(chunk, *sources[i].name ? sources[i].name : "[unknown]"),
            .linkage = g_strcmp0(sources[i].linkage, sources[i].name)
                           ? chunk_add_text(chunk, sources[i].linkage)
                           : 0,
            .file = chunk_add_text(chunk, sources[i].file),
            .line = sources[i].line,
            .start_line = sources[i].start_line,
        };
    Naming naming = file                               ? NAMING_STRIPPED
                    : sources[0].line || n_sources > 1 ? NAMING_DEBUG_INFO
                                                       : NAMING_SYMBOL;
    /* Frames with one name are one function, whatever their lines. */
    uint64_t function =
        file ? offset : mix(mix(0, sources[0].name), sources[0].linkage) % IMPORT_MAX_WEIGHT;
    chunk_name_frame(chunk, frame, naming, function, named, file ? 0 : n_sources);
    return frame;
}

uint32_t importer_process(Importer *importer, ChunkProcess process) {
    const StringId texts[] = {process.comm, process.exe,          process.build_id,
                              process.user, process.unit,         process.container_name,
                              process.pod,  process.pod_namespace};
    process.uid = CHUNK_NO_UID;
    process.key = process.pid ^ (uint64_t)process.started;
    for (unsigned i = 0; i < G_N_ELEMENTS(texts); i++)
        process.key = mix(process.key, chunk_text(importer->chunk, texts[i]));
    return table_intern(&importer->chunk->processes, &process);
}

bool importer_is_cut_marker(const char *name, uint8_t *ret_end) {
    const char *prefix = "[truncated: ";
    for (StackEnd end = 0; g_str_has_prefix(name, prefix) && end < N_STACK_ENDS; end++) {
        const char *reason = stack_end_reason(end), *rest = name + strlen(prefix);
        if (reason && g_str_has_prefix(rest, reason) && g_str_equal(rest + strlen(reason), "]")) {
            *ret_end = end;
            return true;
        }
    }
    return false;
}

int importer_add_sample(Importer *importer, ChunkSample sample, uint64_t count, GError **error) {
    ImportEvent *event = &importer->events[sample.event];
    if (sample.weight == 0)
        return 0;
    if (sample.weight > IMPORT_MAX_WEIGHT - event->weight ||
        count > IMPORT_MAX_WEIGHT - event->count)
        return fail(error, EBADMSG,
                    "its counts are too large; if they are nanoseconds, add -F 1000000000");
    event->count += count;
    event->weight += sample.weight;
    importer->result->n_samples += count;

    /* The weight is exact. The count only measures noise, so it may stop at its limit. */
    uint64_t weight = sample.weight;
    sample.weight = sample.count = 0;
    uint32_t number = table_intern(&importer->chunk->samples, &sample);
    ChunkSample *sum = chunk_sample(importer->chunk, number);
    sum->count = MIN(sum->count + count, UINT32_MAX);
    sum->weight += weight;
    return 0;
}

/* Gives the chunks their real times and their events. */
static int finish(Importer *importer, GError **error) {
    const ImportOptions *options = importer->options;
    Imported *result = importer->result;
    if (result->n_samples == 0)
        return fail(error, ENODATA, "it has no samples");
    int64_t duration = options->duration ?: importer->duration ?: MINUTE;
    result->assumed_duration = !options->duration && !importer->duration;
    result->start = options->has_start ? options->start : importer->start ?: options->usual_end - duration;
    if (result->start < 0 || duration < 0 || duration > LATEST_TIME - result->start)
        return fail(error, EBADMSG,
                    "its time is not between 1970 and 2115; set --at and --duration");
    result->end = result->start + duration;

    double stretch = importer->duration ? (double)duration / (double)importer->duration : 1;
    for (unsigned i = 0; i < result->chunks->len; i++) {
        Chunk *chunk = result->chunks->pdata[i];
        chunk->span.start = result->start + (int64_t)((double)chunk->span.start * stretch);
        chunk->span.end = chunk == importer->chunk
                              ? result->end
                              : result->start + (int64_t)((double)chunk->span.end * stretch);
        for (const ImportEvent *from = importer->events;
             from < importer->events + importer->n_events; from++) {
            uint64_t mean = from->count ? from->weight / from->count : 0;
            table_intern(&chunk->events, &(ChunkEvent){.name = chunk_add_text(chunk, from->name),
                                                       .unit = from->unit,
                                                       .period = from->period ?: mean ?: 1});
        }
    }
    return 0;
}

static int parse_text(Importer *importer, GError **error) {
    int r;
    while ((r = importer_next_line(importer, error)) > 0 && importer_is_blank(importer))
        continue;
    if (r <= 0)
        return r;
    bool perf = import_is_perf_header(importer->line->str);
    importer->result->format = perf ? "perf script" : "folded";
    return perf ? import_perf(importer, error) : import_folded(importer, error);
}

bool importer_is_blank(const Importer *importer) {
    const char *line = importer->line->str;
    return !*line || (line[0] == '#' && (!line[1] || line[1] == ' '));
}

/* Protocol buffers have no signature, but their small numbers are bytes that text lacks. */
static bool is_binary(const char *start, int size) {
    int n_controls = 0;
    for (int i = 0; i < size; i++)
        n_controls += start[i] > 0 && start[i] < 0x1b && !g_ascii_isspace(start[i]);
    bool starts_as_message = size > 0 && (uint8_t)start[0] < 0x80 && (start[0] & 5) == 0;
    return starts_as_message && n_controls > 2;
}

static int parse(Importer *importer, GError **error) {
    char start[SNIFFED_BYTES + 1] = "";
    int size = gzread(importer->input, start, SNIFFED_BYTES);
    if (size < 0)
        return importer_check_input(importer, error);
    for (int i = size; i > 0; i--)
        gzungetc((uint8_t)start[i - 1], importer->input);
    if (g_str_has_prefix(start, "PERFILE2"))
        return fail(error, EBADMSG, "it is perf's own recording; import what 'perf script' prints");
    if (g_str_has_prefix(start, "SQLite format 3"))
        return fail(error, EBADMSG, "it is a database; read it with --db");
    if (!is_binary(start, size))
        return parse_text(importer, error);
    importer->result->format = "pprof";
    return import_pprof(importer, error);
}

int import_read(int fd, const ImportOptions *options, Imported **ret, GError **error) {
    g_auto(Importer) importer = {
        .options = options,
        .result = g_new0(Imported, 1),
        .input = gzdopen(dup(fd), "r"),
        .line = g_string_new(NULL),
    };
    importer.result->chunks = g_ptr_array_new_with_free_func((GDestroyNotify)chunk_free);
    if (!importer.input)
        return fail_errno(error, "cannot read it");
    gzbuffer(importer.input, 1 << 17);
    begin_chunk(&importer, 0, BUCKET);
    int r = parse(&importer, error);
    if (r < 0 || (r = finish(&importer, error)) < 0)
        return r;
    *ret = g_steal_pointer(&importer.result);
    return 0;
}
