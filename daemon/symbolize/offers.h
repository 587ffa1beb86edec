/* The files that the user offers to `profctl symbolize`, found by build ID or by name. */
#pragma once

#include "daemon/symbols/namer.h"

typedef struct {
    char *path;
    char *build_id;
    unsigned findings; /* NamesFindings. */
    bool is_vmlinux;   /* The user says so. */
} Offer;

typedef struct Offers Offers;

Offers *offers_new(void);
void offers_free(Offers *offers);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Offers, offers_free)

/* Adds an ELF file, or those in a directory and below it. */
int offers_add(Offers *offers, const char *path, bool is_vmlinux, GError **error);

/* Arrays of Offer, the most telling first; never NULL, and not to be freed. */
const GPtrArray *offers_by_build_id(Offers *offers, const char *build_id);
const GPtrArray *offers_by_file_name(Offers *offers, const char *path);
/* Those that are called as the image is: NAME, NAME.debug, vmlinux-6.1 or MODULE.ko. */
const GPtrArray *offers_named_like(Offers *offers, const NamerImage *image);
