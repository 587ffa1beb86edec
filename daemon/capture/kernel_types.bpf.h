/* The few fields of the kernel's that the BPF program reads. libbpf finds their true offsets. */
#pragma once

#define PF_KTHREAD 0x00200000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct inode {
    unsigned long i_ino;
    long long i_size;
    __u32 i_generation;
};

struct file {
    struct inode *f_inode;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct mm_struct {
    unsigned long start_stack;
    struct file *exe_file;
};

struct kernfs_node {
    __u64 id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

typedef struct {
    __u32 val;
} kuid_t;

struct cred {
    kuid_t euid;
};

struct thread_struct {
    unsigned long fsbase;
    struct {
        unsigned long tp_value;
    } uw;
};

struct task_struct {
    unsigned int __state;
    unsigned int flags;
    struct mm_struct *mm;
    unsigned in_execve : 1;
    int pid, tgid;
    struct task_struct *group_leader;
    __u64 start_time;
    const struct cred *cred;
    char comm[16];
    struct files_struct *files;
    struct css_set *cgroups;
    struct thread_struct thread;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop

static __always_inline __u64 thread_pointer(struct task_struct *task) {
#ifdef __TARGET_ARCH_arm64
    return task->thread.uw.tp_value;
#else
    return task->thread.fsbase;
#endif
}
