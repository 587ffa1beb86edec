/* Copies the registers, the kernel stack and the used part of the user stack into a ring. All
 * unwinding happens later, in user space. */
#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "daemon/capture/bpf_abi.h"
#include "daemon/capture/kernel_types.bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum { RED_ZONE = 128, MAX_CGROUP_DEPTH = 32, STRIDE_WINDOWS_PER_SECOND = 100, FREE_STACKS = 64 };
/* The kernel maps nothing else this close beneath the main stack. */
#define MAIN_STACK_REACH (128ULL << 20)
#define THREAD_STACK_REACH (64ULL << 20)
#define NS_PER_SECOND 1000000000ULL

const volatile __u32 stack_limit;
const volatile __u64 opened_at;
const volatile __u32 target_pid, tree_root;
const volatile __u64 target_cgroup;
const volatile bool filters_cpus;
/* For a history, where a stream of new threads must not bring a stream of stacks. */
const volatile bool tallies_by_cpu;
const volatile __u8 timer_events, counted_events, uprobe_events, off_cpu_events;

__u32 period;
__u64 wake_bytes, wake_if_born_since;
__u64 idle_address, time_spent;
__u64 lost_weight[BPF_MAX_EVENTS];
__u64 wanted_cpus[BPF_MAX_CPUS / 64];
bool stamp_only;
bool stopped; /* Detaching takes the kernel a while. */

#define MAP(name, kind, Key, Value, size, flags)                                                   \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_##kind);                                                         \
        __type(key, Key);                                                                          \
        __type(value, Value);                                                                      \
        __uint(max_entries, size);                                                                 \
        __uint(map_flags, flags);                                                                  \
    } name SEC(".maps")

struct blocking {
    __u64 since, unreported;
};

struct kernel_stack {
    __u64 frames[BPF_MAX_KERNEL_FRAMES];
};

MAP(spare_stack, PERCPU_ARRAY, __u32, struct kernel_stack, 1, 0);
MAP(cgroup, CGROUP_ARRAY, __u32, __u32, 1, 0);
MAP(tree, ARRAY, __u32, __u64, BPF_MAX_PIDS / 64, 0);
MAP(announced, ARRAY, __u32, __u64, 2048, 0);
MAP(stack_limits, LRU_HASH, __u32, __u32, 512, 0);
MAP(tallies, HASH, struct bpf_tally_key, struct bpf_tally, 16384, 0);
MAP(blockings, TASK_STORAGE, int, struct blocking, 0, BPF_F_NO_PREALLOC);
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

static __always_inline bool in_tree(__u32 pid) {
    __u32 index = pid / 64;
    const __u64 *bits = bpf_map_lookup_elem(&tree, &index);
    return bits && (*bits >> (pid % 64) & 1);
}

static __always_inline bool is_wanted_process(__u32 pid) {
    return (!target_pid || pid == target_pid) && (!tree_root || in_tree(pid));
}

static __always_inline bool current_is_wanted(void) {
    __u32 cpu = bpf_get_smp_processor_id() % BPF_MAX_CPUS;
    return !stopped && (!filters_cpus || (wanted_cpus[cpu / 64] >> cpu % 64 & 1)) &&
           is_wanted_process(bpf_get_current_pid_tgid() >> 32) &&
           (!target_cgroup || bpf_current_task_under_cgroup(&cgroup, 0) == 1);
}

/* Sets or clears every new process's bit, so a PID that is used again needs no record of its exit.
 */
SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *context) {
    const struct task_struct *child = (void *)context->args[1];
    __u32 parent = bpf_get_current_pid_tgid() >> 32, pid = BPF_CORE_READ(child, tgid);
    __u32 index = pid / 64;
    __u64 *bits = bpf_map_lookup_elem(&tree, &index), bit = 1ULL << (pid % 64);
    bool belongs = parent == tree_root || in_tree(parent);
    if (bits && pid != parent && belongs != ((*bits & bit) != 0))
        __sync_fetch_and_add(bits, belongs ? bit : -bit);
    return 0;
}

