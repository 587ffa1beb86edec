#include "daemon/runtime/code_list.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/cursor.h"
#include "daemon/runtime/code_ranges.h"

enum {
    PIECE_SIZE = 64 << 10,
    PIECES_PER_REQUEST = 64, /* Every process's stacks wait for this worker. */
    MAX_NAME = 1024,
    MAX_KEPT_NAMES = 2048,
};

#define JITDUMP_MAGIC 0x4a695444
enum { JITDUMP_LOAD, JITDUMP_MOVE };

typedef struct {
    uint32_t magic, version, size;
} DumpHeader;

typedef struct {
    uint32_t kind, size;
    uint64_t time;
} DumpRecord;

typedef struct {
    uint32_t pid, tid;
    uint64_t mapped_at, address, size, number;
} DumpLoad;

typedef struct {
    uint32_t pid, tid;
    uint64_t mapped_at, old_address, address, size, number;
} DumpMove;

typedef struct {
    int fd;
    bool is_jitdump;
    bool is_in_long_line;
    uint64_t position;
    GPtrArray *ranges; /* Their values are the places of their names. */
    GHashTable *names; /* By place. */
} CodeList;

static void code_list_free(gpointer data) {
    CodeList *list = data;
    close(list->fd);
    g_ptr_array_unref(list->ranges);
    g_hash_table_unref(list->names);
    g_free(list);
}

GHashTable *code_lists_new(void) {
    return g_hash_table_new_full(NULL, NULL, NULL, code_list_free);
}

static void add(CodeList *list, uint64_t start, uint64_t size, uint64_t name) {
    if (size <= UINT32_MAX && name > 0 && name <= UINT32_MAX)
        code_ranges_add(list->ranges, (CodeRange){start, size, name});
}

/* Each of these gives how far the piece takes the position. A line is "START SIZE NAME". */
static uint64_t take_lines(CodeList *list, char *piece, size_t size) {
    char *line = piece;
    for (char *end; (end = memchr(line, '\n', piece + size - line)); line = end + 1) {
        *end = '\0';
        char *after_start, *after_size;
        uint64_t start = g_ascii_strtoull(line, &after_start, 16);
        uint64_t length = g_ascii_strtoull(after_start, &after_size, 16);
        if (!list->is_in_long_line && g_ascii_isspace(*after_start) && g_ascii_isspace(*after_size))
            add(list, start, length, list->position + (after_size - piece));
        list->is_in_long_line = false;
    }
    if (line > piece || size < PIECE_SIZE)
        return line - piece;
    list->is_in_long_line = true;
    return size;
}

static uint64_t take_records(CodeList *list, const char *piece, size_t size, uint64_t file_size) {
    Cursor rest = {(const void *)piece, size};
    DumpHeader header;
    if (list->position == 0)
        return cursor_read(&rest, &header) && header.magic == JITDUMP_MAGIC ? header.size : 0;
    uint64_t at = 0;
    while (at < size) {
        rest = (Cursor){(const void *)(piece + at), size - at};
        DumpRecord record;
        DumpLoad load;
        DumpMove move;
        if (!cursor_read(&rest, &record) || record.size < sizeof(record) ||
            list->position + at + record.size > file_size ||
            rest.left < MIN(sizeof(move), record.size - sizeof(record)))
            break;
        if (record.kind == JITDUMP_LOAD && cursor_read(&rest, &load))
            add(list, load.address, load.size, list->position + size - rest.left);
        else if (record.kind == JITDUMP_MOVE && cursor_read(&rest, &move))
            add(list, move.address, move.size, code_ranges_find(list->ranges, move.old_address));
        at += record.size;
    }
    return at;
}

/* False if there is more. */
static bool catch_up(CodeList *list) {
    struct stat status;
    if (fstat(list->fd, &status) < 0)
        return true;
    uint64_t size = MIN((uint64_t)status.st_size, UINT32_MAX);
    /* What lies past the limit would replace some of what was read. */
    if (size < list->position || size == UINT32_MAX) {
        list->position = size == UINT32_MAX ? size : 0;
        g_ptr_array_set_size(list->ranges, 0);
        g_hash_table_remove_all(list->names);
    }
    g_autofree char *piece = g_malloc(PIECE_SIZE);
    for (unsigned n = 0; list->position < size; n++) {
        if (n == PIECES_PER_REQUEST)
            return false;
        ssize_t got = pread(list->fd, piece, PIECE_SIZE, (off_t)list->position);
        uint64_t taken = got <= 0           ? 0
                         : list->is_jitdump ? take_records(list, piece, got, size)
                                            : take_lines(list, piece, got);
        if (taken == 0)
            break;
        list->position += taken;
    }
    return true;
}

static const char *name_at(CodeList *list, uint32_t place) {
    char *name = place ? g_hash_table_lookup(list->names, GUINT_TO_POINTER(place)) : "";
    if (name)
        return name;
    char text[MAX_NAME + 1] = "";
    if (pread(list->fd, text, MAX_NAME, place) < 0)
        return "";
    text[strcspn(text, "\n")] = '\0';
    name = g_strdup(g_strstrip(text));
    g_hash_table_insert(list->names, GUINT_TO_POINTER(place), name);
    return name;
}

static CodeList *find_or_open(GHashTable *lists, const Message *request, bool is_jitdump) {
    if (request->fd >= 0) {
        CodeList list = {.fd = request->fd,
                         .is_jitdump = is_jitdump,
                         .ranges = code_ranges_new(),
                         .names = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
        g_hash_table_insert(lists, GUINT_TO_POINTER(request->id), g_memdup2(&list, sizeof(list)));
    }
    return g_hash_table_lookup(lists, GUINT_TO_POINTER(request->id));
}

void code_lists_answer(GHashTable *lists, const Message *request, GByteArray *out) {
    Cursor body = {request->data, request->size};
    CodeListRequest head = {0};
    cursor_read(&body, &head);
    CodeList *list = find_or_open(lists, request, head.is_jitdump);
    g_autoptr(GArray) before = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    uint64_t address;
    for (Cursor each = body; list && cursor_read(&each, &address);)
        g_array_append_vals(before, &(uint32_t){code_ranges_find(list->ranges, address)}, 1);
    uint64_t read_before = list ? list->position : 0;
    uint8_t state = !list ? CODE_LIST_UNKNOWN : catch_up(list) ? CODE_LIST_READ : CODE_LIST_BEHIND;
    g_byte_array_append(out, &state, sizeof(state));
    for (unsigned i = 0; state == CODE_LIST_READ && cursor_read(&body, &address); i++) {
        if (g_hash_table_size(list->names) > MAX_KEPT_NAMES)
            g_hash_table_remove_all(list->names);
        const char *name = name_at(list, code_ranges_find(list->ranges, address));
        /* If the address changed hands since the last request, the sample may be of either. */
        uint32_t earlier = g_array_index(before, uint32_t, i);
        if (earlier && (list->position < read_before || !g_str_equal(name, name_at(list, earlier))))
            name = "";
        g_byte_array_append(out, (const void *)name, strlen(name) + 1);
    }
}
