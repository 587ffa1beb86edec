/* One HotSpot VM's memory, and where its fields lie. The VM describes its own structures, for
 * debuggers, in tables that it exports; only what those leave out is written down here.
 *
 * Everything declared here may block, and runs on a job's thread. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

#include "daemon/runtime/notes_abi.h"
#include "daemon/unwind/arch.h"

#define HOTSPOT_SYMBOLS(X)                                                                         \
    X(Structs)                                                                                     \
    X(StructEntryArrayStride)                                                                      \
    X(StructEntryTypeNameOffset)                                                                   \
    X(StructEntryFieldNameOffset)                                                                  \
    X(StructEntryOffsetOffset)                                                                     \
    X(StructEntryAddressOffset)                                                                    \
    X(Types)                                                                                       \
    X(TypeEntryArrayStride)                                                                        \
    X(TypeEntryTypeNameOffset)                                                                     \
    X(TypeEntrySizeOffset)

#define X(name) HOTSPOT_##name,
enum { HOTSPOT_SYMBOLS(X) N_HOTSPOT_SYMBOLS };
#undef X

/* The offsets of fields, the addresses of static fields and the sizes of types. */
typedef struct {
    Word version_at, heaps_at, interpreter_at, call_stub_return_at, counters_at;
    Word counters_first, counter_length, counter_name, counter_value;
    Word array_length, array_data;
    Word heap_memory, heap_map, heap_shift, heap_size, space_low, space_limit, block_used,
        block_size;
    Word queue_buffer, queue_end, codelet_length, codelet_description, codelet_size;
    Word blob_name, blob_length, blob_frame_complete, blob_frame_words, blob_code, blob_code_end;
    Word nmethod_method, nmethod_scopes, nmethod_deopt, nmethod_deopt_mh, nmethod_original_pc;
    Word nmethod_metadata, nmethod_points, nmethod_points_end, nmethod_entry, nmethod_id;
    Word nmethod_size, point_pc, point_scope, point_size;
    Word method_const, const_pool, const_words, const_flags, const_code_length, const_name;
    Word const_size, pool_holder, pool_source_file, pool_size, class_name, class_flags;
    Word symbol_length, symbol_body;
} HotspotLayout;

typedef struct hotspot_heap HotspotHeap;

typedef enum {
    CODELET_BYTECODE,
    CODELET_ENTRY,  /* Builds a method's frame. */
    CODELET_CALL,   /* Calls a method, or is returned to. */
    CODELET_RETURN, /* Takes the frame down. */
} CodeletKind;

/* A part of the interpreter. */
typedef struct {
    Word start, end;
    CodeletKind kind;
} HotspotCodelet;

enum { HOTSPOT_MAX_HEADER = 512 };

typedef struct {
    pid_t pid;
    int failure; /* Once no read can succeed any more: -ESRCH or -EPERM. */
    int version;
    HotspotLayout layout;
    HotspotHeap heaps[HOTSPOT_MAX_HEAPS];
    Word heap_records[HOTSPOT_MAX_HEAPS];
    unsigned n_heaps;
    GArray *codelets; /* By address. NULL until the VM has started. */
    Word call_stub_return;
    Word unloaded_at, loaded_at, compiled_at; /* Of counts; 0 with -XX:-UsePerfData. */
    Word nmethod_name_at;                     /* The text that all compiled methods share. */
    uint64_t n_surveys;
} HotspotVm;

/* While `classes` stays the same, no method has taken another's memory, and while `stubs` does, no
 * code has. Each is 0 if the VM does not tell. */
typedef struct {
    Word n_unloaded;
    uint64_t classes, stubs;
    int32_t balance; /* Known with `stubs`: the compiled methods freed, less the wrappers made. */
} HotspotSurvey;

/* -EAGAIN while the VM is starting. -ENOTSUP if it is of an unknown kind: `version` is then set, if
 * it could be found. If `version` is set beforehand, so is `layout`. */
int hotspot_vm_attach(HotspotVm *vm, const Word symbols[N_HOTSPOT_SYMBOLS]);
/* For a VM whose library lies `distance` above that of the one that the layout came from. */
void hotspot_layout_move(HotspotLayout *layout, Word distance);
bool hotspot_vm_survey(HotspotVm *vm, HotspotSurvey *ret);
void hotspot_vm_clear(HotspotVm *vm);

const HotspotHeap *hotspot_heap_at(const HotspotVm *vm, Word address);
const HotspotCodelet *hotspot_codelet_at(const HotspotVm *vm, Word address);

bool hotspot_read(HotspotVm *vm, Word address, void *into, size_t size);
/* An unsigned number of up to a word; 0 if it cannot be read. */
Word hotspot_read_number(HotspotVm *vm, Word address, size_t size);
/* As much of a NUL-terminated text as fits. */
bool hotspot_read_text(HotspotVm *vm, Word address, char *into, size_t size);

typedef struct {
    Word address;
    void *into;
    size_t size;
} HotspotPiece;
enum { HOTSPOT_MAX_PIECES = 8, HOTSPOT_PAGE = 4096 };

/* In order, with one system call. */
bool hotspot_gather(HotspotVm *vm, const HotspotPiece *pieces, unsigned count);

/* An unsigned field of a structure that was read. hotspot_vm_attach() has checked that every offset
 * leaves room for a word in HOTSPOT_MAX_HEADER. */
static inline Word hotspot_field(const uint8_t *bytes, Word offset, size_t size) {
    Word value = 0;
    memcpy(&value, bytes + offset, size);
    return value;
}