/* A program's file, or an older process's mappings, may be gone by the next batch. */
static __always_inline bool is_first_sight(struct task_struct *task) {
    struct inode *program = task->mm->exe_file->f_inode;
    __u64 identity = program->i_ino ^ (__u64)program->i_generation << 32 ^ program->i_size << 20;
    if (task->group_leader->start_time < opened_at)
        identity += task->tgid;
    __u32 index = (identity * 0x9e3779b97f4a7c15ULL) >> 53;
    __u64 *seen = bpf_map_lookup_elem(&announced, &index);
    if (!seen || *seen == identity)
        return false;
    *seen = identity;
    return true;
}

static __always_inline void find_stack(struct task_struct *task, struct bpf_sample *sample) {
    __u64 sp = sample->registers[PT_REGS_SP], top = 0, limit = stack_limit;
    __u64 main_top = task->mm->start_stack, thread_top = thread_pointer(task);
    if (sp <= main_top && main_top - sp < MAIN_STACK_REACH) {
        top = main_top + sizeof(__u64);
    } else if (sp < thread_top && thread_top - sp < THREAD_STACK_REACH && task->pid != task->tgid) {
        /* C libraries keep a thread's own data at the top of its stack. */
        top = thread_top;
    } else {
        sample->flags |= BPF_SAMPLE_TOP_UNKNOWN;
    }
    /* Exec has dropped the old stack, and each page that was looked for would cost a fault. */
    if (!top && (sample->flags & BPF_SAMPLE_IN_EXEC))
        limit = 0;
    if (!top || top - sp > limit) {
        __u32 pid = sample->pid;
        const __u32 *learnt = bpf_map_lookup_elem(&stack_limits, &pid);
        top = sp + (learnt && !top && *learnt < limit ? *learnt : limit);
        sample->flags |= BPF_SAMPLE_CAPPED;
    }
    sample->stack_start = sp - RED_ZONE;
    sample->stack_end = top;
}

/* `other` is a blocked task, or NULL for the current one. */
static __always_inline long read_user(void *into, __u32 size, __u64 address,
                                      struct task_struct *other) {
    return other ? bpf_copy_from_user_task(into, size, (void *)address, other, 0)
                 : bpf_probe_read_user(into, size, (void *)address);
}

/* With a branch here for every page, Linux 6.1's verifier gives up. */
static __always_inline __u64 lesser(__u64 a, __u64 b) {
    __s64 difference = a - b;
    barrier_var(difference);
    __u64 is_less = (__u64)difference >> 63;
    barrier_var(is_less);
    return b + difference * is_less;
}

/* False if the ring is full. */
static __always_inline bool copy_stack(struct bpf_sample *sample, struct task_struct *other) {
    for (__u32 index = 0; index < BPF_MAX_PAGES && index <= stack_limit / BPF_PAGE_SIZE + 1;
         index++) {
        __u64 address = (sample->stack_start & -BPF_PAGE_SIZE) + (__u64)index * BPF_PAGE_SIZE;
        __u8 probe;
        if (address >= sample->stack_end)
            break;
        if (read_user(&probe, sizeof(probe), address, other) != 0)
            continue;
        struct bpf_page *page = bpf_ringbuf_reserve(&ring, sizeof(*page), 0);
        if (!page)
            return false;
        page->tag = sample->tag;
        page->index = index;
        __u64 from = index == 0 ? sample->stack_start : address;
        __u64 size = lesser(address + BPF_PAGE_SIZE, sample->stack_end) - from;
        barrier_var(size);
        read_user(page->bytes, (size - 1) % BPF_PAGE_SIZE + 1, from, other);
        bpf_ringbuf_submit(page, BPF_RB_NO_WAKEUP);
        sample->n_pages++;
    }
    return true;
}

#include "daemon/runtime/go.bpf.h"
#include "daemon/runtime/hotspot.bpf.h"
#include "daemon/runtime/perf_map.bpf.h"
#include "daemon/runtime/python.bpf.h"

/* False if the ring is full. */
static __always_inline bool copy_user_side(struct task_struct *task, const struct reader *reader) {
    struct goroutine goroutine = {0};
    find_stack(task, reader->sample);
    reader->sample->perf_map_size = perf_map_size(task);
    const struct bpf_runtime *runtime = find_runtime(task, reader->sample);
    if (!runtime)
        return copy_stack(reader->sample, reader->other);
    reader->sample->flags |= BPF_SAMPLE_KNOWN_RUNTIME;
    if (runtime->kind == BPF_RUNTIME_GO)
        find_go_stacks(reader, &goroutine);
    if (!copy_stack(reader->sample, reader->other))
        return false;
    if (runtime->kind == BPF_RUNTIME_PYTHON)
        note_python(reader, runtime);
    else if (runtime->kind == BPF_RUNTIME_HOTSPOT)
        note_hotspot(reader);
    else if (goroutine.size)
        note_goroutine(reader, &goroutine);
    return true;
}

