/* The memory of language runtimes, which a profiled program may fill as it likes. */
#include "daemon/runtime/python.h"
#include "daemon/runtime/python_layout.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/java_walk.h"

static struct python_text copy_text(Cursor text, uint8_t *into, size_t room, uint16_t width) {
    size_t size = MIN(text.left, room);
    cursor_copy(&text, into, size);
    return (struct python_text){size, width};
}

/* How the native walk ended, and then a byte for each of its frames: whether it is the
 * interpreter's, and how much stack it takes. */
static bool merge_stacks(const Sample *sample, unsigned minor_version, Cursor natives) {
    static Capture *const no_capture;
    Unwinder unwinder = {.runtimes = runtimes_new(&no_capture)};
    File files[2] = {{.traits = TRAIT_PYTHON}};
    Walk walk = {.sample = *sample,
                 .frames = g_array_new(FALSE, FALSE, sizeof(UserFrame)),
                 .end = fuzz_byte(&natives) % N_STACK_ENDS};
    for (Word sp = sample->stack.start; natives.left > 0;) {
        uint8_t byte = fuzz_byte(&natives);
        g_array_append_vals(walk.frames, &(UserFrame){&files[byte & 1], 0, NULL, sp += byte, byte},
                            1);
    }
    const Word symbols[RULES_MAX_SYMBOLS] = {1, 0x10, 0, minor_version > 9, 1},
               sizes[RULES_MAX_SYMBOLS] = {1, 0x20};
    void *python =
        python_runtime.attach(&(RuntimeSighting){&unwinder, &walk, files, symbols, sizes});
    python_take_notes(&unwinder, &walk);
    g_assert(python_runtime.finish(python, &walk, true));
    bool has_names = false;
    for (guint i = 0; i < walk.frames->len; i++) {
        const UserFrame *frame = &g_array_index(walk.frames, UserFrame, i);
        g_assert(!frame->file != !frame->named);
        has_names |= frame->named != NULL;
        named_frame_unref(frame->named);
    }
    g_array_unref(walk.frames);
    runtimes_drop_notes(&walk);
    python_runtime.detach(python);
    runtimes_free(unwinder.runtimes);
    return has_names;
}

/* A minor version and a code object's line table; its name, qualified name and file; Python's
 * frames; the native ones; and the interpreter's memory. */
static bool run_python(Cursor input) {
    struct bpf_note notes[] = {
        {.kind = NOTE_PYTHON_FRAMES}, {.kind = NOTE_PYTHON_FUNCTION}, {.kind = NOTE_PYTHON_CODE}};
    struct python_frames *frames = &notes[0].python_frames;
    struct python_function *function = &notes[1].python_function;
    struct python_code *code = &notes[2].python_code;
    *code = (struct python_code){.key = 1, .first_line = 10, .minor_version = fuzz_byte(&input)};
    uint16_t width = fuzz_byte(&input) % 8;
    code->lines_size = copy_text(fuzz_part(&input), code->lines, sizeof(code->lines), 1).size;
    code->name_text = copy_text(fuzz_part(&input), code->name, sizeof(code->name), width);
    function->name_text =
        copy_text(fuzz_part(&input), function->name, sizeof(function->name), width);
    code->file_text = copy_text(fuzz_part(&input), code->file, sizeof(code->file), width);
    Cursor sent = fuzz_part(&input);
    frames->state = fuzz_byte(&sent) % (PYTHON_BROKEN + 1);
    while (frames->count < PYTHON_FRAMES_PER_NOTE &&
           cursor_read(&sent, &frames->frames[frames->count]))
        frames->count++;
    Sample sample = {.program = 1,
                     .stack.start = 0x7000,
                     .notes = (const struct bpf_note *[]){notes, notes + 1, notes + 2},
                     .n_notes = G_N_ELEMENTS(notes)};
    bool has_names = merge_stacks(&sample, code->minor_version, fuzz_part(&input));

    surroundings.memory = input;
    struct python_layout layout;
    if (python_layout_find(1, code->minor_version, FUZZ_MEMORY_START, &layout) < 0)
        return false;
    python_find_slot(1, &layout, FUZZ_MEMORY_START, FUZZ_MEMORY_START);
    return has_names;
}

/* A sample's registers; the VM's code cache, classes and stack; and its tables, which begin with
 * the symbols. The last two have places of their own, so that one can change length by itself. */
static bool run_hotspot(Cursor input) {
    enum { PART_SIZE = 16 << 10 };
    Cursor state = fuzz_part(&input), world = fuzz_part(&input), tables = fuzz_part(&input);
    uint8_t *memory = fuzz_keep(g_malloc0(2 * PART_SIZE));
    cursor_copy(&world, memory, MIN(world.left, PART_SIZE));
    cursor_copy(&tables, memory + PART_SIZE, MIN(tables.left, PART_SIZE));
    surroundings.memory = (Cursor){memory, 2 * PART_SIZE};
    Word symbols[N_HOTSPOT_SYMBOLS];
    for (unsigned i = 0; i < N_HOTSPOT_SYMBOLS; i++)
        symbols[i] = FUZZ_MEMORY_START + PART_SIZE + i * sizeof(Word);

    HotspotVm vm = {.pid = 1};
    Stack stack = {FUZZ_MEMORY_START, FUZZ_MEMORY_START + PART_SIZE, memory, NULL, false};
    bool is_whole = false;
    if (hotspot_vm_attach(&vm, symbols) == 0) {
        is_whole = java_stack_is_whole(&vm, stack, state);
        aarch64_java_stack_is_whole(&vm, stack, state);
    }
    hotspot_vm_clear(&vm);
    return is_whole;
}

const Target runtime_targets[] = {{"python", run_python}, {"hotspot", run_hotspot}, {0}};
