/* fuzzer --target=NAME [--seeds=DIRECTORY | LIBFUZZER'S ARGUMENTS]; with no target, lists them. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static const Target *const lists[] = {text_targets,    profile_targets, storage_targets,
                                      worker_targets,  reply_targets,   sampler_targets,
                                      runtime_targets, http_targets};
static const Target *target;
static const char *seed_directory;
static GPtrArray *kept;
static unsigned n_accepted;

void *fuzz_keep(void *allocation) {
    g_ptr_array_add(kept, allocation);
    return allocation;
}

Cursor fuzz_part(Cursor *input) {
    const uint8_t *end = memmem(input->at, input->left, FUZZ_SEPARATOR, strlen(FUZZ_SEPARATOR));
    size_t size = end ? (size_t)(end - input->at) : input->left;
    void *copy = fuzz_keep(malloc(size));
    cursor_copy(input, copy, size);
    cursor_take(input, end ? strlen(FUZZ_SEPARATOR) : 0);
    return (Cursor){copy, size};
}

char *fuzz_text(Cursor bytes) {
    const char *text = (const char *)bytes.at;
    return fuzz_keep(g_strndup(text, strnlen(text, bytes.left)));
}

uint8_t fuzz_byte(Cursor *input) {
    uint8_t byte = 0;
    cursor_read(input, &byte);
    return byte;
}

int fuzz_file(Cursor bytes) {
    int fd = memfd_create("input", MFD_CLOEXEC);
    g_assert(pwrite(fd, bytes.at, bytes.left, 0) == (ssize_t)bytes.left);
    return fd;
}

Cursor fuzz_cursor(GBytes *bytes) {
    return (Cursor){g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes)};
}

bool fuzz_succeeded(int result, GError **error) {
    g_assert((result < 0) == (*error != NULL));
    g_assert(result >= 0 || *(*error)->message);
    g_clear_error(error);
    return result >= 0;
}

void fuzz_write_seed(Cursor bytes) {
    static unsigned number;
    g_autofree char *path = g_strdup_printf("%s/made-%03u", seed_directory, number++);
    g_assert(g_file_set_contents_full(path, (const char *)bytes.at, (gssize)bytes.left,
                                      G_FILE_SET_CONTENTS_NONE, 0644, NULL));
}

static const char *option(char **argv, const char *prefix) {
    for (; *argv; argv++)
        if (g_str_has_prefix(*argv, prefix))
            return *argv + strlen(prefix);
    return NULL;
}

static void report(void) {
    printf("accepted: %u\n", n_accepted);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    const char *name = option(*argv, "--target=");
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        for (const Target *each = lists[i]; each->name; each++)
            if (!name)
                puts(each->name);
            else if (g_str_equal(each->name, name))
                target = each;
    if (!target)
        exit(name ? EXIT_FAILURE : EXIT_SUCCESS);
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING);
    kept = g_ptr_array_new_full(1024, free);
    if (target->set_up)
        target->set_up();
    if ((seed_directory = option(*argv, "--seeds="))) {
        if (target->write_seeds)
            target->write_seeds();
        exit(EXIT_SUCCESS);
    }
    atexit(report);
    return 0;
}

/* Most formats here hold offsets or lengths, which survive few of libFuzzer's insertions. So two
 * changes in three are made in place, and some of those are to the ends of a number's range. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    enum { WINDOW = 8 };
    if (size < WINDOW || seed % 3 == 0)
        return LLVMFuzzerMutate(data, size, room);
    uint8_t *window = data + (seed >> 10) % (size - WINDOW + 1);
    if (seed % 12 > 2) {
        LLVMFuzzerMutate(window, WINDOW, WINDOW);
        return size;
    }
    /* Seven bits a byte, as stored blobs and DWARF have them. */
    if (seed & 1 << 8 && size + WINDOW + 1 <= room) {
        size_t length = seed & 1 << 4 ? 4 : WINDOW + (seed >> 5 & 1);
        memmove(window + length, window, size - (window - data));
        memset(window, seed & 1 << 6 ? 0x80 : 0xff, length);
        window[length] = seed & 1 << 7 ? 0x7f : 1 << (seed >> 24) % 7;
        return size + length;
    }
    size_t width = (size_t)1 << (seed >> 4 & 3);
    uint64_t extreme = (seed & 1 << 6 ? UINT64_C(1) << (8 * width - 1) : 0) - (seed >> 7 & 1);
    memcpy(window, &extreme, width);
    return size;
}

static int first_free_descriptor(void) {
    int fd = dup(STDOUT_FILENO);
    close(fd);
    return fd;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int first_free = first_free_descriptor();
    surroundings = (Surroundings){0};
    n_accepted += target->run((Cursor){data, size});
    g_ptr_array_set_size(kept, 0);
    g_assert(first_free_descriptor() == first_free);
    return 0;
}
