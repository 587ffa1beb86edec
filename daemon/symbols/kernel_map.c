#include "daemon/symbols/kernel_map.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/clock.h"
#include "common/fd.h"
#include "daemon/symbols/address_sort.h"
#include "daemon/symbols/kallsyms.h"

#define RETRY_HIDDEN (5 * MINUTE)
#define STILL_THERE INT64_MAX
enum { MAX_GENERATED = 64 << 10, LARGEST_UNSIZED_PROGRAM = 256 << 10 };

typedef struct {
    KernelImage image; /* A module's has no key until it is first sampled. */
    uint64_t start, end;
    int64_t born, died;
    char *name;
    NameSource *functions; /* Generated code is one function, called `name`. */
    bool is_generated, sought_functions, listed;
} Region;

struct KernelMap {
    KernelFiles files;
    Region *core;
    uint64_t init_start, init_end;
    GPtrArray *modules, *generated;
    int64_t retry_at;

    ChunkSpan span;
    bool modules_checked; /* In this span. */
    char *modules_version;
};

static void region_free(gpointer data) {
    Region *region = data;
    if (!region)
        return;
    if (region->functions)
        region->functions->free(region->functions);
    g_free(region->image.path);
    g_free(region->image.build_id);
    g_free(region->name);
    g_free(region);
}

static Region *region_new(const char *name, uint64_t start, uint64_t end) {
    Region *region = g_new(Region, 1);
    *region = (Region){.image.origin = start,
                       .start = start,
                       .end = end,
                       .died = STILL_THERE,
                       .name = g_strdup(name)};
    return region;
}

KernelMap *kernel_map_new(KernelFiles files) {
    KernelMap *map = g_new0(KernelMap, 1);
    map->files = files;
    map->modules = g_ptr_array_new_with_free_func(region_free);
    map->generated = g_ptr_array_new_with_free_func(region_free);
    return map;
}

void kernel_map_free(KernelMap *map) {
    if (!map)
        return;
    region_free(map->core);
    g_ptr_array_unref(map->modules);
    g_ptr_array_unref(map->generated);
    g_free(map->modules_version);
    g_free(map);
}

static uint64_t hash_text(const char *text, uint64_t seed) {
    return XXH3_64bits_withSeed(text, strlen(text), seed);
}

static FILE *open_stream(KernelMap *map, const char *path) {
    int fd = map->files.open(map->files.userdata, path);
    return fd < 0 ? NULL : fdopen(fd, "r");
}

/* A BPF program's name has a hash of its instructions, so its offsets mean the same at each load.
 */
static void add_generated(KernelMap *map, const char *owner, const char *name, uint64_t start,
                          uint64_t size, int64_t born) {
    if (map->generated->len >= MAX_GENERATED)
        return;
    Region *region = region_new(name, start, start + size);
    region->is_generated = true;
    region->born = born;
    region->image.key = hash_text(name, 1);
    region->image.path = g_strdup(g_str_has_prefix(owner, "bpf") ? "[bpf]" : "[trampoline]");
    g_ptr_array_add(map->generated, region);
}

void kernel_map_note(KernelMap *map, const KernelSymbolEvent *event, const char *name) {
    uint64_t start = event->address, end = start + event->size;
    for (guint i = 0; i < map->generated->len; i++) {
        Region *old = map->generated->pdata[i];
        if (old->died != STILL_THERE || old->start >= end || old->end <= start)
            continue;
        if (old->start < start)
            old->end = start; /* kallsyms gave no size. */
        else
            old->died = event->time;
    }
    if (!event->removed)
        add_generated(map, name, name, start, event->size, event->time);
}

static void add_listed_code(KernelMap *map, const char *owner, GArray *functions) {
    address_sort(functions);
    guint n_known = map->generated->len;
    for (guint i = 0; i < functions->len; i++) {
        const Function *function = &g_array_index(functions, Function, i);
        uint64_t size = g_str_equal(owner, "bpf") ? LARGEST_UNSIZED_PROGRAM : 4096;
        if (i + 1 < functions->len)
            size = MIN(size, function[1].start - function->start);
        bool known = false;
        for (guint n = 0; n < n_known && !known; n++) {
            const Region *region = map->generated->pdata[n];
            known = region->start == function->start && region->died == STILL_THERE;
        }
        if (!known)
            add_generated(map, owner, function->name, function->start, size, 0);
    }
}

