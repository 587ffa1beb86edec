/* 32-bit ARM's own unwind tables, .ARM.exidx and .ARM.extab. They are made for exceptions, so they
 * describe a function where it calls others, and not within its prologue or epilogues. */
#pragma once

#include "daemon/symbols/elf_file.h"
#include "daemon/unwind/code_path.h"

/* Undoes the frame of the function at `offset` of the file. Lost if no entry says how. */
PathStep exidx_unwind(const ElfFile *file, uint64_t offset, CodePath *path);

/* Pops the registers whose bits are set. */
void arm_pop(CodePath *path, unsigned registers);
