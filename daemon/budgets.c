#include "daemon/budgets.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/fd.h"
#include "daemon/process/proc.h"

#define SHORTEST_OBSERVATION (450 * MILLISECOND)
/* A commit's cost comes all at once, and would look large against a short span. */
#define SHORTEST_CHARGE (5 * SECOND)
#define NEAR_MEMORY_BUDGET 0.9
/* If shedding does not help, filling the caches again and again would only cost CPU time. */
#define FIRST_SHED_INTERVAL (30 * SECOND)
#define LONGEST_SHED_INTERVAL (16 * MINUTE)

/* Kernels without pressure accounting have no such file, and show none. */
static int64_t read_stalled_time(int fd) {
    static const char label[] = "total=";
    char text[128] = "";
    const char *total =
        fd >= 0 && pread(fd, text, sizeof(text) - 1, 0) > 0 ? strstr(text, label) : NULL;
    return total ? g_ascii_strtoll(total + strlen(label), NULL, 10) * MICROSECOND : 0;
}

static int64_t take_cpu_time(Budgets *budgets, const OwnParts *own) {
    int64_t used = own->bpf_time - budgets->bpf_time;
    budgets->bpf_time = own->bpf_time;
    for (size_t i = 0; i < N_BUDGETED; i++) {
        int64_t so_far = own->pids[i] ? proc_cpu_time(own->pids[i]) : 0;
        used += MAX(so_far - (own->pids[i] == budgets->pids[i] ? budgets->cpu_times[i] : 0), 0);
        budgets->pids[i] = own->pids[i];
        budgets->cpu_times[i] = so_far;
    }
    return used;
}

Budgets *budgets_new(const BudgetSettings *settings, int64_t now, const OwnParts *own,
                     int64_t sampled_time) {
    Budgets *budgets = g_new(Budgets, 1);
    *budgets = (Budgets){
        .governor = governor_new(&settings->rate),
        .memory_budget = settings->memory,
        .pressure_fd = openat(settings->cgroup_fd,
                              settings->cgroup_fd >= 0 ? "cpu.pressure" : "/proc/pressure/cpu",
                              O_RDONLY | O_CLOEXEC),
        .observed_at = now,
        .sampled_time = sampled_time,
        .charged_at = now,
    };
    budgets->stalled_time = read_stalled_time(budgets->pressure_fd);
    take_cpu_time(budgets, own);
    return budgets;
}

void budgets_free(Budgets *budgets) {
    if (budgets)
        fd_clear(&budgets->pressure_fd);
    g_free(budgets);
}

void budgets_observe(Budgets *budgets, int64_t now, int64_t sampled_time) {
    int64_t span = now - budgets->observed_at;
    if (span < SHORTEST_OBSERVATION || !budgets->governor.settings.may_burst)
        return;
    int64_t stalled_time = read_stalled_time(budgets->pressure_fd);
    governor_observe(&budgets->governor, span,
                     (Load){(double)(sampled_time - budgets->sampled_time) / (double)span,
                            (double)(stalled_time - budgets->stalled_time) / (double)span});
    budgets->observed_at = now;
    budgets->sampled_time = sampled_time;
    budgets->stalled_time = stalled_time;
}

void budgets_charge(Budgets *budgets, int64_t now, const OwnParts *own) {
    int64_t span = now - budgets->charged_at;
    if (span < (budgets->governor.kind == RATE_BURST ? SHORTEST_OBSERVATION : SHORTEST_CHARGE))
        return;
    governor_charge(&budgets->governor, span, take_cpu_time(budgets, own));
    budgets->charged_at = now;
}

int64_t budgets_check_memory(Budgets *budgets, int64_t now, const OwnParts *own) {
    if (budgets->memory_budget == 0)
        return 0;
    int64_t memory = own->other_bytes;
    for (size_t i = 0; i < N_BUDGETED; i++)
        memory += own->pids[i] ? proc_own_memory(own->pids[i]) : 0;
    bool is_short = (double)memory > NEAR_MEMORY_BUDGET * (double)budgets->memory_budget;
    budgets->governor.is_short_of_memory = is_short;
    if (!is_short || now - budgets->shed_at < budgets->shed_interval)
        return 0;
    bool helped = now - budgets->shed_at > 2 * budgets->shed_interval;
    budgets->shed_interval =
        helped ? FIRST_SHED_INTERVAL : MIN(2 * budgets->shed_interval, LONGEST_SHED_INTERVAL);
    budgets->shed_at = now;
    return memory;
}
