/* What the sampler reads: the kernel's records, the rules worker's replies, and stacks. */
#include <stdlib.h>

#include "daemon/capture/perf_records.h"
#include "daemon/unwind/rule_cache.h"
#include "daemon/unwind/step.h"
#include "daemon/unwind/unwinder.h"
#include "tests/fuzz/fuzz.h"

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum { CODE_START = 0x400000, STACK_START = 0x7ff000 };

static void on_kernel_symbol(int64_t time, uint64_t address, uint32_t size, bool removed,
                             const char *name, void *unused) {
    g_assert(strlen(name) < PERF_MAX_RECORD);
}

static bool read_sample(const struct perf_event_header *record, const PerfFeatures *features) {
    Sample sample;
    if (!perf_parse_sample(record, features, &sample))
        return false;
    fuzz_keep(g_memdup2(sample.kernel_frames, sample.n_kernel_frames * sizeof(uint64_t)));
    if (sample.stack.end > sample.stack.start)
        stack_copy(&sample.stack, fuzz_keep(g_malloc(sample.stack.end - sample.stack.start)));
    return true;
}

/* What the kernel offers; then each part is a record's type, its flags and its body. The kernel
 * sets its size, and keeps its time in range. */
static bool run_perf_records(Cursor input) {
    uint8_t offers = fuzz_byte(&input);
    PerfFeatures features = {offers & 1, true, true, offers & 2, offers & 4};
    Files *files = files_new(NULL, "/");
    CaptureSink sink = {.tracker = tracker_new(files, NULL, NULL, NULL),
                        .attributions = attributions_new(NULL, "/"),
                        .on_kernel_symbol = on_kernel_symbol};
    if (offers & 8)
        tracker_follow_thread_names(sink.tracker);
    if (offers & 16)
        tracker_set_tree_root(sink.tracker, 1);
    bool has_sample = false;
    for (int64_t time = 1; input.left > 0; time += 70 * MILLISECOND) {
        Cursor part = fuzz_part(&input);
        struct perf_event_header header = {.type = fuzz_byte(&part)};
        header.misc = fuzz_byte(&part) << 8;
        size_t size = MIN(part.left, 1 << 15) / 8 * 8;
        header.size = sizeof(header) + size + sizeof(time);
        struct perf_event_header *record = fuzz_keep(malloc(header.size));
        *record = header;
        memcpy(mempcpy(record + 1, part.at, size), &time, sizeof(time));
        if (perf_lost_count(record))
            tracker_lose(sink.tracker, time + 100 * MILLISECOND);
        else if (header.type == PERF_RECORD_SAMPLE)
            has_sample |= read_sample(record, &features);
        else if (header.type != PERF_RECORD_MMAP) /* That one has its path looked up. */
            perf_deliver_tracking(record, 0, &features, &sink);
        if (header.misc & 0x100)
            space_find(tracker_find(sink.tracker, header.misc >> 9 & 3, time)->space, CODE_START);
        if (header.misc & 0x800)
            tracker_forget_exited(sink.tracker, time);
    }
    tracker_free(sink.tracker);
    attributions_free(sink.attributions);
    files_free(files);
    return has_sample;
}

static RuleCache *answers;

const Rule *__wrap_rules_find(Rules *rules, const File *file, uint64_t offset, bool after_call,
                              uint64_t *ret_question) {
    return rule_cache_find(answers, 1, 0, (offset - after_call) % RULE_WINDOW_SIZE);
}

static Walk walk_stack(Sample sample) {
    Files *files = files_new(NULL, "/");
    Unwinder unwinder = {.files = files, .tracker = tracker_new(files, NULL, NULL, NULL)};
    tracker_comm(unwinder.tracker, 1, 1, 1, "program", true);
    tracker_map(unwinder.tracker, 1,
                &(MappingRecord){CODE_START, 2 * CODE_START, 0, {1, 1, 1, "/program"}});
    Process *process = tracker_find(unwinder.tracker, 1, sample.time);
    space_find(process->space, CODE_START)->file->state = FILE_READY;
    Walk walk = {.sample = sample,
                 .process = process,
                 .space = process->space,
                 .interrupted = true,
                 .frames = g_array_new(FALSE, FALSE, sizeof(UserFrame))};
    g_assert(unwind(&unwinder, &walk, true));
    g_assert(walk.end < N_STACK_ENDS && walk.frames->len <= CHUNK_MAX_DEPTH);
    tracker_free(unwinder.tracker);
    files_free(files);
    return walk;
}

/* The rules worker's reply, a sample's flags and registers, and its stack. The walk must be the
 * same whether that is in one piece or in pages. */
