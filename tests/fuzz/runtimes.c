/* The memory of language runtimes, which a profiled program may fill as it likes. */
#include "daemon/runtime/hotspot_walk.h"
#include "daemon/runtime/python_codes.h"
#include "daemon/runtime/python_layout.h"
#include "tests/fuzz/fuzz.h"

/* A minor version, a code object's line table, its name and its file; and the interpreter's memory.
 */
static bool run_python(Cursor input) {
    struct bpf_note note = {.kind = NOTE_PYTHON_CODE};
    struct python_code *code = &note.python_code;
    *code = (struct python_code){.key = 1, .first_line = 10, .minor_version = fuzz_byte(&input)};
    code->name_text.width = code->file_text.width = fuzz_byte(&input) % 8;
    Cursor lines = fuzz_part(&input), name = fuzz_part(&input), file = fuzz_part(&input);
    cursor_copy(&lines, code->lines, code->lines_size = MIN(lines.left, sizeof(code->lines)));
    cursor_copy(&name, code->name, code->name_text.size = MIN(name.left, sizeof(code->name)));
    cursor_copy(&file, code->file, code->file_text.size = MIN(file.left, sizeof(code->file)));

    PythonCodes *codes = python_codes_new();
    python_codes_add(codes, &(Sample){.notes = (const struct bpf_note *[]){&note}, .n_notes = 1},
                     0);
    NamedFrame *frame = NULL;
    for (int32_t position = -1; position < 1000; position += position / 2 + 2)
        g_assert(python_codes_name(codes, &(struct python_frame){1, position, 0}, &frame));
    python_codes_free(codes);

    surroundings.memory = input;
    struct python_layout layout;
    if (python_layout_find(1, code->minor_version, FUZZ_MEMORY_START, &layout) < 0)
        return false;
    python_find_slot(1, &layout, FUZZ_MEMORY_START, FUZZ_MEMORY_START);
    return true;
}

/* A sample's registers; the VM's code cache, classes and stack; and its tables, which begin with
 * the symbols. The last two have places of their own, so that one can change length by itself. */
static bool run_hotspot(Cursor input) {
    enum { PART_SIZE = 16 << 10, N_WALKS = 2 };
    Cursor state = fuzz_part(&input), world = fuzz_part(&input), tables = fuzz_part(&input);
    uint8_t *memory = fuzz_keep(g_malloc0(2 * PART_SIZE));
    cursor_copy(&world, memory, MIN(world.left, PART_SIZE));
    cursor_copy(&tables, memory + PART_SIZE, MIN(tables.left, PART_SIZE));
    surroundings.memory = (Cursor){memory, 2 * PART_SIZE};
    Word symbols[N_HOTSPOT_SYMBOLS];
    for (unsigned i = 0; i < N_HOTSPOT_SYMBOLS; i++)
        symbols[i] = FUZZ_MEMORY_START + PART_SIZE + i * sizeof(Word);

    uint8_t choice = fuzz_byte(&state);
    HotspotRun run = {
        .stack = {FUZZ_MEMORY_START, FUZZ_MEMORY_START + PART_SIZE, memory, NULL, choice & 2},
        .interrupted = choice & 1,
        .max_frames = 64};
    Word *registers = run.registers.value;
    cursor_read(&state, &registers[REG_PC]);
    cursor_read(&state, &registers[REG_SP]);
    cursor_read(&state, &registers[REG_FP]);
    cursor_copy(&state, registers, MIN(state.left, sizeof(run.registers)));

    HotspotVm vm = {.pid = 1};
    bool is_whole = false;
    if (hotspot_vm_attach(&vm, symbols) == 0 && hotspot_heap_at(&vm, registers[REG_PC])) {
        HotspotCode *code = hotspot_code_new(&vm);
        /* The second meets what the first has remembered. */
        for (unsigned i = 0; i < N_WALKS; i++) {
            HotspotRun again = run;
            again.time = clock_now(CLOCK_MONOTONIC);
            again.frames = g_ptr_array_new_with_free_func((GDestroyNotify)named_frame_unref);
            hotspot_code_begin(code, clock_now(CLOCK_MONOTONIC), choice & 4 ? 0 : 1 << 20);
            hotspot_walk(&vm, code, &again);
            is_whole |= again.end == STACK_WHOLE && again.frames->len > 2;
            g_ptr_array_unref(again.frames);
            surroundings.uptime += choice & 8 ? MINUTE : 0;
        }
        hotspot_code_free(code);
    }
    hotspot_vm_clear(&vm);
    return is_whole;
}

const Target runtime_targets[] = {{"python", run_python}, {"hotspot", run_hotspot}, {0}};
