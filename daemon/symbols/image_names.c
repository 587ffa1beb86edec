#include "daemon/symbols/image_names.h"

#include <errno.h>

#include "daemon/symbols/address_sort.h"
#include "daemon/symbols/debug_search.h"
#include "daemon/symbols/dwarf_names.h"
#include "daemon/symbols/frame_writer.h"
#include "daemon/symbols/functions.h"
#include "daemon/symbols/go_names.h"
#include "daemon/symbols/go_table.h"
#include "daemon/symbols/kernel_module.h"

enum { MAX_SOURCES = 4 };

struct ImageNames {
    GArray *segments;
    NameSource *sources[MAX_SOURCES]; /* The first has the functions' bounds. */
    unsigned n_sources;
    bool has_image, has_debug_info, damaged;
    bool needs_proof; /* Nothing but the frames can show that its files and segments are right. */
    size_t bytes;
    bool unsettled, lingers;
};

void image_names_free(ImageNames *names) {
    if (!names)
        return;
    for (unsigned i = 0; i < names->n_sources; i++)
        names->sources[i]->free(names->sources[i]);
    g_array_unref(names->segments);
    g_free(names);
}

static GArray *kernel_segments(const ElfFile *file) {
    GArray *segments = g_array_new(FALSE, FALSE, sizeof(ElfSegment));
    ElfSegment all = {.size = INT32_MAX / 2, .executable = true};
    all.address = elf_file_header(file)->e_type == ET_REL ? KERNEL_MODULE_ORIGIN
                                                          : elf_symbol_address(file, "_stext");
    return g_array_append_vals(segments, &all, all.address != 0);
}

/* A separate debug file has the addresses and sizes of the binary's segments but not their offsets.
 * Linkers put each at the first offset that agrees with its address, modulo its alignment. */
static GArray *segments_as_linked(const ElfFile *file) {
    if (elf_file_section(file, ".text", NULL))
        return g_array_ref(elf_file_segments(file));
    GArray *segments = g_array_new(FALSE, FALSE, sizeof(ElfSegment));
    uint64_t offset = 0;
    GElf_Phdr header;
    for (int i = 0; gelf_getphdr(elf_file_elf(file), i, &header); i++) {
        if (header.p_type != PT_LOAD)
            continue;
        offset += (header.p_vaddr - offset) % MAX(header.p_align, 1);
        ElfSegment segment = {header.p_vaddr, offset, header.p_memsz, header.p_flags & PF_X};
        g_array_append_val(segments, segment);
        offset += header.p_memsz;
    }
    return segments;
}

static char *check_image(const ElfFile *file, const void *userdata) {
    const Inquiry *inquiry = userdata;
    /* The file may have been written over since it ran. */
    if (!*inquiry->build_id)
        return NULL;
    return check_build_id(file, inquiry->build_id) ?: check_code(file, inquiry->code_stamp);
}

/* Whether the headers promise sections that are not there, as when a file is cut short. */
static bool is_damaged(const ElfFile *file) {
    size_t names;
    return elf_file_header(file)->e_shoff != 0 &&
           (elf_getshdrstrndx(elf_file_elf(file), &names) < 0 ||
            !elf_strptr(elf_file_elf(file), names, 0));
}

/* Room that is never touched costs nothing, and growing would copy the rest again and again. */
static guint guess_n_functions(const ElfFile *file) {
    enum { BYTES_PER_ENTRY = 24, MOST_GUESSED = 1 << 18 };
    static const char *const tables[] = {".symtab", ".dynsym", ".eh_frame"};
    uint64_t guess = 0;
    GElf_Shdr header;
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        if (elf_file_section(file, tables[i], &header))
            guess += header.sh_size / BYTES_PER_ENTRY;
    return MIN(guess, MOST_GUESSED);
}