static bool run_unwind(Cursor input) {
    Cursor reply = fuzz_part(&input), state = fuzz_part(&input);
    answers = rule_cache_new();
    if (!rule_cache_add(answers, 1, 0, &reply)) {
        rule_cache_free(answers);
        return false;
    }
    Sample sample = {.time = SECOND, .pid = 1, .tid = 1, .flags = fuzz_byte(&state)};
    Word start = STACK_START + STACK_PAGE_SIZE - sizeof(Word) * fuzz_byte(&state);
    bool capped = fuzz_byte(&state) & 1;
    Word *registers = sample.registers.value;
    cursor_read(&state, &registers[REG_PC]);
    cursor_read(&state, &registers[REG_FP]);
    registers[REG_SP] = start;
    cursor_copy(&state, registers, MIN(state.left, sizeof(sample.registers)));

    Cursor bytes = fuzz_part(&input);
    sample.stack = (Stack){start, start + bytes.left, bytes.at, NULL, capped};
    Walk flat = walk_stack(sample);
    size_t n_pages = (start % STACK_PAGE_SIZE + bytes.left) / STACK_PAGE_SIZE + 1;
    uint8_t **pages = fuzz_keep(g_new(uint8_t *, n_pages));
    for (size_t i = 0, at = start % STACK_PAGE_SIZE; i < n_pages; i++, at = 0) {
        pages[i] = fuzz_keep(g_malloc0(STACK_PAGE_SIZE));
        cursor_copy(&bytes, pages[i] + at, MIN(bytes.left, STACK_PAGE_SIZE - at));
    }
    sample.stack.flat = NULL;
    sample.stack.pages = (const uint8_t *const *)pages;
    Walk paged = sample.flags & SAMPLE_CHAIN ? (Walk){0} : walk_stack(sample);
    g_assert(!paged.frames || (paged.end == flat.end && paged.frames->len == flat.frames->len));
    bool is_whole = flat.end == STACK_WHOLE && flat.frames->len > 2;
    g_array_unref(flat.frames);
    g_clear_pointer(&paged.frames, g_array_unref);
    rule_cache_free(answers);
    return is_whole;
}

static void write_unwind(void) {
    enum {
        SPACING = RULE_WINDOW_SIZE / 8,
        DW_OP_DEREF = 0x06,
        DW_OP_CONSTS = 0x11,
        DW_OP_BREGX = 0x92
    };
    const int32_t word = sizeof(Word);
    const RuleStep returns = {SAVED_AT_CFA, REG_PC, 0, 0, -word};
    const Rule rules[] = {
        {RULE_STEP, 0, REG_SP, 1, 0, {0}, 2 * word, {returns}},
        {RULE_STEP,
         RULE_SIGNAL_FRAME,
         0,
         1,
         1,
         {0},
         0,
         {returns, {DW_OP_BREGX, 0, REG_SP, 0, 2 * word}}},
        {.kind = RULE_FRAME_POINTER},
        {.kind = RULE_OUTERMOST},
        {RULE_STEP,
         0,
         0,
         1,
         3,
         {0},
         0,
         {returns, {DW_OP_CONSTS, 0, 0, 0, 1}, {DW_OP_BREGX, 0, REG_SP, 0, 0}, {DW_OP_DEREF}}},
    };
    const Word start = STACK_START + STACK_PAGE_SIZE - 3 * word;
    for (size_t first = 0; first < G_N_ELEMENTS(rules); first += 4) {
        g_autoptr(GString) seed = g_string_new(NULL);
#define APPEND(...) g_string_append_len(seed, (const char *)&(__VA_ARGS__), sizeof(__VA_ARGS__))
        APPEND((uint32_t){G_N_ELEMENTS(rules)});
        for (size_t i = 0; i < G_N_ELEMENTS(rules); i++) {
            APPEND((uint16_t){i * SPACING});
            g_string_append_len(seed, (const char *)&rules[i], (gssize)rule_size(&rules[i]));
        }
        g_string_append_len(g_string_append(seed, FUZZ_SEPARATOR), "\0\3\0", 3);
        APPEND((Word[]){CODE_START + first * SPACING, start + 4 * word});
        g_string_append(seed, FUZZ_SEPARATOR);
        for (Word i = 1; i <= 3; i++)
            APPEND((Word[]){start + 2 * i * word, CODE_START + i * SPACING + 1});
        fuzz_write_seed((Cursor){(const uint8_t *)seed->str, seed->len});
    }
}

const Target sampler_targets[] = {
    {"perf-records", run_perf_records},
    {"unwind", run_unwind, NULL, write_unwind},
    {0},
};
