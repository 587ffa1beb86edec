#include "daemon/runtime/hotspot_code.h"

#include "common/table.h"

enum {
    ENTRY_OVERHEAD = 64,
    N_MARKS = 16,
    MAX_BYTES = 16 << 20, /* Within a batch, which cannot forget. Past it, new code is unnamed. */
};
#define MARK_INTERVAL (100 * MILLISECOND)
/* What is read so soon after a survey is taken to have been so at the survey. */
#define SURVEY_HOLDS (10 * MILLISECOND)
/* A VM that has not unloaded a class for this long is taken not to do so as it ends. */
#define LONG_QUIET (10 * SECOND)

typedef struct {
    HotspotBlob blob;
    bool is_retired;
} Entry;

/* A point of a blob. A return address leads straight to one, with no search among the blobs. */
typedef struct {
    uint64_t pc;
    Entry *entry;
    NamedFrame *frame;
} Site;

/* By that time, the VM had compiled a method and loaded a class with those IDs. */
typedef struct {
    int64_t time;
    uint32_t compile_id;
    uint64_t class_id;
} Mark;

struct HotspotCode {
    HotspotVm *vm;
    GTree *blobs;        /* Of Entry; they do not overlap. */
    GHashTable *methods; /* By address. */
    GHashTable *pools;   /* The address of a method for each constant pool. */
    Table sites;
    GPtrArray *retired, *frames; /* What sites may still refer to. */
    size_t bytes;
    int64_t now, sample_time;
    Mark highest, marks[N_MARKS]; /* Newest first. */
    Word n_unloaded;
    int64_t quiet_since; /* No class has been unloaded since then. */
    HotspotSurvey survey;
    int32_t balances[2]; /* Of the last two surveys. */
    int64_t freed_by;    /* No code seems to have been freed since then. */
    /* What was checked since then still holds. */
    int64_t same_classes_since, same_code_since, same_stubs_since;
};

static NamedCall call_of(const HotspotVm *vm, const HotspotMethod *method, int32_t index) {
    return (NamedCall){method->name, method->file, hotspot_method_line(vm, method, index),
                       method->start_line};
}

NamedFrame *hotspot_frame_of(const HotspotVm *vm, ImageKind kind, const HotspotMethod *method,
                             int32_t index) {
    NamedCall call = call_of(vm, method, index);
    return named_frame_new(kind, HOTSPOT_IMAGE, &call, 1);
}

static NamedFrame *frame_of_stub(const char *name) {
    g_autofree char *text =
        g_strdup_printf("[%s]", g_str_has_prefix(name, "StubRoutines") ? "StubRoutines" : name);
    return named_frame_new(IMAGE_JIT, HOTSPOT_IMAGE, &(NamedCall){.name = text}, 1);
}

static void entry_free(void *data) {
    Entry *entry = data;
    named_frame_unref(entry->blob.whole);
    g_free(entry);
}

/* Ranges that overlap are equal. */
static int compare_ranges(const void *a, const void *b, void *unused) {
    const HotspotBlob *first = a, *second = b;
    return (first->start >= second->end) - (first->end <= second->start);
}

HotspotCode *hotspot_code_new(HotspotVm *vm) {
    HotspotCode *code = g_new(HotspotCode, 1);
    *code =
        (HotspotCode){.vm = vm,
                      .same_code_since = INT64_MAX,
                      .blobs = g_tree_new_full(compare_ranges, NULL, NULL, entry_free),
                      .methods = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                      .pools = g_hash_table_new(NULL, NULL),
                      .sites = TABLE_OF(Site, entry),
                      .frames = g_ptr_array_new_with_free_func((GDestroyNotify)named_frame_unref),
                      .retired = g_ptr_array_new_with_free_func(entry_free)};
    return code;
}

void hotspot_code_free(HotspotCode *code) {
    if (!code)
        return;
    g_tree_unref(code->blobs);
    g_hash_table_unref(code->methods);
    g_hash_table_unref(code->pools);
    table_clear(&code->sites);
    g_ptr_array_unref(code->retired);
    g_ptr_array_unref(code->frames);
    g_free(code);
}

static void note_unloading(HotspotCode *code, Word count) {
    if (code->vm->unloaded_at && count == code->n_unloaded)
        return;
    code->n_unloaded = count;
    code->quiet_since = clock_now(CLOCK_MONOTONIC);
}

