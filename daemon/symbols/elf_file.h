/* An ELF file of any class, byte order or architecture. Only for profd-worker: the file is mapped,
 * so one that shrinks or stalls takes the process with it. */
#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct ElfFile ElfFile;

/* Takes `fd`, even on failure. -ENOEXEC for anything but ELF. */
int elf_file_open(int fd, ElfFile **ret);
int elf_file_open_bytes(GBytes *bytes, ElfFile **ret);
void elf_file_free(ElfFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ElfFile, elf_file_free)

Elf *elf_file_elf(const ElfFile *file);
const GElf_Ehdr *elf_file_header(const ElfFile *file);

/* Lower-case hexadecimal; empty if there is none. */
const char *elf_file_build_id(const ElfFile *file);
/* The name and checksum of its debug file, or NULL. */
const char *elf_file_debuglink(const ElfFile *file, uint32_t *ret_crc);

/* Through the program headers. Those of a separate debug file have no true offsets: ask the binary
 * itself, and look the address up in the debug file. */
bool elf_file_offset_to_address(const ElfFile *file, uint64_t offset, uint64_t *ret);
bool elf_file_address_to_offset(const ElfFile *file, uint64_t address, uint64_t *ret);

typedef struct {
    uint64_t address, offset, size;
    bool executable;
} ElfSegment;

/* Of ElfSegment: the loaded ones. May be kept, with g_array_ref(), after the file is freed. */
GArray *elf_file_segments(const ElfFile *file);
bool elf_segments_address(const GArray *segments, uint64_t offset, uint64_t *ret);

/* The first section of that name that has contents, or NULL. `ret_header` may be NULL. */
Elf_Scn *elf_file_section(const ElfFile *file, const char *name, GElf_Shdr *ret_header);
/* A hash of the address and size of .text, which a debug file keeps though not the code. 0 if there
 * is no such section. */
uint32_t elf_file_code_stamp(const ElfFile *file);

/* A section's contents, decompressed (zlib or zstd), and valid no longer than the file. -ENOENT if
 * there is none; -EFBIG if it would take more memory than *budget, which is reduced by what it
 * took.
 */
int elf_file_read_section(const ElfFile *file, const char *name, size_t *budget, GBytes **ret);

/* An unsigned number of `size` bytes, in the file's byte order. */
uint64_t elf_file_number(const ElfFile *file, const uint8_t *bytes, size_t size);
/* An entry of a section of either kind of relocation; the addend is 0 if it has none. */
bool elf_relocation(Elf_Data *relocations, int number, GElf_Rela *ret);

/* For dwarf_getcfi(): a handle that has .debug_frame and nothing else, so that no other section is
 * decompressed. NULL if there is no such section. The file owns it. */
Dwarf *elf_file_frame_dwarf(ElfFile *file);
