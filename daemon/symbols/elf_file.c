#include "daemon/symbols/elf_file.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <xxhash.h>
#include <zlib.h>
#include <zstd.h>

#include "common/cursor.h"
#include "common/fd.h"
#include "daemon/symbols/dwarf_view.h"

enum { COMPRESSION_ZSTD = 2, MAX_BUILD_ID_BYTES = 64, MAX_FRAME_SECTION = 64 << 20 };

struct ElfFile {
    int fd;
    GBytes *bytes; /* Instead of the descriptor. */
    Elf *elf;
    GElf_Ehdr header;
    char build_id[2 * MAX_BUILD_ID_BYTES + 1];
    GArray *segments;
    DwarfView *frames;
};

static int read_headers(ElfFile *file) {
    if (!file->elf || elf_kind(file->elf) != ELF_K_ELF || !gelf_getehdr(file->elf, &file->header))
        return -ENOEXEC;
    const uint8_t *id;
    ssize_t size = dwelf_elf_gnu_build_id(file->elf, (const void **)&id);
    for (ssize_t i = 0; i < size && size <= MAX_BUILD_ID_BYTES; i++)
        g_snprintf(file->build_id + 2 * i, 3, "%02x", id[i]);

    size_t count = 0;
    elf_getphdrnum(file->elf, &count);
    GElf_Phdr header;
    for (size_t i = 0; i < count && gelf_getphdr(file->elf, i, &header); i++) {
        ElfSegment segment = {header.p_vaddr, header.p_offset, header.p_filesz,
                              (header.p_flags & PF_X) != 0};
        if (header.p_type == PT_LOAD)
            g_array_append_val(file->segments, segment);
    }
    return 0;
}

static int open_file(int fd, GBytes *bytes, ElfFile **ret) {
    elf_version(EV_CURRENT);
    g_autoptr(ElfFile) file = g_new0(ElfFile, 1);
    file->fd = fd;
    file->segments = g_array_new(FALSE, FALSE, sizeof(ElfSegment));
    if (bytes) {
        file->bytes = g_bytes_ref(bytes);
        file->elf = elf_memory((char *)g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    } else {
        file->elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    }
    int r = read_headers(file);
    if (r >= 0)
        *ret = g_steal_pointer(&file);
    return r;
}

int elf_file_open(int fd, ElfFile **ret) {
    return open_file(fd, NULL, ret);
}

int elf_file_open_bytes(GBytes *bytes, ElfFile **ret) {
    return open_file(-1, bytes, ret);
}

void elf_file_free(ElfFile *file) {
    if (!file)
        return;
    dwarf_view_free(file->frames);
    g_array_unref(file->segments);
    elf_end(file->elf);
    g_clear_pointer(&file->bytes, g_bytes_unref);
    fd_clear(&file->fd);
    g_free(file);
}

Elf *elf_file_elf(const ElfFile *file) {
    return file->elf;
}

const GElf_Ehdr *elf_file_header(const ElfFile *file) {
    return &file->header;
}

const char *elf_file_build_id(const ElfFile *file) {
    return file->build_id;
}

const char *elf_file_debuglink(const ElfFile *file, uint32_t *ret_crc) {
    return dwelf_elf_gnu_debuglink(file->elf, ret_crc);
}

GArray *elf_file_segments(const ElfFile *file) {
    return file->segments;
}

bool elf_segments_address(const GArray *segments, uint64_t offset, uint64_t *ret) {
    for (guint i = 0; i < segments->len; i++) {
        const ElfSegment *segment = &g_array_index(segments, ElfSegment, i);
        if (offset >= segment->offset && offset - segment->offset < segment->size) {
            *ret = offset - segment->offset + segment->address;
            return true;
        }
    }
    return false;
}

static bool elf_segments_offset(const GArray *segments, uint64_t address, uint64_t *ret) {
    for (guint i = 0; i < segments->len; i++) {
        const ElfSegment *segment = &g_array_index(segments, ElfSegment, i);
        if (address >= segment->address && address - segment->address < segment->size) {
            *ret = address - segment->address + segment->offset;
            return true;
        }
    }
    return false;
}

bool elf_file_offset_to_address(const ElfFile *file, uint64_t offset, uint64_t *ret) {
    return elf_segments_address(file->segments, offset, ret);
}

bool elf_file_address_to_offset(const ElfFile *file, uint64_t address, uint64_t *ret) {
    return elf_segments_offset(file->segments, address, ret);
}

static Elf_Scn *find_section(const ElfFile *file, const char *name, bool needs_contents,
                             GElf_Shdr *ret_header) {
    size_t names;
    if (elf_getshdrstrndx(file->elf, &names) < 0)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || (needs_contents && header.sh_type == SHT_NOBITS) ||
            !header.sh_size || g_strcmp0(elf_strptr(file->elf, names, header.sh_name), name) != 0)
            continue;
        if (ret_header)
            *ret_header = header;
        return section;
    }
    return NULL;
}