static void look_for_unloading(HotspotCode *code) {
    Word count = UINTPTR_MAX;
    if (code->vm->unloaded_at)
        hotspot_read(code->vm, code->vm->unloaded_at, &count, sizeof(count));
    if (!code->vm->failure)
        note_unloading(code, count);
}

/* A compilation is counted a moment after its code, so the balance dips now and then. */
static void note_freeing(HotspotCode *code, bool is_known, int32_t balance) {
    int32_t *last = code->balances;
    bool is_same = balance == last[0]
                       ? balance + 1 != last[1]
                       : balance + 1 == last[0] || (balance == last[0] + 1 && balance == last[1]);
    if (!is_known || !is_same || code->same_code_since == INT64_MAX)
        code->same_code_since = is_known ? code->now : INT64_MAX;
    if (!is_known || balance > MAX(last[0], last[1]))
        code->freed_by = code->now;
    last[1] = last[0];
    last[0] = balance;
}

static void survey(HotspotCode *code) {
    HotspotSurvey before = code->survey, *now = &code->survey;
    if (hotspot_vm_survey(code->vm, now)) {
        note_unloading(code, now->n_unloaded);
    } else {
        *now = (HotspotSurvey){0};
        look_for_unloading(code);
    }
    if (!now->classes || now->classes != before.classes)
        code->same_classes_since = now->classes ? code->now : INT64_MAX;
    if (!now->stubs || now->stubs != before.stubs)
        code->same_stubs_since = now->stubs ? code->now : INT64_MAX;
    if (code->vm->failure)
        code->same_code_since = INT64_MAX;
    else
        note_freeing(code, now->stubs != 0, now->balance);
}

static void note_ids(HotspotCode *code, uint32_t compile_id, uint64_t class_id) {
    Mark *highest = &code->highest;
    if (compile_id > highest->compile_id || class_id > highest->class_id)
        *highest = (Mark){clock_now(CLOCK_MONOTONIC), MAX(compile_id, highest->compile_id),
                          MAX(class_id, highest->class_id)};
}

void hotspot_code_begin(HotspotCode *code, int64_t now, size_t max_bytes) {
    if (code->bytes > max_bytes && !code->vm->failure) {
        g_tree_remove_all(code->blobs);
        g_hash_table_remove_all(code->methods);
        g_hash_table_remove_all(code->pools);
        table_clear(&code->sites);
        g_ptr_array_set_size(code->retired, 0);
        g_ptr_array_set_size(code->frames, 0);
        code->bytes = 0;
    }
    if (code->highest.time > code->marks[0].time && now - code->marks[0].time >= MARK_INTERVAL) {
        memmove(code->marks + 1, code->marks, (N_MARKS - 1) * sizeof(Mark));
        code->marks[0] = code->highest;
    }
    code->now = now;
    survey(code);
}

void hotspot_code_turn_to(HotspotCode *code, int64_t time) {
    code->sample_time = MIN(time, code->now);
}

/* IDs are given out in order, as methods are queued for compilation. Code that is older than some
 * which ran a second before is taken to have been in its place by then. */
static bool is_old(const HotspotCode *code, const HotspotBlob *blob, int64_t time) {
    for (const Mark *mark = code->marks; mark < code->marks + N_MARKS; mark++)
        if (mark->time <= time - SECOND && blob->compile_id <= mark->compile_id)
            return true;
    return false;
}

static bool is_quiet(const HotspotCode *code) {
    return code->quiet_since == 0 ||
           code->quiet_since + (code->vm->failure ? LONG_QUIET : 0) <= code->sample_time;
}

Presence hotspot_blob_presence(const HotspotCode *code, const HotspotBlob *blob) {
    int64_t time = code->sample_time;
    bool nothing_was_freed =
        blob->method && time >= code->same_code_since && blob->found_at < code->now + SURVEY_HOLDS;
    if (time <= blob->checked_at && (time >= blob->found_at || nothing_was_freed ||
                                     (!blob->is_successor && is_old(code, blob, time))))
        return WAS_THERE;
    if (time < blob->found_at && blob->is_successor)
        return IN_DOUBT;
    if (!blob->method)
        return WAS_THERE;
    if (!is_quiet(code))
        return IN_DOUBT;
    int64_t reach = code->freed_by <= time ? HOTSPOT_REUSE_TIME : HOTSPOT_FASTEST_REUSE;
    if (time >= blob->found_at - reach && time <= blob->checked_at + reach)
        return JUST_THERE;
    /* Generated classes give many methods of one shape, so a fit alone proves little. */
    bool is_settled = blob->checked_at >= code->freed_by &&
                      code->freed_by + (code->vm->failure ? LONG_QUIET : 0) <= time;
    return is_settled ? LIKELY_THERE : IN_DOUBT;
}

