/* Notes how much of its perf map a process had written, which tells what code had each address at
 * the moment of the sample. */
#pragma once

#include "daemon/runtime/notes_abi.h"

bool knows_perf_maps;
MAP(perf_maps, ARRAY, __u32, struct bpf_perf_map, BPF_PERF_MAPS, 0);

/* 0 if that is not known. */
static __always_inline __u32 perf_map_size(struct task_struct *task) {
    __u32 index = (__u32)task->tgid % BPF_PERF_MAPS;
    const struct bpf_perf_map *map =
        knows_perf_maps ? bpf_map_lookup_elem(&perf_maps, &index) : NULL;
    if (!map || map->pid != (__u32)task->tgid)
        return 0;
    struct fdtable *table = task->files->fdt;
    struct file *file = NULL;
    if (map->fd >= table->max_fds)
        return 0;
    bpf_probe_read_kernel(&file, sizeof(void *), BPF_CORE_READ(table, fd) + map->fd);
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    __u64 size = BPF_CORE_READ(inode, i_size);
    return BPF_CORE_READ(inode, i_ino) == map->inode && size >> 32 == 0 ? size : 0;
}