Elf_Scn *elf_file_section(const ElfFile *file, const char *name, GElf_Shdr *ret_header) {
    return find_section(file, name, true, ret_header);
}

uint32_t elf_file_code_stamp(const ElfFile *file) {
    GElf_Shdr text;
    if (!find_section(file, ".text", false, &text))
        return 0;
    return (uint32_t)XXH3_64bits_withSeed(&text.sh_addr, sizeof(text.sh_addr), text.sh_size) | 1;
}

static int decompress(uint32_t method, Cursor packed, uint64_t size, size_t *budget, GBytes **ret) {
    g_autofree void *plain = size <= *budget ? g_try_malloc(size + 1) : NULL;
    if (!plain)
        return -EFBIG;
    uLongf length = size;
    if (method == COMPRESSION_ZSTD)
        length = ZSTD_decompress(plain, size, packed.at, packed.left);
    else if (method != ELFCOMPRESS_ZLIB || uncompress(plain, &length, packed.at, packed.left))
        return -EBADMSG;
    if (length != size)
        return -EBADMSG;
    *budget -= size;
    *ret = g_bytes_new_take(g_steal_pointer(&plain), size);
    return 0;
}

int elf_file_read_section(const ElfFile *file, const char *name, size_t *budget, GBytes **ret) {
    GElf_Shdr header;
    Elf_Scn *section = elf_file_section(file, name, &header);
    /* Before SHF_COMPRESSED, a compressed .debug_X was called .zdebug_X. */
    g_autofree char *old_name = section ? NULL : g_strconcat(".z", name + 1, NULL);
    if (!section && !(section = elf_file_section(file, old_name, &header)))
        return -ENOENT;
    Elf_Data *data = elf_rawdata(section, NULL);
    if (!data || !data->d_buf)
        return -EBADMSG;
    Cursor contents = {data->d_buf, data->d_size};

    if (old_name) {
        uint64_t size;
        if (!cursor_take(&contents, strlen("ZLIB")) || !cursor_read(&contents, &size))
            return -EBADMSG;
        return decompress(ELFCOMPRESS_ZLIB, contents, GUINT64_FROM_BE(size), budget, ret);
    }
    if (header.sh_flags & SHF_COMPRESSED) {
        GElf_Chdr packing;
        if (!gelf_getchdr(section, &packing) ||
            !cursor_take(&contents, gelf_fsize(file->elf, ELF_T_CHDR, 1, EV_CURRENT)))
            return -EBADMSG;
        return decompress(packing.ch_type, contents, packing.ch_size, budget, ret);
    }
    *ret = g_bytes_new_static(contents.at, contents.left);
    return 0;
}

uint64_t elf_file_number(const ElfFile *file, const uint8_t *bytes, size_t size) {
    bool big_endian = file->header.e_ident[EI_DATA] == ELFDATA2MSB;
    uint32_t word;
    if (size == sizeof(word)) {
        memcpy(&word, bytes, sizeof(word));
        return big_endian ? GUINT32_FROM_BE(word) : GUINT32_FROM_LE(word);
    }
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | bytes[big_endian ? i : size - 1 - i];
    return number;
}

bool elf_relocation(Elf_Data *relocations, int number, GElf_Rela *ret) {
    if (relocations && relocations->d_type == ELF_T_RELA)
        return gelf_getrela(relocations, number, ret) != NULL;
    GElf_Rel plain;
    if (!gelf_getrel(relocations, number, &plain))
        return false;
    *ret = (GElf_Rela){plain.r_offset, plain.r_info, 0};
    return true;
}

Dwarf *elf_file_frame_dwarf(ElfFile *file) {
    if (!file->frames) {
        file->frames = dwarf_view_new(file->elf);
        size_t budget = MAX_FRAME_SECTION;
        GBytes *contents;
        if (elf_file_read_section(file, ".debug_frame", &budget, &contents) >= 0)
            dwarf_view_add(file->frames, ".debug_frame", contents);
    }
    return dwarf_view_handle(file->frames);
}
