/* The things that can be sampled or counted, by the names that people type. */
#pragma once

#include <glib.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef enum {
    EVENT_TIMER,    /* CPU time, at the sampling rate. */
    EVENT_OFF_CPU,  /* Time blocked. */
    EVENT_WALL,     /* Both of those. */
    EVENT_HARDWARE, /* A counter of the PMU, whose period the kernel fits to the sampling rate. */
    EVENT_SOFTWARE, /* This and the rest are occurrences. */
    EVENT_TRACEPOINT,
    EVENT_KPROBE,
    EVENT_UPROBE,
} EventKind;

typedef struct {
    uint64_t offset;    /* In the file. */
    uint64_t semaphore; /* The offset of a USDT probe's counter, or 0. */
} ProbePlace;

typedef struct {
    char *name;
    EventKind kind;
    uint32_t type;
    uint64_t config;
    char *target;   /* A kprobe's function or a uprobe's file. */
    char *symbol;   /* A uprobe's function, or a USDT probe's PROVIDER:NAME. */
    GArray *places; /* Of ProbePlace. Whoever may read the file fills them in. */
} Event;

typedef struct {
    const char *name, *alias, *summary;
    EventKind kind;
    uint32_t type;
    uint64_t config;
} NamedEvent;

enum { MAX_EVENTS = 8 };

/* Ends with one whose name is NULL. */
extern const NamedEvent named_events[];

/* Also rXXXX, GROUP:TRACEPOINT, kprobe:FUNC, uprobe:PATH:FUNC and usdt:PATH:PROVIDER:NAME. */
int event_parse(const char *name, Event **ret, GError **error);
void event_free(Event *event);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Event, event_free)

static inline bool event_is_time(const Event *event) {
    return event->kind <= EVENT_WALL;
}

/* How many perf events it takes on one CPU. */
unsigned event_n_places(const Event *event);

/* Sets what identifies the event in `attr` and opens it. The error says why it is missing, or what
 * would allow it. */
int event_open(const Event *event, unsigned place, struct perf_event_attr *attr, pid_t pid, int cpu,
               unsigned long flags, GError **error);

/* To save work at a switch, the kernel swaps the events of a parent and a child that has the same
 * ones. A child's exec then uses up the parent's enable_on_exec, and later children go uncounted.
 * This opens an idle event on the caller that is not inherited, so that they differ. `like` is a
 * hardware event, which older kernels keep apart from the rest, or NULL. */
int event_keep_apart_from_children(const Event *like);

/* The descriptor of tracefs' root. Where that is not mounted, it is a mount that only this process
 * sees and that ends with it. */
int tracefs_open(GError **error);

/* A number from /proc/sys/kernel, or `otherwise`. */
int64_t kernel_setting(const char *name, int64_t otherwise);
