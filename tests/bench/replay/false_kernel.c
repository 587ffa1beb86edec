/* Linked into profd, shows it a machine of 256 CPUs whose rings are shared memory, and has another
 * process play the tape PROFD_TAPE into them. */
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/cpu_list.h"
#include "daemon/capture/bpf_capture.h"
#include "daemon/sampler.h"
#include "tests/bench/replay/player.h"

/* The linker's --wrap fixes these names. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(cpu_list_online) __wrap_cpu_list_online;
__typeof__(event_open) __wrap_event_open;
__typeof__(perf_ring_map) __wrap_perf_ring_map;
__typeof__(bpf_ring_map) __wrap_bpf_ring_map;
__typeof__(bpf_capture_fd) __wrap_bpf_capture_fd;
__typeof__(bpf_capture_attach) __wrap_bpf_capture_attach;
__typeof__(sampler_set_budgets) __real_sampler_set_budgets, __wrap_sampler_set_budgets;
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static FalseKernel kernel;
static FalseCpu *last_opened;

static void *share(void *place, size_t size, int fd) {
    int flags = MAP_SHARED | MAP_POPULATE | (place ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0);
    void *memory = mmap(place, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    g_assert(memory != MAP_FAILED);
    return memory;
}

int __wrap_cpu_list_online(const char *wanted, GArray **ret, GError **error) {
    g_autofree char *all = g_strdup_printf("0-%d", N_REPLAYED_CPUS - 1);
    return cpu_list_parse(all, ret, error);
}

int __wrap_event_open(const Event *event, unsigned place, struct perf_event_attr *attr, pid_t task,
                      int cpu, unsigned long flags, GError **error) {
    int fd = eventfd(0, EFD_CLOEXEC);
    if (attr->task)
        *(last_opened = &kernel.cpus[cpu]) =
            (FalseCpu){.wake_fd = fd, .watermark = attr->wakeup_watermark};
    return fd;
}

int __wrap_perf_ring_map(PerfRing *ring, int fd, size_t size, size_t least) {
    uint8_t *memory = share(NULL, getpagesize() + size, -1);
    *ring = (PerfRing){.control = (void *)memory, .data = memory + getpagesize(), .size = size};
    last_opened->ring = *ring;
    return 0;
}

int __wrap_bpf_ring_map(BpfRing *ring, int fd, size_t size) {
    int data = memfd_create("ring", MFD_CLOEXEC);
    if (data < 0 || ftruncate(data, (off_t)size) < 0)
        return -ENOMEM;
    uint8_t *memory = share(NULL, getpagesize() + 2 * size, -1);
    ring->consumed = share(NULL, getpagesize(), -1);
    ring->produced = (const void *)memory;
    ring->data = share(memory + getpagesize(), size, data);
    share(memory + getpagesize() + size, size, data);
    ring->size = size;
    ring->notes = g_ptr_array_new();
    kernel.samples = *ring;
    return close(data);
}

int __wrap_bpf_capture_fd(const BpfCapture *bpf) {
    return kernel.samples_wake_fd = eventfd(0, EFD_CLOEXEC);
}

int __wrap_bpf_capture_attach(BpfCapture *bpf, unsigned event, EventKind kind, int perf_fd,
                              GError **error) {
    return 0;
}

/* The last step of starting. The player is an orphan, so that its cost is not taken for profd's. */
void __wrap_sampler_set_budgets(Sampler *sampler, const BudgetSettings *settings) {
    __real_sampler_set_budgets(sampler, settings);
    pid_t child = fork();
    if (child != 0) {
        waitpid(child, NULL, 0);
        return;
    }
    if (fork() == 0)
        play(&kernel, g_getenv("PROFD_TAPE"));
    _exit(0);
}
