/* libdw takes the sorted index in .eh_frame_hdr only if that section comes before .eh_frame. gold
 * puts it after, and libdw then reads and keeps every entry: 20 MiB and 0.1 s for LLVM. With no
 * sections to look at, it finds the index through the program headers, so it is shown a private
 * mapping whose ELF header lists none. */
#include "daemon/unwind/eh_frame.h"

#include <sys/mman.h>
#include <sys/stat.h>

/* libdw keeps every entry that it has parsed; the sampler never asks for one twice. */
enum { USES_PER_HANDLE = 1024 };

#define FORGET_SECTIONS(header) ((header)->e_shoff = (header)->e_shnum = (header)->e_shstrndx = 0)

EhFrame eh_frame_open(int fd) {
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_size < (off_t)sizeof(Elf64_Ehdr) ||
        (uint64_t)status.st_size > SIZE_MAX)
        return (EhFrame){0};
    uint8_t *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return (EhFrame){0};
    if (mprotect(bytes, sizeof(Elf64_Ehdr), PROT_READ | PROT_WRITE) == 0) {
        if (bytes[EI_CLASS] == ELFCLASS64)
            FORGET_SECTIONS((Elf64_Ehdr *)bytes);
        else
            FORGET_SECTIONS((Elf32_Ehdr *)bytes);
    }
    return (EhFrame){.mapping = bytes, .size = status.st_size};
}

static void drop_handle(EhFrame *frame) {
    g_clear_pointer(&frame->cfi, dwarf_cfi_end);
    g_clear_pointer(&frame->without_sections, elf_end);
}

void eh_frame_close(EhFrame *frame) {
    drop_handle(frame);
    if (frame->mapping)
        munmap(frame->mapping, frame->size);
}

Dwarf_CFI *eh_frame_use(EhFrame *frame, const ElfFile *file) {
    bool is_first = frame->n_uses++ == 0;
    /* A static program may have no index, and then its entries are worth keeping. */
    if (!is_first && (!frame->without_sections || frame->n_uses % USES_PER_HANDLE != 0))
        return frame->cfi;
    drop_handle(frame);
    frame->without_sections = frame->mapping ? elf_memory(frame->mapping, frame->size) : NULL;
    frame->cfi = frame->without_sections ? dwarf_getcfi_elf(frame->without_sections) : NULL;
    if (!frame->cfi) {
        drop_handle(frame);
        frame->cfi = dwarf_getcfi_elf(elf_file_elf(file));
    }
    return frame->cfi;
}