Presence hotspot_leaf_presence(const HotspotCode *code, const HotspotBlob *blob,
                               struct java_code noted) {
    if (!noted.block || !blob->method)
        return hotspot_blob_presence(code, blob);
    return noted.block + code->vm->layout.block_size == blob->start &&
                   noted.compile_id == blob->compile_id
               ? WAS_THERE
               : IN_DOUBT;
}

bool hotspot_method_was_there(const HotspotCode *code, const HotspotMethod *method) {
    return code->sample_time >= method->there_since &&
           (code->sample_time <= method->checked_at || is_quiet(code));
}

/* No other method can have had its address since it was loaded, or since the last unloading. */
static int64_t there_since(const HotspotCode *code, const HotspotMethod *method) {
    int64_t since = code->quiet_since;
    for (const Mark *mark = code->marks; mark < code->marks + N_MARKS; mark++)
        if (method->class_id < mark->class_id)
            since = MIN(since, mark->time);
    return since;
}

/* A class is counted some time before its memory is freed. */
static bool class_stays(const HotspotCode *code, const HotspotMethod *method) {
    return method->checked_at > code->quiet_since + LONG_QUIET;
}

static const HotspotMethod *find_sibling(void *userdata, Word pool) {
    const HotspotCode *code = userdata;
    void *key = GSIZE_TO_POINTER(pool); /* NOLINT(performance-no-int-to-ptr) */
    const HotspotMethod *method =
        g_hash_table_lookup(code->methods, g_hash_table_lookup(code->pools, key));
    return method && method->witness[WITNESS_POOL] == pool && class_stays(code, method) ? method
                                                                                        : NULL;
}

const HotspotMethod *hotspot_code_method(HotspotCode *code, Word address) {
    void *key = GSIZE_TO_POINTER(address); /* NOLINT(performance-no-int-to-ptr) */
    HotspotMethod *known = g_hash_table_lookup(code->methods, key);
    if (known && known->checked_at >= MAX(code->sample_time, code->quiet_since))
        return known;
    if (known && (known->checked_at >= code->same_classes_since ||
                  hotspot_method_is_current(code->vm, known, class_stays(code, known)))) {
        known->checked_at = MAX(code->now, code->quiet_since);
        return known;
    }
    if (code->vm->failure)
        return known;
    if (code->bytes > MAX_BYTES)
        return NULL;
    Word n_unloaded = 0;
    HotspotMethod *method =
        address && address % sizeof(Word) == 0
            ? hotspot_method_read(code->vm, address, (HotspotSiblings){find_sibling, code},
                                  &n_unloaded)
            : NULL;
    if (!method)
        return NULL;
    note_unloading(code, n_unloaded);
    /* Its memory may have been freed during those reads. */
    if (code->now - code->quiet_since < LONG_QUIET &&
        !hotspot_method_is_current(code->vm, method, false)) {
        g_free(method);
        return NULL;
    }
    method->checked_at = code->now;
    method->there_since = there_since(code, method);
    note_ids(code, 0, method->class_id);
    code->bytes += method->size + ENTRY_OVERHEAD;
    g_hash_table_insert(code->methods, key, method);
    g_hash_table_insert(code->pools, GSIZE_TO_POINTER(method->witness[WITNESS_POOL]),
                        key); /* NOLINT(performance-no-int-to-ptr) */
    return method;
}

static void retire(HotspotCode *code, Entry *entry) {
    entry->is_retired = true;
    g_tree_steal(code->blobs, entry);
    g_ptr_array_add(code->retired, entry);
}

static const Site *site_at(const HotspotCode *code, Word pc) {
    uint32_t row = table_find(&code->sites, &(uint64_t){pc});
    const Site *site = row == TABLE_NONE ? NULL : table_at(&code->sites, Site, row);
    return site && !site->entry->is_retired ? site : NULL;
}