static void note_module(KernelMap *map, const char *name, uint64_t start, uint64_t size) {
    for (guint i = 0; i < map->modules->len; i++) {
        Region *known = map->modules->pdata[i];
        if (known->died == STILL_THERE && known->start == start && known->end == start + size &&
            g_str_equal(known->name, name)) {
            known->listed = true;
            return;
        }
    }
    Region *module = region_new(name, start, start + size);
    module->listed = true;
    g_ptr_array_add(map->modules, module);
}

static char *module_build_id(const KernelMap *map, const Region *module) {
    g_autofree char *path =
        g_strdup_printf("%s/module/%s/notes/.note.gnu.build-id", map->files.sys, module->name);
    return kernel_notes_build_id(path);
}

/* A module that is being worked on comes back with the same name, size and address. */
static void retire_rebuilt_modules(KernelMap *map) {
    for (guint i = 0; i < map->modules->len; i++) {
        Region *module = map->modules->pdata[i];
        g_autofree char *build_id =
            module->died == STILL_THERE ? module_build_id(map, module) : NULL;
        if (build_id && module->image.build_id && !g_str_equal(build_id, module->image.build_id))
            module->died = clock_now(CLOCK_REALTIME);
    }
}

static void check_modules(KernelMap *map) {
    map->modules_checked = true;
    /* Loading or removing a module makes a uevent, and their count is quick to read. */
    g_autofree char *path = g_strconcat(map->files.sys, "/kernel/uevent_seqnum", NULL);
    g_autofree char *version = NULL;
    if (g_file_get_contents(path, &version, NULL, NULL) &&
        g_strcmp0(version, map->modules_version) == 0)
        return;
    FILE *list = open_stream(map, "/proc/modules");
    if (!list)
        return;
    g_free(map->modules_version);
    map->modules_version = g_steal_pointer(&version);
    retire_rebuilt_modules(map);
    g_autofree char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, list) > 0;) {
        char name[64];
        uint64_t size, start;
        if (sscanf(line, "%63s %" SCNu64 " %*s %*s %*s %" SCNx64, name, &size, &start) == 3 &&
            start != 0 && !strchr(name, '/'))
            note_module(map, name, start, size);
    }
    fclose(list);
    for (guint i = 0; i < map->modules->len; i++) {
        Region *module = map->modules->pdata[i];
        if (!module->listed && module->died == STILL_THERE)
            module->died = clock_now(CLOCK_REALTIME);
        if (!module->image.build_id)
            module->image.build_id = module_build_id(map, module);
        module->listed = false;
    }
}

static NameSource *index_functions(const Kallsyms *symbols, const char *owner) {
    GArray *functions = g_hash_table_lookup(symbols->owners, owner);
    NameSource *index = functions ? functions_index(functions) : NULL;
    if (index)
        index->rest(index, &(bool){false});
    return index;
}

static void make_core(KernelMap *map, const Kallsyms *symbols) {
    Region *core = map->core = region_new("", symbols->text_start, symbols->text_end);
    g_autofree char *notes = g_strconcat(map->files.sys, "/kernel/notes", NULL);
    g_autofree char *version = NULL;
    g_file_get_contents("/proc/version", &version, NULL, NULL);
    core->image.path = g_strdup("[kernel]");
    core->image.build_id = kernel_notes_build_id(notes);
    core->image.key =
        hash_text(version ? version : "", hash_text(core->image.build_id, core->end - core->start));
    map->init_start = symbols->init_start;
    map->init_end = symbols->init_end;
    core->functions = index_functions(symbols, "");

    GHashTableIter each;
    g_hash_table_iter_init(&each, symbols->owners);
    for (gpointer owner, functions; g_hash_table_iter_next(&each, &owner, &functions);)
        if (g_str_equal(owner, "bpf") || g_str_has_prefix(owner, "__builtin__"))
            add_listed_code(map, owner, functions);
}

static bool read_kallsyms(KernelMap *map) {
    auto_fd fd = map->files.open(map->files.userdata, "/proc/kallsyms");
    Kallsyms symbols;
    if (fd < 0 || kallsyms_read(fd, &symbols) < 0)
        return false;
    if (!map->core) {
        make_core(map, &symbols);
        check_modules(map);
    }
    for (guint i = 0; i < map->modules->len; i++) {
        Region *module = map->modules->pdata[i];
        if (!module->sought_functions && module->died == STILL_THERE)
            module->functions = index_functions(&symbols, module->name);
        module->sought_functions = true;
    }
    kallsyms_clear(&symbols);
    malloc_trim(0);
    return true;
}

