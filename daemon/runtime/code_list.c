#include "daemon/runtime/code_list.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/cursor.h"
#include "daemon/runtime/code_ranges.h"

enum {
    PIECE_SIZE = 64 << 10,
    BYTES_PER_REQUEST = 4 << 20, /* Every process's stacks wait for this worker. */
    MAX_NAME = 1024,
    MAX_KEPT_NAMES = 2048,
    MAX_REPLACEMENTS = 8192, /* In one reply. */
    N_LOOKS = 64,
    BLOCK_SIZE = 4096,
};
/* File times come from a coarser clock. */
#define TIME_SLACK (20 * MILLISECOND)

#define JITDUMP_MAGIC 0x4a695444
enum { JITDUMP_LOAD, JITDUMP_MOVE };
enum { JITDUMP_OWN_CLOCK = 1 };

typedef struct {
    uint32_t magic, version, size, machine, padding, pid;
    uint64_t time, flags;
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

/* That much of the file had been written by that time. */
typedef struct {
    uint64_t size;
    int64_t time;
} Look;

typedef struct {
    CodeListQuestion asked;
    uint32_t number;
} Question;

typedef struct {
    const Question *question;
    CodeRange range;
    int64_t since;
} Answer;

/* The index forgets what is replaced, so entries are noted as they are read. */
typedef struct {
    GArray *questions; /* By address. */
    GArray *answers;
    size_t most_answers;
} Watch;

typedef struct {
    int fd;
    bool is_jitdump, has_own_clock;
    bool is_in_long_line, was_rewritten;
    uint64_t position, newest_record;
    Look looks[N_LOOKS]; /* The newest first. */
    int64_t looked_at, moved_at;
    GPtrArray *ranges; /* Their values are the places of their names. */
    GHashTable *names; /* By place. */
    Watch *watch;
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

static void note_entry(Watch *watch, CodeRange range) {
    const Question *first = (const void *)watch->questions->data,
                   *end = first + watch->questions->len;
    for (const Question *past = end; first < past;) {
        const Question *middle = first + (past - first) / 2;
        if (middle->asked.address < range.start)
            first = middle + 1;
        else
            past = middle;
    }
    for (; first < end && first->asked.address - range.start < range.size &&
           watch->answers->len < watch->most_answers;
         first++)
        g_array_append_vals(watch->answers, &(Answer){first, range, 0}, 1);
}

static void add(CodeList *list, uint64_t start, uint64_t size, uint64_t name) {
    if (size > INT32_MAX || name == 0 || name > UINT32_MAX || start + size < start)
        return;
    CodeRange range = {.start = start, .size = size, .value = name};
    range.is_successor = code_ranges_add(list->ranges, range);
    if (list->watch)
        note_entry(list->watch, range);
}

/* A number that a blank follows. With strtoull(), this was a third of the cost of a map. */
static bool take_hex(const char **text, uint64_t *ret) {
    const char *at = *text;
    while (*at == ' ' || *at == '\t')
        at++;
    at += at[0] == '0' && (at[1] | 0x20) == 'x' ? 2 : 0;
    uint64_t value = 0;
    for (; g_ascii_isxdigit(*at) && value >> 60 == 0; at++)
        value = value << 4 | ((*at & 0xf) + 9 * (*at >> 6));
    *ret = value;
    *text = at;
    return *at == ' ' || *at == '\t';
}

/* Each of these gives how far the piece takes the position. A line is "START SIZE NAME". */
static uint64_t take_lines(CodeList *list, const char *piece, size_t size) {
    const char *line = piece;
    for (const char *end; (end = memchr(line, '\n', piece + size - line)); line = end + 1) {
        uint64_t start, length;
        if (!list->is_in_long_line && take_hex(&line, &start) && take_hex(&line, &length))
            add(list, start, length, list->position + (line - piece));
        list->is_in_long_line = false;
    }
    if (line > piece || size < PIECE_SIZE)
        return line - piece;
    list->is_in_long_line = true;
    return size;
}

/* The name stays where it was, so no look at the file tells when the code came. */
static void add_moved(CodeList *list, const DumpMove *move) {
    const CodeRange *old = code_ranges_find(list->ranges, move->old_address);
    add(list, move->address, move->size, old ? old->value : 0);
    list->moved_at = list->looks[0].time;
}

static uint64_t take_records(CodeList *list, const char *piece, size_t size, uint64_t file_size) {
    Cursor rest = {(const void *)piece, size};
    DumpHeader header;
    if (list->position == 0) {
        if (!cursor_read(&rest, &header) || header.magic != JITDUMP_MAGIC)
            return 0;
        list->has_own_clock = header.flags & JITDUMP_OWN_CLOCK;
        return header.size;
    }
    uint64_t at = 0;
    while (at < size) {
        rest = (Cursor){(const void *)(piece + at), size - at};
        DumpRecord record;
        DumpLoad load;
        DumpMove move;
        if (!cursor_read(&rest, &record) || record.size < sizeof(record))
            break;
        list->newest_record = record.time;
        if (list->position + at + record.size > file_size ||
            rest.left < MIN(sizeof(move), record.size - sizeof(record)))
            break;
        if (record.kind == JITDUMP_LOAD && cursor_read(&rest, &load))
            add(list, load.address, load.size, list->position + size - rest.left);
        else if (record.kind == JITDUMP_MOVE && cursor_read(&rest, &move))
            add_moved(list, &move);
        at += record.size;
    }
    return at;
}

static void note_look(CodeList *list, uint64_t size, struct timespec modified) {
    int64_t now = clock_now(CLOCK_MONOTONIC), before = list->looked_at;
    list->looked_at = now;
    if (size == list->looks[0].size)
        return;
    int64_t written = now - clock_now(CLOCK_REALTIME) + TIME_SLACK + modified.tv_nsec +
                      CLAMP(modified.tv_sec, 0, INT64_MAX / SECOND / 2) * SECOND;
    memmove(list->looks + 1, list->looks, (N_LOOKS - 1) * sizeof(Look));
    /* One of the clocks may have been set. */
    list->looks[0] = (Look){size, written > before && written < now ? written : now};
}

/* Code that took other code's place is known to have been there only once it was listed. */
static int64_t there_since(const CodeList *list, const CodeRange *range) {
    if (!range->is_successor && !list->was_rewritten)
        return 0;
    const Look *look = list->looks;
    while (look < list->looks + N_LOOKS - 1 && look[1].size > range->value)
        look++;
    uint64_t listed = UINT64_MAX;
    off_t listed_at = (off_t)range->value - (off_t)(sizeof(DumpLoad) + sizeof(listed));
    bool is_dated = list->is_jitdump && !list->has_own_clock &&
                    pread(list->fd, &listed, sizeof(listed), listed_at) == sizeof(listed) &&
                    listed > 0 && listed < (uint64_t)look->time;
    return MAX(is_dated ? (int64_t)listed : look->time, list->moved_at);
}

/* Gives its size. */
static uint64_t look_at(CodeList *list) {
    struct stat status;
    if (fstat(list->fd, &status) < 0)
        return list->position;
    uint64_t size = MIN((uint64_t)status.st_size, UINT32_MAX);
    /* What lies past the limit would replace some of what was read. */
    if (size < list->position || size == UINT32_MAX) {
        list->position = size == UINT32_MAX ? size : 0;
        g_ptr_array_set_size(list->ranges, 0);
        g_hash_table_remove_all(list->names);
        memset(list->looks, 0, sizeof(list->looks));
        list->was_rewritten = true;
    }
    note_look(list, size, status.st_mtim);
    return size;
}

static void read_until(CodeList *list, uint64_t size, uint64_t file_size) {
    char piece[PIECE_SIZE];
    while (list->position < size) {
        ssize_t got =
            pread(list->fd, piece, MIN(size - list->position, PIECE_SIZE), (off_t)list->position);
        uint64_t taken = got <= 0           ? 0
                         : list->is_jitdump ? take_records(list, piece, got, file_size)
                                            : take_lines(list, piece, got);
        if (taken == 0)
            break;
        list->position += taken;
    }
}

static const char *name_at(CodeList *list, uint32_t place) {
    char *name = g_hash_table_lookup(list->names, GUINT_TO_POINTER(place));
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

static int compare_newest_first(const void *a, const void *b) {
    uint32_t first = (*(Answer *const *)a)->range.value,
             second = (*(Answer *const *)b)->range.value;
    return (first < second) - (first > second);
}

static int compare_addresses(const void *a, const void *b) {
    uint64_t first = ((const Question *)a)->asked.address,
             second = ((const Question *)b)->asked.address;
    return (first > second) - (first < second);
}

static void answer_from_index(const CodeList *list, Watch *watch) {
    g_array_set_size(watch->answers, 0);
    for (unsigned i = 0; i < watch->questions->len; i++) {
        const Question *question = &g_array_index(watch->questions, Question, i);
        const CodeRange *range = code_ranges_find(list->ranges, question->asked.address);
        if (range)
            g_array_append_vals(watch->answers, &(Answer){question, *range, 0}, 1);
    }
}

/* It reads no further than it must, since samples may be yet to come from before the file's end.
 * False if only the last entry of each address is given. */
static bool find_answers(CodeList *list, CodeListRequest request, uint64_t size, Watch *watch) {
    read_until(list, MIN(request.least_size, size), size);
    answer_from_index(list, watch);
    list->watch = watch;
    read_until(list, MIN(request.most_size, size), size);
    list->watch = NULL;
    if (watch->answers->len < watch->most_answers)
        return true;
    answer_from_index(list, watch);
    return false;
}

/* A map has no times. But when code ran at an address that no other code has had, all that is
 * listed before it was in place. */
static void date_answers(const CodeList *list, GArray *answers, bool all_have_sizes) {
    g_autoptr(GPtrArray) listed = g_ptr_array_sized_new(answers->len);
    bool has_doubt = false;
    for (unsigned i = 0; i < answers->len; i++) {
        Answer *answer = &g_array_index(answers, Answer, i);
        answer->since = there_since(list, &answer->range);
        has_doubt |= answer->since > answer->question->asked.seen_at;
        g_ptr_array_add(listed, answer);
    }
    if (!has_doubt || all_have_sizes || list->is_jitdump || list->was_rewritten)
        return;
    g_ptr_array_sort(listed, compare_newest_first);
    int64_t in_place_by = INT64_MAX;
    for (unsigned i = 0; i < listed->len; i++) {
        Answer *answer = listed->pdata[i];
        if (answer->range.is_successor)
            answer->since = MIN(answer->since, in_place_by);
        else
            in_place_by = MIN(in_place_by, answer->question->asked.seen_at);
    }
}

/* Gives `goes_by_size`. */
static bool put_answers(CodeList *list, CodeListRequest request, Cursor body, uint64_t size,
                        GByteArray *out) {
    g_autoptr(GArray) questions = g_array_new(FALSE, FALSE, sizeof(Question));
    g_autoptr(GArray) answers = g_array_new(FALSE, FALSE, sizeof(Answer));
    for (CodeListQuestion asked; cursor_read(&body, &asked);)
        g_array_append_vals(questions, &(Question){asked, questions->len}, 1);
    g_array_sort(questions, compare_addresses);
    bool is_complete = find_answers(
        list, request, size, &(Watch){questions, answers, questions->len + MAX_REPLACEMENTS});
    date_answers(list, answers, request.most_size != CODE_LIST_WHOLE);
    if (g_hash_table_size(list->names) > MAX_KEPT_NAMES)
        g_hash_table_remove_all(list->names);
    g_autoptr(GHashTable) sent = g_hash_table_new(NULL, NULL);
    for (unsigned i = 0; i < answers->len; i++) {
        const Answer *answer = &g_array_index(answers, Answer, i);
        CodeListAnswer head = {answer->question->number, answer->range.value, answer->since};
        g_byte_array_append(out, (const void *)&head, sizeof(head));
        if (!g_hash_table_add(sent, GUINT_TO_POINTER(head.place)))
            continue;
        const char *name = name_at(list, head.place);
        g_byte_array_append(out, (const void *)name, strlen(name) + 1);
    }
    return is_complete && !list->was_rewritten &&
           (request.most_size <= size || request.most_size == CODE_LIST_WHOLE);
}

void code_lists_answer(GHashTable *lists, const Message *request, GByteArray *out) {
    Cursor body = {request->data, request->size};
    CodeListRequest head = {0};
    cursor_read(&body, &head);
    CodeList *list = find_or_open(lists, request, head.is_jitdump);
    CodeListReply reply = {.state = list ? CODE_LIST_READ : CODE_LIST_UNKNOWN};
    g_byte_array_set_size(out, sizeof(reply));
    if (list) {
        uint64_t size = look_at(list), from = list->position;
        if (size > from + BYTES_PER_REQUEST)
            read_until(list, from + BYTES_PER_REQUEST, size);
        if (list->position > from)
            reply.state = CODE_LIST_BEHIND;
        else
            reply.goes_by_size = put_answers(list, head, body, size, out);
    }
    if (list && list->is_jitdump) {
        reply.seems_buffered =
            list->position < list->looks[0].size || list->position % BLOCK_SIZE == 0;
        if (!list->has_own_clock && list->newest_record <= (uint64_t)list->looked_at)
            reply.newest_record = (int64_t)list->newest_record;
    }
    memcpy(out->data, &reply, sizeof(reply));
}
