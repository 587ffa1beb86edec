/* A source of names for one image: its symbol tables, its DWARF, a language's own tables. An
 * image's sources are asked in turn, and each adds to what those before it found. They are put
 * together in image_names.c. */
#pragma once

#include "daemon/symbols/inquiry.h"

/* Its strings need last only until the source is next called. */
typedef struct {
    const char *symbol; /* To be demangled. */
    const char *name;   /* Used as it is, if there is no symbol. */
    const char *file;
    uint32_t line, start_line;
} PlaceCall;

/* What is known of one address. */
typedef struct {
    bool has_start;
    uint64_t function_start;
    GArray *calls;  /* Of PlaceCall: the real function, then those inlined into it. */
    bool complete;  /* It has lines and inlined calls: later sources are not asked. */
    bool postponed; /* There is more to know, but not within this request's limits. */
} Place;

typedef struct NameSource NameSource;
struct NameSource {
    /* Addresses are the ELF file's own, and come in order within a request. */
    void (*describe)(NameSource *source, Inquiry *inquiry, uint64_t address, Place *place);
    /* Ends a request. Returns the bytes of its index, and says whether it holds more than that. */
    size_t (*rest)(NameSource *source, bool *ret_unsettled);
    /* Lets go of all but the index. May be NULL if it never holds more. */
    void (*settle)(NameSource *source, Inquiry *inquiry);
    void (*free)(NameSource *source);
    bool self_contained; /* Its index has all that its files have. */
    bool lingers;        /* All that it holds is a mapping of the image. */
};
