#include "daemon/push/position.h"

#include <unistd.h>

#include "common/error.h"

enum { FILE_BYTES = 4096 };

static const struct {
    const char *name;
    size_t offset;
} numbers[] = {
    {"source", offsetof(Position, source)},
    {"store", offsetof(Position, store_id)},
    {"fine-done", offsetof(Position, tiers[FLEET_FINE].done)},
    {"fine-sending", offsetof(Position, tiers[FLEET_FINE].sending)},
    {"coarse-done", offsetof(Position, tiers[FLEET_COARSE].done)},
    {"coarse-sending", offsetof(Position, tiers[FLEET_COARSE].sending)},
    {"pushed-until", offsetof(Position, pushed_until)},
    {"unrolled-since", offsetof(Position, unrolled_since)},
    {"unrolled-samples", offsetof(Position, unrolled_samples)},
    {"lost-chunks", offsetof(Position, lost_chunks)},
};

void position_load(int fd, Position *ret) {
    char text[FILE_BYTES];
    ssize_t size = pread(fd, text, sizeof(text), 0);
    g_autoptr(GKeyFile) file = g_key_file_new();
    g_key_file_load_from_data(file, text, MAX(size, 0), 0, NULL);
    *ret = (Position){.host = g_key_file_get_value(file, "push", "host", NULL),
                      .labels = g_key_file_get_value(file, "push", "labels", NULL)};
    g_autoptr(GError) damage = NULL;
    for (size_t i = 0; !damage && i < G_N_ELEMENTS(numbers); i++)
        G_STRUCT_MEMBER(int64_t, ret, numbers[i].offset) =
            g_key_file_get_int64(file, "push", numbers[i].name, &damage);
    if (damage || !ret->host || !ret->labels)
        ret->source = 0;
}

/* The numbers come first, within one sector, which a disk writes whole or not at all. */
int position_save(int fd, const Position *position, bool durably, GError **error) {
    g_autoptr(GString) text = g_string_new("[push]\n");
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        g_string_append_printf(text, "%s=%20" G_GINT64_FORMAT "\n", numbers[i].name,
                               G_STRUCT_MEMBER(int64_t, position, numbers[i].offset));
    g_string_append_printf(text, "host=%s\nlabels=%s\n", position->host, position->labels);
    while (text->len < FILE_BYTES)
        g_string_append_c(text, ' ');
    if (pwrite(fd, text->str, FILE_BYTES, 0) != FILE_BYTES || (durably && fdatasync(fd) < 0))
        return fail_errno(error, "cannot note what has been pushed");
    return 0;
}

void position_clear(Position *position) {
    g_free(position->host);
    g_free(position->labels);
}
