#include "daemon/symbols/debug_search.h"

#include <lzma.h>
#include <zlib.h>

/* Where a process's own root keeps debug files, and what paths in debug files begin with. */
#define USUAL_DEBUG_DIR "/usr/lib/debug"

enum { MAX_EMBEDDED_SIZE = 64 << 20 };

bool elf_file_has_dwarf(const ElfFile *file) {
    return elf_file_section(file, ".debug_info", NULL) ||
           elf_file_section(file, ".zdebug_info", NULL);
}

typedef struct {
    Inquiry *inquiry;
    const ElfFile *image;
    const char *build_id;
    uint32_t crc;
    ElfFile *found;
    FileOrigin origin;
} Search;

static char *check_debug_file(const ElfFile *file, const void *userdata) {
    const Search *search = userdata;
    char *reason = check_build_id(file, search->build_id);
    if (reason)
        return reason;
    if (search->image && !*search->build_id) {
        size_t size = 0;
        const char *bytes = elf_rawfile(elf_file_elf(file), &size);
        if (!bytes || crc32_z(0, (const Bytef *)bytes, size) != search->crc)
            return g_strdup("its checksum is not the one in the debuglink");
    }
    return check_code(file, search->image ? elf_file_code_stamp(search->image)
                                          : search->inquiry->code_stamp);
}

static char *check_has_dwarf(const ElfFile *file, const void *userdata) {
    char *reason = check_debug_file(file, userdata);
    return reason || elf_file_has_dwarf(file) ? reason : g_strdup("it has no DWARF");
}

/* True once there is a file with DWARF. Until then, the first with only symbols is kept. */
static bool look(Search *search, WantKind kind, const char *text) {
    ElfFile *file;
    FileOrigin origin;
    if (inquiry_open(search->inquiry, kind, text,
                     search->found ? check_has_dwarf : check_debug_file, search, &file,
                     &origin) < 0)
        return false;
    elf_file_free(search->found);
    file_origin_clear(&search->origin);
    search->found = file;
    search->origin = origin;
    return elf_file_has_dwarf(file);
}

static char *path_by_build_id(const char *build_id) {
    return g_strdup_printf(USUAL_DEBUG_DIR "/.build-id/%.2s/%s.debug", build_id, build_id + 2);
}

static bool look_by_debuglink(Search *search, const char *link) {
    const char *path = search->inquiry->path;
    if (!link || !*link || strchr(link, '/') || path[0] != '/')
        return false;
    g_autofree char *directory = g_path_get_dirname(path);
    g_autofree char *beside = g_build_filename(directory, link, NULL);
    g_autofree char *hidden = g_build_filename(directory, ".debug", link, NULL);
    g_autofree char *mirrored = g_strconcat(USUAL_DEBUG_DIR, beside, NULL);
    return (!g_str_equal(beside, path) && look(search, WANT_BESIDE_IMAGE, beside)) ||
           look(search, WANT_BESIDE_IMAGE, hidden) || look(search, WANT_IN_DEBUG_DIR, beside) ||
           look(search, WANT_BESIDE_IMAGE, mirrored);
}

ElfFile *debug_search_separate(Inquiry *inquiry, const ElfFile *image, FileOrigin *ret_origin) {
    Search search = {.inquiry = inquiry,
                     .image = image,
                     .build_id = image ? elf_file_build_id(image) : inquiry->build_id};
    const char *link = image ? elf_file_debuglink(image, &search.crc) : NULL;
    bool has_id = strlen(search.build_id) > 2;
    g_autofree char *own_copy = has_id ? path_by_build_id(search.build_id) : NULL;
    bool done = has_id && (look(&search, WANT_BY_BUILD_ID, search.build_id) ||
                           (image && look(&search, WANT_BESIDE_IMAGE, own_copy)));
    if (!done && !look_by_debuglink(&search, link) && has_id)
        look(&search, WANT_FETCHED, search.build_id);
    *ret_origin = search.origin;
    return search.found;
}

