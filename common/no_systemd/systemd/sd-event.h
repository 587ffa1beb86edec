/* The part of libsystemd's event loop that profd uses, for --without-systemd: libsystemd cannot be
 * linked statically. Times are in microseconds, as there. */
#pragma once

#include <stdint.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <time.h>

typedef struct sd_event sd_event;
typedef struct sd_event_source sd_event_source;

enum { SD_EVENT_OFF = 0, SD_EVENT_ON = 1, SD_EVENT_ONESHOT = -1, SD_EVENT_PRIORITY_IDLE = 100 };

typedef int (*sd_event_handler_t)(sd_event_source *source, void *userdata);
typedef int (*sd_event_io_handler_t)(sd_event_source *source, int fd, uint32_t events,
                                     void *userdata);
typedef int (*sd_event_time_handler_t)(sd_event_source *source, uint64_t time, void *userdata);
typedef int (*sd_event_signal_handler_t)(sd_event_source *source,
                                         const struct signalfd_siginfo *info, void *userdata);

int sd_event_new(sd_event **ret);
sd_event *sd_event_unref(sd_event *loop);
/* Runs at most one handler: a timer that is due, else a descriptor's, else a deferred one. */
int sd_event_run(sd_event *loop, uint64_t timeout);

int sd_event_add_io(sd_event *loop, sd_event_source **ret, int fd, uint32_t events,
                    sd_event_io_handler_t handler, void *userdata);
int sd_event_add_signal(sd_event *loop, sd_event_source **ret, int number,
                        sd_event_signal_handler_t handler, void *userdata);
int sd_event_add_defer(sd_event *loop, sd_event_source **ret, sd_event_handler_t handler,
                       void *userdata);
int sd_event_add_time(sd_event *loop, sd_event_source **ret, clockid_t clock, uint64_t time,
                      uint64_t accuracy, sd_event_time_handler_t handler, void *userdata);
int sd_event_add_time_relative(sd_event *loop, sd_event_source **ret, clockid_t clock,
                               uint64_t delay, uint64_t accuracy, sd_event_time_handler_t handler,
                               void *userdata);

sd_event_source *sd_event_source_disable_unref(sd_event_source *source);
sd_event *sd_event_source_get_event(sd_event_source *source);
int sd_event_source_set_enabled(sd_event_source *source, int enabled);
int sd_event_source_set_io_events(sd_event_source *source, uint32_t events);
int sd_event_source_set_time(sd_event_source *source, uint64_t time);

/* Deferred handlers always come last, and without systemd nothing watches profd. */
static inline int sd_event_source_set_priority(sd_event_source *source, int64_t priority) {
    return 0;
}

static inline int sd_event_set_watchdog(sd_event *loop, int enabled) {
    return 0;
}