static __always_inline void count_lost(__u8 events, __u64 weight) {
    for (int event = 0; event < BPF_MAX_EVENTS; event++)
        if (events >> event & 1)
            __sync_fetch_and_add(&lost_weight[event], weight);
}

/* A blocked task's stack, as the kernel gives it, leaves out the scheduler. That of one resuming
 * has the scheduler and this program on top. What the two ways of walking it have in common is the
 * former, so that a wait has one stack however it is reported. */
static __always_inline __u32 count_scheduler_frames(struct task_struct *task,
                                                    const struct bpf_sample *sample) {
    struct kernel_stack *other = bpf_map_lookup_elem(&spare_stack, &(__u32){0});
    long size = other ? bpf_get_task_stack(task, other->frames, sizeof(other->frames), 0) : 0;
    if (size <= 0)
        return 0;
    __u64 n_frames = sample->n_kernel_frames, n_other = (__u64)size / sizeof(__u64);
    for (__u32 shared = 0; shared < BPF_MAX_KERNEL_FRAMES; shared++) {
        __u64 at = n_frames - 1 - shared, other_at = n_other - 1 - shared;
        barrier_var(at);
        barrier_var(other_at);
        if (at >= BPF_MAX_KERNEL_FRAMES || other_at >= BPF_MAX_KERNEL_FRAMES ||
            sample->kernel_frames[at] != other->frames[other_at])
            return shared ? n_frames - shared : 0;
    }
    return 0;
}

enum occasion { IN_USER_CODE, RUNNING, RESUMING, BLOCKED };

