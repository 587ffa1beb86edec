/* Notes which compilation of a Java method is running, since its memory may be used again before
 * the sample is read. */
#pragma once

#include "daemon/runtime/notes.bpf.h"

enum { HOTSPOT_MAX_HOPS = 256 };

struct hotspot_search {
    struct reader reader;
    __u64 map, segment;
    __u8 back;
};

static long hop_to_block(__u32 turn, struct hotspot_search *search) {
    __u8 back;
    if (read_user(&back, sizeof(back), search->map + search->segment, search->reader.other) != 0)
        return LOOP_STOP;
    search->back = back;
    search->segment -= back;
    return back == 0 || back == HOTSPOT_MAP_FREE ? LOOP_STOP : LOOP_ON;
}

static __always_inline void note_hotspot(const struct reader *reader) {
    __u64 key = hotspot_key(reader->sample->program_run, reader->sample->pid);
    const struct bpf_runtime *runtime = bpf_map_lookup_elem(&runtimes, &key);
    if (!runtime)
        return;
    __u64 pc = reader->sample->registers[PT_REGS_PC];
    struct hotspot_heap heap = {0};
    for (int i = 0; i < HOTSPOT_MAX_HEAPS; i++)
        if (pc >= runtime->hotspot.heaps[i].start && pc < runtime->hotspot.heaps[i].end)
            heap = runtime->hotspot.heaps[i];
    if (!heap.end)
        return;
    struct hotspot_search search = {*reader, heap.map, (pc - heap.start) >> heap.shift,
                                    HOTSPOT_MAP_FREE};
    bpf_loop(HOTSPOT_MAX_HOPS, hop_to_block, &search, 0);
    struct bpf_note *note = search.back == 0 ? note_begin(reader, NOTE_JAVA_CODE) : NULL;
    if (!note)
        return;
    __u64 block = heap.start + (search.segment << heap.shift);
    note->java_code.block = block;
    note->java_code.compile_id = (__u32)read_word(reader, block + runtime->hotspot.compile_id);
    note_send(reader, note);
}
