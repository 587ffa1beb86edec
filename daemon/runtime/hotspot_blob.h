/* Reads a blob of a VM's code cache, and what its compiler recorded of an address in it. */
#pragma once

#include "daemon/runtime/hotspot_vm.h"
#include "daemon/runtime/named_frame.h"

enum { HOTSPOT_MAX_INLINING = 128, HOTSPOT_BLOB_NAME_SIZE = 64 };

typedef enum {
    BLOB_JAVA,
    BLOB_NATIVE_WRAPPER,
    BLOB_STUB,
    BLOB_SUBTYPE_CHECK, /* A stub whose caller pushes two arguments. */
    BLOB_DISPATCH,      /* Jumps on to a method, and has no frame. */
} BlobKind;

typedef struct {
    Word start, end;
    BlobKind kind;
    Word name_at, code, code_end, frame_start, frame_size;
    Word method, entry, deopt[2], original_pc; /* From here on, only for a method's code. */
    Word points, points_end, scopes, metadata;
    uint32_t compile_id;

    int64_t found_at, checked_at;
    bool is_successor; /* Other code had this place shortly before it was found. */
    NamedFrame *whole;
} HotspotBlob;

/* The blob that holds the address, up to its `compile_id`. `ret_n_unloaded` is as for a method. */
bool hotspot_blob_read(HotspotVm *vm, Word address, HotspotBlob *ret,
                       char name[HOTSPOT_BLOB_NAME_SIZE], Word *ret_n_unloaded);
bool hotspot_blob_is_current(HotspotVm *vm, const HotspotBlob *blob);

/* The part of a blob's records that has been read. */
typedef struct {
    HotspotVm *vm;
    const HotspotBlob *blob;
    Word start, end;
    uint8_t bytes[4096];
} HotspotRecords;

typedef struct {
    Word pc;        /* It describes the instructions before it. */
    uint32_t scope; /* 0 for none. */
} HotspotPoint;

typedef struct {
    Word method;
    int32_t index; /* Of the bytecode. */
} HotspotScope;

/* The first point at `pc` or after it. This starts `records` afresh. */
bool hotspot_find_point(HotspotVm *vm, const HotspotBlob *blob, Word pc, HotspotRecords *records,
                        HotspotPoint *ret);
/* How many there are, innermost first; 0 if other code took the blob's place during the reads. */
unsigned hotspot_read_scopes(HotspotRecords *records, HotspotPoint point,
                             HotspotScope ret[HOTSPOT_MAX_INLINING]);
