/* What lies at an address in a VM's code cache, remembered from one batch of samples to the next.
 *
 * The VM reuses the memory of retired code and of unloaded classes. So whatever is remembered is
 * checked after the sample that uses it was taken: compiled code by its compile ID. */
#pragma once

#include "common/clock.h"
#include "daemon/runtime/hotspot_method.h"
#include "daemon/runtime/named_frame.h"

/* Code that was running cannot have given way to other code in less time than this. */
#define HOTSPOT_REUSE_TIME (200 * MILLISECOND)

#define HOTSPOT_IMAGE "[java]"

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
    int64_t replaced_at; /* When other code was found to have had this place; else 0. */
    NamedFrame *whole;   /* For an address with no scopes. NULL if its method is gone. */
} HotspotBlob;

/* An address in a blob. */
typedef struct {
    NamedFrame *frame; /* Borrowed. */
    bool is_recorded;  /* The compiler noted it, as it does for each call of a Java method. */
} HotspotSite;

typedef struct HotspotCode HotspotCode;

HotspotCode *hotspot_code_new(HotspotVm *vm);
void hotspot_code_free(HotspotCode *code);

/* Starts a batch, having forgotten enough to fit in `max_bytes`. Results are valid until the next.
 */
void hotspot_code_begin(HotspotCode *code, int64_t now, size_t max_bytes);
/* The calls that follow are about a sample of that time. */
void hotspot_code_turn_to(HotspotCode *code, int64_t time);
/* When a batch last met code that was compiled while the VM was being watched. */
int64_t hotspot_code_changed_at(const HotspotCode *code);

/* These give NULL if nothing of the kind is there. */
const HotspotBlob *hotspot_code_blob(HotspotCode *code, Word address);
const HotspotMethod *hotspot_code_method(HotspotCode *code, Word address);

/* For a return address, or else for an instruction that was about to run. */
HotspotSite hotspot_code_site(HotspotCode *code, const HotspotBlob *blob, Word pc, bool is_return);

/* True if other code cannot have been in the blob's place at the sample's time. */
bool hotspot_code_was_there(const HotspotCode *code, const HotspotBlob *blob);

NamedFrame *hotspot_frame_of(const HotspotVm *vm, ImageKind kind, const HotspotMethod *method,
                             int32_t index);
