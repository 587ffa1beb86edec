/* A libdw handle on sections of the caller's choosing. Left to itself, libdw decompresses every
 * debug section whether needed or not, reads no zstd, and finds split units only by opening paths.
 */
#pragma once

#include <elfutils/libdw.h>
#include <glib.h>

typedef struct DwarfView DwarfView;

/* `model` gives the class, byte order and machine. */
DwarfView *dwarf_view_new(Elf *model);
void dwarf_view_free(DwarfView *view);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DwarfView, dwarf_view_free)

/* Takes the reference to `contents`. All sections come before the first dwarf_view_handle(). */
void dwarf_view_add(DwarfView *view, const char *name, GBytes *contents);
GBytes *dwarf_view_section(const DwarfView *view, const char *name);

/* NULL if the sections are not DWARF. */
Dwarf *dwarf_view_handle(DwarfView *view);
/* Frees the handle, and with it all that libdw has cached; the next one is new. */
void dwarf_view_reset(DwarfView *view);
