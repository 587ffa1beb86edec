#include "daemon/symbolize/offers.h"

#include <elf.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/fd.h"
#include "daemon/symbols/debug_dir.h"

struct Offers {
    Namer *namer;
    GPtrArray *all, *none;
    GHashTable *by_build_id, *by_file_name, *by_stem;
};

static void offer_free(gpointer data) {
    Offer *offer = data;
    g_free(offer->path);
    g_free(offer->build_id);
    g_free(offer);
}

static int open_image(void *unused, const NamerImage *image, NamesWant want, const char *text) {
    return want.kind == WANT_IMAGE && want.attempt == 0 ? open_regular_file(image->path) : -ENOENT;
}

static void ignore_refusal(void *unused, const NamerImage *image, WantKind want, const char *why) {
}

static GHashTable *new_index(void) {
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                 (GDestroyNotify)g_ptr_array_unref);
}

Offers *offers_new(void) {
    Offers *offers = g_new(Offers, 1);
    *offers = (Offers){namer_new(NAMER_THOROUGH, (NamerFiles){open_image, ignore_refusal, NULL}),
                       g_ptr_array_new_with_free_func(offer_free),
                       g_ptr_array_new(),
                       new_index(),
                       new_index(),
                       new_index()};
    return offers;
}

void offers_free(Offers *offers) {
    if (!offers)
        return;
    namer_free(offers->namer);
    g_hash_table_unref(offers->by_build_id);
    g_hash_table_unref(offers->by_file_name);
    g_hash_table_unref(offers->by_stem);
    g_ptr_array_unref(offers->all);
    g_ptr_array_unref(offers->none);
    g_free(offers);
}

static int worth(const Offer *offer) {
    return (offer->findings & FOUND_DEBUG_INFO ? 2 : 0) + (offer->findings & FOUND_SYMBOLS ? 1 : 0);
}

/* Takes `key`. */
static void index_offer(GHashTable *index, char *key, Offer *offer) {
    GPtrArray *list = g_hash_table_lookup(index, key);
    if (list)
        g_free(key);
    else
        g_hash_table_insert(index, key, list = g_ptr_array_new());
    guint at = list->len;
    while (at > 0 && worth(list->pdata[at - 1]) < worth(offer))
        at--;
    g_ptr_array_insert(list, at, offer);
}

static bool remove_suffix(char *name, const char *suffix) {
    bool has = g_str_has_suffix(name, suffix);
    if (has)
        name[strlen(name) - strlen(suffix)] = '\0';
    return has;
}

/* What the image that this file is for would be called. */
static char *stem_of(const Offer *offer) {
    g_autofree char *name = g_path_get_basename(offer->path);
    (void)(remove_suffix(name, ".debug") || remove_suffix(name, ".dbg") ||
           remove_suffix(name, ".unstripped"));
    if (offer->is_vmlinux || g_str_has_prefix(name, "vmlinux"))
        return g_strdup("[kernel]");
    if (remove_suffix(name, ".ko"))
        return g_strdup_printf("[%s]", g_strdelimit(name, "-", '_'));
    return g_steal_pointer(&name);
}

static int add_file(Offers *offers, const char *path, bool is_vmlinux) {
    auto_fd fd = open_regular_file(path);
    char magic[SELFMAG];
    if (fd < 0)
        return fd;
    if (read(fd, magic, SELFMAG) != SELFMAG || memcmp(magic, ELFMAG, SELFMAG) != 0)
        return -ENOEXEC;
    Offer *offer = g_new(Offer, 1);
    *offer = (Offer){.path = g_strdup(path), .is_vmlinux = is_vmlinux};
    g_ptr_array_add(offers->all, offer);
    NamerImage image = {.key = offers->all->len, .path = path, .build_id = ""};
    offer->build_id = namer_identify(offers->namer, &image, &offer->findings);
    if (!offer->build_id)
        return -ENOEXEC;
    index_offer(offers->by_build_id, g_strdup(offer->build_id), offer);
    index_offer(offers->by_file_name, g_path_get_basename(path), offer);
    index_offer(offers->by_stem, stem_of(offer), offer);
    return 0;
}

/* A build tree is mostly object files, which never ran and so can name nothing. */
static int add_path(Offers *offers, const char *path, bool is_given) {
    struct stat status;
    if (stat(path, &status) < 0)
        return negative_errno();
    if (!S_ISDIR(status.st_mode))
        return is_given || !g_str_has_suffix(path, ".o") ? add_file(offers, path, false) : 0;
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    if (!directory)
        return -EACCES;
    for (const char *name; (name = g_dir_read_name(directory));) {
        g_autofree char *inner = g_build_filename(path, name, NULL);
        /* Links to directories lead in circles, or out of a copied root into this machine. */
        if (!g_file_test(inner, G_FILE_TEST_IS_SYMLINK) || !g_file_test(inner, G_FILE_TEST_IS_DIR))
            add_path(offers, inner, false);
    }
    return 0;
}

int offers_add(Offers *offers, const char *path, bool is_vmlinux, GError **error) {
    int r = is_vmlinux ? add_file(offers, path, true) : add_path(offers, path, true);
    if (r == -ENOEXEC)
        return fail(error, ENOEXEC, "%s is not an ELF file%s", path,
                    is_vmlinux ? "; a compressed vmlinuz has no symbols, so give the vmlinux" : "");
    if (r < 0 && g_file_test(path, G_FILE_TEST_IS_DIR) && is_vmlinux)
        return fail(error, EISDIR, "%s is a directory; give it to --symbols", path);
    return r < 0 ? fail(error, -r, "cannot read %s: %s", path, g_strerror(-r)) : 0;
}

static const GPtrArray *look_up(Offers *offers, GHashTable *index, const char *key) {
    const GPtrArray *list = g_hash_table_lookup(index, key);
    return list ? list : offers->none;
}

const GPtrArray *offers_by_build_id(Offers *offers, const char *build_id) {
    return look_up(offers, offers->by_build_id, build_id);
}

const GPtrArray *offers_by_file_name(Offers *offers, const char *path) {
    g_autofree char *name = g_path_get_basename(path);
    return look_up(offers, offers->by_file_name, name);
}

const GPtrArray *offers_named_like(Offers *offers, const NamerImage *image) {
    g_autofree char *name = g_path_get_basename(image->path);
    return look_up(offers, offers->by_stem, name);
}