static NameSource *index_functions(const ElfFile *image, const ElfFile *debug_file) {
    g_autoptr(GArray) functions = g_array_sized_new(FALSE, FALSE, sizeof(Function),
                                                    guess_n_functions(image ? image : debug_file));
    g_autoptr(ElfFile) embedded = image && !debug_file ? debug_search_embedded(image) : NULL;
    const ElfFile *files[] = {image, debug_file, embedded};
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        if (files[i])
            functions_from_symbols(functions, files[i]);
    functions_from_plt(functions, image ? image : debug_file);
    functions_from_unwind_tables(functions, image ? image : debug_file);
    return functions_index(functions);
}

int image_names_load(Inquiry *inquiry, ImageNames **ret) {
    g_autoptr(ElfFile) image = NULL;
    g_autoptr(ElfFile) debug_file = NULL;
    g_auto(FileOrigin) image_origin = {0};
    g_auto(FileOrigin) debug_origin = {0};
    int r = inquiry_open(inquiry, WANT_IMAGE, "", check_image, inquiry, &image, &image_origin);
    bool own_dwarf = image && elf_file_has_dwarf(image);
    if (!own_dwarf && inquiry_enter(inquiry, STAGE_DEBUG_FILE))
        debug_file = debug_search_separate(inquiry, image, &debug_origin);
    if (!image && !debug_file)
        return r;

    ImageNames *names = *ret = g_new0(ImageNames, 1);
    names->has_image = image != NULL;
    names->damaged = image && is_damaged(image);
    names->needs_proof = !image || !*inquiry->build_id || inquiry->is_kernel;
    names->segments = inquiry->is_kernel ? kernel_segments(debug_file ? debug_file : image)
                      : image            ? g_array_ref(elf_file_segments(image))
                                         : segments_as_linked(debug_file);
    names->sources[names->n_sources++] = index_functions(image, debug_file);
    if (image && elf_file_is_go(image))
        names->sources[names->n_sources++] = go_names_new(&image_origin);

    names->has_debug_info = own_dwarf || (debug_file && elf_file_has_dwarf(debug_file));
    if (names->has_debug_info && inquiry->request.last_stage >= STAGE_DWARF)
        names->sources[names->n_sources++] =
            own_dwarf ? dwarf_names_new(inquiry, g_steal_pointer(&image), &image_origin)
                      : dwarf_names_new(inquiry, g_steal_pointer(&debug_file), &debug_origin);
    return 0;
}

bool image_has_debug_info(Inquiry *inquiry) {
    g_autoptr(ElfFile) image = NULL;
    g_auto(FileOrigin) origin = {0};
    inquiry_open(inquiry, WANT_IMAGE, "", check_image, inquiry, &image, NULL);
    if (image && elf_file_has_dwarf(image))
        return true;
    g_autoptr(ElfFile) debug_file = inquiry_enter(inquiry, STAGE_DEBUG_FILE)
                                        ? debug_search_separate(inquiry, image, &origin)
                                        : NULL;
    return debug_file && elf_file_has_dwarf(debug_file);
}

static void rest(ImageNames *names) {
    names->bytes = sizeof(*names);
    names->unsettled = names->lingers = false;
    for (unsigned i = 0; i < names->n_sources; i++)
        names->bytes += names->sources[i]->rest(
            names->sources[i], names->sources[i]->lingers ? &names->lingers : &names->unsettled);
}

/* Asks the first `n_sources` sources, and turns the function's start into an offset. */
static bool look_up(ImageNames *names, Inquiry *inquiry, unsigned n_sources, uint64_t offset,
                    Place *place) {
    *place = (Place){.calls = g_array_set_size(place->calls, 0)};
    uint64_t address;
    if (!elf_segments_address(names->segments, offset, &address))
        return false;
    for (unsigned i = 0; i < n_sources && !place->complete; i++)
        names->sources[i]->describe(names->sources[i], inquiry, address, place);
    place->has_start = place->has_start && address - place->function_start <= offset;
    place->function_start -= address - offset;
    return true;
}

