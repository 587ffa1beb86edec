/* Java methods: their names and lines. */
#pragma once

#include "common/cursor.h"
#include "daemon/runtime/hotspot_vm.h"

enum { WITNESS_CONSTANT, WITNESS_POOL, WITNESS_NAME, WITNESS_CLASS, WITNESS_CLASS_ID, N_WITNESSES };

/* One allocation, of `size` bytes. */
typedef struct {
    size_t size;
    const char *name; /* pkg.Class.method */
    size_t class_length;
    const char *file; /* pkg/Class.java, or empty. */
    Word bytecode, bytecode_end;
    Cursor lines;
    uint32_t start_line;
    /* Words that lead from the method to its names. They change if its memory is reused. */
    Word witness_at[N_WITNESSES], witness[N_WITNESSES];
    uint64_t class_id; /* Higher for each class that is loaded. */
    int64_t there_since, checked_at;
} HotspotMethod;

/* Gives NULL, or a method with that constant pool whose class is surely still loaded. */
typedef struct {
    const HotspotMethod *(*find)(void *userdata, Word pool);
    void *userdata;
} HotspotSiblings;

/* NULL if there is no method at that address. Its class may be unloaded halfway through, so the
 * VM's count of those, if it keeps one, is read last. */
HotspotMethod *hotspot_method_read(HotspotVm *vm, Word address, HotspotSiblings siblings,
                                   Word *ret_n_unloaded);
/* With `class_stays`, no class has been unloaded, but one may have been redefined. */
bool hotspot_method_is_current(HotspotVm *vm, const HotspotMethod *method, bool class_stays);

/* 0 if the class was compiled without lines. */
uint32_t hotspot_method_line(const HotspotVm *vm, const HotspotMethod *method, int32_t index);

/* The VM's variable-length numbers, as in line tables and scopes. */
bool hotspot_take_number(const HotspotVm *vm, Cursor *cursor, uint32_t *ret);