bool kernel_map_load(KernelMap *map) {
    int64_t now = clock_now(CLOCK_MONOTONIC);
    if (!map->core && now >= map->retry_at && !read_kallsyms(map))
        map->retry_at = now + RETRY_HIDDEN;
    return map->core != NULL;
}

void kernel_map_retry(KernelMap *map) {
    map->retry_at = 0;
}

static void forget_dead(GPtrArray *regions, int64_t before) {
    for (guint i = regions->len; i-- > 0;)
        if (((Region *)regions->pdata[i])->died < before)
            g_ptr_array_remove_index_fast(regions, i);
}

void kernel_map_begin(KernelMap *map, const ChunkSpan *span) {
    map->span = *span;
    map->modules_checked = false;
    forget_dead(map->generated, span->start);
    /* A module's end is only noticed late, so it is held against one span and no more. */
    forget_dead(map->modules, STILL_THERE);
}

/* Offsets count from .text, which is where a module's file can be lined up with them. */
static void identify_module(KernelMap *map, Region *module) {
    g_autofree char *path = g_strdup_printf("/sys/module/%s/sections/.text", module->name);
    FILE *file = module->died == STILL_THERE ? open_stream(map, path) : NULL;
    uint64_t text;
    if (file && fscanf(file, "%" SCNx64, &text) == 1 && text >= module->start && text < module->end)
        module->image.origin = text;
    if (file)
        fclose(file);
    const char *build_id = module->image.build_id;
    uint64_t seed = *build_id ? module->image.origin - module->start
                              : module->start ^ (uint64_t)clock_now(CLOCK_REALTIME);
    module->image.key = hash_text(build_id, hash_text(module->name, map->core->image.key ^ seed));
    module->image.path = g_strdup_printf("[%s]", module->name);
    if (!module->sought_functions && module->died == STILL_THERE)
        read_kallsyms(map);
    module->sought_functions = true;
}

/* Of the regions that hold an address at one time, the last to start is the true one: the sizes of
 * modules count data that lies elsewhere, and those of programs from kallsyms are guesses. */
static Region *find_region(const KernelMap *map, uint64_t address) {
    Region *found = NULL;
    GPtrArray *lists[] = {map->generated, map->modules};
    for (int pass = 0; pass < 2; pass++)
        for (size_t list = 0; list < G_N_ELEMENTS(lists); list++)
            for (guint i = 0; i < lists[list]->len; i++) {
                Region *region = lists[list]->pdata[i];
                if (address < region->start || address >= region->end ||
                    region->born > map->span.end)
                    continue;
                if (pass == 0 && (!found || region->start > found->start))
                    found = region;
                bool in_turn = (region->died != STILL_THERE || found->died != STILL_THERE) &&
                               region->is_generated == found->is_generated;
                if (pass == 1 && region != found && in_turn &&
                    !(region->start == found->start && g_str_equal(region->name, found->name) &&
                      g_strcmp0(region->image.build_id, found->image.build_id) == 0))
                    return NULL;
            }
    return found;
}

const KernelImage *kernel_map_find(KernelMap *map, uint64_t address) {
    if (!map->core)
        return NULL;
    if (address >= map->core->start && address < map->core->end)
        return &map->core->image;
    if (!map->modules_checked)
        check_modules(map);
    Region *region = find_region(map, address);
    if (!region && address >= map->init_start && address < map->init_end)
        region = map->core;
    if (region && !region->image.key)
        identify_module(map, region);
    return region && address >= region->image.origin ? &region->image : NULL;
}

void kernel_map_describe(const KernelImage *image, uint64_t offset, Place *place) {
    const Region *region = (const Region *)image;
    *place = (Place){.calls = g_array_set_size(place->calls, 0)};
    if (region->is_generated) {
        place->has_start = true;
        g_array_append_vals(place->calls, &(PlaceCall){.name = region->name}, 1);
    } else if (region->functions) {
        region->functions->describe(region->functions, NULL, image->origin + offset, place);
        place->has_start = place->has_start && place->function_start >= image->origin;
        place->function_start -= image->origin;
    }
}
