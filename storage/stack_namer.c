#include "storage/stack_namer.h"

#include "storage/name_book.h"

/* Past any stack that the writer takes, with its inlined calls. */
enum { MAX_DEPTH = 1 << 17 };
/* The states of a node or frame of the segment, below its number plus FIRST_NUMBER. */
enum { UNSEEN, EXPECTED, FIRST_NUMBER };

/* The profile's frames for one physical frame: the function, then those inlined into it. */
typedef struct {
    FrameKey key;
    uint32_t first, length;
} Expansion;

typedef struct {
    FrameKey key;
    uint32_t frame;
} Expected;

typedef struct {
    StringId full, linkage, build_id;
    uint32_t start_line;
} Variant;

typedef struct {
    uint32_t depth : 31, selected : 1;
} NodeFacts;

struct StackNamer {
    Db *db;
    Profile *profile;
    const Selection *selection;
    NameBook *book;
    Table images, expansions, variants;
    GArray *expanded;          /* The frames of the Expansions. */
    GArray *function_selected; /* A bool for each of the profile's functions, under a filter. */
    GArray *facts;             /* NodeFacts for each of the profile's nodes. */
    size_t memory, cache_memory;

    const Segment *segment;
    GArray *nodes, *frames; /* The states of the segment's. */
    GArray *expected, *path;
};

#define word(array, i) g_array_index(array, uint32_t, i)

StackNamer *stack_namer_new(Db *db, Profile *profile, const Selection *selection) {
    StackNamer *namer = g_new(StackNamer, 1);
    *namer = (StackNamer){
        .db = db,
        .profile = profile,
        .selection = selection,
        .images = TABLE_OF(ChunkImage, kind),
        .expansions = TABLE_OF(Expansion, first),
        .variants = TABLE_SET_OF(Variant),
        .expanded = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
        .function_selected = g_array_new(FALSE, FALSE, sizeof(bool)),
        .facts = g_array_new(FALSE, FALSE, sizeof(NodeFacts)),
        .nodes = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
        .frames = g_array_new(FALSE, TRUE, sizeof(uint32_t)),
        .expected = g_array_new(FALSE, FALSE, sizeof(Expected)),
        .path = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
    };
    return namer;
}

void stack_namer_free(StackNamer *namer) {
    if (!namer)
        return;
    db_refund(namer->db, &namer->memory);
    db_refund(namer->db, &namer->cache_memory);
    name_book_free(namer->book);
    table_clear(&namer->images);
    table_clear(&namer->expansions);
    table_clear(&namer->variants);
    g_array_unref(namer->expanded);
    g_array_unref(namer->function_selected);
    g_array_unref(namer->facts);
    g_array_unref(namer->nodes);
    g_array_unref(namer->frames);
    g_array_unref(namer->expected);
    g_array_unref(namer->path);
    g_free(namer);
}

void stack_namer_use(StackNamer *namer, const Segment *segment) {
    enum { CACHE_SHARE = 256 }; /* Of the memory limit. */
    if (table_bytes(&namer->expansions) > namer->db->memory_limit / CACHE_SHARE) {
        table_clear(&namer->expansions);
        g_array_set_size(namer->expanded, 0);
        db_refund(namer->db, &namer->cache_memory);
    }
    namer->segment = segment;
    g_array_set_size(namer->nodes, 0);
    g_array_set_size(namer->frames, 0);
    g_array_set_size(namer->expected, 0);
    g_array_set_size(namer->facts, namer->profile->nodes.length);
}

void stack_namer_expect(StackNamer *namer, uint32_t leaf) {
    const Segment *segment = namer->segment;
    if (namer->nodes->len < segment->nodes->len) {
        g_array_set_size(namer->nodes, segment->nodes->len);
        g_array_set_size(namer->frames, segment->frames->len);
    }
    for (uint32_t node = leaf; node != CHUNK_NO_NODE && word(namer->nodes, node) == UNSEEN;
         node = segment_node(segment, node)->parent) {
        word(namer->nodes, node) = EXPECTED;
        uint32_t number = segment_node(segment, node)->frame;
        if (word(namer->frames, number) != UNSEEN)
            continue;
        const SegmentFrame *frame = segment_frame(segment, number);
        Expected expected = {{segment_image_key(segment, frame->image), frame->offset}, number};
        uint32_t known = table_find(&namer->expansions, &expected.key);
        word(namer->frames, number) = known == TABLE_NONE ? EXPECTED : known + FIRST_NUMBER;
        if (known == TABLE_NONE)
            g_array_append_val(namer->expected, expected);
    }
}

static const ChunkImage *find_image(StackNamer *namer, uint64_t key) {
    uint32_t n_before = namer->images.length;
    uint32_t number = table_intern(&namer->images, &(ChunkImage){.key = key});
    ChunkImage *image = table_at(&namer->images, ChunkImage, number);
    if (number == n_before)
        image_read(namer->db, image, namer->profile->strings);
    return image;
}

static StringId add_text(StackNamer *namer, const char *text) {
    enum { POOL_BYTES_PER_TEXT = 40 };
    uint32_t n_before = string_pool_length(namer->profile->strings);
    StringId id = profile_add_text(namer->profile, text);
    if (id == n_before)
        db_charge(namer->db, &namer->memory, strlen(text) + POOL_BYTES_PER_TEXT);
    return id;
}