/* False if the ring is full. */
static __always_inline bool emit(void *context, struct task_struct *task, enum occasion occasion,
                                 __u8 events, __u64 weight) {
    bool is_current = occasion != BLOCKED;
    struct bpf_sample *sample = bpf_ringbuf_reserve(&ring, sizeof(*sample), 0);
    if (!sample)
        return false;
    sample->time = bpf_ktime_get_ns();
    sample->born_at = task->group_leader->start_time;
    sample->weight = weight;
    sample->events = events;
    sample->cgroup_id = task->cgroups->dfl_cgrp->kn->id;
    sample->pid = task->tgid;
    sample->tid = task->pid;
    sample->uid = task->cred->euid.val;
    sample->tag = sample->tid ^ sample->time << 22;
    sample->cpu = bpf_get_smp_processor_id();
    sample->n_pages = sample->stack_start = sample->stack_end = 0;
    sample->n_notes = sample->program = sample->perf_map_size = 0;
    sample->flags = BPF_CORE_READ_BITFIELD(task, in_execve) ? BPF_SAMPLE_IN_EXEC : 0;
    bpf_probe_read_kernel(sample->thread, sizeof(sample->thread), task->comm);
    void *frames = sample->kernel_frames;
    long size = occasion == IN_USER_CODE ? 0
                : is_current ? bpf_get_stack(context, frames, sizeof(sample->kernel_frames), 0)
                             : bpf_get_task_stack(task, frames, sizeof(sample->kernel_frames), 0);
    sample->n_kernel_frames = size > 0 ? (__u64)size / sizeof(__u64) : 0;
    sample->n_hidden_frames = occasion == RESUMING ? count_scheduler_frames(task, sample) : 0;
    bpf_probe_read_kernel(sample->registers, sizeof(sample->registers),
                          (void *)bpf_task_pt_regs(task));

    bool wake = false;
    /* The workers of io_uring have memory, but never run in it. */
    if (!task->mm || (task->flags & PF_KTHREAD) || sample->registers[PT_REGS_PC] == 0) {
        sample->flags |= BPF_SAMPLE_NO_USER;
    } else {
        if (!copy_user_side(task, &(struct reader){is_current ? NULL : task, sample})) {
            bpf_ringbuf_discard(sample, BPF_RB_FORCE_WAKEUP);
            return false;
        }
        /* Within exec, the new program may not be mapped yet. */
        wake = !(sample->flags & BPF_SAMPLE_IN_EXEC) && is_first_sight(task);
    }
    if (sample->pid != 0 && sample->born_at >= wake_if_born_since) {
        wake_if_born_since = -1;
        wake = true;
    }
    wake |= bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > wake_bytes;
    __sync_fetch_and_add(&time_spent, bpf_ktime_get_ns() - sample->time);
    bpf_ringbuf_submit(sample, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
    return true;
}

/* Stacks are taken at about the sampling rate. The gaps are random and do not depend on time, so
 * that each caller's share is unbiased. Gives the weight of this one, or 0. */
static __always_inline __u64 tally_occurrence(struct bpf_tally *tally) {
    tally->window_count++;
    if (++tally->unreported < tally->gap)
        return 0;
    __u64 now = bpf_ktime_get_ns(), elapsed = now - tally->window_start;
    if (tally->window_count >= FREE_STACKS * tally->stride ||
        elapsed > NS_PER_SECOND / STRIDE_WINDOWS_PER_SECOND) {
        tally->stride = 1 + tally->window_count * period / (elapsed + 1);
        tally->window_start = now;
        tally->window_count = 0;
    }
    tally->gap = 1 + bpf_get_prandom_u32() % (2 * tally->stride - 1);
    return tally->unreported;
}

static __always_inline void on_event(void *context, enum occasion occasion, __u32 event,
                                     __u64 weight) {
    struct task_struct *task = bpf_get_current_task_btf();
    __u8 bit = 1 << event;
    if (!current_is_wanted())
        return;
    struct bpf_tally *tally = NULL;
    if (counted_events && (counted_events & bit)) {
        struct bpf_tally_key key = {tallies_by_cpu ? bpf_get_smp_processor_id() : task->pid, event};
        if (!(tally = bpf_map_lookup_elem(&tallies, &key))) {
            struct bpf_tally first = {.stride = 1,
                                      .window_start = bpf_ktime_get_ns(),
                                      .pid = task->tgid,
                                      .uid = task->cred->euid.val};
            bpf_get_current_comm(first.thread, sizeof(first.thread));
            bpf_map_update_elem(&tallies, &key, &first, BPF_NOEXIST);
            tally = bpf_map_lookup_elem(&tallies, &key);
        }
        if (tally && (uprobe_events & bit)) {
            tally->last_time = bpf_ktime_get_ns();
            bpf_probe_read_kernel(&tally->last_pc, sizeof(tally->last_pc),
                                  (__u64 *)bpf_task_pt_regs(task) + PT_REGS_PC);
        }
        if (!(weight = tally ? tally_occurrence(tally) : 1))
            return;
    }
    bool emitted = emit(context, task, occasion, bit, weight);
    if (tally && emitted) {
        tally->unreported = 0;
        bpf_get_current_comm(tally->thread, sizeof(tally->thread));
    } else if (!tally && !emitted) {
        count_lost(bit, weight);
    }
}

/* Hands over what no stack stands for while the thread's process is still known. */
SEC("raw_tp/sched_process_exit")
int on_thread_exit(void *context) {
    for (__u32 event = 0; event < BPF_MAX_EVENTS && !stopped; event++) {
        struct bpf_tally_key key = {bpf_get_current_pid_tgid(), event};
        const struct bpf_tally *tally =
            counted_events >> event & 1 ? bpf_map_lookup_elem(&tallies, &key) : NULL;
        if (!tally)
            continue;
        if (tally->unreported) {
            struct bpf_sample *sample = bpf_ringbuf_reserve(&ring, sizeof(*sample), 0);
            if (!sample)
                continue;
            sample->time = tally->last_time ?: bpf_ktime_get_ns();
            sample->weight = tally->unreported;
            sample->pid = tally->pid;
            sample->tid = key.tid;
            sample->uid = tally->uid;
            sample->cpu = bpf_get_smp_processor_id();
            sample->events = 1 << event;
            sample->flags = BPF_SAMPLE_NO_STACK;
            sample->born_at = sample->cgroup_id = sample->stack_start = sample->stack_end = 0;
            sample->n_pages = sample->n_kernel_frames = sample->n_hidden_frames = 0;
            sample->n_notes = sample->program = sample->perf_map_size = 0;
            __builtin_memset(sample->registers, 0, sizeof(sample->registers));
            sample->registers[PT_REGS_PC] = tally->last_pc;
            bpf_get_current_comm(sample->thread, sizeof(sample->thread));
            bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
        }
        bpf_map_delete_elem(&tallies, &key);
    }
    return 0;
}

SEC("perf_event")
int on_overflow(struct bpf_perf_event_data *context) {
    __u32 event = bpf_get_attach_cookie(context);
    __u64 pc = ((const __u64 *)&context->regs)[PT_REGS_PC];
    if (pc == idle_address && bpf_get_current_pid_tgid() == 0)
        return 0;
    on_event(context, (__s64)pc < 0 ? RUNNING : IN_USER_CODE, event,
             timer_events >> event & 1 ? period : context->sample_period);
    return 0;
}

SEC("tracepoint")
int on_tracepoint(void *context) {
    on_event(context, RUNNING, bpf_get_attach_cookie(context), 1);
    return 1; /* Every tool's events share a tracepoint's programs, and 0 would hide it from them.
               */
}

SEC("kprobe")
int on_probe(void *context) {
    on_event(context, RUNNING, bpf_get_attach_cookie(context), 1);
    return 0;
}

static __always_inline void stamp(struct task_struct *task) {
    struct blocking first = {.unreported = bpf_get_prandom_u32() % period};
    struct blocking *blocking =
        bpf_task_storage_get(&blockings, task, &first, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (blocking)
        blocking->since = bpf_ktime_get_ns();
}

/* A stack is taken for each sampling period spent blocked, so short waits cost no copies. */
static __always_inline bool report_blocking(void *context, struct task_struct *task,
                                            bool is_current) {
    struct blocking *blocking = bpf_task_storage_get(&blockings, task, NULL, 0);
    __u64 since = blocking ? blocking->since : 0;
    if (!blocking || !since || stopped)
        return false;
    __u64 now = bpf_ktime_get_ns(), total = blocking->unreported + now - since;
    blocking->since = is_current ? 0 : now;
    blocking->unreported = total % period;
    __u64 weight = total - total % period;
    if (weight && !emit(context, task, is_current ? RESUMING : BLOCKED, off_cpu_events, weight))
        count_lost(off_cpu_events, weight);
    return weight != 0;
}

static __always_inline bool is_blocked(struct task_struct *task) {
    return task->__state != 0 && task->mm && !(task->flags & PF_KTHREAD);
}

SEC("tp_btf/sched_switch")
int on_switch_out(__u64 *arguments) {
    bool preempted = arguments[0];
    struct task_struct *task = bpf_get_current_task_btf();
    if (!preempted && is_blocked(task) && current_is_wanted())
        stamp(task);
    return 0;
}

/* The switch itself runs in the old task, where the new one's memory cannot be read. This
 * tracepoint came with Linux 6.16. */
SEC("raw_tp/sched_exit_tp")
int on_switch_in_by_tracepoint(void *context) {
    report_blocking(context, bpf_get_current_task_btf(), true);
    return 0;
}

SEC("fexit/schedule")
int on_switch_in(void *context) {
    report_blocking(context, bpf_get_current_task_btf(), true);
    return 0;
}

/* For kernels without trampolines. */
SEC("kretprobe/schedule")
int on_switch_in_by_probe(void *context) {
    report_blocking(context, bpf_get_current_task_btf(), true);
    return 0;
}

static __always_inline bool is_in_target_cgroup(struct task_struct *task) {
    struct cgroup *group = BPF_CORE_READ(task, cgroups, dfl_cgrp);
    for (int depth = 0; depth < MAX_CGROUP_DEPTH && group; depth++) {
        if (BPF_CORE_READ(group, kn, id) == target_cgroup)
            return true;
        group = BPF_CORE_READ(group, self.parent, cgroup);
    }
    return false;
}

/* Threads that stay blocked never switch in. Writes a byte a sample, which lets the reader pace it.
 */
SEC("iter.s/task")
int on_each_task(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    struct seq_file *output = context->meta->seq;
    char mark = 0;
    if (!task)
        return 0;
    if (!stamp_only && report_blocking(context, task, false))
        bpf_seq_write(output, &mark, sizeof(mark));
    else if (stamp_only && is_blocked(task) && is_wanted_process(task->tgid) &&
             (!target_cgroup || is_in_target_cgroup(task)))
        stamp(task);
    return 0;
}
