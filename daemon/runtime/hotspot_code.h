/* What lies at an address in a VM's code cache, remembered from one batch of samples to the next.
 *
 * The VM reuses the memory of retired code and of unloaded classes. So whatever is remembered is
 * checked after the sample that uses it was taken: compiled code by its compile ID, and a method by
 * its class's ID. Neither is ever reused. A VM that has loaded no class and freed no code needs no
 * such checks. What is first seen after the sample needs other evidence.
 */
#pragma once

#include "common/clock.h"
#include "daemon/runtime/hotspot_blob.h"
#include "daemon/runtime/hotspot_method.h"

/* Unless its class is unloaded, running code takes longer than this to give way to other code. */
#define HOTSPOT_REUSE_TIME (200 * MILLISECOND)

/* The same while it is freeing code, which JDK 21 may do at each of many collections in a row. */
#define HOTSPOT_FASTEST_REUSE (30 * MILLISECOND)

#define HOTSPOT_IMAGE "[java]"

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

/* These give NULL if nothing of the kind is there. */
const HotspotBlob *hotspot_code_blob(HotspotCode *code, Word address);
const HotspotMethod *hotspot_code_method(HotspotCode *code, Word address);

/* The blob's own name, with nothing inlined; borrowed. NULL if that is in doubt. */
NamedFrame *hotspot_code_whole(HotspotCode *code, const HotspotBlob *blob);
/* For a return address, or else for an instruction that was about to run. */
HotspotSite hotspot_code_site(HotspotCode *code, const HotspotBlob *blob, Word pc, bool is_return);

/* Whether it had its place at the sample's time. */
typedef enum {
    WAS_THERE,
    JUST_THERE,   /* Sure only because it was seen soon enough. */
    LIKELY_THERE, /* No code seems to have been freed since. */
    IN_DOUBT,
} Presence;
Presence hotspot_blob_presence(const HotspotCode *code, const HotspotBlob *blob);
/* For the code that was interrupted, with what the BPF program may have noted of it. */
Presence hotspot_leaf_presence(const HotspotCode *code, const HotspotBlob *blob,
                               struct java_code noted);
bool hotspot_method_was_there(const HotspotCode *code, const HotspotMethod *method);

NamedFrame *hotspot_frame_of(const HotspotVm *vm, ImageKind kind, const HotspotMethod *method,
                             int32_t index);