/* Whether functions begin where they were seen to when the frames were first named. */
static bool frames_agree(ImageNames *names, Inquiry *inquiry, const Chunk *chunk, Place *place) {
    unsigned agree = 0, disagree = 0;
    for (uint32_t i = 0; i < chunk->frames.length; i++) {
        const ChunkFrame *frame = chunk_frame(chunk, i);
        if (frame->naming < NAMING_STRIPPED || frame->function_offset == frame->offset ||
            !look_up(names, inquiry, 1, frame->offset, place) || !place->has_start)
            continue;
        bool begins = look_up(names, inquiry, 1, frame->function_offset, place) &&
                      place->has_start && place->function_start == frame->function_offset;
        *(begins ? &agree : &disagree) += 1;
    }
    return disagree <= agree / 10;
}

typedef struct {
    uint64_t offset;
    uint32_t frame;
} OrderedFrame;

static GArray *frames_in_order(const Chunk *chunk, uint32_t first, uint32_t end) {
    GArray *order = g_array_sized_new(FALSE, FALSE, sizeof(OrderedFrame), end - first);
    for (uint32_t i = first; i < end; i++)
        g_array_append_vals(order, &(OrderedFrame){chunk_frame(chunk, i)->offset, i}, 1);
    address_sort(order);
    return order;
}

static unsigned name_frames(ImageNames *names, Inquiry *inquiry, Chunk *chunk, uint32_t first,
                            uint32_t end, Place *place) {
    g_autoptr(GArray) order = frames_in_order(chunk, first, end);
    g_auto(FrameWriter) writer = frame_writer_new(chunk);
    unsigned findings = names->has_debug_info ? FOUND_DEBUG_INFO : 0;
    for (guint i = 0; i < order->len; i++) {
        const OrderedFrame *frame = &g_array_index(order, OrderedFrame, i);
        bool in_file = look_up(names, inquiry, names->n_sources, frame->offset, place);
        findings |= place->postponed ? FOUND_POSTPONED : 0;
        frame_writer_name(&writer, frame->frame, place,
                          !names->has_image            ? NAMING_NO_FILE
                          : names->damaged || !in_file ? NAMING_BAD_FILE
                                                       : NAMING_STRIPPED);
    }
    return findings;
}

unsigned image_names_describe(ImageNames *names, Inquiry *inquiry, Chunk *chunk) {
    g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(PlaceCall));
    Place place = {.calls = calls};
    unsigned findings = 0;
    if (!names->needs_proof || frames_agree(names, inquiry, chunk, &place)) {
        findings = name_frames(names, inquiry, chunk, 0, chunk->frames.length, &place);
    } else {
        inquiry_refuse(
            inquiry, "the functions in the file found for it are not where the profiled ones were");
        for (uint32_t i = 0; i < chunk->frames.length; i++)
            chunk_name_frame(chunk, i, NAMING_NO_FILE, chunk_frame(chunk, i)->offset, NULL, 0);
    }
    rest(names);
    return findings | (names->unsettled ? FOUND_UNSETTLED : 0) |
           (names->lingers ? FOUND_LINGERING : 0);
}

bool image_names_recall(ImageNames *names, Chunk *chunk, uint32_t first, uint32_t end) {
    bool can = names->has_image;
    for (unsigned i = 0; i < names->n_sources; i++)
        can &= names->sources[i]->self_contained;
    if (!can)
        return false;
    g_autoptr(GArray) calls = g_array_new(FALSE, FALSE, sizeof(PlaceCall));
    name_frames(names, NULL, chunk, first, end, &(Place){.calls = calls});
    rest(names);
    return true;
}

void image_names_settle(ImageNames *names, Inquiry *inquiry) {
    for (unsigned i = 0; i < names->n_sources; i++)
        if (names->sources[i]->settle)
            names->sources[i]->settle(names->sources[i], inquiry);
    rest(names);
}

size_t image_names_bytes(const ImageNames *names) {
    return names->bytes;
}

bool image_names_is_unsettled(const ImageNames *names) {
    return names->unsettled || names->lingers;
}

bool image_names_is_makeshift(const ImageNames *names) {
    return !names->has_image;
}