static const HotspotBlob *add_blob(HotspotCode *code, Word address) {
    HotspotBlob blob;
    char name[HOTSPOT_BLOB_NAME_SIZE];
    Word n_unloaded = UINTPTR_MAX;
    if (code->bytes > MAX_BYTES || !hotspot_blob_read(code->vm, address, &blob, name, &n_unloaded))
        return NULL;
    if (blob.method)
        note_unloading(code, n_unloaded);
    else
        blob.whole = frame_of_stub(name);
    blob.found_at = clock_now(CLOCK_MONOTONIC);
    blob.checked_at = code->now;
    for (Entry *old; (old = g_tree_lookup(code->blobs, &blob)); retire(code, old))
        blob.is_successor |= old->blob.checked_at > code->sample_time - SECOND;
    note_ids(code, blob.compile_id, 0);
    code->bytes += sizeof(Entry) + 2 * ENTRY_OVERHEAD;
    Entry *entry = g_memdup2(&(Entry){blob, false}, sizeof(Entry));
    g_tree_insert(code->blobs, entry, entry);
    return &entry->blob;
}

const HotspotBlob *hotspot_code_blob(HotspotCode *code, Word address) {
    const Site *site = site_at(code, address);
    Entry *known =
        site ? site->entry
             : g_tree_lookup(code->blobs, &(HotspotBlob){.start = address, .end = address + 1});
    HotspotBlob *blob = known ? &known->blob : NULL;
    if (blob && blob->checked_at >= code->sample_time)
        return blob;
    if (blob &&
        (blob->checked_at >= (blob->method ? code->same_code_since : code->same_stubs_since) ||
         hotspot_blob_is_current(code->vm, blob))) {
        blob->checked_at = code->now;
        return blob;
    }
    return code->vm->failure ? blob : add_blob(code, address);
}

static NamedFrame *name_point(HotspotCode *code, HotspotRecords *records, HotspotPoint point) {
    HotspotScope scopes[HOTSPOT_MAX_INLINING];
    NamedCall calls[HOTSPOT_MAX_INLINING];
    unsigned count = hotspot_read_scopes(records, point, scopes);
    for (unsigned i = 0; i < count; i++) {
        HotspotScope scope = scopes[count - 1 - i];
        const HotspotMethod *method = hotspot_code_method(code, scope.method);
        if (!method || !hotspot_method_was_there(code, method))
            return NULL;
        calls[i] = call_of(code->vm, method, scope.index);
    }
    return count ? named_frame_new(IMAGE_JIT, HOTSPOT_IMAGE, calls, count) : NULL;
}

/* Code may outlive its class, and then points to whatever has taken its methods' memory. */
NamedFrame *hotspot_code_whole(HotspotCode *code, const HotspotBlob *blob) {
    const HotspotMethod *method = blob->whole ? NULL : hotspot_code_method(code, blob->method);
    if (method && hotspot_method_was_there(code, method)) {
        ((Entry *)blob)->blob.whole = hotspot_frame_of(code->vm, IMAGE_JIT, method, 0);
        code->bytes += named_frame_bytes(blob->whole);
    }
    return blob->whole;
}

HotspotSite hotspot_code_site(HotspotCode *code, const HotspotBlob *blob, Word pc, bool is_return) {
    HotspotSite plain = {hotspot_code_whole(code, blob), false};
    if (blob->kind != BLOB_JAVA || pc < blob->frame_start)
        return plain;
    pc += !is_return;
    const Site *site = site_at(code, pc);
    if (site && &site->entry->blob == blob)
        return (HotspotSite){site->frame, is_return};

    HotspotRecords records;
    HotspotPoint point;
    if (!hotspot_find_point(code->vm, blob, pc, &records, &point) || point.scope == 0 ||
        point.pc >= blob->end)
        return plain;
    site = site_at(code, point.pc);
    NamedFrame *frame = site && &site->entry->blob == blob ? site->frame : NULL;
    if (!frame) {
        if (code->bytes > MAX_BYTES || !(frame = name_point(code, &records, point)))
            return plain;
        code->bytes += named_frame_bytes(frame) + 2 * ENTRY_OVERHEAD;
        g_ptr_array_add(code->frames, frame);
        Site row = {point.pc, (Entry *)blob, frame};
        uint32_t number = table_intern(&code->sites, &row);
        *table_at(&code->sites, Site, number) = row;
    }
    return (HotspotSite){frame, is_return && point.pc == pc};
}