static GBytes *decompress_xz(const void *packed, size_t size) {
    lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret status = lzma_stream_decoder(&stream, 2 * (uint64_t)MAX_EMBEDDED_SIZE, 0);
    stream.next_in = packed;
    stream.avail_in = size;
    g_autoptr(GByteArray) plain = g_byte_array_new();
    while (status == LZMA_OK && plain->len < MAX_EMBEDDED_SIZE) {
        g_byte_array_set_size(plain, MAX(plain->len * 2, 64 << 10));
        stream.next_out = plain->data + stream.total_out;
        stream.avail_out = plain->len - stream.total_out;
        status = lzma_code(&stream, LZMA_FINISH);
    }
    g_byte_array_set_size(plain, stream.total_out);
    lzma_end(&stream);
    return status == LZMA_STREAM_END ? g_byte_array_free_to_bytes(g_steal_pointer(&plain)) : NULL;
}

ElfFile *debug_search_embedded(const ElfFile *image) {
    Elf_Data *data = elf_rawdata(elf_file_section(image, ".gnu_debugdata", NULL), NULL);
    g_autoptr(GBytes) plain = data && data->d_buf ? decompress_xz(data->d_buf, data->d_size) : NULL;
    ElfFile *file;
    return plain && elf_file_open_bytes(plain, &file) >= 0 ? file : NULL;
}

/* A trusted debug file's index serves every process, so it takes in nothing from one's root. */
static ElfFile *open_companion(Inquiry *inquiry, const FileOrigin *debug_file, const char *path,
                               FileCheck check, const void *userdata) {
    bool usual = g_str_has_prefix(path, USUAL_DEBUG_DIR "/");
    bool trusted = file_origin_is_trusted(debug_file);
    ElfFile *file = NULL;
    if (usual || trusted)
        inquiry_open(inquiry, WANT_IN_DEBUG_DIR, usual ? path + strlen(USUAL_DEBUG_DIR) : path,
                     check, userdata, &file, NULL);
    if (!file && !trusted)
        inquiry_open(inquiry, WANT_BESIDE_IMAGE, path, check, userdata, &file, NULL);
    return file;
}

static char *directory_of(const Inquiry *inquiry, const FileOrigin *origin) {
    WantKind kind = origin->want.kind;
    g_autofree char *path = kind == WANT_IMAGE          ? g_strconcat("/", inquiry->path, NULL)
                            : kind == WANT_BESIDE_IMAGE ? g_strdup(origin->text)
                            : kind == WANT_IN_DEBUG_DIR
                                ? g_strconcat(USUAL_DEBUG_DIR, origin->text, NULL)
                                : path_by_build_id(origin->text);
    return g_path_get_dirname(g_str_has_prefix(path, "//") ? path + 1 : path);
}

ElfFile *debug_search_shared(Inquiry *inquiry, const FileOrigin *debug_file, const char *path,
                             const char *build_id) {
    g_autofree char *directory = directory_of(inquiry, debug_file);
    g_autofree char *absolute = g_canonicalize_filename(path, directory);
    ElfFile *file = NULL;
    inquiry_open(inquiry, WANT_BY_BUILD_ID, build_id, check_build_id, build_id, &file, NULL);
    if (!file)
        file = open_companion(inquiry, debug_file, absolute, check_build_id, build_id);
    if (!file)
        inquiry_open(inquiry, WANT_FETCHED, build_id, check_build_id, build_id, &file, NULL);
    return file;
}

ElfFile *debug_search_split(Inquiry *inquiry, const FileOrigin *debug_file, const char *path,
                            FileCheck check, const void *userdata) {
    FileOrigin image = {.want.kind = WANT_IMAGE};
    g_autofree char *directory = directory_of(inquiry, &image);
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *as_built = g_canonicalize_filename(path, directory);
    g_autofree char *moved = g_canonicalize_filename(name, directory);
    ElfFile *file = open_companion(inquiry, debug_file, as_built, check, userdata);
    if (!file && !g_str_equal(as_built, moved))
        file = open_companion(inquiry, debug_file, moved, check, userdata);
    return file;
}