static void add_frame(StackNamer *namer, const ChunkImage *image, Naming naming,
                      const NameSource *source, bool inlined) {
    Profile *profile = namer->profile;
    const Selection *selection = namer->selection;
    const char *name = selection->full_names && *source->full ? source->full : source->name;
    ProfileFunction function = {
        .name = add_text(namer, name),
        .image = image->path,
        .kind = image->kind,
        .file = add_text(namer, source->file),
        .build_id = image->build_id,
        .start_line = source->start_line,
        .naming = naming,
    };
    ProfileFrame frame = {.inlined = inlined};
    if (selection->detail >= DETAIL_STACKS) {
        function.full = add_text(namer, source->full);
        function.linkage = add_text(namer, source->linkage);
    }
    if (selection->detail == DETAIL_LINES) {
        Variant variant = {function.full, function.linkage, function.build_id, function.start_line};
        function.variant = table_intern(&namer->variants, &variant);
        frame.line = source->line;
        frame.file = function.file;
    }
    frame.function = table_intern(&profile->functions, &function);
    if (selection->function && frame.function == namer->function_selected->len) {
        bool selected = selection_accepts_function(selection, name);
        g_array_append_val(namer->function_selected, selected);
        db_within_limits(namer->db, 0); /* A pattern can be slow. */
    }
    uint32_t number = table_intern(&profile->frames, &frame);
    g_array_append_val(namer->expanded, number);
}

static void add_unnamed_frame(StackNamer *namer, const ChunkImage *image, const NamedFrame *frame) {
    const char *path = profile_text(namer->profile, image->path), *slash = strrchr(path, '/');
    const char *file = slash ? slash + 1 : path;
    g_autofree char *name = g_strdup_printf("%s+0x%" G_GINT64_MODIFIER "x",
                                            *file ? file : "[unknown]", frame->function_offset);
    add_frame(namer, image, MIN(frame->naming, (uint32_t)NAMING_STRIPPED),
              &(NameSource){name, "", "", "", 0, 0}, false);
}

static void name_expected_frames(StackNamer *namer) {
    if (!namer->book)
        namer->book = name_book_new(namer->db);
    g_array_sort(namer->expected, frame_key_compare);
    for (guint i = 0; i < namer->expected->len && !namer->db->failure; i++) {
        const Expected *expected = &g_array_index(namer->expected, Expected, i);
        const ChunkImage *image = find_image(namer, expected->key.image);
        NamedFrame frame = name_book_find(namer->book, expected->key);
        Expansion expansion = {expected->key, namer->expanded->len, MAX(frame.n_sources, 1)};
        db_charge(namer->db, &namer->cache_memory,
                  2 * (sizeof(Expansion) + expansion.length * sizeof(uint32_t)));
        if (frame.n_sources == 0)
            add_unnamed_frame(namer, image, &frame);
        for (uint32_t j = 0; j < frame.n_sources; j++)
            add_frame(namer, image, frame.naming, &frame.sources[j], j > 0);
        word(namer->frames, expected->frame) =
            table_intern(&namer->expansions, &expansion) + FIRST_NUMBER;
    }
    g_array_set_size(namer->expected, 0);
}

static uint32_t add_node(StackNamer *namer, uint32_t parent, uint32_t frame) {
    enum { NODES_BETWEEN_CHECKS = 1 << 12 };
    Profile *profile = namer->profile;
    uint32_t node = profile_add_node(profile, parent, frame);
    if (node < namer->facts->len)
        return node;
    NodeFacts facts = {0};
    if (parent != PROFILE_NO_NODE)
        facts = g_array_index(namer->facts, NodeFacts, parent);
    if (++facts.depth > MAX_DEPTH)
        db_damaged(namer->db, "a stack is too deep");
    if (namer->selection->function &&
        g_array_index(namer->function_selected, bool, profile_frame(profile, frame)->function))
        facts.selected = true;
    g_array_append_val(namer->facts, facts);
    if (node % NODES_BETWEEN_CHECKS == 0)
        db_within_limits(namer->db, profile_bytes(profile));
    return node;
}

uint32_t stack_namer_node(StackNamer *namer, uint32_t leaf) {
    if (namer->expected->len > 0)
        name_expected_frames(namer);
    uint32_t node = leaf;
    for (; node != CHUNK_NO_NODE && word(namer->nodes, node) < FIRST_NUMBER;
         node = segment_node(namer->segment, node)->parent)
        g_array_append_val(namer->path, node);
    uint32_t named =
        node == CHUNK_NO_NODE ? PROFILE_NO_NODE : word(namer->nodes, node) - FIRST_NUMBER;
    while (namer->path->len > 0 && !namer->db->failure) {
        node = word(namer->path, --namer->path->len);
        uint32_t state = word(namer->frames, segment_node(namer->segment, node)->frame);
        const Expansion *expansion = table_at(&namer->expansions, Expansion, state - FIRST_NUMBER);
        for (uint32_t i = 0; i < expansion->length; i++)
            named = add_node(namer, named, word(namer->expanded, expansion->first + i));
        word(namer->nodes, node) = named + FIRST_NUMBER;
    }
    return namer->db->failure ? PROFILE_NO_NODE : named;
}

bool stack_namer_selects(const StackNamer *namer, uint32_t node) {
    return !namer->selection->function ||
           (node != PROFILE_NO_NODE && g_array_index(namer->facts, NodeFacts, node).selected);
}
